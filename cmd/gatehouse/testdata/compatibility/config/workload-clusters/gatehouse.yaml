apiVersion: gatehouse.dev/v1
kind: Gateway
spec:
  policy: {fromCluster: true}
  workloadClusters:
    allowedServers: [10.0.0.0/8, "*.clusters.example.com"]
    credentialNamespace: gatehouse-fleet
    idleTimeout: 5m
---
apiVersion: gatehouse.dev/v1
kind: WorkloadCluster
metadata: {name: alpha, labels: {site: north}, annotations: {owner: platform}}
spec: {kubeconfig: alpha.kubeconfig}
---
apiVersion: gatehouse.dev/v1
kind: WorkloadCluster
metadata: {name: beta}
spec:
  adminSecret: {namespace: fleet, name: beta-kubeconfig, key: value}
---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: shop}
spec:
  cluster: alpha
  namespaces: [shop]
  members: [{source: gatehouse, group: shop, profile: edit}]
---
apiVersion: gatehouse.dev/v1
kind: TenantSet
metadata: {name: fleet}
spec:
  forEach: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster}
  templates:
    - apiVersion: gatehouse.dev/v1
      kind: WorkloadCluster
      metadata: {name: "${namespace}.${name}"}
      spec:
        adminSecret: {namespace: "${namespace}", name: "${name}-kubeconfig"}
    - apiVersion: gatehouse.dev/v1
      kind: Tenant
      metadata: {name: "team.${namespace}.${name}"}
      spec:
        cluster: "${namespace}.${name}"
        namespaces: [apps]
        members: [{source: gatehouse, group: "${namespace}", profile: admin}]
