{{/* The name of the objects. It leaves room for their suffixes. */}}
{{- define "member.name" -}}
{{- .Release.Name | replace "." "-" | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{/* These two take the root and a component, which ends the name. */}}
{{- define "member.selector" -}}
app.kubernetes.io/name: karmada-member
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- end -}}

{{- define "member.metadata" -}}
name: {{ include "member.name" .root }}-{{ .component }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "member.selector" . | nindent 2 }}
{{- end -}}

{{/* Where the agent finds the Secret that enroll writes. */}}
{{- define "member.mountPath" -}}
/etc/gatehouse
{{- end -}}

{{- define "member.pod" -}}
enableServiceLinks: false
securityContext: {{ toJson .Values.podSecurityContext }}
{{- range $key, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" }}
{{- with $value }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end -}}

{{- define "member.container" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}
