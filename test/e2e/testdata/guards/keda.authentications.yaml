# TriggerAuthentications.
- name: the namespace's own credentials
  object:
    apiVersion: keda.sh/v1alpha1
    kind: TriggerAuthentication
    spec:
      podIdentity: {provider: none}
      secretTargetRef: [{parameter: password, name: own, key: password}]
      boundServiceAccountToken: [{parameter: token, serviceAccountName: own}]
      gcpSecretManager: {secrets: [{parameter: key, id: key}], credentials: {clientSecret: &own {valueFrom: {secretKeyRef: {name: own, key: key}}}}}
      hashiCorpVault: {address: "https://vault.example", secrets: &paths [{parameter: key, path: team, key: key}], authentication: kubernetes, credential: {serviceAccountName: own}}
- name: the operator's own AWS role
  params: &role {kedaPodIdentities: ["aws/arn:aws:iam::1:role/team"]}
  object:
    apiVersion: keda.sh/v1alpha1
    kind: TriggerAuthentication
    spec: {podIdentity: {provider: aws}}
  refused: a podIdentity must be
  allowedBy: {kedaPodIdentities: [aws]}
- name: an AWS role
  object:
    apiVersion: keda.sh/v1alpha1
    kind: TriggerAuthentication
    spec: {podIdentity: {provider: aws, identityOwner: keda, roleArn: "arn:aws:iam::1:role/team"}}
  refused: a podIdentity must be
  allowedBy: *role
- name: a role beside identityOwner workload
  params: {kedaPodIdentities: [aws/workload]}
  object:
    apiVersion: keda.sh/v1alpha1
    kind: TriggerAuthentication
    spec: {podIdentity: {provider: aws, identityOwner: workload, roleArn: "arn:aws:iam::1:role/team"}}
  refused: whatever identityOwner says
  allowedBy: {kedaPodIdentities: [aws/workload, "aws/arn:aws:iam::1:role/team"]}
- name: the operator's token for another authority
  params: {kedaPodIdentities: [azure-workload/team]}
  object:
    apiVersion: keda.sh/v1alpha1
    kind: TriggerAuthentication
    spec: {podIdentity: {provider: azure-workload, identityId: team, identityTenantId: other, identityAuthorityHost: "https://login.example/"}}
  refused: identityAuthorityHost
  allowedBy: {kedaAuthorityHosts: ["https://login.example/"]}
- name: a secret store with the operator's identity
  object:
    apiVersion: keda.sh/v1alpha1
    kind: TriggerAuthentication
    spec: {gcpSecretManager: {secrets: [{parameter: key, id: key}], podIdentity: {provider: gcp}}}
  refused: a podIdentity must be
  allowedBy: {kedaPodIdentities: [gcp]}
- name: a secret store without credentials
  object:
    apiVersion: keda.sh/v1alpha1
    kind: TriggerAuthentication
    spec: {awsSecretManager: {secrets: [{parameter: key, name: key}], podIdentity: {provider: none}}}
  refused: its own credentials
  allowedBy: &operator {kedaPodIdentities: [operator]}
- name: Vault with the operator's token
  params: {kedaVaultAddresses: ["https://other.example"]}
  object:
    apiVersion: keda.sh/v1alpha1
    kind: TriggerAuthentication
    spec: {hashiCorpVault: {address: "https://vault.example", secrets: *paths, authentication: kubernetes}}
  refused: hashiCorpVault needs
  allowedBy: &vault {kedaVaultAddresses: ["https://vault.example"]}
- name: Vault with a token file
  object:
    apiVersion: keda.sh/v1alpha1
    kind: TriggerAuthentication
    spec:
      hashiCorpVault:
        address: "https://vault.example"
        secrets: *paths
        authentication: kubernetes
        credential: {serviceAccountName: own, serviceAccount: /var/run/token}
  refused: hashiCorpVault needs
  allowedBy: *vault
- name: a file of the operator's, for a tenant that may use its identity
  params: {kedaPodIdentities: [operator]}
  object:
    apiVersion: keda.sh/v1alpha1
    kind: TriggerAuthentication
    spec: {filePath: billing.json}
  refused: filePath reads
  allowedBy: {kedaFilePaths: [billing.json]}
- name: a role that comes from a Secret
  object:
    apiVersion: keda.sh/v1alpha1
    kind: TriggerAuthentication
    spec: {secretTargetRef: [{parameter: awsRoleArn, name: own, key: role}]}
  refused: assumes awsRoleArn
  allowedBy: *operator
- name: an unlisted Secret
  params: {kedaSecrets: [team]}
  object:
    apiVersion: keda.sh/v1alpha1
    kind: TriggerAuthentication
    spec: {secretTargetRef: [{parameter: a, name: team, key: a}, {parameter: b, name: own, key: b}]}
  refused: every Secret must be
  allowedBy: &secrets {kedaSecrets: [team, own]}
- name: an unlisted Secret for a store
  params: {kedaSecrets: [team]}
  object:
    apiVersion: keda.sh/v1alpha1
    kind: TriggerAuthentication
    spec: {awsSecretManager: {secrets: [{parameter: key, name: key}], credentials: {accessKey: *own, accessSecretKey: *own}}}
  refused: every Secret must be
  allowedBy: *secrets
