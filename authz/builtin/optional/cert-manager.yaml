apiVersion: gatehouse.dev/v1
kind: Guard
metadata: {name: cert-manager}
spec:
  description: Stops a tenant from borrowing cert-manager's shared issuers or its own identity
  params:
    clusterIssuers:
      description: >-
        The ClusterIssuers that the tenant may name, or "*" for all.
        kubernetes.io/tls-acme stands for the controller's default issuer.
    externalIssuers:
      description: The issuers of other projects that the tenant may name, as GROUP/KIND/NAME, or GROUP/KIND for all.
    certManagerIdentities:
      description: >-
        Where an Issuer may use the controller's own identity: route53, azureDNS,
        cloudDNS, vault, or webhook/GROUP-NAME for a solver that has its own.
    certManagerGateways:
      description: The Gateways of others whose issuer a ListenerSet may inherit, as NAMESPACE/NAME.
    adminResources:
      description: The administrator's resources that the tenant may write unchecked, as RESOURCE.GROUP.
  rules:
    - apiGroups: [cert-manager.io, acme.cert-manager.io]
      resources: [certificates, certificaterequests, orders, challenges]
      checks:
        - expression: >-
            [?object.?spec.?issuerRef].all(issuer,
              !(issuer.?group.orValue('') in ['', 'cert-manager.io']) || issuer.?kind.orValue('') in ['', 'Issuer'] ||
              issuer.?name.orValue('') in params.clusterIssuers || '*' in params.clusterIssuers)
          message: a ClusterIssuer must be in the tenant's param clusterIssuers
        # Another project's kind does not show whether it is shared.
        - expression: >-
            [?object.?spec.?issuerRef].all(issuer,
              issuer.?group.orValue('') in ['', 'cert-manager.io'] ||
              cel.bind(kind, issuer.group + '/' + issuer.?kind.orValue('Issuer'),
                kind in params.externalIssuers || (kind + '/' + issuer.?name.orValue('')) in params.externalIssuers))
          message: &external another project's issuer must be in the tenant's param externalIssuers, as GROUP/KIND/NAME or GROUP/KIND

    # The controller makes a Certificate from these annotations.
    - apiGroups: [networking.k8s.io, extensions, gateway.networking.k8s.io, gateway.networking.x-k8s.io]
      resources: [ingresses, gateways, listenersets, xlistenersets]
      checks:
        - expression: >-
            '*' in params.clusterIssuers ||
            [?object.?metadata.?annotations[?'cert-manager.io/cluster-issuer']].all(name, name in params.clusterIssuers)
          message: the ClusterIssuer in cert-manager.io/cluster-issuer must be in the tenant's param clusterIssuers
        - expression: >-
            '*' in params.clusterIssuers || 'kubernetes.io/tls-acme' in params.clusterIssuers ||
            [?object.?metadata.?annotations].all(annotations,
              !(annotations[?'kubernetes.io/tls-acme'].orValue('').lowerAscii() in ['1', 't', 'true']) ||
              'cert-manager.io/issuer' in annotations || 'cert-manager.io/cluster-issuer' in annotations)
          message: the default issuer needs kubernetes.io/tls-acme in the tenant's param clusterIssuers
        # A ListenerSet takes the kind, the group and a missing name from its
        # Gateway. So on those two, a kind must be allowed whatever the name.
        - expression: >-
            '*' in params.clusterIssuers ||
            [?object.?metadata.?annotations].all(annotations,
              !(annotations[?'cert-manager.io/issuer-group'].orValue('') in ['', 'cert-manager.io']) ||
              annotations[?'cert-manager.io/issuer-kind'].orValue('') in ['', 'Issuer'] ||
              (request.resource == 'ingresses' && annotations[?'cert-manager.io/issuer'].orValue('') in params.clusterIssuers))
          message: >-
            a ClusterIssuer in cert-manager.io/issuer-kind must be in the tenant's param clusterIssuers;
            on a Gateway or ListenerSet, name it in cert-manager.io/cluster-issuer
        - expression: >-
            [?object.?metadata.?annotations].all(annotations,
              annotations[?'cert-manager.io/issuer-group'].orValue('') in ['', 'cert-manager.io'] ||
              cel.bind(kind, annotations['cert-manager.io/issuer-group'] + '/' + annotations[?'cert-manager.io/issuer-kind'].orValue('Issuer'),
                kind in params.externalIssuers ||
                (request.resource == 'ingresses' && (kind + '/' + annotations[?'cert-manager.io/issuer'].orValue('')) in params.externalIssuers)))
          message: *external

    - apiGroups: [gateway.networking.k8s.io, gateway.networking.x-k8s.io]
      resources: [listenersets, xlistenersets]
      checks:
        - expression: >-
            !object.?spec.?listeners.orValue([]).exists(listener, listener.?tls.?certificateRefs.hasValue()) ||
            [?object.spec.?parentRef].all(parent,
              parent.?namespace.orValue('') == '' || parent.namespace in request.tenantNamespaces ||
              (parent.namespace + '/' + parent.?name.orValue('')) in params.certManagerGateways)
          message: >-
            a ListenerSet with certificates inherits its Gateway's issuer,
            so a Gateway of others must be in the tenant's param certManagerGateways, as NAMESPACE/NAME

    - apiGroups: [certificates.k8s.io]
      resources: [certificatesigningrequests]
      checks:
        - expression: >-
            '*' in params.clusterIssuers ||
            cel.bind(signer, object.?spec.?signerName.orValue(''),
              !signer.startsWith('clusterissuers.cert-manager.io/') || signer.split('/', 2)[1] in params.clusterIssuers)
          message: the ClusterIssuer in signerName must be in the tenant's param clusterIssuers

    - apiGroups: [cert-manager.io, acme.cert-manager.io]
      resources: [issuers, challenges]
      checks:
        # A Challenge has its own copy of the solver. That of a shared issuer
        # is judged by the next rule.
        - expression: >-
            object.?spec.?issuerRef.?kind.orValue('') == 'ClusterIssuer' ||
            findObjects(object.?spec.orValue({}), ['dns01']).all(solver, solver.all(name, dns,
              name in ['cnameStrategy', 'acmeDNS', 'akamai', 'cloudflare', 'digitalocean', 'rfc2136'] ||
              name in params.certManagerIdentities ||
              (name == 'azureDNS' && dns.?clientID.orValue('') != '') ||
              (name == 'cloudDNS' && has(dns.serviceAccountSecretRef)) ||
              (name == 'route53' && dns.?secretAccessKeySecretRef.?name.orValue('') != '') ||
              (name == 'route53' && dns.?auth.?kubernetes.?serviceAccountRef.hasValue()) ||
              (name == 'webhook' && ('webhook/' + dns.?groupName.orValue('')) in params.certManagerIdentities)))
          message: >-
            a dns01 solver needs a credential of the namespace,
            or else its name or webhook/GROUP-NAME in the tenant's param certManagerIdentities

    # Under a ClusterIssuer, the solver's Secrets are read in the controller's
    # namespace, and sent to the addresses that the Challenge gives.
    - apiGroups: [acme.cert-manager.io]
      resources: [challenges]
      checks:
        - expression: >-
            object.?spec.?issuerRef.?kind.orValue('') in ['', 'Issuer'] ||
            (oldObject != null && object.?spec == oldObject.?spec) ||
            'challenges.acme.cert-manager.io' in params.adminResources
          message: >-
            a ClusterIssuer's Challenge is the controller's to make and change,
            unless challenges.acme.cert-manager.io is in the tenant's param adminResources

    - apiGroups: [cert-manager.io]
      resources: [issuers]
      checks:
        - expression: >-
            object.?spec.orValue({}).all(name, issuer,
              name in ['acme', 'ca', 'selfSigned', 'venafi'] || name in params.certManagerIdentities ||
              (name == 'vault' && issuer.?auth.orValue({}).all(method, login,
                method in ['appRole', 'clientCertificate', 'kubernetes', 'tokenSecretRef'] ||
                (method == 'aws' && has(login.serviceAccountRef)))))
          message: >-
            an Issuer must be of a type that this guard knows and sign in with a Secret or a ServiceAccount,
            or else have its type in the tenant's param certManagerIdentities

    # ClusterIssuers, the kinds of cert-manager's add-ons, and those of later releases.
    - apiGroups: [cert-manager.io, "*.cert-manager.io"]
      resources: ["*"]
      except: [certificates, certificaterequests, issuers, orders, challenges]
      checks:
        - expression: (request.resource + '.' + request.apiGroup) in params.adminResources
          message: this kind is the administrator's to write, unless RESOURCE.GROUP is in the tenant's param adminResources
