apiVersion: gatehouse.dev/v1
kind: Profile
metadata: {name: cluster-info}
spec:
  description: Reads the cluster's CRDs and its storage, ingress, priority and runtime classes; hold it beside another
  rules:
    - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: &read [get, list, watch], clusterScoped: true}
    - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: *read, clusterScoped: true}
    - {apiGroups: [networking.k8s.io], resources: [ingressclasses], verbs: *read, clusterScoped: true}
    - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: *read, clusterScoped: true}
    - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: *read, clusterScoped: true}
