- name: a Kustomization within the tenant's namespaces
  object:
    apiVersion: kustomize.toolkit.fluxcd.io/v1
    kind: Kustomization
    spec:
      interval: 1m
      prune: true
      sourceRef: {kind: GitRepository, name: g, namespace: team-a-2}
      serviceAccountName: deployer
      targetNamespace: team-a-2
- name: a Kustomization without a ServiceAccount
  object:
    apiVersion: kustomize.toolkit.fluxcd.io/v1
    kind: Kustomization
    spec:
      interval: 1m
      prune: true
      sourceRef: {kind: GitRepository, name: g}
  refused: applies with its own rights
  allowedBy: {fluxIdentities: [apply]}
- name: a HelmRelease without a ServiceAccount
  object:
    apiVersion: helm.toolkit.fluxcd.io/v2
    kind: HelmRelease
    spec:
      interval: 1m
      chartRef: {kind: OCIRepository, name: c}
  refused: applies with its own rights
  allowedBy: {fluxIdentities: [apply]}
- name: a ResourceSet without a ServiceAccount
  object:
    apiVersion: fluxcd.controlplane.io/v1
    kind: ResourceSet
    spec: {resourcesTemplate: t}
  refused: applies with its own rights
  allowedBy: {fluxIdentities: [apply]}
- name: a Kustomization from a source of others
  object:
    apiVersion: kustomize.toolkit.fluxcd.io/v1
    kind: Kustomization
    spec:
      interval: 1m
      prune: true
      sourceRef: {kind: GitRepository, name: g, namespace: flux-system}
      serviceAccountName: deployer
  refused: a source or dependency
  allowedBy: {fluxSourceNamespaces: [flux-system]}
- name: a dependency on others
  object:
    apiVersion: kustomize.toolkit.fluxcd.io/v1
    kind: Kustomization
    spec:
      interval: 1m
      prune: true
      sourceRef: {kind: GitRepository, name: g}
      serviceAccountName: deployer
      dependsOn: [{name: d, namespace: flux-system}]
  refused: a source or dependency
  allowedBy: {fluxSourceNamespaces: [flux-system]}
- name: a chartRef of others
  object:
    apiVersion: helm.toolkit.fluxcd.io/v2
    kind: HelmRelease
    spec:
      interval: 1m
      chartRef: {kind: OCIRepository, name: c, namespace: flux-system}
      serviceAccountName: deployer
  refused: a source or dependency
  allowedBy: {fluxSourceNamespaces: [flux-system]}
- name: a chart from a repository of others
  object:
    apiVersion: helm.toolkit.fluxcd.io/v2
    kind: HelmRelease
    spec:
      interval: 1m
      serviceAccountName: deployer
      chart: {spec: {chart: c, sourceRef: {kind: HelmRepository, name: r, namespace: flux-system}}}
  refused: a source or dependency
  allowedBy: {fluxSourceNamespaces: [flux-system]}
- name: an Alert on the events of others
  object:
    apiVersion: notification.toolkit.fluxcd.io/v1beta3
    kind: Alert
    spec: {providerRef: {name: p}, eventSources: [{kind: GitRepository, name: g, namespace: flux-system}]}
  refused: a source or dependency
  allowedBy: {fluxSourceNamespaces: [flux-system]}
- name: an ImagePolicy on a repository of others
  object:
    apiVersion: image.toolkit.fluxcd.io/v1
    kind: ImagePolicy
    spec: {policy: {}, imageRepositoryRef: {name: r, namespace: flux-system}}
  refused: a source or dependency
  allowedBy: {fluxSourceNamespaces: [flux-system]}
- name: an artifact from a source of others
  object:
    apiVersion: source.extensions.fluxcd.io/v1beta1
    kind: ArtifactGenerator
    spec:
      sources: [{alias: a, kind: GitRepository, name: g, namespace: flux-system}]
      artifacts: [{name: a, copy: [{from: "@a/x", to: "@artifact/x"}]}]
  refused: a source or dependency
  allowedBy: {fluxSourceNamespaces: [flux-system]}
- name: an ExternalArtifact of others
  object:
    apiVersion: source.toolkit.fluxcd.io/v1
    kind: ExternalArtifact
    spec: {sourceRef: {kind: K, name: g, namespace: flux-system}}
  refused: a source or dependency
  allowedBy: {fluxSourceNamespaces: [flux-system]}
- name: a ResourceSet that depends on others
  object:
    apiVersion: fluxcd.controlplane.io/v1
    kind: ResourceSet
    spec: {serviceAccountName: deployer, resourcesTemplate: t, dependsOn: [{apiVersion: v1, kind: Secret, name: s, namespace: flux-system}]}
  refused: a source or dependency
  allowedBy: {fluxSourceNamespaces: [flux-system]}
