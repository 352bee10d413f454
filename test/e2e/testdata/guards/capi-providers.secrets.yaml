# Secrets that a controller reads as credentials.
- name: credentials that are the tenant's own
  object:
    apiVersion: v1
    kind: Secret
    stringData:
      value: any
      AZURE_TENANT_ID: corp
      AZURE_CLIENT_ID: team
      AZURE_CLIENT_SECRET: own
      credentials: '{"type": "service_account", "private_key": "a2V5\u003d"}'
- name: a value that is not text
  object: {apiVersion: v1, kind: Secret, data: {credentials: //79}}
- name: a cluster's kubeconfig
  object: {apiVersion: v1, kind: Secret, metadata: {name: alpha-kubeconfig}, stringData: &kubeconfig {value: "kind: Config"}}
  refused: Cluster API loads this kubeconfig
  allowedBy: {writableKubeconfigs: [alpha-kubeconfig]}
- name: a label on a cluster's kubeconfig
  stored: {apiVersion: v1, kind: Secret, stringData: *kubeconfig}
  object: {apiVersion: v1, kind: Secret, metadata: {name: alpha-kubeconfig, labels: {backup: daily}}, stringData: *kubeconfig}
- name: an Azure client ID with no secret of its own
  params: {azureClientIDs: [other]}
  object: {apiVersion: v1, kind: Secret, stringData: {AZURE_TENANT_ID: corp, AZURE_CLIENT_ID: team}}
  refused: signs in with its own token
  allowedBy: {azureClientIDs: [other, team]}
- name: a GCP credential that reads a file
  object: {apiVersion: v1, kind: Secret, stringData: {credentials: '{"type": "external_account"}'}}
  refused: external_account
  allowedBy: &gcp {controllerAccounts: [gcp]}
- name: the same with an escaped letter
  object: {apiVersion: v1, kind: Secret, stringData: {credentials: '{"type": "\u0065xternal_account"}'}}
  refused: external_account
  allowedBy: *gcp
