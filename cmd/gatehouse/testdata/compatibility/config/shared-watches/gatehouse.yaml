apiVersion: gatehouse.dev/v1
kind: Gateway
spec:
  upstream:
    sharedWatches: {clusterRole: view}
