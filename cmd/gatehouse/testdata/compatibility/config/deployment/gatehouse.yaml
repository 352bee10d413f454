apiVersion: gatehouse.dev/v1
kind: Gateway
spec:
  tls: {aeadOnly: true}
  rbac: {concurrencyShares: 20}
