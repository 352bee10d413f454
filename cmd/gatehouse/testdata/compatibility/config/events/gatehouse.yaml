apiVersion: gatehouse.dev/v1
kind: Gateway
spec: {}
---
apiVersion: gatehouse.dev/v1
kind: Profile
metadata: {name: cluster-events}
spec:
  rules:
    - {apiGroups: [""], resources: [events], verbs: [list, watch], eventsAbout: ["Cluster/${cluster}"]}
