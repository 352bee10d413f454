# The AWS provider.
- name: an AWSCluster without an identity
  params: &team {infrastructureIdentities: [AWSClusterRoleIdentity/team]}
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: AWSCluster
    spec: {}
  refused: identityRef must be in
  allowedBy: &controller {infrastructureIdentities: [AWSClusterControllerIdentity/default]}
- name: an AWSCluster with an identity of another kind
  params: *team
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: AWSCluster
    spec: {identityRef: {kind: AWSClusterStaticIdentity, name: team}}
  refused: identityRef must be in
  allowedBy: {infrastructureIdentities: [AWSClusterStaticIdentity/team]}
- name: an AWSClusterTemplate
  params: *controller
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: AWSClusterTemplate
    spec: {template: {spec: {identityRef: &role {kind: AWSClusterRoleIdentity, name: team}}}}
  refused: identityRef must be in
  allowedBy: *team
- name: an AWSManagedControlPlane
  object:
    apiVersion: controlplane.cluster.x-k8s.io/v1beta2
    kind: AWSManagedControlPlane
    spec: {identityRef: *role}
  refused: identityRef must be in
  allowedBy: *team
- name: an AWSManagedControlPlaneTemplate without an identity
  object:
    apiVersion: controlplane.cluster.x-k8s.io/v1beta2
    kind: AWSManagedControlPlaneTemplate
    spec: {template: {spec: {}}}
  refused: identityRef must be in
  allowedBy: *controller
- name: a ROSANetwork
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: ROSANetwork
    spec: {stackName: net, region: us-west-2, cidrBlock: 10.0.0.0/16, identityRef: *role}
  refused: identityRef must be in
  allowedBy: *team
- name: a ROSAControlPlane with its own Red Hat account
  object:
    apiVersion: controlplane.cluster.x-k8s.io/v1beta2
    kind: ROSAControlPlane
    spec: {rosaClusterName: rosa, region: us-west-2, version: 4.20.0, identityRef: *role, credentialsSecretRef: {name: own}}
  refused: identityRef must be in
  allowedBy: *team
- name: a ROSAControlPlane with the controller's Red Hat account
  params: *team
  object:
    apiVersion: controlplane.cluster.x-k8s.io/v1beta2
    kind: ROSAControlPlane
    spec: {rosaClusterName: rosa, region: us-west-2, version: 4.20.0, identityRef: *role}
  refused: Red Hat account
  allowedBy: &rosa {controllerAccounts: [rosa]}
- name: a ROSARoleConfig with the controller's Red Hat account
  params: *team
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: ROSARoleConfig
    spec: {accountRoleConfig: {prefix: team, version: 4.20.0}, operatorRoleConfig: {prefix: team}, identityRef: *role}
  refused: Red Hat account
  allowedBy: *rosa

- name: writing an AWSClusterControllerIdentity
  clusterScoped: true
  params: *team
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: AWSClusterControllerIdentity
    metadata: {name: team}
    spec: {}
  refused: the administrator's to write
  allowedBy: {clusterScopedObjects: [AWSClusterControllerIdentity/team]}
- name: writing an AWSClusterRoleIdentity
  clusterScoped: true
  params: *team
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: AWSClusterRoleIdentity
    metadata: {name: team}
    spec: {roleARN: "arn:aws:iam::1:role/admin"}
  refused: the administrator's to write
  allowedBy: {clusterScopedObjects: [AWSClusterRoleIdentity/team]}
- name: writing an AWSClusterStaticIdentity
  clusterScoped: true
  params: *team
  object:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
    kind: AWSClusterStaticIdentity
    metadata: {name: team}
    spec: {secretRef: admin}
  refused: the administrator's to write
  allowedBy: {clusterScopedObjects: [AWSClusterStaticIdentity/team]}
