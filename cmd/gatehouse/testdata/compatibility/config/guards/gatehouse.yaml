apiVersion: gatehouse.dev/v1
kind: Gateway
spec:
  guards: [external-secrets]
---
apiVersion: gatehouse.dev/v1
kind: Guard
metadata: {name: known-kinds}
spec:
  rules:
    - {apiGroups: ["*.example.com"], resources: ["*"], except: [widgets], deny: only widgets are allowed}
