apiVersion: gatehouse.dev/v1
kind: Gateway
spec:
  recordings: {dir: recordings, retention: 2160h, input: true, maxBytes: 67108864, dailyBytes: 1073741824}
---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: everybody}
spec:
  namespaces: [a]
  record: true
  members:
    - {source: gatehouse, group: a, profile: edit}
---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: some}
spec:
  namespaces: [b]
  members:
    - {source: gatehouse, group: b, profile: admin, record: true}
