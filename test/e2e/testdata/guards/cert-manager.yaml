- name: the namespace's own issuer
  object:
    apiVersion: cert-manager.io/v1
    kind: Certificate
    spec: {secretName: s, issuerRef: {name: own}}
- name: a shared issuer
  params: {clusterIssuers: [other]}
  object:
    apiVersion: cert-manager.io/v1
    kind: Certificate
    spec: {secretName: s, issuerRef: {kind: ClusterIssuer, name: acme}}
  refused: a ClusterIssuer must be
  allowedBy: {clusterIssuers: [acme]}
- name: a request to a shared issuer
  object:
    apiVersion: cert-manager.io/v1
    kind: CertificateRequest
    spec: {request: eA==, issuerRef: {kind: ClusterIssuer, name: acme}}
  refused: a ClusterIssuer must be
  allowedBy: {clusterIssuers: ["*"]}
- name: an order to a shared issuer
  object:
    apiVersion: acme.cert-manager.io/v1
    kind: Order
    spec: {request: eA==, issuerRef: {kind: ClusterIssuer, name: acme}}
  refused: a ClusterIssuer must be
  allowedBy: {clusterIssuers: [acme]}
- name: another project's issuer with an allowed name
  params: {clusterIssuers: [acme]}
  object:
    apiVersion: cert-manager.io/v1
    kind: Certificate
    spec: {secretName: s, issuerRef: {group: ca.example.com, kind: ClusterIssuer, name: acme}}
  refused: another project's issuer
  allowedBy: {externalIssuers: [ca.example.com/ClusterIssuer/acme]}
- name: a new challenge under an allowed shared issuer
  params: {clusterIssuers: [acme]}
  object:
    apiVersion: acme.cert-manager.io/v1
    kind: Challenge
    spec:
      issuerRef: {kind: ClusterIssuer, name: acme}
      solver: {}
      type: DNS-01
      authorizationURL: u
      url: u
      dnsName: d
      key: k
      token: t
  refused: the controller's to make
  allowedBy: {adminResources: [challenges.acme.cert-manager.io]}
- name: a label on such a challenge
  params: {clusterIssuers: [acme]}
  stored:
    apiVersion: acme.cert-manager.io/v1
    kind: Challenge
    spec:
      issuerRef: {kind: ClusterIssuer, name: acme}
      solver: {}
      type: DNS-01
      authorizationURL: u
      url: u
      dnsName: d
      key: k
      token: t
  object:
    apiVersion: acme.cert-manager.io/v1
    kind: Challenge
    metadata: {labels: {a: b}}
    spec:
      issuerRef: {kind: ClusterIssuer, name: acme}
      solver: {}
      type: DNS-01
      authorizationURL: u
      url: u
      dnsName: d
      key: k
      token: t
- name: a challenge with the controller's identity
  object:
    apiVersion: acme.cert-manager.io/v1
    kind: Challenge
    spec:
      issuerRef: {name: own}
      solver: {dns01: {route53: {}}}
      type: DNS-01
      authorizationURL: u
      url: u
      dnsName: d
      key: k
      token: t
  refused: a dns01 solver needs
  allowedBy: {certManagerIdentities: [route53]}
- name: an Ingress with the namespace's issuer
  object:
    apiVersion: networking.k8s.io/v1
    kind: Ingress
    metadata: {annotations: {cert-manager.io/issuer: own, kubernetes.io/tls-acme: "true"}}
    spec: {defaultBackend: {resource: {kind: K, name: r}}}
- name: an Ingress with a shared issuer
  object:
    apiVersion: networking.k8s.io/v1
    kind: Ingress
    metadata: {annotations: {cert-manager.io/cluster-issuer: acme}}
    spec: {defaultBackend: {resource: {kind: K, name: r}}}
  refused: in cert-manager.io/cluster-issuer must be
  allowedBy: {clusterIssuers: [acme]}
