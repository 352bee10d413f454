apiVersion: gatehouse.dev/v1
kind: Guard
metadata: {name: capi-identities}
spec:
  description: Stops a tenant from building clusters with cloud identities or classes that are not its own
  params:
    infrastructureIdentities:
      description: >-
        The identities that the tenant may name, as Kind/name. An
        AzureClusterIdentity or a Secret in another namespace is Kind/namespace/name.
      checks:
        - expression: value.matches('^[A-Z][A-Za-z0-9]*(/[a-z0-9][-a-z0-9.]*){1,2}$')
          message: write Kind/name, such as AWSClusterRoleIdentity/team-a
    controllerAccounts:
      description: "The providers whose controller's own account the tenant may use: azure, gcp, rosa or vsphere."
    azureClientIDs:
      description: The client IDs as which the Azure controller may sign in with its own token or its node's.
    azureCredentialFiles:
      description: The files in the Azure controller's pod that an AzureClusterIdentity may name.
    azureEmbeddedKinds:
      description: The kinds besides Azure's own that spec.resources may hold, as apiVersion/Kind. No guard sees such an object.
    vsphereServers:
      description: If set, the only vCenters that the tenant may name.
    clusterClasses:
      description: The ClusterClasses outside the tenant's namespaces that it may use, as namespace/name.
      checks:
        - expression: value.matches('^[a-z0-9][-a-z0-9]*/[a-z0-9][-a-z0-9.]*$')
          message: write namespace/name
    clusterReferences:
      description: The objects in other namespaces that a Cluster's infrastructureRef or controlPlaneRef may name, as namespace/name.
    classExtensions:
      description: The runtime extensions that the tenant's ClusterClasses may call.
    uncheckedClasses:
      description: The tenant's ClusterClasses whose inline patches are not judged. Such a class can use every identity.
    clusterScopedObjects:
      description: The cluster-scoped identities, zones and ExtensionConfigs that the tenant may write, as Kind/name.
  rules:
    # Templates hold the same fields under spec.template.
    - apiGroups: &providers [infrastructure.cluster.x-k8s.io, controlplane.cluster.x-k8s.io]
      resources:
        - awsclusters
        - awsclustertemplates
        - awsmanagedcontrolplanes
        - awsmanagedcontrolplanetemplates
        - rosacontrolplanes
        - rosanetworks
        - rosaroleconfigs
      checks:
        - expression: >-
            cel.bind(spec, (request.resource.endsWith('templates') ? object.?spec.?template.?spec : object.?spec).orValue({}),
              (has(spec.identityRef) ?
                spec.identityRef.?kind.orValue('') + '/' + spec.identityRef.?name.orValue('') :
                'AWSClusterControllerIdentity/default') in params.infrastructureIdentities)
          message: identityRef must be in the tenant's param infrastructureIdentities; without one it is the controller's own, AWSClusterControllerIdentity/default
    - apiGroups: *providers
      resources: [rosacontrolplanes, rosaroleconfigs]
      checks:
        - expression: object.?spec.?credentialsSecretRef.?name.orValue('') != '' || 'rosa' in params.controllerAccounts
          message: without credentialsSecretRef the controller uses its own Red Hat account, which needs rosa in the tenant's param controllerAccounts

    - apiGroups: *providers
      resources: [azureclusters, azureclustertemplates, azuremanagedcontrolplanes, azuremanagedcontrolplanetemplates]
      checks:
        - expression: >-
            cel.bind(spec, (request.resource.endsWith('templates') ? object.?spec.?template.?spec : object.?spec).orValue({}),
              has(spec.identityRef) ?
                'AzureClusterIdentity/' +
                  (spec.identityRef.?namespace.orValue('') in ['', request.namespace] ? '' : spec.identityRef.namespace + '/') +
                  spec.identityRef.?name.orValue('') in params.infrastructureIdentities :
                'azure' in params.controllerAccounts)
          message: identityRef must be in the tenant's param infrastructureIdentities; leaving it out needs azure in its param controllerAccounts
    # An identity that an administrator made and listed can be applied unchanged.
    - apiGroups: *providers
      resources: [azureclusteridentities]
      checks:
        - expression: >-
            (oldObject != null && object.?spec == oldObject.?spec && 'AzureClusterIdentity/' + request.name in params.infrastructureIdentities) ||
            [?object.?spec.?clientSecret].all(secret,
              secret.?name.orValue('') == '' || secret.?namespace.orValue('') == request.namespace ||
              'Secret/' + secret.?namespace.orValue('') + '/' + secret.name in params.infrastructureIdentities)
          message: spec.clientSecret must name a Secret in the identity's own namespace, or be in the tenant's param infrastructureIdentities as Secret/namespace/name
        - expression: >-
            (oldObject != null && object.?spec == oldObject.?spec && 'AzureClusterIdentity/' + request.name in params.infrastructureIdentities) ||
            [?object.?spec.?certPath, ?object.?spec.?userAssignedIdentityCredentialsPath].all(path,
              path == '' || path in params.azureCredentialFiles)
          message: >-
            a path reads a file of the controller's, so the identity must be a service principal with its own Secret,
            or the path be in the tenant's param azureCredentialFiles
        - expression: >-
            (oldObject != null && object.?spec == oldObject.?spec && 'AzureClusterIdentity/' + request.name in params.infrastructureIdentities) ||
            object.?spec.?clientID.orValue('') in params.azureClientIDs ||
            object.?spec.?type.orValue('') in ['ServicePrincipal', 'ManualServicePrincipal', 'ServicePrincipalCertificate']
          message: >-
            this type signs in with the controller's own token, so the identity must be a service principal with its own Secret,
            or its clientID be in the tenant's param azureClientIDs
    # The controller applies spec.resources with its own rights, where no guard sees them.
    - apiGroups: *providers
      resources:
        - azureasomanagedclusters
        - azureasomanagedclustertemplates
        - azureasomanagedcontrolplanes
        - azureasomanagedcontrolplanetemplates
        - azureasomanagedmachinepools
        - azureasomanagedmachinepooltemplates
      checks:
        - expression: >-
            [?object.?spec.?resources, ?object.?spec.?template.?spec.?resources].all(resources, resources.all(resource,
              resource.?apiVersion.orValue('').split('/')[0].endsWith('.azure.com') ||
              resource.?apiVersion.orValue('') + '/' + resource.?kind.orValue('') in params.azureEmbeddedKinds))
          message: spec.resources may hold only Azure's own kinds and those in the tenant's param azureEmbeddedKinds
        # The controller drops all annotations if one is not a string, and
        # operator-namespace says where it finds the operator's own settings.
        - expression: >-
            'azure' in params.controllerAccounts ||
            [?object.?spec.?resources, ?object.?spec.?template.?spec.?resources].all(resources, resources.all(resource,
              !resource.?apiVersion.orValue('').split('/')[0].endsWith('.azure.com') ||
              cel.bind(annotations, resource.?metadata.?annotations.orValue({}),
                annotations.all(key, type(annotations[key]) == string) &&
                annotations[?'serviceoperator.azure.com/credential-from'].orValue('').matches('^[^/]+$') &&
                !('serviceoperator.azure.com/operator-namespace' in annotations))))
          message: >-
            each of spec.resources must name a Secret of this namespace in the annotation serviceoperator.azure.com/credential-from,
            have only strings as annotations and no operator-namespace; the operator's own account needs azure in the tenant's param controllerAccounts

    - apiGroups: *providers
      resources: [vsphereclusters, vsphereclustertemplates]
      checks:
        - expression: >-
            cel.bind(spec, (request.resource.endsWith('templates') ? object.?spec.?template.?spec : object.?spec).orValue({}),
              has(spec.identityRef) ?
                spec.identityRef.?kind.orValue('') == 'Secret' ||
                  spec.identityRef.?kind.orValue('') + '/' + spec.identityRef.?name.orValue('') in params.infrastructureIdentities :
                'vsphere' in params.controllerAccounts)
          message: >-
            identityRef must name a Secret or be in the tenant's param infrastructureIdentities; without one the controller
            sends its own password to spec.server, which needs vsphere in the param controllerAccounts
    # The labels say which cluster's identity a VSphereVM has, if any.
    - apiGroups: *providers
      resources: [vspherevms]
      checks:
        - expression: >-
            'vsphere' in params.controllerAccounts ||
            (oldObject != null && object.?spec == oldObject.?spec && object.metadata.?labels == oldObject.metadata.?labels)
          message: >-
            the controller can send its own password to a VSphereVM's server, so making one or changing its spec or labels
            needs vsphere in the tenant's param controllerAccounts
    - apiGroups: *providers
      resources: [vsphereclusters, vsphereclustertemplates, vspheremachines, vspheremachinetemplates, vspherevms]
      checks:
        - expression: >-
            size(params.vsphereServers) == 0 ||
            [?object.?spec.?server, ?object.?spec.?template.?spec.?server].all(server, server == '' || server in params.vsphereServers)
          message: server must be in the tenant's param vsphereServers

    - apiGroups: [infrastructure.cluster.x-k8s.io, runtime.cluster.x-k8s.io]
      resources:
        - awsclustercontrolleridentities
        - awsclusterroleidentities
        - awsclusterstaticidentities
        - vsphereclusteridentities
        - vspheredeploymentzones
        - extensionconfigs
      checks:
        - expression: object.?kind.orValue('') + '/' + request.name in params.clusterScopedObjects
          message: >-
            it refers to the controller's credentials or to other namespaces, so it is the administrator's to write,
            unless it is in the tenant's param clusterScopedObjects

    - apiGroups: [cluster.x-k8s.io]
      resources: [clusters]
      checks:
        - expression: >-
            [?object.?spec.?topology].all(topology,
              [[topology.?classNamespace.orValue(''), topology.?class.orValue('')],
               [topology.?classRef.?namespace.orValue(''), topology.?classRef.?name.orValue('')]].all(class,
                class[0] in ['', request.namespace] || class[0] in request.tenantNamespaces ||
                class[0] + '/' + class[1] in params.clusterClasses))
          message: a ClusterClass outside the tenant's namespaces must be in its param clusterClasses
        - expression: >-
            [?object.?spec.?infrastructureRef, ?object.?spec.?controlPlaneRef].all(ref,
              ref.?namespace.orValue('') in ['', request.namespace] ||
              ref.namespace + '/' + ref.?name.orValue('') in params.clusterReferences)
          message: infrastructureRef and controlPlaneRef must stay in the Cluster's namespace, or be in the tenant's param clusterReferences
    # The controller applies a class's patches itself, where no guard sees the
    # result. So a patch must leave alone whichever field the rules above judge
    # in the kind that it selects, and must not replace that field's parents.
    # Other providers have an identityRef too, mostly in their cluster's template.
    - apiGroups: [cluster.x-k8s.io]
      resources: [clusterclasses]
      checks:
        - expression: >-
            object.?spec.?patches.orValue([]).all(patch,
              patch.?external.orValue({}).all(key, value, key == 'settings' || value in params.classExtensions))
          message: a ClusterClass's patches must be inline, or call extensions in the tenant's param classExtensions
        - expression: >-
            request.name in params.uncheckedClasses ||
            object.?spec.?patches.orValue([]).all(patch, patch.?definitions.orValue([]).all(definition,
              definition.?selector.?apiVersion.orValue('').startsWith('vmware.infrastructure.cluster.x-k8s.io/') ||
              cel.bind(kind, definition.?selector.?kind.orValue(''),
              cel.bind(hasIdentity,
                kind in ['', 'AWSManagedControlPlaneTemplate', 'AzureManagedControlPlaneTemplate'] ||
                  (kind.endsWith('ClusterTemplate') && kind != 'AzureASOManagedClusterTemplate'),
                definition.?jsonPatches.orValue([]).map(change, change.?path.orValue('')).all(path,
                  path.startsWith('/spec/template/spec/') ?
                    !path.startsWith('/spec/template/spec/identityRef') : (!hasIdentity || path.startsWith('/spec/template/metadata/')))))))
          message: >-
            for a template with an identityRef, patches must be inline changes of single fields that leave identityRef alone,
            unless the class is in the tenant's param uncheckedClasses
        - expression: >-
            request.name in params.uncheckedClasses ||
            object.?spec.?patches.orValue([]).all(patch, patch.?definitions.orValue([]).all(definition,
              !definition.?selector.?kind.orValue('').startsWith('AzureASOManaged') ||
              definition.?jsonPatches.orValue([]).map(change, change.?path.orValue('')).all(path,
                path.startsWith('/spec/template/spec/') ?
                  !path.startsWith('/spec/template/spec/resources') : path.startsWith('/spec/template/metadata/'))))
          message: >-
            patches must leave the resources of an AzureASOManaged template alone,
            unless the class is in the tenant's param uncheckedClasses
        - expression: >-
            request.name in params.uncheckedClasses || size(params.vsphereServers) == 0 ||
            object.?spec.?patches.orValue([]).all(patch, patch.?definitions.orValue([]).all(definition,
              !definition.?selector.?apiVersion.orValue('').startsWith('infrastructure.cluster.x-k8s.io/') ||
              !definition.?selector.?kind.orValue('').startsWith('VSphere') ||
              definition.?jsonPatches.orValue([]).all(change,
                !(change.?path.orValue('') in ['', '/spec', '/spec/template', '/spec/template/spec', '/spec/template/spec/server']))))
          message: >-
            with vsphereServers set, patches must leave a vSphere template's server alone,
            unless the class is in the tenant's param uncheckedClasses
