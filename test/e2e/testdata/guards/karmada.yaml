# Bindings
- name: a binding of the tenant's own Secret
  object: &binding
    apiVersion: work.karmada.io/v1alpha2
    kind: ResourceBinding
    spec:
      resource: &own {apiVersion: v1, kind: Secret, namespace: team-a, name: database}
      clusters: [{name: one}]
- name: a binding of another team's Secret
  object:
    <<: *binding
    spec: {resource: &foreign {apiVersion: v1, kind: Secret, namespace: team-b, name: database}, clusters: [{name: one}]}
  refused: spec.resource must be
  allowedBy: {karmadaNamespaces: [team-b]}
- name: the same in the older version
  object: {apiVersion: work.karmada.io/v1alpha1, kind: ResourceBinding, spec: {resource: *foreign}}
  refused: spec.resource must be
  allowedBy: {karmadaNamespaces: [team-b]}
- name: a binding with the namespace in the name, which Karmada's cache would find
  object: {<<: *binding, spec: {resource: {apiVersion: v1, kind: Secret, name: team-b/database}}}
  refused: spec.resource must be
  allowedBy: {karmadaNamespaces: ["*"]}
- name: a binding that is pointed elsewhere later
  stored: *binding
  object: {<<: *binding, spec: {resource: *foreign}}
  refused: spec.resource must be
  allowedBy: {karmadaNamespaces: [team-b]}
- name: a cluster-wide binding of another team's Secret
  clusterScoped: true
  object: {apiVersion: work.karmada.io/v1alpha2, kind: ClusterResourceBinding, spec: {resource: *foreign}}
  refused: spec.resource must be
  allowedBy: {karmadaNamespaces: [team-b]}
- name: a binding on another cluster
  params: {karmadaClusters: [two]}
  object: *binding
  refused: spec.clusters and spec.requiredBy
  allowedBy: &both {karmadaClusters: [one, two]}
- name: a binding that is required on another cluster
  params: &one {karmadaClusters: [one]}
  object: {<<: *binding, spec: {resource: *own, requiredBy: [{name: app, clusters: [{name: two}]}]}}
  refused: spec.clusters and spec.requiredBy
  allowedBy: *both
- name: a binding to be scheduled on another cluster
  params: *one
  object: {<<: *binding, spec: {resource: *own, placement: {clusterAffinity: {clusterNames: [one, two]}}}}
  refused: every affinity
  allowedBy: *both
- name: a binding to be scheduled anywhere
  params: *one
  object: {<<: *binding, spec: {resource: *own, placement: {}}}
  refused: every affinity
  allowedBy: &anywhere {karmadaClusters: []}

# Permanent IDs
- name: a binding that claims another's Works
  object: &claiming
    <<: *binding
    metadata: {labels: {resourcebinding.karmada.io/permanent-id: theirs}}
  refused: permanent-id
  allowedBy: &theirs {karmadaPermanentIDs: [theirs]}
- name: the same, with its field managers cleared
  object: {<<: *binding, metadata: {labels: {resourcebinding.karmada.io/permanent-id: theirs}, managedFields: [{}]}}
  refused: permanent-id
  allowedBy: *theirs
- name: a binding that claims them later
  stored: {<<: *binding, metadata: {labels: {resourcebinding.karmada.io/permanent-id: mine}}}
  object: *claiming
  refused: permanent-id
  allowedBy: *theirs
- name: a binding that keeps its ID
  stored: *claiming
  object: {<<: *claiming, spec: {resource: *own, suspension: {scheduling: true}}}
- name: a cluster-wide binding that claims another's Works
  clusterScoped: true
  object:
    apiVersion: work.karmada.io/v1alpha2
    kind: ClusterResourceBinding
    metadata: {labels: {clusterresourcebinding.karmada.io/permanent-id: theirs}}
    spec: {resource: *own}
  refused: permanent-id
  allowedBy: *theirs
- name: a MultiClusterService that claims another's Works
  object:
    apiVersion: networking.karmada.io/v1alpha1
    kind: MultiClusterService
    metadata: {labels: {multiclusterservice.karmada.io/permanent-id: theirs}}
    spec: {types: [CrossCluster]}
  refused: permanent-id
  allowedBy: *theirs

# Works
- name: a Work that poses as part of another team's quota
  object:
    apiVersion: work.karmada.io/v1alpha1
    kind: Work
    metadata: {labels: {federatedresourcequota.karmada.io/namespace: team-b, federatedresourcequota.karmada.io/name: quota}}
    spec: {}
  refused: execution namespace
  allowedBy: {karmadaWorkNamespaces: [team-a]}