- name: inputs from the artifacts of others
  object:
    apiVersion: fluxcd.controlplane.io/v1
    kind: ResourceSetInputProvider
    spec: {type: ExternalArtifact, serviceAccountName: deployer, selectors: [{name: a, namespace: flux-system}]}
  refused: a source or dependency
  allowedBy: {fluxSourceNamespaces: [flux-system]}
- name: a target in a namespace that is allowed only for sources
  params: {fluxSourceNamespaces: [flux-system]}
  object:
    apiVersion: kustomize.toolkit.fluxcd.io/v1
    kind: Kustomization
    spec:
      interval: 1m
      prune: true
      sourceRef: {kind: GitRepository, name: g}
      serviceAccountName: deployer
      targetNamespace: flux-system
  refused: targetNamespace, storageNamespace
  allowedBy: {fluxTargetNamespaces: [flux-system]}
- name: a health check on others
  object:
    apiVersion: kustomize.toolkit.fluxcd.io/v1
    kind: Kustomization
    spec:
      interval: 1m
      prune: true
      sourceRef: {kind: GitRepository, name: g}
      serviceAccountName: deployer
      healthChecks: [{kind: Deployment, name: d, namespace: flux-system}]
  refused: targetNamespace, storageNamespace
  allowedBy: {fluxTargetNamespaces: [flux-system]}
- name: a release stored in others' namespace
  object:
    apiVersion: helm.toolkit.fluxcd.io/v2
    kind: HelmRelease
    spec:
      interval: 1m
      chartRef: {kind: OCIRepository, name: c}
      serviceAccountName: deployer
      storageNamespace: flux-system
  refused: targetNamespace, storageNamespace
  allowedBy: {fluxTargetNamespaces: [flux-system]}
- name: a Receiver that triggers others
  object:
    apiVersion: notification.toolkit.fluxcd.io/v1
    kind: Receiver
    spec: {type: generic, secretRef: {name: s}, resources: [{kind: GitRepository, name: g, namespace: flux-system}]}
  refused: a Receiver's resources
  allowedBy: {fluxTargetNamespaces: [flux-system]}
- name: a push through a source that may only be read
  params: {fluxSourceNamespaces: [flux-system]}
  object:
    apiVersion: image.toolkit.fluxcd.io/v1
    kind: ImageUpdateAutomation
    spec: {interval: 1m, sourceRef: {kind: GitRepository, name: g, namespace: flux-system}}
  refused: pushes with
  allowedBy: {fluxPushNamespaces: [flux-system]}
- name: a kubeconfig, with a target in that cluster
  object:
    apiVersion: helm.toolkit.fluxcd.io/v2
    kind: HelmRelease
    spec:
      interval: 1m
      chartRef: {kind: OCIRepository, name: c}
      kubeConfig: {secretRef: {name: alpha}}
      targetNamespace: kube-system
  refused: the Secret of a kubeConfig
  allowedBy: {fluxKubeConfigs: [alpha]}
- name: a kubeconfig from a ConfigMap
  params: {fluxKubeConfigs: [alpha]}
  object:
    apiVersion: kustomize.toolkit.fluxcd.io/v1
    kind: Kustomization
    spec:
      interval: 1m
      prune: true
      sourceRef: {kind: GitRepository, name: g}
      serviceAccountName: deployer
      kubeConfig: {configMapRef: {name: alpha}}
  refused: from a ConfigMap
  allowedBy: {fluxIdentities: [kubeConfig]}
- name: decryption as a ServiceAccount
  object:
    apiVersion: kustomize.toolkit.fluxcd.io/v1
    kind: Kustomization
    spec:
      interval: 1m
      prune: true
      sourceRef: {kind: GitRepository, name: g}
      serviceAccountName: deployer
      decryption: {provider: sops, serviceAccountName: sops}
- name: decryption with a Secret alone
  object:
    apiVersion: kustomize.toolkit.fluxcd.io/v1
    kind: Kustomization
    spec:
      interval: 1m
      prune: true
      sourceRef: {kind: GitRepository, name: g}
      serviceAccountName: deployer
      decryption: {provider: sops, secretRef: {name: s}}
  refused: decrypt with its own keys
  allowedBy: {fluxIdentities: [decryption]}
- name: a GitRepository with a Secret
  object:
    apiVersion: source.toolkit.fluxcd.io/v1
    kind: GitRepository
    spec: {interval: 1m, url: "https://git.example.com", secretRef: {name: s}}
- name: a GitRepository with the controller's identity
  object:
    apiVersion: source.toolkit.fluxcd.io/v1
    kind: GitRepository
    spec: {interval: 1m, url: "https://git.example.com", provider: azure, secretRef: {name: s}}
  refused: a cloud provider needs
  allowedBy: {fluxIdentities: [azure]}
