apiVersion: gatehouse.dev/v1
kind: Gateway
spec:
  policy: {fromCluster: true, reservedNamespaces: [cert-manager]}
---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: payments}
spec:
  namespaces: [payments-prod]
  namespaceSelector:
    matchLabels: {team: payments}
    matchExpressions: [{key: stage, operator: NotIn, values: [retired]}]
  selfService: {prefix: payments-pr-, max: 20, profiles: [edit], labels: [istio-injection], annotations: [example.com/ticket]}
  baseline:
    labels: {pod-security.kubernetes.io/enforce: baseline}
    quota: {pods: "50"}
    objects:
      - {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {}}}
  suspended: false
  members:
    - {source: gatehouse, group: payments, profile: view}
    - {source: gatehouse, group: payments, profile: edit, namespaces: ["payments-pr-*"]}
---
apiVersion: gatehouse.dev/v1
kind: TenantSet
metadata: {name: autoscalers, labels: {owner: platform}, annotations: {note: one for each cluster}}
spec:
  forEach:
    apiVersion: cluster.x-k8s.io/v1beta2
    kind: Cluster
    selector:
      matchLabels: {scaled: "true"}
      matchExpressions: [{key: stage, operator: In, values: [prod]}]
  templates:
    - apiVersion: gatehouse.dev/v1
      kind: Tenant
      metadata: {name: "scaler.${namespace}.${name}", labels: {role: scaler}, annotations: {note: made by a set}}
      spec:
        namespaces: ["${namespace}"]
        params: {cluster: "${name}"}
        members: [{source: gatehouse, user: "${namespace}/${name}", profile: capi-autoscaler}]
---
apiVersion: gatehouse.dev/v1
kind: TenantSet
metadata: {name: agents}
spec:
  forEach: {values: [m1, m2]}
  templates:
    - apiVersion: gatehouse.dev/v1
      kind: Tenant
      metadata: {name: "agent.${name}"}
      spec:
        params: {cluster: "${name}"}
        members: [{source: gatehouse, user: "${name}", profile: karmada-agent}]
