{{- if (.Values.controller).enabled }}
{{- $name := include "gatehouse.name" . }}
{{- $namespace := include "gatehouse.controllerNamespace" . }}
{{- $subject := dict "kind" "ServiceAccount" "name" (printf "%s-controller" $name) "namespace" $namespace }}
{{- $credentials := include "gatehouse.credentialNamespace" . }}
{{- $adminSecrets := .Values.controller.adminSecretNamespaces | default list }}
{{- $readSecrets := dict "apiGroups" (list "") "resources" (list "secrets") "verbs" (list "get" "list" "watch") }}
# Apart from the release's namespace, where `serve` can read every Secret.
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace | quote }}
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gatehouse.controllerMetadata" . | nindent 2 }}
automountServiceAccountToken: false
{{- if not .Values.controller.kubeconfigSecret }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-controller
rules:
  # To give tenants rights that it does not have itself, it must escalate and bind.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, clusterroles]
    verbs: [list, watch, create, update, patch, delete, escalate, bind]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings, clusterrolebindings]
    verbs: [list, watch, create, update, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: ["{{ $name }}:proxy"]
    verbs: [get]
  - apiGroups: [flowcontrol.apiserver.k8s.io]
    resources: [flowschemas, prioritylevelconfigurations]
    verbs: [list, watch]
  - apiGroups: [flowcontrol.apiserver.k8s.io]
    resources: [flowschemas, prioritylevelconfigurations]
    resourceNames: [{{ $name }}-tenants, {{ $name }}.live-tenants]
    verbs: [create, update, patch, delete]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [tenants.gatehouse.dev, tenantsets.gatehouse.dev, profiles.gatehouse.dev, guards.gatehouse.dev, workloadclusters.gatehouse.dev]
    verbs: [create, update, patch]
  - apiGroups: [gatehouse.dev]
    resources: [tenants, tenantsets, profiles, guards, workloadclusters]
    verbs: [list, watch]
  - apiGroups: [gatehouse.dev]
    resources: [tenants/status, tenantsets/status, profiles/status, guards/status, workloadclusters/status]
    verbs: [patch]
  # For sets.
  - apiGroups: [gatehouse.dev]
    resources: [tenants, workloadclusters]
    verbs: [create, update, delete]
  - apiGroups: [cluster.x-k8s.io, cluster.karmada.io]
    resources: [clusters]
    verbs: [list, watch]
  # It deletes only a new namespace that it refuses.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch, create, patch, delete]
  # For baselines.
  - apiGroups: [""]
    resources: [resourcequotas, limitranges]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch, create, update, delete]
  {{- if and $credentials (has "*" $adminSecrets) }}
  - {{ toJson $readSecrets }}
  {{- end }}
  {{- with .Values.controller.extraRules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-controller}
subjects: [{{ toJson $subject }}]
{{- $leases := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "get" "list" "watch" "create" "update" "patch" "delete") }}
{{- $events := dict "apiGroups" (list "") "resources" (list "events") "verbs" (list "create") }}
{{- $rules := dict "kube-public" (list $leases) "default" (list $events) }}
{{- if $credentials }}
{{- if not $adminSecrets }}
{{- fail "the controller could read no adminSecret; list their namespaces in controller.adminSecretNamespaces" }}
{{- end }}
{{- range $where := without $adminSecrets "*" }}
{{- $_ := set $rules $where (append (get $rules $where | default list) $readSecrets) }}
{{- end }}
{{- $keepSecrets := dict "apiGroups" (list "") "resources" (list "secrets") "verbs" (list "get" "list" "watch" "create" "update" "delete") }}
{{- $_ := set $rules $credentials (list $keepSecrets) }}
---
# The controller leaves Gatehouse's credentials for workload clusters here.
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $credentials | quote }}
{{- end }}
{{- range $where, $list := $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}-controller, namespace: {{ quote $where }}}
rules: {{ toJson $list }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $name }}-controller, namespace: {{ quote $where }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-controller}
subjects: [{{ toJson $subject }}]
{{- end }}
{{- end }}
{{- end }}
