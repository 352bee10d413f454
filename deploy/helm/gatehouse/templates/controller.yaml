{{- if (.Values.controller).enabled }}
{{- $name := printf "%s-controller" (include "gatehouse.name" .) }}
{{- $secret := .Values.controller.kubeconfigSecret }}
{{- with .Values.upstream.clientCertificate }}
{{- if and .enabled .caFile (not $secret) }}
{{- fail "the upstream is another cluster, so the controller needs its administrator's kubeconfig; set controller.kubeconfigSecret" }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gatehouse.controllerMetadata" . | nindent 2 }}
data:
  gatehouse.yaml: |
    {{- include "gatehouse.configuration" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gatehouse.controllerMetadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.controller.replicas }}
  selector:
    matchLabels:
      {{- include "gatehouse.controllerSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "gatehouse.controllerSelector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # The controller takes up another identity for `serve` only at its start.
        {{- $identity := pick .Values.upstream.clientCertificate "enabled" "user" | toJson | sha256sum }}
        {{- merge (dict "gatehouse.dev/restart-keys" $identity) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ not $secret }}
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: controller
          image: {{ include "gatehouse.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command:
            - /usr/bin/gatehouse
            - controller
            - --config=/etc/gatehouse/gatehouse.yaml
            - --kubeconfig={{ if $secret }}/run/gatehouse/admin/kubeconfig{{ end }}
            - --admin-listen=:9090
            # The instance is the release's own, so its values are what is meant.
            - --skip-target-check
            - --remove-all-tenants
            {{- if include "gatehouse.upstreamSecret" . }}
            - {{ printf "--user=%s" .Values.upstream.clientCertificate.user | quote }}
            {{- else }}
            - --service-account={{ .Release.Namespace }}/{{ include "gatehouse.name" . }}
            {{- end }}
          workingDir: /etc/gatehouse
          {{- with dig "limits" "memory" "" (.Values.controller.resources | default dict) }}
          env:
            - {name: GOMEMLIMIT, value: {{ include "gatehouse.goMemoryLimit" . | quote }}}
          {{- end }}
          ports:
            - {name: admin, containerPort: 9090}
          readinessProbe:
            httpGet: {port: admin, path: /readyz}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {port: admin, path: /livez}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml .Values.controller.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/gatehouse, readOnly: true}
            {{- if $secret }}
            - {name: admin, mountPath: /run/gatehouse/admin, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        {{- if $secret }}
        - name: admin
          secret: {secretName: {{ quote $secret }}, defaultMode: 288} # 0440
        {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" }}
      {{- with $value }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "gatehouse.controllerMetadata" . | nindent 2 }}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  {{- with .Values.networkPolicy.metricsFrom }}
  ingress:
    - ports: [{port: 9090, protocol: TCP}]
      from: {{ toJson . }}
  {{- end }}
  egress:
    {{- toYaml .Values.networkPolicy.egress | nindent 4 }}
{{- end }}
{{- if .Values.monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "gatehouse.controllerMetadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "gatehouse.controllerSelector" . | nindent 6 }}
  podMetricsEndpoints:
    - {port: admin, interval: {{ .Values.monitoring.serviceMonitor.interval }}}
{{- end }}
{{- end }}
