- name: the namespace's own store
  object:
    apiVersion: external-secrets.io/v1
    kind: ExternalSecret
    spec: {secretStoreRef: {name: own}}
- name: a shared store
  params: {clusterSecretStores: [other]}
  object:
    apiVersion: external-secrets.io/v1
    kind: ExternalSecret
    spec: {secretStoreRef: {kind: ClusterSecretStore, name: vault}}
  refused: a ClusterSecretStore must be
  allowedBy: {clusterSecretStores: [vault]}
- name: a shared store for one key
  object:
    apiVersion: external-secrets.io/v1
    kind: ExternalSecret
    spec: {data: [{secretKey: k, remoteRef: {key: k}, sourceRef: {storeRef: {kind: ClusterSecretStore, name: vault}}}]}
  refused: a ClusterSecretStore must be
  allowedBy: {clusterSecretStores: [vault]}
- name: a shared store in dataFrom
  object:
    apiVersion: external-secrets.io/v1
    kind: ExternalSecret
    spec: {dataFrom: [{sourceRef: {storeRef: {kind: ClusterSecretStore, name: vault}}}]}
  refused: a ClusterSecretStore must be
  allowedBy: {clusterSecretStores: [vault]}
- name: a shared generator
  object:
    apiVersion: external-secrets.io/v1
    kind: ExternalSecret
    spec: {dataFrom: [{sourceRef: {generatorRef: {kind: ClusterGenerator, name: ecr}}}]}
  refused: a ClusterGenerator must be
  allowedBy: {clusterGenerators: [ecr]}
- name: the namespace's own generator
  object:
    apiVersion: external-secrets.io/v1
    kind: ExternalSecret
    spec: {dataFrom: [{sourceRef: {generatorRef: {kind: Password, name: db}}}]}
- name: a push to a shared store
  object:
    apiVersion: external-secrets.io/v1alpha1
    kind: PushSecret
    spec: {selector: {secret: {name: s}}, secretStoreRefs: [{name: own}, {kind: ClusterSecretStore, name: vault}]}
  refused: a ClusterSecretStore must be
  allowedBy: {clusterSecretStores: [vault]}
- name: a push to shared stores by label, beside an allowed name
  params: {clusterSecretStores: [vault]}
  object:
    apiVersion: external-secrets.io/v1alpha1
    kind: PushSecret
    spec:
      selector: {secret: {name: s}}
      secretStoreRefs: [{kind: ClusterSecretStore, name: vault, labelSelector: {}}]
  refused: a ClusterSecretStore must be
  allowedBy: {clusterSecretStores: ["*"]}
- name: a push to a shared store in dataTo
  object:
    apiVersion: external-secrets.io/v1alpha1
    kind: PushSecret
    spec: {selector: {secret: {name: s}}, secretStoreRefs: [], dataTo: [{storeRef: {kind: ClusterSecretStore, name: vault}}]}
  refused: a ClusterSecretStore must be
  allowedBy: {clusterSecretStores: [vault]}
- name: a push from a shared generator
  object:
    apiVersion: external-secrets.io/v1alpha1
    kind: PushSecret
    spec: {selector: {generatorRef: {kind: ClusterGenerator, name: ecr}}, secretStoreRefs: []}
  refused: a ClusterGenerator must be
  allowedBy: {clusterGenerators: [ecr]}
- name: a status that has a shared store's secret deleted
  subresource: status
  stored:
    apiVersion: external-secrets.io/v1alpha1
    kind: PushSecret
    spec: {selector: {secret: {name: s}}, secretStoreRefs: []}
  object:
    apiVersion: external-secrets.io/v1alpha1
    kind: PushSecret
    spec: {selector: {secret: {name: s}}, secretStoreRefs: []}
    status: {syncedPushSecrets: {SecretStore/own: {}, ClusterSecretStore/vault: {}}}
  refused: in the status must be
  allowedBy: {clusterSecretStores: [vault]}
- name: a templated Secret
  object:
    apiVersion: external-secrets.io/v1
    kind: ExternalSecret
    spec: {target: {template: {type: kubernetes.io/tls, templateFrom: [{literal: "a: b", target: Labels}]}}}
- name: a ConfigMap as the target
  object:
    apiVersion: external-secrets.io/v1
    kind: ExternalSecret
    spec: {target: {manifest: {apiVersion: v1, kind: ConfigMap}}}