# Propagation
- name: a policy for any cluster, where none are listed
  object: &policy
    apiVersion: policy.karmada.io/v1alpha1
    kind: PropagationPolicy
    spec:
      resourceSelectors: &deployments [{apiVersion: apps/v1, kind: Deployment}, {apiVersion: v1, kind: Service, namespace: team-a}]
      propagateDeps: true
- name: a policy for any cluster, where some are listed
  params: *one
  object: *policy
  refused: every affinity
  allowedBy: *anywhere
- name: a policy that picks by labels alone
  params: *one
  object: {<<: *policy, spec: {resourceSelectors: *deployments, placement: {clusterAffinity: {labelSelector: {matchLabels: {tier: production}}}}}}
  refused: every affinity
  allowedBy: *anywhere
- name: a policy that picks by labels among the tenant's clusters
  params: *both
  object:
    <<: *policy
    spec:
      resourceSelectors: *deployments
      placement: {clusterAffinity: {clusterNames: [one, two], labelSelector: {matchLabels: {tier: production}}}}
- name: a policy that falls back on another cluster
  params: *one
  object:
    <<: *policy
    spec:
      resourceSelectors: *deployments
      placement: {clusterAffinities: [{affinityName: first, clusterNames: [one]}, {affinityName: second, clusterNames: [two]}]}
  refused: every affinity
  allowedBy: *both
- name: a policy that overflows to another cluster
  params: *one
  object:
    <<: *policy
    spec:
      resourceSelectors: *deployments
      placement: {clusterAffinities: [{affinityName: first, clusterNames: [one], overflowAffinities: [{affinityName: more, clusterNames: [two]}]}]}
  refused: every affinity
  allowedBy: *both
- name: a policy that preempts another team's Secret
  object: {<<: *policy, spec: {preemption: Always, resourceSelectors: [*foreign]}}
  refused: resourceSelectors must stay
  allowedBy: {karmadaNamespaces: [team-b]}
- name: a cluster-wide policy for the tenant's namespaces
  clusterScoped: true
  object: &clusterPolicy
    apiVersion: policy.karmada.io/v1alpha1
    kind: ClusterPropagationPolicy
    spec: {resourceSelectors: [*own, {apiVersion: v1, kind: Secret, namespace: team-a-2}]}
- name: a cluster-wide policy for any cluster
  clusterScoped: true
  params: *one
  object: *clusterPolicy
  refused: every affinity
  allowedBy: *anywhere
- name: a cluster-wide policy for every Secret
  clusterScoped: true
  object: {<<: *clusterPolicy, spec: {resourceSelectors: [{apiVersion: v1, kind: Secret}]}}
  refused: resourceSelectors must stay
  allowedBy: {karmadaNamespaces: ["*"]}

# Overrides
- name: ordinary overrides
  object: &override
    apiVersion: policy.karmada.io/v1alpha1
    kind: OverridePolicy
    spec:
      overrideRules:
        - targetCluster: {clusterNames: [one]}
          overriders:
            plaintext:
              - {path: /spec/replicas, operator: replace, value: 3}
              - {path: /metadata/annotations/example.com~1kind, operator: add, value: canary}
              - {path: /metadata/name, operator: replace, value: renamed}
              - {path: /spec/template/metadata, operator: add, value: {labels: {a: b}}}
              - {path: /metadata/namespace, operator: replace, value: team-a-2}
            imageOverrider:
              - {component: Registry, operator: replace, value: registry.example.com}
              - {component: Tag, operator: replace, value: v2, predicate: {path: /spec/template/spec/containers/0/image}}
            fieldOverrider: [{fieldPath: /data/settings.yaml, yaml: [{subPath: /kind, operator: replace, value: small}]}]
            labelsOverrider: [{operator: add, value: {region: north}}]
- name: an override into another namespace
  object: {<<: *override, spec: {overrideRules: [{overriders: &moving {plaintext: [{path: /metadata/namespace, operator: replace, value: team-b}]}}]}}
  refused: may move an object only
  allowedBy: {karmadaNamespaces: [team-b]}
- name: the same in the older field
  object: {<<: *override, spec: {overriders: *moving}}
  refused: may move an object only
  allowedBy: {karmadaNamespaces: [team-b]}
