apiVersion: gatehouse.dev/v1
kind: Gateway
spec:
  listen: 127.0.0.1:0
  publicURL: https://gatehouse.test
  upstream: {kubeconfig: upstream.kubeconfig}
  credentials: {tokenLifetime: 7000d, enrollmentLifetime: 7000d}
  sources:
    - {name: corp, oidc: {issuer: "https://id.example.com", audiences: [gatehouse], caFile: issuer.crt}}
    - {name: legacy, htpasswd: {path: htpasswd, until: 2999-01-01}}
---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: team-a}
spec:
  namespaces: [a]
  members:
    - {source: corp, everyone: true, profile: view}
    - {source: legacy, everyone: true, profile: view}
    - {source: gatehouse, group: robots, profile: view}
