apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: team-a-on-alpha}
spec:
  cluster: alpha
  namespaces: [storefront]
  members:
    - {source: corp, group: team-a, profile: edit}
