apiVersion: gatehouse.dev/v1
kind: Gateway
spec:
  accessRequests:
    webhook: {url: "https://hooks.example.com/services/x?channel=on-call"}
