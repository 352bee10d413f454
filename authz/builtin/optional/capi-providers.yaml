apiVersion: gatehouse.dev/v1
kind: Guard
metadata: {name: capi-providers}
spec:
  description: Extends capi-identities to GCP, OpenStack and Secrets, and refuses the kinds of providers that no guard knows
  params:
    providerKinds:
      description: >-
        Further kinds that the tenant may write, by their CRD's name, such as
        rke2configs.bootstrap.cluster.x-k8s.io. No guard judges their fields.
      checks:
        - expression: value.matches('^[a-z0-9]+([.][a-z0-9-]+)+[.]cluster[.]x-k8s[.]io$')
          message: write the CRD's name, such as rke2configs.bootstrap.cluster.x-k8s.io
    gcpEndpoints:
      description: The serviceEndpoints to which the GCP controller may send a credential that is not the tenant's own.
    writableKubeconfigs:
      description: The Secrets named CLUSTER-kubeconfig that the tenant may write.
    infrastructureIdentities:
      description: As in capi-identities, with OpenStackClusterIdentity/name and, for GCP, Secret/namespace/name.
    controllerAccounts:
      description: As in capi-identities.
    azureClientIDs:
      description: As in capi-identities.
    vsphereServers:
      description: As in capi-identities, but this guard allows no server without it.
    uncheckedClasses:
      description: As in capi-identities.
    clusterScopedObjects:
      description: As in capi-identities.
  rules:
    # Templates hold the same fields under spec.template.
    - apiGroups: &infrastructure [infrastructure.cluster.x-k8s.io]
      resources: [gcpclusters, gcpclustertemplates, gcpmanagedclusters, gcpmanagedclustertemplates]
      checks:
        - expression: >-
            cel.bind(spec, (request.resource.endsWith('templates') ? object.?spec.?template.?spec : object.?spec).orValue({}),
              has(spec.credentialsRef) ?
                spec.credentialsRef.?namespace.orValue('') == request.namespace ||
                  'Secret/' + spec.credentialsRef.?namespace.orValue('') + '/' + spec.credentialsRef.?name.orValue('') in params.infrastructureIdentities :
                'gcp' in params.controllerAccounts)
          message: >-
            credentialsRef must name a Secret of this namespace, or be in the tenant's param infrastructureIdentities as
            Secret/namespace/name; without one the controller uses its own account, which needs gcp in the param controllerAccounts
        - expression: >-
            cel.bind(spec, (request.resource.endsWith('templates') ? object.?spec.?template.?spec : object.?spec).orValue({}),
              spec.?credentialsRef.?namespace.orValue('') == request.namespace ||
              spec.?serviceEndpoints.orValue({}).all(service, address, address == '' || address in params.gcpEndpoints))
          message: the controller sends a shared credential to serviceEndpoints, so they must be in the tenant's param gcpEndpoints

    - apiGroups: *infrastructure
      resources:
        - openstackclusters
        - openstackclustertemplates
        - openstackmachines
        - openstackmachinetemplates
        - openstackservers
        - openstackfloatingippools
      checks:
        - expression: >-
            [?object.?spec, ?object.?spec.?template.?spec].all(spec,
              [?spec.?identityRef, ?spec.?bastion.?spec.?identityRef].all(identity,
                identity.?type.orValue('') in ['', 'Secret'] ||
                'OpenStackClusterIdentity/' + identity.?name.orValue('') in params.infrastructureIdentities))
          message: a ClusterIdentity must be in the tenant's param infrastructureIdentities, as OpenStackClusterIdentity/name

    # The controller logs in to a machine's server with its own password once
    # the machine's VSphereCluster is gone, whatever identity that had.
    - apiGroups: *infrastructure
      resources: [vsphereclusters, vsphereclustertemplates, vspheremachines, vspheremachinetemplates, vspherevms]
      checks:
        - expression: >-
            [?object.?spec.?server, ?object.?spec.?template.?spec.?server].all(server, server == '' || server in params.vsphereServers)
          message: the controller sends passwords to a server, so it must be in the tenant's param vsphereServers

    # The operator falls back to its own account. Its versions hold a date,
    # which tells its kinds from others of Azure's.
    - apiGroups: ["*.azure.com"]
      resources: ["*"]
      checks:
        - expression: >-
            !request.apiVersion.matches('[0-9]{8}') || 'azure' in params.controllerAccounts ||
            cel.bind(annotations, object.metadata.?annotations.orValue({}),
              annotations[?'serviceoperator.azure.com/credential-from'].orValue('').matches('^[^/]+$') &&
              annotations[?'serviceoperator.azure.com/operator-namespace'] ==
                (oldObject == null ? optional.none() : oldObject.metadata.?annotations[?'serviceoperator.azure.com/operator-namespace']))
          message: >-
            a resource of Azure Service Operator must name a Secret of this namespace in the annotation serviceoperator.azure.com/credential-from,
            and leave operator-namespace alone; the operator's own account needs azure in the tenant's param controllerAccounts

    # A Secret in the tenant's own namespace can point back at what the
    # controller holds. One whose data stays as it is was written before.
    - apiGroups: [""]
      resources: [secrets]
      checks:
        - expression: >-
            (oldObject != null && object.?data == oldObject.?data) ||
            !request.name.endsWith('-kubeconfig') || !object.?data.?value.hasValue() || request.name in params.writableKubeconfigs
          message: >-
            Cluster API loads this kubeconfig, which can name the controller's own token file or run a command,
            so it must be in the tenant's param writableKubeconfigs
        - expression: >-
            (oldObject != null && object.?data == oldObject.?data) ||
            cel.bind(data, object.?data.orValue({}),
              !has(data.AZURE_CLIENT_ID) || !has(data.AZURE_TENANT_ID) ||
              has(data.AZURE_CLIENT_SECRET) || has(data.AZURE_CLIENT_CERTIFICATE) ||
              params.azureClientIDs.exists(id, base64.encode(bytes(id)) == data.AZURE_CLIENT_ID))
          message: >-
            without AZURE_CLIENT_SECRET or AZURE_CLIENT_CERTIFICATE the controller signs in with its own token,
            so AZURE_CLIENT_ID must be in the tenant's param azureClientIDs
        # An escaped letter or underscore could hide the type in the JSON.
        # Unlike string(), format takes bytes that are not UTF-8.
        - expression: >-
            (oldObject != null && object.?data == oldObject.?data) || 'gcp' in params.controllerAccounts ||
            !'%s'.format([base64.decode(object.?data.?credentials.orValue(''))]).matches(r'external_account|\\u00(5[fF]|6|7)')
          message: >-
            a GCP credential of the type external_account sends a file of the controller's to any address,
            which needs gcp in the tenant's param controllerAccounts

    - apiGroups: *infrastructure
      resources: [openstackclusteridentities, vspherefailuredomains]
      checks:
        - expression: object.?kind.orValue('') + '/' + request.name in params.clusterScopedObjects
          message: it serves every namespace, so it is the administrator's to write, unless it is in the tenant's param clusterScopedObjects
    # The first becomes a Role with any rules, and the second steers clusterctl's upgrades.
    - apiGroups: [vmware.infrastructure.cluster.x-k8s.io, clusterctl.cluster.x-k8s.io]
      resources: [providerserviceaccounts, providers]
      checks:
        - expression: &listed request.resource + '.' + request.apiGroup in params.providerKinds
          message: a controller or an administrator acts on it with its own rights, so its CRD's name must be in the tenant's param providerKinds

    # As in capi-identities, for the fields that this guard judges.
    - apiGroups: [cluster.x-k8s.io]
      resources: [clusterclasses]
      checks:
        - expression: >-
            request.name in params.uncheckedClasses ||
            object.?spec.?patches.orValue([]).map(patch, patch.?definitions.orValue([])).flatten().all(definition,
              !(definition.?selector.?kind.orValue('') in ['GCPClusterTemplate', 'GCPManagedClusterTemplate']) ||
              definition.?jsonPatches.orValue([]).map(change, change.?path.orValue('')).all(path,
                !path.matches('^(/spec(/template(/spec)?)?)?$|/credentialsRef|/serviceEndpoints')))
          message: >-
            patches must leave the credentialsRef and serviceEndpoints of a GCP template alone,
            unless the class is in the tenant's param uncheckedClasses
        - expression: >-
            request.name in params.uncheckedClasses ||
            object.?spec.?patches.orValue([]).map(patch, patch.?definitions.orValue([])).flatten().all(definition,
              !definition.?selector.?kind.orValue('').startsWith('OpenStack') ||
              definition.?jsonPatches.orValue([]).map(change, change.?path.orValue('')).all(path,
                !path.matches('^(/spec(/template(/spec(/bastion(/spec)?)?)?)?)?$|/identityRef')))
          message: >-
            patches must leave each identityRef of an OpenStack template alone,
            unless the class is in the tenant's param uncheckedClasses
        - expression: >-
            request.name in params.uncheckedClasses ||
            object.?spec.?patches.orValue([]).map(patch, patch.?definitions.orValue([])).flatten().all(definition,
              !definition.?selector.?apiVersion.orValue('').startsWith('infrastructure.cluster.x-k8s.io/') ||
              !definition.?selector.?kind.orValue('').startsWith('VSphere') ||
              definition.?jsonPatches.orValue([]).map(change, change.?path.orValue('')).all(path,
                !path.matches('^(/spec(/template(/spec(/server)?)?)?)?$')))
          message: patches must leave the server of a vSphere template alone, unless the class is in the tenant's param uncheckedClasses

    # The exceptions are judged by a guard, or name only objects of their own
    # namespace and take their credentials from their cluster.
    - apiGroups: ["*.cluster.x-k8s.io"]
      resources: ["*"]
      except:
        # Cluster API
        - clusterresourcesetbindings
        - clusterresourcesets
        - extensionconfigs
        - ipaddressclaims
        - ipaddresses
        - kubeadmconfigs
        - kubeadmconfigtemplates
        - kubeadmcontrolplanes
        - kubeadmcontrolplanetemplates
        - providers
        # AWS
        - awsclustercontrolleridentities
        - awsclusterroleidentities
        - awsclusters
        - awsclusterstaticidentities
        - awsclustertemplates
        - awsfargateprofiles
        - awsmachinepools
        - awsmachines
        - awsmachinetemplates
        - awsmanagedclusters
        - awsmanagedclustertemplates
        - awsmanagedcontrolplanes
        - awsmanagedcontrolplanetemplates
        - awsmanagedmachinepools
        - eksconfigs
        - eksconfigtemplates
        - nodeadmconfigs
        - nodeadmconfigtemplates
        - rosaclusters
        - rosacontrolplanes
        - rosamachinepools
        - rosanetworks
        - rosaroleconfigs
        # Azure
        - azureasomanagedclusters
        - azureasomanagedclustertemplates
        - azureasomanagedcontrolplanes
        - azureasomanagedcontrolplanetemplates
        - azureasomanagedmachinepools
        - azureasomanagedmachinepooltemplates
        - azureclusteridentities
        - azureclusters
        - azureclustertemplates
        - azuremachinepoolmachines
        - azuremachinepools
        - azuremachines
        - azuremachinetemplates
        - azuremanagedclusters
        - azuremanagedclustertemplates
        - azuremanagedcontrolplanes
        - azuremanagedcontrolplanetemplates
        - azuremanagedmachinepools
        - azuremanagedmachinepooltemplates
        # GCP
        - gcpclusters
        - gcpclustertemplates
        - gcpmachinepools
        - gcpmachines
        - gcpmachinetemplates
        - gcpmanagedclusters
        - gcpmanagedclustertemplates
        - gcpmanagedcontrolplanes
        - gcpmanagedcontrolplanetemplates
        - gcpmanagedmachinepools
        - gcpmanagedmachinepooltemplates
        - gkeconfigs
        - gkeconfigtemplates
        # OpenStack
        - openstackclusteridentities
        - openstackclusters
        - openstackclustertemplates
        - openstackfloatingippools
        - openstackmachines
        - openstackmachinetemplates
        - openstackservers
        # vSphere
        - providerserviceaccounts
        - vsphereclusteridentities
        - vsphereclusters
        - vsphereclustertemplates
        - vspheredeploymentzones
        - vspherefailuredomains
        - vspheremachines
        - vspheremachinetemplates
        - vspherevms
      checks:
        - expression: *listed
          message: no guard knows this provider's kind, so its CRD's name must be in the tenant's param providerKinds
