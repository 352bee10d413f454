{{- define "gatehouse.controllerNamespace" -}}
{{- $namespace := .Values.controller.namespace | default (printf "%s-controller" .Release.Namespace) -}}
{{- if has $namespace (list .Release.Namespace .Values.state.namespace) -}}
{{- fail "controller.namespace is one in which `serve` runs or reads Secrets; give the controller its own" -}}
{{- end -}}
{{- $namespace -}}
{{- end -}}

{{/* Where the controller leaves the credentials for workload clusters, if it gets any. */}}
{{- define "gatehouse.credentialNamespace" -}}
{{- $clusters := .Values.gateway.workloadClusters | default dict -}}
{{- if $clusters.allowedServers -}}
{{- $namespace := $clusters.credentialNamespace | default (printf "%s-clusters" (include "gatehouse.name" .)) -}}
{{- if has $namespace (list .Release.Namespace (include "gatehouse.controllerNamespace" .)) -}}
{{- fail "`serve` reads every Secret in gateway.workloadClusters.credentialNamespace; give that a namespace of its own" -}}
{{- end -}}
{{- $namespace -}}
{{- end -}}
{{- end -}}

{{- define "gatehouse.controllerSelector" -}}
app.kubernetes.io/name: gatehouse-controller
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "gatehouse.controllerMetadata" -}}
name: {{ include "gatehouse.name" . }}-controller
namespace: {{ include "gatehouse.controllerNamespace" . | quote }}
labels:
  {{- include "gatehouse.controllerSelector" . | nindent 2 }}
{{- end -}}

{{/* The values' further keys of the Gateway, with what the controller adds. */}}
{{- define "gatehouse.gatewayKeys" -}}
{{- $keys := deepCopy .Values.gateway -}}
{{- if (.Values.controller).enabled -}}
{{- $policy := $keys.policy | default dict -}}
{{- $_ := set $policy "fromCluster" (dig "fromCluster" true $policy) -}}
{{- $_ := set $policy "reservedNamespaces" (concat ($policy.reservedNamespaces | default list) (list .Release.Namespace (include "gatehouse.controllerNamespace" .))) -}}
{{- $_ := set $keys "policy" $policy -}}
{{- end -}}
{{- with $keys }}{{ toYaml . }}{{ end -}}
{{- end -}}
