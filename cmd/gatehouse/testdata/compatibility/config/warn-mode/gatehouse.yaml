apiVersion: gatehouse.dev/v1
kind: Gateway
spec:
  warnGuards: [flux]
---
apiVersion: gatehouse.dev/v1
kind: Guard
metadata: {name: no-debugging}
spec:
  mode: warn
  rules:
    - {apiGroups: [""], resources: [pods/ephemeralcontainers], deny: debug containers are not allowed}