- name: an OCIRepository with a ServiceAccount's identity
  object:
    apiVersion: source.toolkit.fluxcd.io/v1
    kind: OCIRepository
    spec: {interval: 1m, url: "oci://registry.example.com/app", provider: aws, serviceAccountName: deployer}
- name: an OCIRepository with the controller's identity
  params: {fluxIdentities: [gcp]}
  object:
    apiVersion: source.toolkit.fluxcd.io/v1
    kind: OCIRepository
    spec: {interval: 1m, url: "oci://registry.example.com/app", provider: aws}
  refused: a cloud provider needs
  allowedBy: {fluxIdentities: [aws]}
- name: an ImageRepository with the controller's identity
  object:
    apiVersion: image.toolkit.fluxcd.io/v1
    kind: ImageRepository
    spec: {interval: 1m, image: i, provider: gcp}
  refused: a cloud provider needs
  allowedBy: {fluxIdentities: [gcp]}
- name: a HelmRepository with a Secret
  object:
    apiVersion: source.toolkit.fluxcd.io/v1
    kind: HelmRepository
    spec: {type: oci, url: "oci://registry.example.com/app", provider: aws, secretRef: {name: s}}
- name: a HelmRepository with the controller's identity
  object:
    apiVersion: source.toolkit.fluxcd.io/v1
    kind: HelmRepository
    spec: {type: oci, url: "oci://registry.example.com/app", provider: aws}
  refused: a cloud provider needs
  allowedBy: {fluxIdentities: [aws]}
- name: a Bucket with AWS keys
  object:
    apiVersion: source.toolkit.fluxcd.io/v1
    kind: Bucket
    spec: {interval: 1m, bucketName: b, endpoint: e, provider: aws, secretRef: {name: s}}
- name: a Bucket with a ServiceAccount's identity
  object:
    apiVersion: source.toolkit.fluxcd.io/v1
    kind: Bucket
    spec: {interval: 1m, bucketName: b, endpoint: e, provider: gcp, serviceAccountName: deployer}
- name: a Bucket with the controller's identity
  object:
    apiVersion: source.toolkit.fluxcd.io/v1
    kind: Bucket
    spec: {interval: 1m, bucketName: b, endpoint: e, provider: aws}
  refused: a cloud provider needs
  allowedBy: {fluxIdentities: [aws]}
- name: a Bucket whose Secret can name a managed identity
  object:
    apiVersion: source.toolkit.fluxcd.io/v1
    kind: Bucket
    spec: {interval: 1m, bucketName: b, endpoint: e, provider: azure, secretRef: {name: s}}
  refused: a cloud provider needs
  allowedBy: {fluxIdentities: [azure]}
- name: notifications to a chat
  object:
    apiVersion: notification.toolkit.fluxcd.io/v1beta3
    kind: Provider
    spec: {type: slack, secretRef: {name: s}}
- name: notifications with a ServiceAccount's identity
  object:
    apiVersion: notification.toolkit.fluxcd.io/v1beta3
    kind: Provider
    spec: {type: googlepubsub, serviceAccountName: deployer}
- name: notifications that can fall back to the controller's identity
  object:
    apiVersion: notification.toolkit.fluxcd.io/v1beta3
    kind: Provider
    spec: {type: azuredevops, secretRef: {name: s}}
  refused: this type needs
  allowedBy: {fluxIdentities: [azuredevops]}
- name: inputs from pull requests
  object:
    apiVersion: fluxcd.controlplane.io/v1
    kind: ResourceSetInputProvider
    spec: {type: GitHubPullRequest, url: "https://git.example.com"}
- name: inputs with the controller's identity
  object:
    apiVersion: fluxcd.controlplane.io/v1
    kind: ResourceSetInputProvider
    spec: {type: ECRArtifactTag, url: "oci://registry.example.com/app"}
  refused: this type needs
  allowedBy: {fluxIdentities: [ECRArtifactTag]}
- name: a status that has a HelmChart of others deleted
  subresource: status
  stored:
    apiVersion: helm.toolkit.fluxcd.io/v2
    kind: HelmRelease
    spec:
      interval: 1m
      chartRef: {kind: OCIRepository, name: c}
      serviceAccountName: deployer
  object:
    apiVersion: helm.toolkit.fluxcd.io/v2
    kind: HelmRelease
    spec:
      interval: 1m
      chartRef: {kind: OCIRepository, name: c}
      serviceAccountName: deployer
    status: {helmChart: flux-system/chart}
  refused: a status is the controller's
  allowedBy: {adminResources: [helmreleases.helm.toolkit.fluxcd.io/status]}
- name: a FluxInstance
  object:
    apiVersion: fluxcd.controlplane.io/v1
    kind: FluxInstance
    metadata: {name: flux}
    spec: {distribution: {version: 2.x, registry: r}}
  refused: the administrator's to write
  allowedBy: {adminResources: [fluxinstances.fluxcd.controlplane.io]}