- name: an Ingress with the default issuer
  object:
    apiVersion: networking.k8s.io/v1
    kind: Ingress
    metadata: {annotations: {kubernetes.io/tls-acme: "T"}}
    spec: {defaultBackend: {resource: {kind: K, name: r}}}
  refused: the default issuer
  allowedBy: {clusterIssuers: [kubernetes.io/tls-acme]}
- name: an Ingress with a shared issuer by its kind
  object:
    apiVersion: networking.k8s.io/v1
    kind: Ingress
    metadata: {annotations: {cert-manager.io/issuer: acme, cert-manager.io/issuer-kind: ClusterIssuer}}
    spec: {defaultBackend: {resource: {kind: K, name: r}}}
  refused: in cert-manager.io/issuer-kind
  allowedBy: {clusterIssuers: [acme]}
- name: an Ingress with another project's issuer
  object:
    apiVersion: networking.k8s.io/v1
    kind: Ingress
    metadata: {annotations: {cert-manager.io/issuer: ca, cert-manager.io/issuer-group: ca.example.com}}
    spec: {defaultBackend: {resource: {kind: K, name: r}}}
  refused: another project's issuer
  allowedBy: {externalIssuers: [ca.example.com/Issuer/ca]}
- name: a Gateway with a shared issuer
  resource: gateways
  object:
    apiVersion: gateway.networking.k8s.io/v1
    kind: Gateway
    metadata: {annotations: {cert-manager.io/cluster-issuer: acme}}
    spec: {gatewayClassName: c, listeners: [{name: l, port: 80, protocol: HTTP}]}
  refused: in cert-manager.io/cluster-issuer must be
  allowedBy: {clusterIssuers: [acme]}
- name: a Gateway that lends the kind ClusterIssuer to its ListenerSets
  resource: gateways
  params: {clusterIssuers: [acme]}
  object:
    apiVersion: gateway.networking.k8s.io/v1
    kind: Gateway
    metadata: {annotations: {cert-manager.io/issuer: acme, cert-manager.io/issuer-kind: ClusterIssuer}}
    spec: {gatewayClassName: c, listeners: [{name: l, port: 80, protocol: HTTP}]}
  refused: in cert-manager.io/issuer-kind
  allowedBy: {clusterIssuers: ["*"]}
- name: a Gateway that lends another project's kind
  resource: gateways
  params: {externalIssuers: [ca.example.com/Issuer/ca]}
  object:
    apiVersion: gateway.networking.k8s.io/v1
    kind: Gateway
    metadata: {annotations: {cert-manager.io/issuer: ca, cert-manager.io/issuer-group: ca.example.com}}
    spec: {gatewayClassName: c, listeners: [{name: l, port: 80, protocol: HTTP}]}
  refused: another project's issuer
  allowedBy: {externalIssuers: [ca.example.com/Issuer]}
- name: a ListenerSet on the tenant's Gateway
  object:
    apiVersion: gateway.networking.k8s.io/v1
    kind: ListenerSet
    spec:
      parentRef: {name: edge, namespace: team-a-2}
      listeners: [{name: l, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: s}]}}]
- name: a ListenerSet without certificates on a shared Gateway
  object:
    apiVersion: gateway.networking.k8s.io/v1
    kind: ListenerSet
    spec:
      parentRef: {name: edge, namespace: infra}
      listeners: [{name: l, port: 80, protocol: HTTP}]
- name: a ListenerSet on a shared Gateway
  object:
    apiVersion: gateway.networking.k8s.io/v1
    kind: ListenerSet
    spec:
      parentRef: {name: edge, namespace: infra}
      listeners: [{name: l, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: s}]}}]
  refused: inherits its Gateway's issuer
  allowedBy: {certManagerGateways: [infra/edge]}
- name: an experimental ListenerSet on a shared Gateway
  object:
    apiVersion: gateway.networking.x-k8s.io/v1alpha1
    kind: XListenerSet
    spec:
      parentRef: {name: edge, namespace: infra}
      listeners: [{name: l, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: s}]}}]
  refused: inherits its Gateway's issuer
  allowedBy: {certManagerGateways: [infra/edge]}
