{{- $name := include "gatehouse.name" . -}}
{{- $tlsSecret := include "gatehouse.tlsSecret" . -}}
{{- $upstreamSecret := include "gatehouse.upstreamSecret" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gatehouse.metadata" (dict "root" .) | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  # Time for balancers to find a new pod before an old one leaves.
  minReadySeconds: 5
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "gatehouse.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "gatehouse.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "gatehouse.dev/restart-keys" (include "gatehouse.fixedDigest" .)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ not $upstreamSecret }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add (int .Values.shutdown.timeoutSeconds) 10 }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: gatehouse
          image: {{ include "gatehouse.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/usr/bin/gatehouse, serve, --config, /etc/gatehouse/gatehouse.yaml]
          # Commands run by kubectl exec find gatehouse.yaml here.
          workingDir: /etc/gatehouse
          {{- with include "gatehouse.env" . }}
          env:
            {{- . | nindent 12 }}
          {{- end }}
          ports:
            - {name: https, containerPort: 8443}
            - {name: admin, containerPort: 9090}
          readinessProbe:
            httpGet: {scheme: HTTPS, port: admin, path: /readyz}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {scheme: HTTPS, port: admin, path: /livez}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          # No subPath: the kubelet would not update such a mount.
          volumeMounts:
            - {name: config, mountPath: /etc/gatehouse, readOnly: true}
            {{- if $tlsSecret }}
            - {name: tls, mountPath: /run/gatehouse/tls, readOnly: true}
            {{- end }}
            {{- if $upstreamSecret }}
            - {name: upstream, mountPath: /run/gatehouse/upstream, readOnly: true}
            {{- end }}
            {{- if include "gatehouse.recordingsVolume" . }}
            - {name: recordings, mountPath: /var/lib/gatehouse/recordings}
            {{- end }}
            {{- range $i, $secret := .Values.secrets }}
            - {name: secret-{{ $i }}, mountPath: /run/gatehouse/secrets/{{ $secret }}, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        {{- if $tlsSecret }}
        - name: tls
          secret: {secretName: {{ quote $tlsSecret }}, defaultMode: 288} # 0440
        {{- end }}
        {{- if $upstreamSecret }}
        - name: upstream
          projected:
            defaultMode: 288
            sources:
              - secret: {name: {{ quote $upstreamSecret }}}
              - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: cluster-ca.crt}]}
        {{- end }}
        {{- with include "gatehouse.recordingsVolume" . }}
        - name: recordings
          {{- . | nindent 10 }}
        {{- end }}
        {{- range $i, $secret := .Values.secrets }}
        - name: secret-{{ $i }}
          secret: {secretName: {{ quote $secret }}, defaultMode: 288}
        {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "gatehouse.selector" $ | nindent 14 }}
        {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
