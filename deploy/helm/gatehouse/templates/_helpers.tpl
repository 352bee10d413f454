{{/* The name of the objects. It leaves room for their suffixes. */}}
{{- define "gatehouse.name" -}}
{{- $name := ternary .Release.Name (printf "%s-gatehouse" .Release.Name) (contains "gatehouse" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "gatehouse.selector" -}}
app.kubernetes.io/name: gatehouse
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes the root and, optionally, a suffix for the name and further labels. */}}
{{- define "gatehouse.metadata" -}}
name: {{ include "gatehouse.name" .root }}{{ .suffix }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- $own := include "gatehouse.selector" .root | fromYaml }}
  {{- $_ := set $own "app.kubernetes.io/managed-by" .root.Release.Service }}
  {{- $_ := set $own "helm.sh/chart" (printf "%s-%s" .root.Chart.Name .root.Chart.Version | replace "+" "_") }}
  {{- merge $own (.labels | default dict) | toYaml | nindent 2 }}
{{- end -}}

{{- define "gatehouse.image" -}}
{{- with .Values.image -}}
{{- required "set image.repository to the image that you built from the Dockerfile" .repository -}}
{{- if .tag }}:{{ .tag }}{{ end -}}
{{- if .digest }}@{{ .digest }}{{ end -}}
{{- $_ := required "set image.tag or image.digest" (or .tag .digest) -}}
{{- end -}}
{{- end -}}

{{- define "gatehouse.serviceHost" -}}
{{ include "gatehouse.name" . }}.{{ .Release.Namespace }}.svc
{{- end -}}

{{- define "gatehouse.url" -}}
{{- $port := int .Values.service.port -}}
{{- .Values.publicURL | default (printf "https://%s%s" (include "gatehouse.serviceHost" .) (ternary "" (printf ":%d" $port) (eq $port 443))) -}}
{{- end -}}

{{- define "gatehouse.host" -}}
{{- (include "gatehouse.url" . | urlParse).hostname | lower -}}
{{- end -}}

{{/* The Secret of the serving certificate, if it comes from one. */}}
{{- define "gatehouse.tlsSecret" -}}
{{- with .Values.tls -}}
{{- if and .acme (or .secretName .certManager.enabled) -}}
{{- fail "tls.acme cannot stand beside tls.secretName or tls.certManager; keep one of them" -}}
{{- end -}}
{{- .secretName | default (ternary (printf "%s-tls" (include "gatehouse.name" $)) "" .certManager.enabled) -}}
{{- end -}}
{{- end -}}

{{/* The Secret of the upstream client certificate, if there is one. */}}
{{- define "gatehouse.upstreamSecret" -}}
{{- with .Values.upstream.clientCertificate -}}
{{- if .enabled -}}
{{- if not (or .secretName .issuerRef) -}}
{{- fail "upstream.clientCertificate has no certificate; set its secretName or its issuerRef" -}}
{{- end -}}
{{- .secretName | default (printf "%s-upstream" (include "gatehouse.name" $)) -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- define "gatehouse.ownCA" -}}
{{- if not (or (include "gatehouse.tlsSecret" .) .Values.tls.acme) }}true{{ end -}}
{{- end -}}

{{/* Nine tenths of a memory quantity, in bytes. The rest is for what Go does not count. */}}
{{- define "gatehouse.goMemoryLimit" -}}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- $unit := regexFind "[A-Za-z]*$" (toString .) -}}
{{- if not (hasKey $units $unit) -}}
{{- fail (printf "resources.limits.memory is %v; write it with a unit such as Mi or Gi" .) -}}
{{- end -}}
{{- mulf (toString . | trimSuffix $unit) (get $units $unit) 0.9 | int64 -}}
{{- end -}}

{{- define "gatehouse.env" -}}
{{- $env := .Values.env | default list -}}
{{- $limit := dig "limits" "memory" "" (.Values.resources | default dict) -}}
{{- range $env }}{{ if eq .name "GOMEMLIMIT" }}{{ $limit = "" }}{{ end }}{{ end -}}
{{- if $limit -}}
{{- $env = prepend $env (dict "name" "GOMEMLIMIT" "value" (include "gatehouse.goMemoryLimit" $limit)) -}}
{{- end -}}
{{- with $env }}{{ toYaml . }}{{ end -}}
{{- end -}}