- name: another kind as the target
  object:
    apiVersion: external-secrets.io/v1
    kind: ExternalSecret
    spec: {target: {manifest: {apiVersion: argoproj.io/v1alpha1, kind: Application}}}
  refused: externalSecretsTargets
  allowedBy: {externalSecretsTargets: [argoproj.io/v1alpha1/Application]}
- name: a token Secret as the target
  object:
    apiVersion: external-secrets.io/v1
    kind: ExternalSecret
    spec: {target: {template: {type: kubernetes.io/service-account-token}}}
  refused: externalSecretsTargets
  allowedBy: {externalSecretsTargets: [v1/Secret]}
- name: a template that sets the Secret's type
  object:
    apiVersion: external-secrets.io/v1
    kind: ExternalSecret
    spec: {target: {template: {templateFrom: [{literal: x, target: type}]}}}
  refused: externalSecretsTargets
  allowedBy: {externalSecretsTargets: [v1/Secret]}
- name: a store with a Secret of others
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {doppler: {auth: {secretRef: {dopplerToken: {name: s, namespace: team-b}}}}}}
  refused: a reference's namespace
  allowedBy: {externalSecretsNamespaces: [team-b]}
- name: a store with a Secret of the tenant's other namespace
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {doppler: {auth: {secretRef: {dopplerToken: {name: s, namespace: team-a-2}}}}}}
- name: ACRAccessToken with a credential of others
  object:
    apiVersion: generators.external-secrets.io/v1alpha1
    kind: ACRAccessToken
    spec: {registry: r, auth: {workloadIdentity: {serviceAccountRef: {name: s, namespace: team-b}}}}
  refused: a reference's namespace
  allowedBy: {externalSecretsNamespaces: [team-b]}
- name: BeyondtrustWorkloadCredentialsDynamicSecret with a credential of others
  object:
    apiVersion: generators.external-secrets.io/v1alpha1
    kind: BeyondtrustWorkloadCredentialsDynamicSecret
    spec: {provider: {server: {apiUrl: u, siteId: s}, auth: {apikey: {token: {name: s, namespace: team-b}}}}}
  refused: a reference's namespace
  allowedBy: {externalSecretsNamespaces: [team-b]}
- name: CloudsmithAccessToken with a credential of others
  object:
    apiVersion: generators.external-secrets.io/v1alpha1
    kind: CloudsmithAccessToken
    spec: {orgSlug: o, serviceSlug: s, serviceAccountRef: {name: s, namespace: team-b}}
  refused: a reference's namespace
  allowedBy: {externalSecretsNamespaces: [team-b]}
- name: ECRAuthorizationToken with a credential of others
  object:
    apiVersion: generators.external-secrets.io/v1alpha1
    kind: ECRAuthorizationToken
    spec: {region: r, auth: {jwt: {serviceAccountRef: {name: s, namespace: team-b}}}}
  refused: a reference's namespace
  allowedBy: {externalSecretsNamespaces: [team-b]}
- name: GCRAccessToken with a credential of others
  object:
    apiVersion: generators.external-secrets.io/v1alpha1
    kind: GCRAccessToken
    spec: {projectID: p, auth: {secretRef: {secretAccessKeySecretRef: {name: s, namespace: team-b}}}}
  refused: a reference's namespace
  allowedBy: {externalSecretsNamespaces: [team-b]}
- name: GithubAccessToken with a credential of others
  object:
    apiVersion: generators.external-secrets.io/v1alpha1
    kind: GithubAccessToken
    spec: {appID: a, installID: i, auth: {privateKey: {secretRef: {name: s, namespace: team-b}}}}
  refused: a reference's namespace
  allowedBy: {externalSecretsNamespaces: [team-b]}
- name: GitlabDeployToken with a credential of others
  object:
    apiVersion: generators.external-secrets.io/v1alpha1
    kind: GitlabDeployToken
    spec: {name: t, projectID: p, scopes: [read_registry], auth: {token: {secretRef: {name: s, namespace: team-b}}}}
  refused: a reference's namespace
  allowedBy: {externalSecretsNamespaces: [team-b]}
- name: MFA with a credential of others
  object:
    apiVersion: generators.external-secrets.io/v1alpha1
    kind: MFA
    spec: {secret: {name: s, namespace: team-b}}
  refused: a reference's namespace
  allowedBy: {externalSecretsNamespaces: [team-b]}
- name: QuayAccessToken with a credential of others
  object:
    apiVersion: generators.external-secrets.io/v1alpha1
    kind: QuayAccessToken
    spec: {robotAccount: r, serviceAccountRef: {name: s, namespace: team-b}}
  refused: a reference's namespace
  allowedBy: {externalSecretsNamespaces: [team-b]}
