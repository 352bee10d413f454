apiVersion: gatehouse.dev/v1
kind: Gateway
spec:
  helpURL: https://wiki.example.com/kubernetes?tab=access#teams