{{/* Pods reload sharedWatches. A client certificate replaces them anyway, by its volume. */}}
{{- define "gatehouse.upstream" -}}
{{- if include "gatehouse.upstreamSecret" . }}
kubeconfig: upstream.kubeconfig
{{- end }}
{{- if dig "sharedWatches" "enabled" false .Values.upstream }}
sharedWatches:
  clusterRole: {{ .Values.upstream.sharedWatches.clusterRole | default "view" | quote }}
{{- end }}
{{- end -}}

{{/* The source of the volume for recordings, if there is one. */}}
{{- define "gatehouse.recordingsVolume" -}}
{{- with (.Values.recordings | default dict).volume }}{{ toYaml . }}{{ end -}}
{{- end -}}

{{- define "gatehouse.recordings" -}}
{{- $recordings := .Values.recordings | default dict -}}
{{- if $recordings.volume -}}
dir: /var/lib/gatehouse/recordings
{{- with $recordings.retention }}
retention: {{ quote . }}
{{- end }}
{{- if $recordings.input }}
input: true
{{- end }}
{{- range $key := list "maxBytes" "dailyBytes" }}
{{- with get $recordings $key }}
{{ $key }}: {{ int64 . }}
{{- end }}
{{- end }}
{{- else -}}
{{- range $name, $tenant := .Values.tenants -}}
{{- range append ($tenant.members | default list) $tenant -}}
{{- if .record -}}
{{- fail (printf "the tenant %s has record: true; set recordings.volume" $name) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* The other keys of the Gateway that a running Gatehouse does not reload. */}}
{{- define "gatehouse.fixedSpec" -}}
listen: ":8443"
adminListen: ":9090"
publicURL: {{ include "gatehouse.url" . | quote }}
state:
  namespace: {{ .Values.state.namespace | default .Release.Namespace | quote }}
tls:
{{- if .Values.tls.aeadOnly }}
  aeadOnly: true
{{- end }}
{{- if include "gatehouse.tlsSecret" . }}
  certFile: /run/gatehouse/tls/tls.crt
  keyFile: /run/gatehouse/tls/tls.key
{{- else if .Values.tls.acme }}
  acme: {{ toJson .Values.tls.acme }}
  {{- with .Values.tls.names }}
  names: {{ toJson . }}
  {{- end }}
{{- else }}
  names: {{ append .Values.tls.names (include "gatehouse.serviceHost" .) | toJson }}
{{- end }}
{{- end -}}

{{/* Changes exactly when the pods must be replaced to follow the configuration. */}}
{{- define "gatehouse.fixedDigest" -}}
{{- $limits := pick (.Values.gateway.limits | default dict) "streamsPerConnection" "headerTimeout" -}}
{{- print (include "gatehouse.fixedSpec" .) (toJson $limits) | sha256sum -}}
{{- end -}}

{{- define "gatehouse.configuration" -}}
{{- $name := include "gatehouse.name" . -}}
{{- if ge (int .Values.shutdown.delaySeconds) (int .Values.shutdown.timeoutSeconds) -}}
{{- fail "shutdown.delaySeconds leaves no time to drain; make it less than shutdown.timeoutSeconds" -}}
{{- end -}}
apiVersion: gatehouse.dev/v1
kind: Gateway
spec:
  {{- include "gatehouse.fixedSpec" . | nindent 2 }}
  {{- with include "gatehouse.upstream" . }}
  upstream:
    {{- trim . | nindent 4 }}
  {{- end }}
  rbac:
    instance: {{ $name | quote }}
    {{- with .Values.concurrencyShares }}
    concurrencyShares: {{ int . }}
    {{- end }}
    {{- if include "gatehouse.upstreamSecret" . }}
    user: {{ .Values.upstream.clientCertificate.user | quote }}
    {{- else }}
    serviceAccount: {{ .Release.Namespace }}/{{ $name }}
    {{- end }}
  {{- with include "gatehouse.recordings" . }}
  recordings:
    {{- . | nindent 4 }}
  {{- end }}
  shutdownDelay: {{ int .Values.shutdown.delaySeconds }}s
  shutdownTimeout: {{ int .Values.shutdown.timeoutSeconds }}s
  {{- with include "gatehouse.gatewayKeys" . }}
  {{- . | nindent 2 }}
  {{- end }}
  sources:
    {{- toYaml .Values.sources | nindent 4 }}
{{- range $kind, $specs := dict "Tenant" .Values.tenants "TenantSet" .Values.tenantSets "Profile" .Values.profiles "Guard" .Values.guards "WorkloadCluster" .Values.workloadClusters }}
{{- range $name, $spec := $specs }}
---
apiVersion: gatehouse.dev/v1
kind: {{ $kind }}
metadata:
  name: {{ $name | quote }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}
