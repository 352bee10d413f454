- name: the namespace's own configuration
  object:
    apiVersion: s3.aws.m.upbound.io/v1beta1
    kind: Bucket
    spec: {forProvider: {region: r}, providerConfigRef: {kind: ProviderConfig, name: own}}
- name: a shared configuration
  params: {providerConfigs: [default]}
  object:
    apiVersion: s3.aws.m.upbound.io/v1beta1
    kind: Bucket
    spec: {forProvider: {region: r}, providerConfigRef: {kind: ClusterProviderConfig, name: prod}}
  refused: providerConfigRef must have
  allowedBy: {providerConfigs: [prod]}
- name: an omitted configuration
  object:
    apiVersion: s3.aws.m.upbound.io/v1beta1
    kind: Bucket
    spec: {forProvider: {region: r}}
  refused: providerConfigRef must have
  allowedBy: {providerConfigs: [default]}
- name: the name of another provider's configuration
  params: {providerConfigs: [gcp.m.upbound.io/prod, ws.m.upbound.io/prod]}
  object:
    apiVersion: s3.aws.m.upbound.io/v1beta1
    kind: Bucket
    spec: {forProvider: {region: r}, providerConfigRef: {kind: ClusterProviderConfig, name: prod}}
  refused: providerConfigRef must have
  allowedBy: {providerConfigs: [aws.m.upbound.io/prod]}
- name: a managed resource whose group has no m
  object:
    apiVersion: sample.template.crossplane.io/v1alpha1
    kind: MyType
    spec: {forProvider: {}}
  refused: providerConfigRef must have
  allowedBy: {providerConfigs: [default]}
- name: a composite resource
  object:
    apiVersion: aws.platform.upbound.io/v1alpha1
    kind: Network
    spec: {parameters: {region: r}}
- name: a reference to others
  object:
    apiVersion: ec2.aws.m.upbound.io/v1beta1
    kind: Subnet
    spec:
      providerConfigRef: {kind: ProviderConfig, name: own}
      forProvider: {region: r, vpcIdRef: {name: v, namespace: team-b}}
  refused: a reference's namespace
  allowedBy: {crossplaneNamespaces: [team-b]}
- name: a nested list of references to others
  object:
    apiVersion: eks.aws.m.upbound.io/v1beta1
    kind: Cluster
    spec:
      providerConfigRef: {kind: ProviderConfig, name: own}
      forProvider: {region: r, vpcConfig: {subnetIdRefs: [{name: a, namespace: team-a-2}, {name: b, namespace: team-b}]}}
  refused: a reference's namespace
  allowedBy: {crossplaneNamespaces: [team-b]}
- name: a selector on others in initProvider
  object:
    apiVersion: eks.aws.m.upbound.io/v1beta1
    kind: Cluster
    spec:
      providerConfigRef: {kind: ProviderConfig, name: own}
      forProvider: {region: r}
      initProvider: {vpcConfig: {subnetIdSelector: {namespace: team-b}}}
  refused: a reference's namespace
  allowedBy: {crossplaneNamespaces: [team-b]}
- name: a namespace that is the cloud's
  object:
    apiVersion: cloudwatch.aws.m.upbound.io/v1beta1
    kind: MetricAlarm
    spec:
      providerConfigRef: {kind: ProviderConfig, name: own}
      forProvider: {region: r, namespace: AWS/EC2, comparisonOperator: c, evaluationPeriods: 1}
- name: a Usage that keeps others from deleting
  object:
    apiVersion: protection.crossplane.io/v1beta1
    kind: Usage
    spec:
      by: {apiVersion: v1, kind: Secret, resourceRef: {name: s}}
      of: {apiVersion: v1, kind: Secret, resourceRef: {name: s, namespace: team-b}}
  refused: a reference's namespace
  allowedBy: {crossplaneNamespaces: [team-b]}
- name: a manifest with the other cluster's references
  object:
    apiVersion: kubernetes.m.crossplane.io/v1alpha1
    kind: Object
    spec:
      providerConfigRef: {kind: ProviderConfig, name: own}
      forProvider: {manifest: {apiVersion: example.com/v1, kind: App, spec: {secretRef: {namespace: kube-system}}}}
      references: [{dependsOn: {name: o, namespace: team-a}}]
