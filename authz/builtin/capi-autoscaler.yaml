apiVersion: gatehouse.dev/v1
kind: Profile
metadata: {name: capi-autoscaler}
spec:
  description: The cluster-autoscaler of one Cluster API cluster
  params:
    cluster:
      description: The Cluster's name.
  rules:
    # Cluster API sets this label from the immutable spec.clusterName.
    - apiGroups: [cluster.x-k8s.io]
      resources: [machines, machinesets, machinedeployments, machinepools]
      verbs: [get, list, watch]
      labels: &own {cluster.x-k8s.io/cluster-name: "${cluster}"}
    - apiGroups: [cluster.x-k8s.io]
      resources: [machinesets/scale, machinedeployments/scale, machinepools/scale]
      verbs: [get, update, patch]
      labels: *own
    # The autoscaler marks the Machine to remove by sending all of it back.
    - apiGroups: [cluster.x-k8s.io]
      resources: [machines]
      verbs: [update]
      labels: *own
      checks:
        - expression: >-
            object.transformMap(key, value, key != 'metadata', value) ==
            oldObject.transformMap(key, value, key != 'metadata', value)
          message: &only only the annotation cluster.x-k8s.io/delete-machine may change
        - expression: >-
            object.metadata.transformMap(key, value, !(key in ['annotations', 'managedFields']), value) ==
            oldObject.metadata.transformMap(key, value, !(key in ['annotations', 'managedFields']), value)
          message: *only
        - expression: >-
            object.metadata.?annotations.orValue({}).transformMap(key, value, key != 'cluster.x-k8s.io/delete-machine', value) ==
            oldObject.metadata.?annotations.orValue({}).transformMap(key, value, key != 'cluster.x-k8s.io/delete-machine', value)
          message: *only
    # Scaling from zero reads a node's capacity from the infrastructure
    # template. Templates carry no label, so all in the namespace are readable.
    # One template that it may not list stops the autoscaler for every node group.
    - apiGroups: [infrastructure.cluster.x-k8s.io, vmware.infrastructure.cluster.x-k8s.io]
      resources: ["*machinetemplates"]
      verbs: [get, list, watch]
    - apiGroups: [infrastructure.cluster.x-k8s.io]
      resources: ["*machinepools"]
      verbs: [get, list, watch]
      labels: *own
