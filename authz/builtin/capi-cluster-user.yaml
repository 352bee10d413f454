apiVersion: gatehouse.dev/v1
kind: Profile
metadata: {name: capi-cluster-user}
spec:
  description: Reads one Cluster API cluster's objects, and scales it
  params:
    cluster:
      description: The Cluster's name.
    kubeconfigFor:
      description: The cluster again, to opt in to reading its administrator's kubeconfig Secret.
      optional: true
      checks:
        - expression: value in params.cluster
          message: it must repeat the param cluster
  rules:
    # A Cluster has the label only when it has a ClusterClass.
    - apiGroups: [cluster.x-k8s.io]
      resources: [clusters]
      verbs: [get, list, watch]
      names: ["${cluster}"]
    - apiGroups: [cluster.x-k8s.io]
      resources: [machines, machinesets, machinedeployments, machinepools, machinehealthchecks]
      verbs: [get, list, watch]
      labels: &own {cluster.x-k8s.io/cluster-name: "${cluster}"}
    # Bootstrap configurations are left out: they hold join tokens.
    - apiGroups: [controlplane.cluster.x-k8s.io, infrastructure.cluster.x-k8s.io, vmware.infrastructure.cluster.x-k8s.io]
      resources: ["*"]
      verbs: [get, list, watch]
      labels: *own
    - apiGroups: [cluster.x-k8s.io]
      resources: [machinesets/scale, machinedeployments/scale, machinepools/scale]
      verbs: [get, update, patch]
      labels: *own
    - apiGroups: [controlplane.cluster.x-k8s.io]
      resources: ["*/scale"]
      verbs: [get, update, patch]
      labels: *own
    # By name, never by label: the cluster's CA keys have the same label.
    - apiGroups: [""]
      resources: [secrets]
      verbs: [get]
      names: ["${kubeconfigFor}-kubeconfig"]
    - apiGroups: [""]
      resources: [events]
      verbs: [list, watch]
      eventsAbout: ["Cluster/${cluster}"]
    # Cluster API gives a binding its cluster's name.
    - apiGroups: [addons.cluster.x-k8s.io]
      resources: [clusterresourcesetbindings]
      verbs: [get, list, watch]
      names: ["${cluster}"]
    # clusterctl reads each kind's contract version from its definition.
    - apiGroups: [apiextensions.k8s.io]
      resources: [customresourcedefinitions]
      verbs: [get]
      clusterScoped: true
