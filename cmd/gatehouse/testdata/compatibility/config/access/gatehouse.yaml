apiVersion: gatehouse.dev/v1
kind: Gateway
spec:
  accessRequests:
    expireAfter: 30m
    webhook: {urlFile: slack-url, caFile: ca.crt}
  sources:
    - name: corp
      oidc: {issuer: https://id.example.com, audiences: [gatehouse]}
---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: payments}
spec:
  namespaces: [payments]
  members:
    - source: corp
      group: oncall
      profile: admin
      onRequest:
        maxDuration: 4h
        selfApprove: true
        approvers:
          - {source: corp, user: lena, group: leads, claims: {department: payments}}
          - {source: gatehouse, everyone: true}
