apiVersion: gatehouse.dev/v1
kind: Guard
metadata: {name: external-secrets}
spec:
  description: Stops a tenant from reading through External Secrets' shared stores
  params:
    clusterSecretStores:
      description: The ClusterSecretStores that the tenant may name.
  rules:
    - apiGroups: [external-secrets.io]
      resources: [externalsecrets]
      checks:
        - expression: >-
            [?object.?spec.?secretStoreRef].all(store,
              store.?kind.orValue('') in ['', 'SecretStore'] || store.?name.orValue('') in params.clusterSecretStores)
          message: a ClusterSecretStore must be in the tenant's param clusterSecretStores