- name: an override that drops the namespace
  object: {<<: *override, spec: {overriders: {plaintext: [{path: /metadata/namespace, operator: remove, value: team-a}]}}}
  refused: may move an object only
  allowedBy: {karmadaNamespaces: ["*"]}
- name: an override of all metadata
  object: {<<: *override, spec: {overriders: {plaintext: [{path: /metadata, operator: replace, value: {name: x, namespace: team-b}}]}}}
  refused: an override's path
  allowedBy: {karmadaOverridePaths: [/metadata]}
- name: an override that makes a RoleBinding cluster-wide
  object: {<<: *override, spec: {overrideRules: [{overriders: {plaintext: [{path: /kind, operator: replace, value: ClusterRoleBinding}]}}]}}
  refused: an override's path
  allowedBy: {karmadaOverridePaths: [/kind]}
- name: an override of the group
  object: {<<: *override, spec: {overriders: {plaintext: [{path: /apiVersion, operator: replace, value: example.com/v1}]}}}
  refused: an override's path
  allowedBy: {karmadaOverridePaths: [/apiVersion]}
- name: a path with something before its first slash
  object: {<<: *override, spec: {overriders: {plaintext: [{path: spec/metadata/namespace, operator: replace, value: team-b}]}}}
  refused: an override's path
  allowedBy: {karmadaOverridePaths: [spec/metadata/namespace]}
- name: the namespace, edited as an image
  object: {<<: *override, spec: {overriders: {imageOverrider: [{component: Repository, operator: replace, value: team-b, predicate: {path: /metadata/namespace}}]}}}
  refused: an override's path
  allowedBy: {karmadaOverridePaths: [/metadata/namespace]}
- name: the namespace, edited as a document
  object: {<<: *override, spec: {overriders: {fieldOverrider: [{fieldPath: /metadata/namespace, yaml: [{subPath: /, operator: replace, value: team-b}]}]}}}
  refused: an override's path
  allowedBy: {karmadaOverridePaths: [/metadata/namespace]}
- name: a cluster-wide override of everything
  clusterScoped: true
  object: &clusterOverride
    apiVersion: policy.karmada.io/v1alpha1
    kind: ClusterOverridePolicy
    spec: {overrideRules: [{overriders: {labelsOverrider: [{operator: add, value: {a: b}}]}}]}
  refused: resourceSelectors must stay
  allowedBy: {karmadaNamespaces: ["*"]}
- name: a cluster-wide override into another namespace
  clusterScoped: true
  object: {<<: *clusterOverride, spec: {resourceSelectors: [*own], overriders: *moving}}
  refused: may move an object only
  allowedBy: {karmadaNamespaces: [team-b]}

# Services, quotas and rebalancing
- name: a service for every cluster, where none are listed
  object: &service {apiVersion: networking.karmada.io/v1alpha1, kind: MultiClusterService, spec: {types: [CrossCluster]}}
- name: a service for every consumer
  params: *one
  object: {<<: *service, spec: {types: [CrossCluster], providerClusters: [{name: one}]}}
  refused: must both be listed
  allowedBy: *anywhere
- name: a service for another cluster
  params: *one
  object: {<<: *service, spec: {types: [CrossCluster], providerClusters: [{name: one}], consumerClusters: [{name: two}]}}
  refused: must both be listed
  allowedBy: *both
- name: a service for another cluster, in the older fields
  params: *one
  object:
    <<: *service
    spec: {types: [CrossCluster], providerClusters: [{name: one}], consumerClusters: [{name: one}], range: {clusterNames: [one]}, serviceConsumptionClusters: [two]}
  refused: must both be listed
  allowedBy: *both
- name: a quota on another cluster
  params: *one
  resource: federatedresourcequotas
  object:
    apiVersion: policy.karmada.io/v1alpha1
    kind: FederatedResourceQuota
    spec: {overall: {cpu: "2"}, staticAssignments: [{clusterName: one, hard: {cpu: "1"}}, {clusterName: two, hard: {cpu: "1"}}]}
  refused: staticAssignments
  allowedBy: *both
- name: rebalancing another team's workload
  clusterScoped: true
  object:
    apiVersion: apps.karmada.io/v1alpha1
    kind: WorkloadRebalancer
    spec: {workloads: [{apiVersion: apps/v1, kind: Deployment, namespace: team-a, name: app}, {apiVersion: apps/v1, kind: Deployment, namespace: team-b, name: app}]}
  refused: every workload
  allowedBy: {karmadaNamespaces: [team-b]}
