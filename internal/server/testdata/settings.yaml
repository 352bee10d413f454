# What each row of TestEverySettingTakesEffect starts from.
apiVersion: gatehouse.dev/v1
kind: Gateway
spec:
  listen: 127.0.0.1:0
  publicURL: https://localhost/old
  trustedProxies: [127.0.0.1]
  proxyProtocol: false
  tls: {names: [one.test], lifetime: 48h}
  upstream: {kubeconfig: first.kubeconfig}
  rbac: {instance: first, user: first}
  state: {dir: state}
  audit: {path: first.log}
  credentials: {tokenLifetime: 2h, enrollmentLifetime: 3h}
  streamGrace: 1h
  limits:
    bodyBytes: 1000
    connections: 1000
    streamsPerConnection: 200
    headerTimeout: 1h
    bodyTimeout: 1h
    authFailuresPerMinute: 100000
  sources:
    - name: corp
      oidc:
        issuer: $ISSUER
        audiences: [gatehouse, other]
        caFile: issuer.crt
        usernameClaim: sub
        groupsClaim: groups
        requiredClaims: {hd: example.com}
        keyRefresh: 1h
        login: {clientID: first, clientSecret: first, scopes: [openid], parameters: {prompt: login}, redirectURL: "http://localhost:8000"}
    - {name: static, tokenFile: {path: first.csv}}
    - {name: machines, clientCert: {caFile: ca.crt}}
    - {name: legacy, htpasswd: {path: first.htpasswd, until: 2999-01-01}}
    - {name: edge, gateway: {caFile: ca.crt, allowedNames: [edge]}}
    - {name: pods, serviceAccounts: {audiences: [gatehouse]}}
---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: team-a}
spec:
  namespaces: [a]
  params: {cluster: alpha}
  limits: {requestsPerSecond: 1, burst: 100000, inFlight: 100, streams: 100}
  members:
    - {source: corp, user: alice, profile: edit, expires: 2998-01-01}
    - {source: corp, group: devs, profile: reader}
    - {source: corp, user: olga, profile: reader, onRequest: {maxDuration: 4h, approvers: [{source: corp, user: lena}]}}
    - {source: corp, claims: {repository: app}, profile: view}
    - {source: corp, user: rita, profile: own}
    - {source: static, user: nobody, profile: view}
---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: team-b}
spec:
  namespaces: [b]
  limits: {requestsPerSecond: 1000000, burst: 1}
  members: [{source: corp, user: bob, profile: view}]
---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: people}
spec:
  namespaces: [p]
  passthrough: {usernamePrefix: "user:", groupsPrefix: "group:", groups: [red]}
  members: [{source: corp, user: paul}]
---
apiVersion: gatehouse.dev/v1
kind: Profile
metadata: {name: reader}
spec: {clusterRole: view}
---
apiVersion: gatehouse.dev/v1
kind: Profile
metadata: {name: own}
spec:
  dryRunGroups: [one.example.com]
  params:
    cluster: {checks: [{expression: "value != 'beta'", message: a reserved cluster}]}
    extra: {optional: true}
  rules:
    - {apiGroups: [""], resources: [pods], verbs: [get], names: [mine, "${extra}"]}
    - {apiGroups: [""], resources: [nodes], verbs: [get], clusterScoped: true}
    - {apiGroups: [""], resources: [services], verbs: [get], namespaces: [shared]}
    - apiGroups: ["", one.example.com]
      resources: [configmaps]
      verbs: [list, create]
      labels: {owner: "${cluster}"}
      stampLabels: true
      checks: [{expression: "object.metadata.name != 'bad'", message: a bad name}]
---
apiVersion: gatehouse.dev/v1
kind: Guard
metadata: {name: house}
spec:
  dryRunGroups: [two.example.com]
  params:
    cluster: {checks: [{expression: "value != 'gamma'", message: a retired cluster}]}
  rules:
    - {apiGroups: [apps], resources: [daemonsets], verbs: [delete], deny: they stay}
    - apiGroups: ["", two.example.com]
      resources: [limitranges]
      checks: [{expression: "object.metadata.name != 'ugly'", message: an ugly name}]
