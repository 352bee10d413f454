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
