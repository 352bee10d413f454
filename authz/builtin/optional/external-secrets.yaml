apiVersion: gatehouse.dev/v1
kind: Guard
metadata: {name: external-secrets}
spec:
  description: Stops a tenant from borrowing External Secrets' shared stores or its own identity
  params:
    clusterSecretStores:
      description: The ClusterSecretStores that the tenant may name, or "*" for all, which a label selector needs.
    clusterGenerators:
      description: The ClusterGenerators that the tenant may name.
    externalSecretsIdentities:
      description: >-
        The providers for which a store or generator may use the controller's
        own identity, by their key in a SecretStore. aws/ROLE-ARN,
        azurekv/IDENTITY-ID, vault/SERVER and webhook/URL allow only that.
    externalSecretsNamespaces:
      description: The namespaces of others in which a store or generator may name a Secret, ConfigMap or ServiceAccount.
    externalSecretsTargets:
      description: What an ExternalSecret may make with no limit on its fields, as APIVERSION/KIND.
    adminResources:
      description: The administrator's resources that the tenant may write unchecked, as RESOURCE.GROUP.
  rules:
    - apiGroups: [external-secrets.io]
      resources: [externalsecrets, pushsecrets]
      checks:
        # A label selector takes the place of the name beside it.
        - expression: >-
            '*' in params.clusterSecretStores ||
            findObjects(object.?spec.orValue({}), ['secretStoreRef', 'secretStoreRefs', 'storeRef']).all(store,
              store.?kind.orValue('') in ['', 'SecretStore'] ||
              (!has(store.labelSelector) && store.?name.orValue('') in params.clusterSecretStores))
          message: a ClusterSecretStore must be named, and be in the tenant's param clusterSecretStores
        - expression: >-
            findObjects(object.?spec.orValue({}), ['generatorRef']).all(generator,
              generator.?kind.orValue('') != 'ClusterGenerator' || generator.?name.orValue('') in params.clusterGenerators)
          message: a ClusterGenerator must be in the tenant's param clusterGenerators

    - apiGroups: [external-secrets.io]
      resources: [externalsecrets]
      checks:
        # No guard sees what the controller writes. Any other templateFrom
        # target is a path, and so can set the type, the kind or the namespace.
        - expression: >-
            cel.bind(target, object.?spec.?target.orValue({}),
            cel.bind(made, target.?manifest.?apiVersion.orValue('v1') + '/' + target.?manifest.?kind.orValue('Secret'),
              made in params.externalSecretsTargets || (
                made in ['v1/Secret', 'v1/ConfigMap'] &&
                !(target.?template.?type.orValue('') in ['kubernetes.io/service-account-token', 'bootstrap.kubernetes.io/token']) &&
                target.?template.?templateFrom.orValue([]).all(from,
                  from.?target.orValue('').lowerAscii() in ['', 'data', 'annotations', 'labels']))))
          message: >-
            a target other than a Secret or ConfigMap, a token Secret, and a templateFrom that targets a path
            need APIVERSION/KIND in the tenant's param externalSecretsTargets

    - apiGroups: [external-secrets.io]
      resources: [pushsecrets/status]
      checks:
        # The controller deletes the remote secrets that the status lists.
        - expression: >-
            '*' in params.clusterSecretStores ||
            object.?status.?syncedPushSecrets.orValue({}).all(store,
              store.startsWith('SecretStore/') || store.replace('ClusterSecretStore/', '', 1) in params.clusterSecretStores)
          message: a ClusterSecretStore in the status must be in the tenant's param clusterSecretStores

    - apiGroups: [external-secrets.io, generators.external-secrets.io]
      resources:
        - secretstores
        - acraccesstokens
        - beyondtrustworkloadcredentialsdynamicsecrets
        - cloudsmithaccesstokens
        - ecrauthorizationtokens
        - gcraccesstokens
        - githubaccesstokens
        - gitlabdeploytokens
        - mfas
        - quayaccesstokens
        - stssessiontokens
        - vaultdynamicsecrets
        - webhooks
      checks:
        # Vault has namespaces of its own, but those have no name beside them.
        - expression: >-
            findObjects(object.?spec.orValue({}), ['*']).all(ref,
              !has(ref.name) || ref.?namespace.orValue('') == '' ||
              ref.namespace in request.tenantNamespaces || ref.namespace in params.externalSecretsNamespaces)
          message: a reference's namespace must be the tenant's, or be in its param externalSecretsNamespaces

    # Each provider, in the forms that use only the tenant's own credentials.
    # Those that a generator uses too have rules of their own below.
    - apiGroups: [external-secrets.io]
      resources: [secretstores]
      checks:
        # The first list always takes the tenant's credential, and the second has checks below.
        - expression: >-
            object.?spec.?provider.orValue({}).all(name, provider,
              name in params.externalSecretsIdentities ||
              name in [
                'barbican', 'beyondtrust', 'beyondtrustworkloadcredentials', 'bitwardensecretsmanager', 'chef', 'cloudrusm',
                'conjur', 'delinea', 'device42', 'doppler', 'dvls', 'fake', 'fortanix', 'github', 'gitlab', 'keepersecurity',
                'nebiusmysterybox', 'ngrok', 'onboardbase', 'onepassword', 'onepasswordSDK', 'ovh', 'passbolt',
                'passworddepot', 'previder', 'pulumi', 'scaleway', 'secretserver', 'senhasegura'] ||
              name in ['akeyless', 'aws', 'azurekv', 'crd', 'gcpsm', 'infisical', 'kubernetes', 'openBao', 'oracle', 'vault', 'webhook'] ||
              (name in ['alibaba', 'ibm', 'volcengine'] && provider.?auth.orValue({}).map(method, method) == ['secretRef']) ||
              (name in ['yandexcertificatemanager', 'yandexlockbox'] && provider.?auth.?authorizedKeySecretRef.?name.orValue('') != ''))
          message: >-
            a provider must be one that this guard knows, with a Secret as its only auth,
            or else be in the tenant's param externalSecretsIdentities
        - expression: >-
            'azurekv' in params.externalSecretsIdentities ||
            [?object.?spec.?provider.?azurekv].all(azure, cel.bind(login, azure.?authType.orValue('ServicePrincipal'),
              login == 'ServicePrincipal' ||
              (login == 'WorkloadIdentity' && has(azure.serviceAccountRef)) ||
              (login == 'ManagedIdentity' && ('azurekv/' + azure.?identityId.orValue('')) in params.externalSecretsIdentities)))
          message: &azure >-
            Azure needs a service principal or a workload identity with a serviceAccountRef,
            or else azurekv or azurekv/IDENTITY-ID in the tenant's param externalSecretsIdentities
        # The Secret behind akeyless' secretRef chooses the access type, and
        # several types sign in as the controller's pod.
        - expression: >-
            'akeyless' in params.externalSecretsIdentities ||
            [?object.?spec.?provider.?akeyless].all(akeyless,
              akeyless.?authSecretRef.?kubernetesAuth.?serviceAccountRef.hasValue() ||
              akeyless.?authSecretRef.?kubernetesAuth.?secretRef.hasValue())
          message: >-
            akeyless needs kubernetesAuth with a serviceAccountRef or secretRef,
            or else akeyless in the tenant's param externalSecretsIdentities
        # A kubeconfig can run a program in the controller's pod, or send its token.
        - expression: >-
            object.?spec.?provider.orValue({}).all(name, provider,
              !(name in ['kubernetes', 'crd']) || name in params.externalSecretsIdentities ||
              (has(provider.auth) && !has(provider.authRef)))
          message: >-
            the providers kubernetes and crd need auth and no kubeconfig in authRef,
            or else their name in the tenant's param externalSecretsIdentities
        - expression: >-
            'oracle' in params.externalSecretsIdentities ||
            [?object.?spec.?provider.?oracle].all(oracle, cel.bind(principal, oracle.?principalType.orValue(''),
              (principal in ['', 'UserPrincipal'] && has(oracle.auth)) ||
              (principal == 'Workload' && has(oracle.serviceAccountRef))))
          message: >-
            oracle needs a user's auth or a workload's serviceAccountRef,
            or else oracle in the tenant's param externalSecretsIdentities
        - expression: >-
            'infisical' in params.externalSecretsIdentities ||
            object.?spec.?provider.?infisical.?auth.orValue({}).all(method, method in [
              'universalAuthCredentials', 'tokenAuthCredentials', 'jwtAuthCredentials', 'ldapAuthCredentials', 'ociAuthCredentials'])
          message: >-
            infisical's AWS, Azure, GCP and Kubernetes logins are the controller's,
            and need infisical in the tenant's param externalSecretsIdentities

    - apiGroups: [external-secrets.io, generators.external-secrets.io]
      resources: [secretstores, ecrauthorizationtokens, stssessiontokens]
      checks:
        # The controller assumes the first role of the chain, and that role the next.
        - expression: >-
            'aws' in params.externalSecretsIdentities ||
            (request.resource == 'secretstores' ? [?object.?spec.?provider.?aws] : [object.?spec.orValue({})]).all(aws,
              aws.?auth.?secretRef.hasValue() || aws.?auth.?jwt.?serviceAccountRef.hasValue() ||
              ('aws/' + aws.?additionalRoles[?0].orValue(aws.?role.orValue(''))) in params.externalSecretsIdentities)
          message: >-
            AWS needs auth.secretRef or auth.jwt,
            or else aws or aws/ROLE-ARN in the tenant's param externalSecretsIdentities

    - apiGroups: [external-secrets.io, generators.external-secrets.io]
      resources: [secretstores, gcraccesstokens]
      checks:
        # A credConfig can send a file of the controller's to any address.
        - expression: >-
            'gcpsm' in params.externalSecretsIdentities ||
            (request.resource == 'secretstores' ? [?object.?spec.?provider.?gcpsm] : [object.?spec.orValue({})]).all(gcp,
              gcp.?auth.?secretRef.hasValue() || gcp.?auth.?workloadIdentity.hasValue() ||
              [?gcp.?auth.?workloadIdentityFederation].exists(federation,
                !has(federation.credConfig) && (has(federation.serviceAccountRef) || has(federation.awsSecurityCredentials))))
          message: >-
            GCP needs auth with a Secret or a ServiceAccount and no credConfig,
            or else gcpsm in the tenant's param externalSecretsIdentities

    - apiGroups: [external-secrets.io, generators.external-secrets.io]
      resources: [secretstores, vaultdynamicsecrets]
      checks:
        # Every form of the method gcp signs in as the controller's pod.
        - expression: >-
            'vault' in params.externalSecretsIdentities ||
            (request.resource == 'secretstores'
              ? [?object.?spec.?provider.?vault, ?object.?spec.?provider.?openBao]
              : [object.?spec.?provider.orValue({})]).all(vault,
              ('vault/' + vault.?server.orValue('')) in params.externalSecretsIdentities || (
                vault.?auth.orValue({}).exists(method, method != 'namespace') &&
                vault.auth.all(method, login,
                  method in ['namespace', 'appRole', 'cert', 'jwt', 'ldap', 'tokenSecretRef', 'userPass'] ||
                  (method == 'kubernetes' && (has(login.serviceAccountRef) || has(login.secretRef))) ||
                  (method == 'iam' && (has(login.secretRef) || login.?jwt.?serviceAccountRef.hasValue())))))
          message: >-
            Vault and OpenBao need auth with a Secret or a ServiceAccount, by a method other than gcp,
            or else vault or vault/SERVER in the tenant's param externalSecretsIdentities

    - apiGroups: [external-secrets.io, generators.external-secrets.io]
      resources: [secretstores, webhooks]
      checks:
        # The answer goes into a Secret, and the cloud's metadata service
        # answers the controller's pod with its token.
        - expression: >-
            'webhook' in params.externalSecretsIdentities ||
            (request.resource == 'secretstores' ? [?object.?spec.?provider.?webhook] : [object.?spec.orValue({})]).all(webhook,
              ('webhook/' + webhook.?url.orValue('')) in params.externalSecretsIdentities)
          message: >-
            a webhook is called from the controller's pod,
            and needs webhook or webhook/URL in the tenant's param externalSecretsIdentities

    - apiGroups: [generators.external-secrets.io]
      resources: [acraccesstokens]
      checks:
        # The controller takes the first of these three that is set.
        - expression: >-
            'azurekv' in params.externalSecretsIdentities ||
            cel.bind(auth, object.?spec.?auth.orValue({}),
              has(auth.servicePrincipal) || (has(auth.managedIdentity)
                ? ('azurekv/' + auth.managedIdentity.?identityId.orValue('')) in params.externalSecretsIdentities
                : auth.?workloadIdentity.?serviceAccountRef.hasValue()))
          message: *azure

    # The cluster-wide kinds, the controller's own records, and the kinds of later releases.
    - apiGroups: [external-secrets.io, "*.external-secrets.io"]
      resources: ["*"]
      except:
        - externalsecrets
        - pushsecrets
        - secretstores
        - acraccesstokens
        - beyondtrustworkloadcredentialsdynamicsecrets
        - cloudsmithaccesstokens
        - ecrauthorizationtokens
        - fakes
        - gcraccesstokens
        - githubaccesstokens
        - gitlabdeploytokens
        - grafanas
        - mfas
        - passwords
        - quayaccesstokens
        - sshkeys
        - stssessiontokens
        - uuids
        - vaultdynamicsecrets
        - webhooks
      checks:
        - expression: (request.resource + '.' + request.apiGroup) in params.adminResources
          message: this kind is the administrator's to write, unless RESOURCE.GROUP is in the tenant's param adminResources
