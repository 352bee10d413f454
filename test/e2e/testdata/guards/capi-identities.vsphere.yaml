# The vSphere provider.
- name: a VSphereCluster with its own Secret
  params: &listed {vsphereServers: [vcenter.example]}
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: VSphereCluster
    spec: &own {server: vcenter.example, identityRef: {kind: Secret, name: own}}
- name: a VSphereCluster without an identity
  params: *listed
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: VSphereCluster
    spec: {server: vcenter.example}
  refused: sends its own password
  allowedBy: &controller {controllerAccounts: [vsphere]}
- name: a VSphereClusterTemplate with a shared identity
  params: *listed
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: VSphereClusterTemplate
    spec: {template: {spec: {server: vcenter.example, identityRef: {kind: VSphereClusterIdentity, name: team}}}}
  refused: identityRef must name
  allowedBy: {infrastructureIdentities: [VSphereClusterIdentity/team]}
- name: a VSphereClusterTemplate without a spec
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: VSphereClusterTemplate
  refused: sends its own password
  allowedBy: *controller
- name: a supervisor's VSphereClusterTemplate, which has no identity
  object:
    apiVersion: vmware.infrastructure.cluster.x-k8s.io/v1beta2
    kind: VSphereClusterTemplate

- name: a VSphereVM at a listed server
  params: *listed
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: VSphereVM
    spec: &machine {server: vcenter.example, template: ubuntu, network: {devices: [{networkName: lan}]}}
  refused: send its own password
  allowedBy: *controller
- name: an annotation on the controller's VSphereVM
  params: *listed
  stored:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: VSphereVM
    metadata: {labels: &cluster {cluster.x-k8s.io/cluster-name: alpha}}
    spec: *machine
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: VSphereVM
    metadata: {labels: *cluster, annotations: {note: held}}
    spec: *machine
- name: a VSphereVM that leaves its cluster
  params: *listed
  stored:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: VSphereVM
    metadata: {labels: *cluster}
    spec: *machine
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: VSphereVM
    spec: *machine
  refused: send its own password
  allowedBy: *controller
- name: a VSphereVM that gets another server
  params: {vsphereServers: [vcenter.example, other.example]}
  stored:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: VSphereVM
    spec: *machine
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: VSphereVM
    spec: {server: other.example, template: ubuntu, network: {devices: [{networkName: lan}]}}
  refused: send its own password
  allowedBy: *controller

- name: a VSphereCluster at an unlisted server
  params: &other {vsphereServers: [other.example]}
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: VSphereCluster
    spec: *own
  refused: server must be in
  allowedBy: *listed
- name: a VSphereClusterTemplate at an unlisted server
  params: *other
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: VSphereClusterTemplate
    spec: {template: {spec: *own}}
  refused: server must be in
  allowedBy: *listed
- name: a VSphereMachine at an unlisted server
  params: *other
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: VSphereMachine
    spec: *machine
  refused: server must be in
  allowedBy: *listed
- name: a VSphereMachineTemplate at an unlisted server
  params: *other
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: VSphereMachineTemplate
    spec: {template: {spec: *machine}}
  refused: server must be in
  allowedBy: *listed
- name: a VSphereVM at an unlisted server
  params: {vsphereServers: [other.example], controllerAccounts: [vsphere]}
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: VSphereVM
    spec: *machine
  refused: server must be in
  allowedBy: *listed

- name: writing a VSphereClusterIdentity
  clusterScoped: true
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: VSphereClusterIdentity
    spec: {secretName: admin}
  refused: the administrator's to write
  allowedBy: {clusterScopedObjects: [VSphereClusterIdentity/x]}
- name: writing a zone, at whose server the controller logs in
  clusterScoped: true
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: VSphereDeploymentZone
    spec: {server: vcenter.example, failureDomain: east}
  refused: the administrator's to write
  allowedBy: {clusterScopedObjects: [VSphereDeploymentZone/x]}
