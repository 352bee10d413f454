apiVersion: gatehouse.dev/v1
kind: Profile
metadata: {name: capi-cluster-author}
spec:
  description: Creates, changes and deletes Cluster API clusters, and holds every cluster of its namespaces
  params:
    writableKubeconfigs:
      description: The Secrets named CLUSTER-kubeconfig that the tenant may write.
      optional: true
  rules:
    # *s is every plural, and unlike * it has no subresource: a status is the
    # controller's to write.
    - apiGroups: [cluster.x-k8s.io, bootstrap.cluster.x-k8s.io, controlplane.cluster.x-k8s.io, infrastructure.cluster.x-k8s.io]
      resources: ["*s"]
      verbs: &write [get, list, watch, create, update, patch, delete, deletecollection]
    - apiGroups: [cluster.x-k8s.io, controlplane.cluster.x-k8s.io]
      resources: ["*/scale"]
      verbs: [get, update, patch]
    # ProviderServiceAccounts are left out: each becomes a Role with any rules.
    - apiGroups: [vmware.infrastructure.cluster.x-k8s.io]
      resources: [vsphereclusters, vsphereclustertemplates, vspheremachines, vspheremachinetemplates]
      verbs: *write
    - apiGroups: [addons.cluster.x-k8s.io]
      resources: [clusterresourcesets]
      verbs: *write
    - apiGroups: [addons.cluster.x-k8s.io, ipam.cluster.x-k8s.io]
      resources: [clusterresourcesetbindings, ipaddressclaims, ipaddresses]
      verbs: &read [get, list, watch]
    - apiGroups: [""]
      resources: [configmaps]
      verbs: *write
    - apiGroups: [""]
      resources: [secrets]
      verbs: *write
      checks:
        - expression: >-
            (oldObject != null && object.?data == oldObject.?data) ||
            !request.name.endsWith('-kubeconfig') || !object.?data.?value.hasValue() || request.name in params.writableKubeconfigs
          message: >-
            Cluster API loads this kubeconfig, which can name the controller's own token file or run a command,
            so it must be in the tenant's param writableKubeconfigs
    - apiGroups: ["", events.k8s.io]
      resources: [events]
      verbs: *read
    # clusterctl reads each kind's contract version from its definition.
    - apiGroups: [apiextensions.k8s.io]
      resources: [customresourcedefinitions]
      verbs: [get]
      clusterScoped: true
