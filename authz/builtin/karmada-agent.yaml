apiVersion: gatehouse.dev/v1
kind: Profile
metadata: {name: karmada-agent}
spec:
  description: A Karmada pull-mode agent, for its own member cluster only
  # There is no rule for certificate signing requests: a certificate that the
  # apiserver trusts would get around Gatehouse.
  params:
    cluster:
      description: The member cluster's name.
      checks:
        - expression: value.matches('^[a-z0-9]([-a-z0-9]{0,46}[a-z0-9])?$')
          message: Karmada takes a DNS label of at most 48 characters
        - expression: "!value.endsWith('-impersonator')"
          message: its Secret would be another cluster's impersonator Secret; rename the cluster
        - expression: value != 'rbac-generator'
          message: Karmada gives the agent of that name every permission; rename the cluster
    karmadaAPIEndpoints:
      description: The addresses that the Cluster may give as its apiEndpoint. Without it, any https:// address.
      optional: true
    karmadaProxyURLs:
      description: The addresses that the Cluster may give as its proxyURL. Without it, none.
      optional: true
    karmadaInsecureEndpoints:
      description: The apiEndpoints for which the Cluster may set insecureSkipTLSVerification. Without it, none.
      optional: true
  # Cluster is served by Karmada's aggregated apiserver.
  dryRunGroups: [cluster.karmada.io]
  rules:
    - apiGroups: [cluster.karmada.io]
      resources: [clusters]
      verbs: [get, list, watch, create, update]
      clusterScoped: true
      names: ["${cluster}"]
      # The agent sends the whole Cluster back with each status, so every check
      # passes what an administrator set and the agent left alone.
      checks: &pins
        - expression: >-
            object.?spec.?syncMode.orValue('') == 'Pull' ||
            (oldObject != null && object.?spec.?syncMode == oldObject.?spec.?syncMode)
          message: spec.syncMode must be Pull
        # Karmada sends the tokens that these references name to the Cluster's
        # own address. Any other Secret may stay only while that address does.
        - expression: >-
            [?object.?spec.?secretRef].all(ref,
              (ref.?namespace.orValue('') == 'karmada-cluster' && ref.?name.orValue('') == params.cluster) ||
              (oldObject != null && ['secretRef', 'apiEndpoint', 'proxyURL', 'insecureSkipTLSVerification'].all(field,
                object.spec[?field] == oldObject.?spec[?field])))
          message: spec.secretRef must name the cluster's own Secret in karmada-cluster
        - expression: >-
            [?object.?spec.?impersonatorSecretRef].all(ref,
              (ref.?namespace.orValue('') == 'karmada-cluster' && ref.?name.orValue('') == params.cluster + '-impersonator') ||
              (oldObject != null && ['impersonatorSecretRef', 'apiEndpoint', 'proxyURL', 'insecureSkipTLSVerification'].all(field,
                object.spec[?field] == oldObject.?spec[?field])))
          message: spec.impersonatorSecretRef must name the cluster's own impersonator Secret in karmada-cluster
        - expression: >-
            [?object.?spec.?apiEndpoint].all(endpoint,
              endpoint == '' || endpoint in params.karmadaAPIEndpoints ||
              (size(params.karmadaAPIEndpoints) == 0 && endpoint.startsWith('https://')) ||
              (oldObject != null && endpoint == oldObject.?spec.?apiEndpoint.orValue('')))
          message: spec.apiEndpoint must be an https:// address, and in the param karmadaAPIEndpoints if that is set
        - expression: >-
            [?object.?spec.?proxyURL].all(proxy,
              proxy == '' || proxy in params.karmadaProxyURLs ||
              (oldObject != null && proxy == oldObject.?spec.?proxyURL.orValue('')))
          message: spec.proxyURL must be in the param karmadaProxyURLs
        # The agent copies this from its own connection to the member.
        - expression: >-
            !object.?spec.?insecureSkipTLSVerification.orValue(false) ||
            object.spec.?apiEndpoint.orValue('') in params.karmadaInsecureEndpoints ||
            (oldObject != null && ['insecureSkipTLSVerification', 'apiEndpoint'].all(field,
              object.spec[?field] == oldObject.?spec[?field]))
          message: spec.insecureSkipTLSVerification needs the apiEndpoint in the param karmadaInsecureEndpoints
        - expression: >-
            oldObject == null || object.?spec.?taints.orValue([]) == oldObject.?spec.?taints.orValue([])
          message: spec.taints are the control plane's to change
        # Labels draw workloads and their Secrets to a member. An owner that is
        # gone would have the Cluster deleted, to be made again without taints.
        # Finalizers decide when a deleted Cluster's Works are cleared away.
        - expression: >-
            cel.bind(before, oldObject == null ? {} : oldObject.metadata,
              object.metadata.?labels.orValue({}) == before.?labels.orValue({}) &&
              object.metadata.?ownerReferences.orValue([]) == before.?ownerReferences.orValue([]) &&
              object.metadata.?finalizers.orValue([]) == before.?finalizers.orValue([]))
          message: a Cluster's labels, owners and finalizers are the control plane's to change
    # The status of a Cluster can rewrite its spec.
    - apiGroups: [cluster.karmada.io]
      resources: [clusters/status]
      verbs: [update]
      clusterScoped: true
      names: ["${cluster}"]
      checks: *pins

    - apiGroups: [work.karmada.io]
      resources: [works]
      verbs: [list, watch, create, update, delete]
      namespaces: ["karmada-es-${cluster}"]
    - apiGroups: [work.karmada.io]
      resources: [works/status]
      verbs: [update]
      namespaces: ["karmada-es-${cluster}"]

    - apiGroups: [""]
      resources: [secrets]
      verbs: [create, get, patch]
      namespaces: [karmada-cluster]
      names: ["${cluster}", "${cluster}-impersonator"]
      checks:
        - expression: object.type == 'Opaque'
          message: the Secret's type must be Opaque
    # `gatehouse apply` creates this namespace, so the agent never has to.
    - apiGroups: [""]
      resources: [namespaces]
      verbs: [get]
      namespaces: [karmada-cluster]

    # The heartbeat and the leader election. A renewal names its Lease in the
    # URL, so it goes straight through.
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      verbs: [get, create, update]
      namespaces: [karmada-cluster]
      names: ["${cluster}"]
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      verbs: [get, create, update]
      namespaces: [karmada-system]
      names: ["karmada-agent-${cluster}"]

    - apiGroups: [""]
      resources: [events]
      verbs: [create, patch]
      namespaces: ["karmada-es-${cluster}"]
    # The agent also reports in each workload's namespace. Nothing in an Event
    # says whose it is, so Gatehouse adds a label that does.
    - apiGroups: [""]
      resources: [events]
      verbs: [create, patch]
      namespaces: ["*"]
      labels: {gatehouse.dev/karmada-cluster: "${cluster}"}
      stampLabels: true
      checks:
        - expression: "!request.namespace.startsWith('karmada-es-')"
          message: that is another member's execution namespace

    # The agent does not start until its Service informer has synced, and falls
    # back to DNS for a Service that it cannot find. No Service's name has a
    # dot, so this gives it an empty list and an idle watch.
    - apiGroups: [""]
      resources: [services]
      verbs: [list, watch]
      namespaces: ["karmada-es-${cluster}"]
      names: [none.gatehouse.dev]
    - apiGroups: [config.karmada.io]
      resources: [resourceinterpretercustomizations, resourceinterpreterwebhookconfigurations]
      verbs: [list, watch]
      clusterScoped: true
