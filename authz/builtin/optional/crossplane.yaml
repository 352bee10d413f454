apiVersion: gatehouse.dev/v1
kind: Guard
metadata: {name: crossplane}
spec:
  description: Stops a tenant from borrowing Crossplane's shared provider configurations or a provider's own identity
  params:
    providerConfigs:
      description: >-
        The ClusterProviderConfigs that the tenant may name: GROUP/NAME with the
        group of the ClusterProviderConfig, or NAME for that of every provider.
    crossplaneCredentials:
      description: The sources that the tenant's own ProviderConfigs may take credentials from, as GROUP/SOURCE, or GROUP for all.
    crossplaneNamespaces:
      description: The namespaces of others that a reference or selector may name.
    crossplaneReferenceKinds:
      description: What the references of provider-kubernetes may read besides Objects, Secrets and ConfigMaps, as APIVERSION/KIND.
    adminResources:
      description: The administrator's resources that the tenant may write unchecked, as RESOURCE.GROUP.
  rules:
    - apiGroups: &groups ["*.crossplane.io", "*.upbound.io"]
      resources: ["*"]
      checks:
        # Packages, compositions, shared configurations, and the managed resources of Crossplane 1.
        - expression: request.namespace != '' || (request.resource + '.' + request.apiGroup) in params.adminResources
          message: this kind is the administrator's to write, unless RESOURCE.GROUP is in the tenant's param adminResources
        # What these two providers' manifests and values refer to is in the
        # other cluster, and is read with the configuration's credential.
        - expression: >-
            request.namespace == '' ||
            findObjects(
              request.resource in ['objects', 'releases', 'observedobjectcollections'] &&
                request.apiGroup in ['kubernetes.m.crossplane.io', 'helm.m.crossplane.io']
                ? object.?spec.?references.orValue([]) : object.?spec.orValue({}),
              ['*Ref', '*Refs', '*Selector', 'dependsOn', 'patchesFrom']).all(ref,
              ref.?namespace.orValue('') == '' || ref.namespace in request.tenantNamespaces || ref.namespace in params.crossplaneNamespaces)
          message: a reference's namespace must be the tenant's, or be in its param crossplaneNamespaces

    - apiGroups: *groups
      resources: ["*"]
      except: [providerconfigs, providerconfigusages]
      checks:
        # Composite resources are in these groups too, and have no configuration.
        - expression: >-
            cel.bind(ref, object.?spec.?providerConfigRef.orValue({}),
            cel.bind(name, ref.?name.orValue('default'),
            cel.bind(isManaged, request.apiGroup.contains('.m.') || object.?spec.?forProvider.hasValue() || size(ref) > 0,
              request.namespace == '' || !isManaged || ref.?kind.orValue('') == 'ProviderConfig' ||
              params.providerConfigs.exists(allowed,
                allowed == name ||
                (allowed.endsWith('/' + name) && ('.' + request.apiGroup + '/' + name).endsWith('.' + allowed))))))
          message: >-
            providerConfigRef must have the kind ProviderConfig, or name a ClusterProviderConfig in the tenant's param providerConfigs;
            omitted, it names the one called default

    - apiGroups: *groups
      resources: [providerconfigs]
      checks:
        # For other providers a Secret does not settle it. A kubeconfig or a GCP
        # key can send a file of the provider's, and some providers run the tenant's code.
        - expression: >-
            request.namespace == '' || request.apiGroup in params.crossplaneCredentials ||
            cel.bind(logins, findObjects(object.?spec.orValue({}), ['credentials', 'identity']),
              size(logins) > 0 && logins.all(login, cel.bind(source, request.apiGroup + '/' + login.?source.orValue(''),
                source in params.crossplaneCredentials ||
                source in ['aws.m.upbound.io/Secret', 'azure.m.upbound.io/Secret'] ||
                (source == 'aws.m.upbound.io/WebIdentity' && login.?webIdentity.?tokenConfig.?source.orValue('') == 'Secret'))))
          message: >-
            a ProviderConfig that could use the provider's own identity
            needs GROUP/SOURCE or GROUP in the tenant's param crossplaneCredentials

    - apiGroups: [kubernetes.m.crossplane.io]
      resources: [objects]
      checks:
        # The provider reads these and sets finalizers on them with its own
        # rights, and a namespace does not confine a cluster-wide kind.
        - expression: >-
            findObjects(object.?spec.?references.orValue([]), ['dependsOn', 'patchesFrom']).all(ref,
              cel.bind(kind, ref.?apiVersion.orValue('kubernetes.m.crossplane.io/v1alpha1') + '/' + ref.?kind.orValue('Object'),
                kind in ['kubernetes.m.crossplane.io/v1alpha1/Object', 'v1/Secret', 'v1/ConfigMap'] ||
                kind in params.crossplaneReferenceKinds))
          message: >-
            a reference to anything but an Object, Secret or ConfigMap
            needs APIVERSION/KIND in the tenant's param crossplaneReferenceKinds
