# docs/deployment.md walks through an installation, and docs/configuration.md
# lists the keys of sources, tenants, profiles, guards and gateway.

# The image that you built from the Dockerfile. Give a tag, a digest or both.
image:
  repository: ""
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []   # names of Secrets

# The address that clients use. The default is the Service's, inside the cluster.
publicURL: ""

# Running pods take up changes from here to `files` without a restart.

# The Gateway's sources.
sources: []
#  - name: corp
#    oidc: {issuer: https://id.example.com, audiences: [gatehouse], login: {clientID: gatehouse}}

# The specs of Tenants, TenantSets, Profiles and Guards, by name. After changing them
# without the controller, run the `gatehouse apply` command that Helm prints.
tenants: {}
#  team-a:
#    namespaces: [team-a]
#    members:
#      - {source: corp, group: team-a, profile: edit}
tenantSets: {}
profiles: {}
guards: {}

# The specs of WorkloadClusters, by name. See docs/workload-clusters.md.
workloadClusters: {}
#  alpha: {adminSecret: {namespace: fleet, name: alpha-kubeconfig}}
#  beta: {kubeconfig: /run/gatehouse/secrets/beta/kubeconfig}

# Further keys of the Gateway: trustedProxies, proxyProtocol, guards, warnGuards,
# policy, credentials, streamGrace, helpURL, accessRequests, workloadClusters and limits.
gateway: {}

# The Gateway's rbac.concurrencyShares: the tenants' part of the apiserver's
# seats. The default is 100.
concurrencyShares: null

# Public files beside the configuration, by name, such as a source's caFile.
files: {}

# Secrets to mount, for token files and the like. The key KEY of the Secret NAME
# is at /run/gatehouse/secrets/NAME/KEY.
secrets: []

# The serving certificate. With none of secretName, certManager and acme, it
# comes from Gatehouse's own CA.
tls:
  # DNS names and addresses besides the host of publicURL.
  names: []
  # A kubernetes.io/tls Secret of yours.
  secretName: ""
  certManager:
    enabled: false
    issuerRef: {}   # {kind: ClusterIssuer, name: corporate}
  # The Gateway's tls.acme. The CA must reach the Service as port 443 of each name.
  acme: {}
  # Refuse TLS 1.2's CBC ciphers. Set it in a new installation.
  aeadOnly: false

upstream:
  # Serve tenants' watches from cluster-wide ones, which cost less and resume on any
  # replica. Gatehouse then holds this ClusterRole in every namespace. After
  # changing this, run the `gatehouse apply` command that Helm prints.
  sharedWatches:
    enabled: false
    clusterRole: view
  # Connect with a client certificate, in place of the ServiceAccount's token.
  clientCertificate:
    enabled: false
    # The certificate's common name.
    user: gatehouse
    # A kubernetes.io/tls Secret of yours, or a cert-manager issuer that the apiserver trusts.
    secretName: ""
    issuerRef: {}
    server: https://kubernetes.default.svc
    # The key of `files` that holds that server's CA. The default is this cluster's CA.
    caFile: ""

state:
  # Where the replicas share Secrets and Leases. The default is the release's
  # namespace. Gatehouse can read every Secret there.
  namespace: ""

# Recorded shells, for the tenants and members with `record: true`.
recordings:
  # A volume's source, which turns recording on. The replicas share it, so a claim
  # must be ReadWriteMany: {persistentVolumeClaim: {claimName: gatehouse-recordings}}
  volume: {}
  # The Gateway's keys of the same names. Null leaves each at its default.
  retention: null
  input: null
  maxBytes: null
  dailyBytes: null

replicas: 2

# `gatehouse controller` installs the RBAC and the custom resources, and serves
# self-service namespaces. See docs/live-tenants.md.
controller:
  enabled: false
  # The chart creates it. The default is the release's, followed by -controller.
  # image.pullSecrets must be there too.
  namespace: ""
  replicas: 2
  # Further rules of its ClusterRole: list and watch for the kinds that sets read,
  # and also get, create, update and delete for the kinds in baselines.
  extraRules: []
  # With gateway.workloadClusters.allowedServers, the namespaces of the adminSecrets,
  # which must exist, or ["*"]. The controller can read every Secret there.
  adminSecretNamespaces: []
  # A Secret there, whose key kubeconfig is an administrator's, if the upstream is
  # another cluster. The ServiceAccount then gets no rights.
  kubeconfigSecret: ""
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 1Gi}

shutdown:
  # How long a stopping pod still accepts connections, while the Service forgets it.
  delaySeconds: 5
  # The whole drain, that delay included.
  timeoutSeconds: 30

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

service:
  type: ClusterIP
  port: 443
  annotations: {}
  # Affinity is not needed. Without shared watches, it saves watches at the apiserver.
  # The default is ClientIP, but None for a LoadBalancer, since AWS refuses ClientIP.
  sessionAffinity: ""
  # For NodePort and LoadBalancer. Local keeps the caller's address, which
  # affinity, audit records and the limit on failed logins go by.
  externalTrafficPolicy: Local
  loadBalancerSourceRanges: []

networkPolicy:
  enabled: true
  # The peers that may reach the API. Empty means all.
  from: []
  # The peers that may reach /metrics. Empty means none.
  metricsFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  # DNS, then the apiservers, workload clusters' too, issuers and an ACME CA. These are
  # the pods' ports, not their Services': 5353 is OpenShift's DNS, and 5443 Karmada's
  # apiserver. `kubectl get endpointslice kubernetes` shows the apiserver's.
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}, {port: 5353, protocol: UDP}, {port: 5353, protocol: TCP}]
    - ports: [{port: 443, protocol: TCP}, {port: 5443, protocol: TCP}, {port: 6443, protocol: TCP}, {port: 8443, protocol: TCP}]

monitoring:
  # For the ServiceMonitor and the PrometheusRule, so that Prometheus selects them.
  labels: {}
  serviceMonitor:
    enabled: false
    interval: 30s
    # /metrics is served under the serving certificate. This is the CA to verify
    # it with, as in {configMap: {name: gatehouse-ca, key: ca.crt}}. The default
    # is Prometheus' own roots.
    ca: {}
  # For a PrometheusRule: --set-file monitoring.rules=deploy/monitoring/alerts.yaml
  rules: ""
  # For Grafana's sidecar: --set-file monitoring.dashboard=deploy/monitoring/dashboard.json
  dashboard: ""

# GOMEMLIMIT is set to 90% of the memory limit, unless env has it.
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}

# Set the three numbers to null where the platform assigns them, as OpenShift does.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

env: []   # such as HTTPS_PROXY and NO_PROXY
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