- name: STSSessionToken with a credential of others
  object:
    apiVersion: generators.external-secrets.io/v1alpha1
    kind: STSSessionToken
    spec: {region: r, auth: {jwt: {serviceAccountRef: {name: s, namespace: team-b}}}}
  refused: a reference's namespace
  allowedBy: {externalSecretsNamespaces: [team-b]}
- name: VaultDynamicSecret with a credential of others
  object:
    apiVersion: generators.external-secrets.io/v1alpha1
    kind: VaultDynamicSecret
    spec: {path: p, provider: {server: s, auth: {tokenSecretRef: {name: s, namespace: team-b}}}}
  refused: a reference's namespace
  allowedBy: {externalSecretsNamespaces: [team-b]}
- name: AWS with a ServiceAccount
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {aws: {service: SecretsManager, region: r, auth: {jwt: {serviceAccountRef: {name: a}}}}}}
- name: AWS with a Secret
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {aws: {service: SecretsManager, region: r, auth: {secretRef: {accessKeyIDSecretRef: {name: s}}}}}}
- name: AWS without auth
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {aws: {service: SecretsManager, region: r}}}
  refused: AWS needs
  allowedBy: {externalSecretsIdentities: [aws]}
- name: AWS with a role for the controller to assume
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {aws: {service: SecretsManager, region: r, role: team}}}
  refused: AWS needs
  allowedBy: {externalSecretsIdentities: [aws/team]}
- name: AWS with another role before the allowed one
  params: {externalSecretsIdentities: [aws/team]}
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {aws: {service: SecretsManager, region: r, additionalRoles: [admin], role: team}}}
  refused: AWS needs
  allowedBy: {externalSecretsIdentities: [aws/admin]}
- name: ECR without auth
  object:
    apiVersion: generators.external-secrets.io/v1alpha1
    kind: ECRAuthorizationToken
    spec: {region: r}
  refused: AWS needs
  allowedBy: {externalSecretsIdentities: [aws]}
- name: STS without auth
  object:
    apiVersion: generators.external-secrets.io/v1alpha1
    kind: STSSessionToken
    spec: {region: r}
  refused: AWS needs
  allowedBy: {externalSecretsIdentities: [aws]}
- name: Azure with a service principal
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {azurekv: {vaultUrl: u, authSecretRef: {clientId: {name: s}}}}}
- name: Azure with a ServiceAccount
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {azurekv: {vaultUrl: u, authType: WorkloadIdentity, serviceAccountRef: {name: a}}}}
- name: Azure with the controller's workload identity
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {azurekv: {vaultUrl: u, authType: WorkloadIdentity}}}
  refused: Azure needs
  allowedBy: {externalSecretsIdentities: [azurekv]}
- name: Azure with a managed identity
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {azurekv: {vaultUrl: u, authType: ManagedIdentity, identityId: id, serviceAccountRef: {name: a}}}}
  refused: Azure needs
  allowedBy: {externalSecretsIdentities: [azurekv/id]}
- name: ACR with a managed identity beside a ServiceAccount
  object:
    apiVersion: generators.external-secrets.io/v1alpha1
    kind: ACRAccessToken
    spec: {registry: r, auth: {managedIdentity: {identityId: id}, workloadIdentity: {serviceAccountRef: {name: a}}}}
  refused: Azure needs
  allowedBy: {externalSecretsIdentities: [azurekv/id]}
- name: GCP with federation for a ServiceAccount
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {gcpsm: {auth: {workloadIdentityFederation: {serviceAccountRef: {name: a}}}}}}
- name: GCP without auth
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {gcpsm: {projectID: p}}}
  refused: GCP needs
  allowedBy: {externalSecretsIdentities: [gcpsm]}
- name: GCR with a credConfig
  object:
    apiVersion: generators.external-secrets.io/v1alpha1
    kind: GCRAccessToken
    spec: {projectID: p, auth: {workloadIdentityFederation: {credConfig: {name: c, key: k}}}}
  refused: GCP needs
  allowedBy: {externalSecretsIdentities: [gcpsm]}
- name: Vault with a ServiceAccount, in a namespace of its own
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {vault: {server: s, namespace: ns, auth: {kubernetes: {mountPath: k, role: r, serviceAccountRef: {name: a}}}}}}
- name: Vault with the controller's token
  params: {externalSecretsIdentities: [vault/other]}
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {vault: {server: s, auth: {kubernetes: {mountPath: k, role: r}}}}}
  refused: Vault and OpenBao need
  allowedBy: {externalSecretsIdentities: [vault/s]}
