- name: an ordinary Secret
  object: {apiVersion: v1, kind: Secret, stringData: {password: hunter2}}
- name: a Secret that the controller would fill with a token
  object:
    apiVersion: v1
    kind: Secret
    metadata: {annotations: {kubernetes.io/service-account.name: default}}
    type: kubernetes.io/service-account-token
  refused: cannot mint
- name: a binding to a ServiceAccount
  object:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    roleRef: &view {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
    subjects: [{kind: ServiceAccount, name: gatehouse}]
- name: a binding to another tenant
  object:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    roleRef: *view
    subjects: &reserved [{kind: User, name: alice}, {kind: Group, name: "gatehouse:profile:view"}]
  refused: gatehouse apply
- name: a cluster-wide binding to another tenant
  clusterScoped: true
  object: {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, roleRef: *view, subjects: *reserved}
  refused: gatehouse apply
- name: an OpenShift binding to a user
  object:
    apiVersion: authorization.openshift.io/v1
    kind: RoleBinding
    roleRef: {name: view}
    subjects: [{kind: User, name: alice}]
    userNames: [alice]
- name: an OpenShift binding to another tenant
  object: {apiVersion: authorization.openshift.io/v1, kind: RoleBinding, roleRef: {name: view}, subjects: *reserved}
  refused: bindings to gatehouse
- name: an OpenShift binding to another tenant by userNames
  object: {apiVersion: authorization.openshift.io/v1, kind: RoleBinding, roleRef: {name: view}, userNames: ["gatehouse:tenant:b"]}
  refused: bindings to gatehouse
- name: a cluster-wide OpenShift binding to another tenant by groupNames
  clusterScoped: true
  object: {apiVersion: authorization.openshift.io/v1, kind: ClusterRoleBinding, roleRef: {name: view}, groupNames: ["gatehouse:profile:view"]}
  refused: bindings to gatehouse
- name: a Role of the tenant's own
  object: {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {labels: {app: web}}}
- name: a Role that would pass for Gatehouse's
  object: {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: &installed {labels: {gatehouse.dev/instance: other}}}
  refused: &label the label gatehouse.dev/instance
- name: taking the label off Gatehouse's Role
  stored: {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: *installed}
  object: {apiVersion: rbac.authorization.k8s.io/v1, kind: Role}
  refused: *label
- name: a ClusterRole that would pass for Gatehouse's
  clusterScoped: true
  object: {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: *installed}
  refused: *label
- name: a binding that would pass for Gatehouse's
  object: {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: *installed, roleRef: *view}
  refused: *label
- name: a FlowSchema that would pass for Gatehouse's
  clusterScoped: true
  object: {apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: FlowSchema, metadata: *installed, spec: {priorityLevelConfiguration: {name: catch-all}}}
  refused: *label
- name: a priority level that would pass for Gatehouse's
  clusterScoped: true
  object:
    apiVersion: flowcontrol.apiserver.k8s.io/v1
    kind: PriorityLevelConfiguration
    metadata: *installed
    spec: {type: Limited, limited: {limitResponse: {type: Reject}}}
  refused: *label