- name: a patch from a Secret of others
  object:
    apiVersion: kubernetes.m.crossplane.io/v1alpha1
    kind: Object
    spec:
      providerConfigRef: {kind: ProviderConfig, name: own}
      forProvider: {manifest: {apiVersion: v1, kind: ConfigMap}}
      references: [{patchesFrom: {apiVersion: v1, kind: Secret, name: s, namespace: team-b, fieldPath: data}}]
  refused: a reference's namespace
  allowedBy: {crossplaneNamespaces: [team-b]}
- name: a dependency on a cluster-wide kind
  object:
    apiVersion: kubernetes.m.crossplane.io/v1alpha1
    kind: Object
    spec:
      providerConfigRef: {kind: ProviderConfig, name: own}
      forProvider: {manifest: {apiVersion: v1, kind: ConfigMap}}
      references: [{dependsOn: {apiVersion: v1, kind: Node, name: a, namespace: team-a}}]
  refused: anything but an Object
  allowedBy: {crossplaneReferenceKinds: [v1/Node]}
- name: a configuration with the tenant's Secret
  object:
    apiVersion: aws.m.upbound.io/v1beta1
    kind: ProviderConfig
    spec: {credentials: {source: Secret, secretRef: {name: s, key: k, namespace: team-a}}}
- name: a configuration with a Secret of others
  object:
    apiVersion: aws.m.upbound.io/v1beta1
    kind: ProviderConfig
    spec: {credentials: {source: Secret, secretRef: {name: s, key: k, namespace: team-b}}}
  refused: a reference's namespace
  allowedBy: {crossplaneNamespaces: [team-b]}
- name: a configuration with the provider's identity
  object:
    apiVersion: aws.m.upbound.io/v1beta1
    kind: ProviderConfig
    spec: {credentials: {source: IRSA}}
  refused: the provider's own identity
  allowedBy: {crossplaneCredentials: [aws.m.upbound.io/IRSA]}
- name: a web identity with the tenant's token
  object:
    apiVersion: aws.m.upbound.io/v1beta1
    kind: ProviderConfig
    spec: {credentials: {source: WebIdentity, webIdentity: {tokenConfig: {source: Secret}}}}
- name: a web identity with the provider's token
  object:
    apiVersion: aws.m.upbound.io/v1beta1
    kind: ProviderConfig
    spec: {credentials: {source: WebIdentity, webIdentity: {roleARN: r}}}
  refused: the provider's own identity
  allowedBy: {crossplaneCredentials: [aws.m.upbound.io/WebIdentity]}
- name: a kubeconfig
  object:
    apiVersion: kubernetes.m.crossplane.io/v1alpha1
    kind: ProviderConfig
    spec: {credentials: {source: Secret}}
  refused: the provider's own identity
  allowedBy: {crossplaneCredentials: [kubernetes.m.crossplane.io/Secret]}
- name: an allowed kubeconfig with the provider's identity
  params: {crossplaneCredentials: [kubernetes.m.crossplane.io/Secret]}
  object:
    apiVersion: kubernetes.m.crossplane.io/v1alpha1
    kind: ProviderConfig
    spec:
      credentials: {source: Secret}
      identity: {type: GoogleApplicationCredentials, source: InjectedIdentity}
  refused: the provider's own identity
  allowedBy: {crossplaneCredentials: [kubernetes.m.crossplane.io]}
- name: the configuration of an unknown provider
  object:
    apiVersion: future.m.crossplane.io/v1
    kind: ProviderConfig
    spec: {login: pod}
  refused: the provider's own identity
  allowedBy: {crossplaneCredentials: [future.m.crossplane.io]}
- name: a ClusterProviderConfig
  clusterScoped: true
  object:
    apiVersion: aws.m.upbound.io/v1beta1
    kind: ClusterProviderConfig
    spec: {credentials: {source: IRSA}}
  refused: the administrator's to write
  allowedBy: {adminResources: [clusterproviderconfigs.aws.m.upbound.io]}
