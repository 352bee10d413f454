- name: the namespace's own store
  object:
    apiVersion: external-secrets.io/v1
    kind: ExternalSecret
    spec: {secretStoreRef: {name: own}}
- name: a shared store
  object:
    apiVersion: external-secrets.io/v1
    kind: ExternalSecret
    spec: {secretStoreRef: {kind: ClusterSecretStore, name: vault}}
  refused: a ClusterSecretStore must be
  allowedBy: {clusterSecretStores: [vault]}
