# docs/karmada.md walks through joining. `gatehouse invite` prints the values
# that differ by member: cluster.name, cluster.apiEndpoint and, under gatehouse,
# url, caPin and joinToken.

cluster:
  name: ""
  # Where the control plane reaches this cluster, for karmadactl and clusters/NAME/proxy.
  apiEndpoint: ""

gatehouse:
  url: ""
  # The pin of Gatehouse's own CA, or another CA as PEM. With neither, the image's roots are used.
  caPin: ""
  caCertificate: ""
  # It works once. Upgrades and restarts need no new one.
  joinToken: ""
  # A token in place of a certificate, for a gateway that ends TLS.
  bearer: false

# The pod that keeps the agent's credential fresh.
enroll:
  # The image that you built from Gatehouse's Dockerfile, with its tag or digest.
  image: ""
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 128Mi}

agent:
  image: karmada/karmada-agent:v1.18.2
  replicas: 2
  # Further flags, such as --cluster-region=north.
  args: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}

# For both pods.
imagePullSecrets: []   # names of Secrets
env: []                # such as HTTPS_PROXY
# On OpenShift, set the three numbers to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
priorityClassName: ""
nodeSelector: {}
tolerations: []