- name: Vault with the controller's AWS identity
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {vault: {server: s, auth: {iam: {vaultRole: r}}}}}
  refused: Vault and OpenBao need
  allowedBy: {externalSecretsIdentities: [vault]}
- name: OpenBao without auth
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {openBao: {server: s}}}
  refused: Vault and OpenBao need
  allowedBy: {externalSecretsIdentities: [vault]}
- name: a dynamic secret by the controller's GCP identity
  object:
    apiVersion: generators.external-secrets.io/v1alpha1
    kind: VaultDynamicSecret
    spec: {path: p, provider: {server: s, auth: {gcp: {role: r, serviceAccountRef: {name: a}}}}}
  refused: Vault and OpenBao need
  allowedBy: {externalSecretsIdentities: [vault/s]}
- name: Akeyless with a ServiceAccount
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {akeyless: {akeylessGWApiURL: u, authSecretRef: {kubernetesAuth: {accessID: i, k8sConfName: c, serviceAccountRef: {name: a}}}}}}
- name: Akeyless with the access type in a Secret
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {akeyless: {akeylessGWApiURL: u, authSecretRef: {secretRef: {accessType: {name: s}}}}}}
  refused: akeyless needs
  allowedBy: {externalSecretsIdentities: [akeyless]}
- name: another namespace, read with the tenant's ServiceAccount
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {kubernetes: {remoteNamespace: team-b, auth: {serviceAccount: {name: a}}}}}
- name: a kubeconfig
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {kubernetes: {authRef: {name: s}}}}
  refused: no kubeconfig
  allowedBy: {externalSecretsIdentities: [kubernetes]}
- name: Oracle with a ServiceAccount
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {oracle: {region: r, vault: v, principalType: Workload, serviceAccountRef: {name: a}}}}
- name: Oracle without auth
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {oracle: {region: r, vault: v}}}
  refused: oracle needs
  allowedBy: {externalSecretsIdentities: [oracle]}
- name: Infisical with a token
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {infisical: {secretsScope: {environmentSlug: e, projectSlug: p}, auth: {tokenAuthCredentials: {accessToken: {name: s}}}}}}
- name: Infisical with the controller's token
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {infisical: {secretsScope: {environmentSlug: e, projectSlug: p}, auth: {kubernetesAuthCredentials: {identityId: {name: s}}}}}}
  refused: infisical's
  allowedBy: {externalSecretsIdentities: [infisical]}
- name: IBM with a Secret
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {ibm: {auth: {secretRef: {secretApiKeySecretRef: {name: s}}}}}}
- name: IBM with a file of the controller's
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {ibm: {auth: {containerAuth: {profile: p}}}}}
  refused: its only auth
  allowedBy: {externalSecretsIdentities: [ibm]}
- name: Yandex with a Secret
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {yandexlockbox: {auth: {authorizedKeySecretRef: {name: s}}}}}
- name: Yandex with the node's identity
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {yandexlockbox: {auth: {}}}}
  refused: its only auth
  allowedBy: {externalSecretsIdentities: [yandexlockbox]}
- name: a webhook store
  object:
    apiVersion: external-secrets.io/v1
    kind: SecretStore
    spec: {provider: {webhook: {url: "https://secrets.example.com"}}}
  refused: a webhook is called
  allowedBy: {externalSecretsIdentities: ["webhook/https://secrets.example.com"]}
- name: a webhook generator
  object:
    apiVersion: generators.external-secrets.io/v1alpha1
    kind: Webhook
    spec: {url: "https://secrets.example.com", result: {}}
  refused: a webhook is called
  allowedBy: {externalSecretsIdentities: [webhook]}
- name: a password generator
  object:
    apiVersion: generators.external-secrets.io/v1alpha1
    kind: Password
    spec: {length: 20, allowRepeat: true, noUpper: false}
- name: a ClusterSecretStore
  clusterScoped: true
  object:
    apiVersion: external-secrets.io/v1
    kind: ClusterSecretStore
    spec: {provider: {fake: {data: []}}}
  refused: the administrator's to write
  allowedBy: {adminResources: [clustersecretstores.external-secrets.io]}
- name: a generator of a later release
  object:
    apiVersion: generators.external-secrets.io/v1alpha1
    kind: Future
    spec: {}
  refused: the administrator's to write
  allowedBy: {adminResources: [futures.generators.external-secrets.io]}
