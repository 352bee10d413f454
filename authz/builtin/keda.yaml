apiVersion: gatehouse.dev/v1
kind: Guard
metadata: {name: keda}
spec:
  description: Stops a tenant from borrowing KEDA's shared or own credentials
  params:
    kedaClusterAuthentications:
      description: The ClusterTriggerAuthentications that the tenant may name.
    kedaPodIdentities:
      description: >-
        The cloud identities that the tenant may have the operator use:
        aws/ROLE-ARN, aws/workload for the workload's role,
        azure-workload/IDENTITY-ID, a provider alone for the operator's own, and
        operator for triggers that use its identity or its files directly.
    kedaAuthorityHosts:
      description: The values of identityAuthorityHost, to which the operator sends its own token.
    kedaVaultAddresses:
      description: The Vault addresses to which the operator may send a token of its own.
    kedaFilePaths:
      description: The files of credentials in the operator's pod that a TriggerAuthentication's filePath may name.
    kedaSecrets:
      description: >-
        If set, the only Secrets that a TriggerAuthentication may name. Set it
        where KEDA_RESTRICT_SECRET_ACCESS makes those names resolve in KEDA's namespace.
    kedaTriggerTypes:
      description: If set, the only types that a trigger may have.
    kedaWritableAuthentications:
      description: >-
        The ClusterTriggerAuthentications that the tenant may write. Each can
        read every Secret of KEDA's namespace and use the operator's identity.
  rules:
    - apiGroups: [keda.sh]
      resources: [scaledobjects, scaledjobs]
      checks:
        - expression: >-
            object.?spec.?triggers.orValue([]).all(trigger,
              trigger.?authenticationRef.?kind.orValue('') in ['', 'TriggerAuthentication'] ||
              trigger.authenticationRef.?name.orValue('') in params.kedaClusterAuthentications)
          message: &shared a ClusterTriggerAuthentication must be in the tenant's param kedaClusterAuthentications
        # KEDA compares the value as it is written, and takes every other one,
        # "Pod" and "workload" included, to mean the operator.
        - expression: >-
            'operator' in params.kedaPodIdentities ||
            object.?spec.?triggers.orValue([]).all(trigger, trigger.?metadata.?identityOwner.orValue('') in ['', 'pod'])
          message: a trigger's identityOwner other than pod uses the operator's identity, which needs operator in the tenant's param kedaPodIdentities
        - expression: >-
            'operator' in params.kedaPodIdentities ||
            object.?spec.?triggers.orValue([]).all(trigger, trigger.?metadata.?credentialsFromEnvFile.orValue('') == '')
          message: credentialsFromEnvFile reads a file of the operator's, which needs operator in the tenant's param kedaPodIdentities
        # MongoDB's driver finds these credentials in the operator's pod by
        # itself. It ignores case and decodes escapes, so an escaped letter or
        # hyphen could hide the name. KEDA puts scheme into the URL unescaped,
        # and options that start there go on in the other fields.
        - expression: >-
            'operator' in params.kedaPodIdentities ||
            object.?spec.?triggers.orValue([]).all(trigger,
              trigger.?type.orValue('') != 'mongodb' || (
                !trigger.?metadata.?scheme.orValue('').contains('?') &&
                !trigger.?metadata.?connectionString.orValue('').matches('(?is)[?].*(mongodb-aw|mongodb-o|%2d|%[46][1-9a-f]|%[57][0-9a])')))
          message: >-
            MONGODB-AWS and MONGODB-OIDC, which options in a MongoDB URL's scheme or with escaped letters could also spell,
            use the operator's identity, which needs operator in the tenant's param kedaPodIdentities
        - expression: >-
            size(params.kedaTriggerTypes) == 0 ||
            object.?spec.?triggers.orValue([]).all(trigger, trigger.?type.orValue('') in params.kedaTriggerTypes)
          message: every trigger's type must be in the tenant's param kedaTriggerTypes

    - apiGroups: [eventing.keda.sh]
      resources: [cloudeventsources, clustercloudeventsources]
      checks:
        - expression: >-
            object.?spec.?authenticationRef.?kind.orValue('') in ['', 'TriggerAuthentication'] ||
            object.spec.authenticationRef.?name.orValue('') in params.kedaClusterAuthentications
          message: *shared

    - apiGroups: [keda.sh]
      resources: [triggerauthentications]
      checks:
        # Each provider reads only its own field. Without that field, whatever
        # the others say, it uses the operator's identity.
        - expression: >-
            [?object.?spec.?podIdentity, ?object.?spec.?azureKeyVault.?podIdentity,
             ?object.?spec.?gcpSecretManager.?podIdentity, ?object.?spec.?awsSecretManager.?podIdentity].all(identity,
              identity.?provider.orValue('') in ['', 'none'] ||
              cel.bind(id,
                identity.provider == 'azure-workload' ? identity.?identityId.orValue('') :
                identity.provider != 'aws' ? '' :
                identity.?identityOwner.orValue('') == 'workload' ? 'workload' : identity.?roleArn.orValue(''),
                identity.provider + (id == '' ? '' : '/' + id) in params.kedaPodIdentities))
          message: a podIdentity must be in the tenant's param kedaPodIdentities
        # For a target without a pod template, roleArn wins over identityOwner.
        - expression: >-
            [?object.?spec.?podIdentity].all(identity,
              identity.?provider.orValue('') != 'aws' || identity.?roleArn.orValue('') == '' ||
              'aws/' + identity.roleArn in params.kedaPodIdentities)
          message: a roleArn must be in the tenant's param kedaPodIdentities, whatever identityOwner says
        - expression: >-
            [?object.?spec.?podIdentity, ?object.?spec.?azureKeyVault.?podIdentity,
             ?object.?spec.?gcpSecretManager.?podIdentity, ?object.?spec.?awsSecretManager.?podIdentity].all(identity,
              identity.?provider.orValue('') in ['', 'none'] || identity.?identityAuthorityHost.orValue('') == '' ||
              identity.identityAuthorityHost in params.kedaAuthorityHosts)
          message: >-
            the operator sends its own token to identityAuthorityHost, so kedaPodIdentities is not enough:
            the host must be in the tenant's param kedaAuthorityHosts
        - expression: >-
            'operator' in params.kedaPodIdentities ||
            [?object.?spec.?azureKeyVault, ?object.?spec.?gcpSecretManager, ?object.?spec.?awsSecretManager].all(store,
              has(store.credentials) || !(store.?podIdentity.?provider.orValue('') in ['', 'none']))
          message: a secret store needs its own credentials, an allowed podIdentity, or operator in the tenant's param kedaPodIdentities
        # Without a credential of its own, or with the path of a file, Vault
        # authentication sends what the operator's pod holds to this address.
        - expression: >-
            [?object.?spec.?hashiCorpVault].all(vault,
              vault.?address.orValue('') in params.kedaVaultAddresses ||
              (vault.?credential.?serviceAccount.orValue('') == '' && (
                (vault.?authentication.orValue('') == 'kubernetes' && vault.?credential.?serviceAccountName.orValue('') != '') ||
                (vault.?authentication.orValue('') == 'token' && vault.?credential.?token.orValue('') != ''))))
          message: hashiCorpVault needs credential.serviceAccountName or credential.token and no token file, or an address in the tenant's param kedaVaultAddresses
        - expression: object.?spec.?filePath.orValue('') == '' || object.spec.filePath in params.kedaFilePaths
          message: filePath reads a file of the operator's, so it must be in the tenant's param kedaFilePaths
        - expression: >-
            'operator' in params.kedaPodIdentities ||
            [?object.?spec.?secretTargetRef, ?object.?spec.?configMapTargetRef, ?object.?spec.?env,
             ?object.?spec.?hashiCorpVault.?secrets, ?object.?spec.?azureKeyVault.?secrets,
             ?object.?spec.?gcpSecretManager.?secrets, ?object.?spec.?awsSecretManager.?secrets].all(refs,
              refs.all(ref, ref.?parameter.orValue('') != 'awsRoleArn'))
          message: the operator assumes awsRoleArn with its own identity, which needs operator in the tenant's param kedaPodIdentities
        - expression: >-
            size(params.kedaSecrets) == 0 || (
              object.?spec.?secretTargetRef.orValue([]).all(ref, ref.?name.orValue('') in params.kedaSecrets) &&
              [?object.?spec.?azureKeyVault.?credentials.?clientSecret, ?object.?spec.?gcpSecretManager.?credentials.?clientSecret,
               ?object.?spec.?oauth2.?clientSecret, ?object.?spec.?awsSecretManager.?credentials.?accessKey,
               ?object.?spec.?awsSecretManager.?credentials.?accessSecretKey, ?object.?spec.?awsSecretManager.?credentials.?accessToken
              ].all(secret, secret.?valueFrom.?secretKeyRef.?name.orValue('') in params.kedaSecrets))
          message: every Secret must be in the tenant's param kedaSecrets

    - apiGroups: [keda.sh]
      resources: [clustertriggerauthentications]
      checks:
        - expression: request.name in params.kedaWritableAuthentications
          message: >-
            a ClusterTriggerAuthentication reads Secrets in KEDA's own namespace, so it is the administrator's to write,
            unless it is in the tenant's param kedaWritableAuthentications
