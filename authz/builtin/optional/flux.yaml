apiVersion: gatehouse.dev/v1
kind: Guard
metadata: {name: flux}
spec:
  description: Stops a tenant from having Flux act with its own rights or on other namespaces
  params:
    fluxSourceNamespaces:
      description: The namespaces of others whose sources, events and readiness the tenant may use.
    fluxTargetNamespaces:
      description: The namespaces of others that the tenant may deploy to, or whose objects a Receiver may trigger.
    fluxPushNamespaces:
      description: The namespaces of others through whose GitRepositories an ImageUpdateAutomation may push.
    fluxKubeConfigs:
      description: The Secrets that a kubeConfig may name.
    fluxIdentities:
      description: >-
        Where the controllers may use their own identity: apply, decryption,
        kubeConfig, a source's provider such as aws, or a Provider's type.
    adminResources:
      description: The administrator's resources that the tenant may write unchecked, as RESOURCE.GROUP or RESOURCE.GROUP/status.
  rules:
    - apiGroups: &groups ["*.toolkit.fluxcd.io", "*.extensions.fluxcd.io", fluxcd.controlplane.io]
      resources: [kustomizations, helmreleases, resourcesets]
      checks:
        - expression: >-
            object.?spec.?serviceAccountName.orValue('') != '' || object.?spec.?kubeConfig.hasValue() ||
            'apply' in params.fluxIdentities
          message: without a serviceAccountName Flux applies with its own rights, which needs apply in the tenant's param fluxIdentities

    - apiGroups: *groups
      resources: [kustomizations, helmreleases]
      checks:
        - expression: >-
            [?object.?spec.?kubeConfig].all(config,
              has(config.configMapRef) || config.?secretRef.?name.orValue('') in params.fluxKubeConfigs)
          message: the Secret of a kubeConfig must be in the tenant's param fluxKubeConfigs
        # The ConfigMap chooses the address, and whose token is sent to it.
        - expression: "!object.?spec.?kubeConfig.?configMapRef.hasValue() || 'kubeConfig' in params.fluxIdentities"
          message: a kubeConfig from a ConfigMap can use the controller's identity, which needs kubeConfig in the tenant's param fluxIdentities
        # With a kubeConfig, these are namespaces of the other cluster.
        - expression: >-
            object.?spec.?kubeConfig.hasValue() ||
            ([?object.?spec.?targetNamespace, ?object.?spec.?storageNamespace] +
              object.?spec.?healthChecks.orValue([]).map(checked, checked.?namespace.orValue(''))).all(name,
              name == '' || name in request.tenantNamespaces || name in params.fluxTargetNamespaces)
          message: >-
            targetNamespace, storageNamespace and healthChecks must name the tenant's namespaces,
            or those in its param fluxTargetNamespaces

    - apiGroups: *groups
      resources: [kustomizations]
      checks:
        # A secretRef does not settle it: for a file that its keys do not open,
        # the controller asks the cloud's key service.
        - expression: >-
            'decryption' in params.fluxIdentities ||
            [?object.?spec.?decryption].all(decryption, decryption.?serviceAccountName.orValue('') != '')
          message: >-
            without decryption.serviceAccountName Flux can decrypt with its own keys,
            which needs decryption in the tenant's param fluxIdentities

    - apiGroups: *groups
      resources:
        - kustomizations
        - helmreleases
        - alerts
        - imagepolicies
        - artifactgenerators
        - externalartifacts
        - resourcesets
        - resourcesetinputproviders
      checks:
        - expression: >-
            cel.bind(spec, object.?spec.orValue({}),
              [?spec.?sourceRef, ?spec.?chartRef, ?spec.?chart.?spec.?sourceRef, ?spec.?imageRepositoryRef] +
              spec.?dependsOn.orValue([]) + spec.?eventSources.orValue([]) + spec.?sources.orValue([]) + spec.?selectors.orValue([])
            ).all(ref,
              ref.?namespace.orValue('') == '' || ref.namespace in request.tenantNamespaces || ref.namespace in params.fluxSourceNamespaces)
          message: a source or dependency must be in the tenant's namespaces, or in those of its param fluxSourceNamespaces

    - apiGroups: *groups
      resources: [receivers]
      checks:
        - expression: >-
            object.?spec.?resources.orValue([]).all(ref,
              ref.?namespace.orValue('') == '' || ref.namespace in request.tenantNamespaces || ref.namespace in params.fluxTargetNamespaces)
          message: a Receiver's resources must be in the tenant's namespaces, or in those of its param fluxTargetNamespaces

    - apiGroups: *groups
      resources: [imageupdateautomations]
      checks:
        - expression: >-
            [?object.?spec.?sourceRef.?namespace].all(name,
              name == '' || name in request.tenantNamespaces || name in params.fluxPushNamespaces)
          message: >-
            an ImageUpdateAutomation pushes with its source's credential,
            so that must be in the tenant's namespaces, or in those of its param fluxPushNamespaces

    - apiGroups: *groups
      resources: [gitrepositories, ocirepositories, imagerepositories]
      checks:
        # A secretRef does not settle it: the provider is asked as well.
        - expression: >-
            cel.bind(provider, object.?spec.?provider.orValue(''),
              provider in ['', 'generic', 'github'] || provider in params.fluxIdentities ||
              (provider in ['aws', 'azure', 'gcp'] && object.spec.?serviceAccountName.orValue('') != ''))
          message: a cloud provider needs a serviceAccountName, or else its name in the tenant's param fluxIdentities

    - apiGroups: *groups
      resources: [helmrepositories]
      checks:
        - expression: >-
            cel.bind(provider, object.?spec.?provider.orValue(''),
              provider in ['', 'generic'] || provider in params.fluxIdentities ||
              (provider in ['aws', 'azure', 'gcp'] && has(object.spec.secretRef)))
          message: a cloud provider needs a secretRef, or else its name in the tenant's param fluxIdentities

    - apiGroups: *groups
      resources: [buckets]
      checks:
        # An Azure Secret can name a managed identity, and a GCP one a file of the controller's.
        - expression: >-
            cel.bind(provider, object.?spec.?provider.orValue(''),
              provider in ['', 'generic'] || provider in params.fluxIdentities || (has(object.spec.secretRef)
                ? provider == 'aws'
                : provider in ['aws', 'azure', 'gcp'] && object.spec.?serviceAccountName.orValue('') != ''))
          message: >-
            a cloud provider needs a serviceAccountName, or for aws a secretRef,
            or else its name in the tenant's param fluxIdentities

    - apiGroups: *groups
      resources: [providers]
      checks:
        # The last three types use the controller's identity if their Secret has no token.
        - expression: >-
            [?object.?spec.?type].all(name,
              name in params.fluxIdentities || name in [
                'alertmanager', 'bitbucket', 'bitbucketserver', 'datadog', 'discord', 'generic', 'generic-hmac', 'gitea',
                'giteapullrequestcomment', 'github', 'githubdispatch', 'githubpullrequestcomment', 'gitlab',
                'gitlabmergerequestcomment', 'googlechat', 'grafana', 'lark', 'matrix', 'msteams', 'nats', 'opsgenie', 'otel',
                'pagerduty', 'rocket', 'sentry', 'slack', 'telegram', 'webex', 'zulip'] ||
              (name in ['azuredevops', 'azureeventhub', 'googlepubsub'] && object.spec.?serviceAccountName.orValue('') != ''))
          message: &type this type needs a serviceAccountName, or else its name in the tenant's param fluxIdentities

    - apiGroups: *groups
      resources: [resourcesetinputproviders]
      checks:
        - expression: >-
            [?object.?spec.?type].all(name,
              name in params.fluxIdentities || name.matches('^(Static|OCIArtifactTag|ExternalService|Git(Hub|Lab|ea).*)$') ||
              object.spec.?serviceAccountName.orValue('') != '')
          message: *type

    # Flux gives its status subresources to `edit`. The controllers download the
    # artifact that a status names, and delete the HelmChart that it names.
    - apiGroups: *groups
      resources: ["*/status"]
      checks:
        - expression: (request.resource + '.' + request.apiGroup + '/status') in params.adminResources
          message: a status is the controller's to write, unless RESOURCE.GROUP/status is in the tenant's param adminResources

    # FluxInstances, and the kinds of later releases.
    - apiGroups: *groups
      resources: ["*"]
      except:
        - alerts
        - artifactgenerators
        - buckets
        - externalartifacts
        - gitrepositories
        - helmcharts
        - helmreleases
        - helmrepositories
        - imagepolicies
        - imagerepositories
        - imageupdateautomations
        - kustomizations
        - ocirepositories
        - providers
        - receivers
        - resourcesetinputproviders
        - resourcesets
      checks:
        - expression: (request.resource + '.' + request.apiGroup) in params.adminResources
          message: this kind is the administrator's to write, unless RESOURCE.GROUP is in the tenant's param adminResources
