apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: payments}
spec:
  namespaces: [payments-prod]
  selfService: {prefix: payments-pr-, max: 20, profiles: [edit]}
  baseline:
    labels: {pod-security.kubernetes.io/enforce: baseline}
    quota: {pods: "50"}
  members:
    - {source: corp, group: payments, profile: view}
    - {source: corp, group: payments, profile: edit, namespaces: ["payments-pr-*"]}
