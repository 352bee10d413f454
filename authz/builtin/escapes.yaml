apiVersion: gatehouse.dev/v1
kind: Guard
metadata: {name: escapes}
spec:
  description: Stops a tenant from making its own way around Gatehouse
  # Since 2020 this API passes a write's options on to RBAC's.
  dryRunGroups: [authorization.openshift.io]
  rules:
    - apiGroups: [""]
      resources: [serviceaccounts/token]
      verbs: [create]
      deny: &token a ServiceAccount token would work at the apiserver without Gatehouse, so tenants cannot mint one
    # A Secret's type cannot change. An update or an apply that makes the Secret
    # is checked as a create.
    - apiGroups: [""]
      resources: [secrets]
      verbs: [create]
      checks:
        - expression: object.?type.orValue('') != 'kubernetes.io/service-account-token'
          message: *token
    # OpenShift serves the same roles and bindings under a group of its own,
    # where userNames and groupNames can stand for the subjects.
    - apiGroups: &rbac [rbac.authorization.k8s.io, authorization.openshift.io]
      resources: &bindings [rolebindings, clusterrolebindings]
      checks: &subjects
        - expression: >-
            [object, oldObject].all(binding, binding == null ||
              ['subjects', 'userNames', 'groupNames'].all(key, !(key in binding) || binding[key] == null ||
                binding[key].all(subject, !(key == 'subjects' ? subject.?name.orValue('') : subject).startsWith('gatehouse:'))))
          message: "bindings to gatehouse: users and groups are made, changed and deleted only by `gatehouse apply`"
    - {apiGroups: *rbac, resources: *bindings, verbs: [delete], checks: *subjects}
    - apiGroups: *rbac
      resources: &installed [roles, clusterroles, rolebindings, clusterrolebindings]
      checks: &unlabelled
        - expression: >-
            [object, oldObject].all(version, version == null ||
              !('gatehouse.dev/instance' in version.metadata.?labels.orValue({})))
          message: objects with the label gatehouse.dev/instance are made, changed and deleted only by `gatehouse apply`
    - {apiGroups: *rbac, resources: *installed, verbs: [delete], checks: *unlabelled}
    - apiGroups: [flowcontrol.apiserver.k8s.io]
      resources: &queues [flowschemas, prioritylevelconfigurations]
      checks: *unlabelled
    - {apiGroups: [flowcontrol.apiserver.k8s.io], resources: *queues, verbs: [delete], checks: *unlabelled}
    # A Namespace's labels decide its Pod Security level and which policies
    # and webhooks apply to it.
    - apiGroups: [""]
      resources: [namespaces, namespaces/finalize]
      verbs: [create, update, patch, delete]
      deny: a Namespace is the administrator's to create, change and delete
    - apiGroups: [project.openshift.io]
      resources: [projects, projectrequests]
      verbs: [create, update, patch, delete]
      deny: a Project is a Namespace, which is the administrator's to create, change and delete