- name: a signing request to a shared issuer
  clusterScoped: true
  object:
    apiVersion: certificates.k8s.io/v1
    kind: CertificateSigningRequest
    spec:
      signerName: clusterissuers.cert-manager.io/acme
      usages: [server auth]
      request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlHTE1EOENBUUF3RERFS01BZ0dBMVVFQXd3QmVEQXFNQVVHQXl0bGNBTWhBRlVGQ1dvMEFRVTZOcGN2T1EvMgpqUmdNRE56b2JMUTVoUGtORXcybmVpVGNvQUF3QlFZREsyVndBMEVBVVJsSUt2dHhSSmZQcWJSWUhMU2hpeUpmClo4bWhkcDllYWQvUEt6RnhENTdWSW80dUVNUnFxdUNUVjMxWjhrMjRBaHRMMllOL3RXcFdKcnNCaC9TbkNBPT0KLS0tLS1FTkQgQ0VSVElGSUNBVEUgUkVRVUVTVC0tLS0tCg==
  refused: in signerName
  allowedBy: {clusterIssuers: [acme]}
- name: solvers with the namespace's credentials
  object:
    apiVersion: cert-manager.io/v1
    kind: Issuer
    spec:
      acme:
        server: s
        privateKeySecretRef: {name: s}
        solvers:
          - dns01: {cloudflare: {apiTokenSecretRef: {name: s}}}
          - dns01: {route53: {secretAccessKeySecretRef: {name: s}}}
          - dns01: {route53: {auth: {kubernetes: {serviceAccountRef: {name: a}}}}}
          - dns01: {cloudDNS: {project: p, serviceAccountSecretRef: {name: s}}}
          - dns01: {azureDNS: {subscriptionID: s, resourceGroupName: r, clientID: c}}
- name: Route 53 with the controller's identity
  object:
    apiVersion: cert-manager.io/v1
    kind: Issuer
    spec:
      acme:
        server: s
        privateKeySecretRef: {name: s}
        solvers:
          - dns01: {route53: {role: r}}
  refused: a dns01 solver needs
  allowedBy: {certManagerIdentities: [route53]}
- name: Cloud DNS with the controller's identity
  object:
    apiVersion: cert-manager.io/v1
    kind: Issuer
    spec:
      acme:
        server: s
        privateKeySecretRef: {name: s}
        solvers:
          - dns01: {cloudDNS: {project: p}}
  refused: a dns01 solver needs
  allowedBy: {certManagerIdentities: [cloudDNS]}
- name: Azure DNS with a managed identity
  object:
    apiVersion: cert-manager.io/v1
    kind: Issuer
    spec:
      acme:
        server: s
        privateKeySecretRef: {name: s}
        solvers:
          - dns01: {azureDNS: {subscriptionID: s, resourceGroupName: r, managedIdentity: {clientID: c}}}
  refused: a dns01 solver needs
  allowedBy: {certManagerIdentities: [azureDNS]}
- name: a webhook solver
  object:
    apiVersion: cert-manager.io/v1
    kind: Issuer
    spec:
      acme:
        server: s
        privateKeySecretRef: {name: s}
        solvers:
          - dns01: {webhook: {groupName: dns.example.com, solverName: s}}
  refused: a dns01 solver needs
  allowedBy: {certManagerIdentities: [webhook/dns.example.com]}
- name: Vault with a ServiceAccount's AWS identity
  object:
    apiVersion: cert-manager.io/v1
    kind: Issuer
    spec: {vault: {server: s, path: p, auth: {aws: {role: r, serviceAccountRef: {name: a}}}}}
- name: Vault with the controller's AWS identity
  object:
    apiVersion: cert-manager.io/v1
    kind: Issuer
    spec: {vault: {server: s, path: p, auth: {aws: {role: r}}}}
  refused: an Issuer must be
  allowedBy: {certManagerIdentities: [vault]}
- name: a ClusterIssuer
  clusterScoped: true
  object:
    apiVersion: cert-manager.io/v1
    kind: ClusterIssuer
    spec: {selfSigned: {}}
  refused: the administrator's to write
  allowedBy: {adminResources: [clusterissuers.cert-manager.io]}
