{{- $name := include "member.name" . }}
{{- $agent := dict "root" . "component" "agent" }}
{{- $credential := ternary "token" "client.pem" .Values.gatehouse.bearer }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "member.metadata" $agent | nindent 2 }}
---
# The agent applies whatever Karmada sends, so it is this cluster's administrator.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Namespace }}:{{ $name }}-agent
  labels:
    {{- include "member.selector" $agent | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-agent, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "member.metadata" $agent | nindent 2 }}
spec:
  replicas: {{ .Values.agent.replicas }}
  selector:
    matchLabels:
      {{- include "member.selector" $agent | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "member.selector" $agent | nindent 8 }}
      annotations:
        # The agent reads the address and the CA, and registers, only when it starts.
        gatehouse.dev/invitation: {{ toJson .Values.gatehouse | sha256sum }}
    spec:
      serviceAccountName: {{ $name }}-agent
      {{- include "member.pod" . | nindent 6 }}
      containers:
        - name: agent
          image: {{ quote .Values.agent.image }}
          command:
            - /bin/karmada-agent
            - --karmada-kubeconfig={{ include "member.mountPath" . }}/kubeconfig
            - --cluster-name={{ required "set cluster.name to the member's name in Karmada" .Values.cluster.name }}
            {{- with .Values.cluster.apiEndpoint }}
            - {{ printf "--cluster-api-endpoint=%s" . | quote }}
            {{- end }}
          args: {{ toJson .Values.agent.args }}
          env: {{ toJson .Values.env }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 10357}
          livenessProbe:
            httpGet: {port: health, path: /healthz}
            periodSeconds: 15
            timeoutSeconds: 5
            failureThreshold: 8
          resources: {{ toJson .Values.agent.resources }}
          {{- include "member.container" . | nindent 10 }}
          # No subPath: the kubelet would not update such a mount.
          volumeMounts:
            - {name: kubeconfig, mountPath: {{ include "member.mountPath" . }}, readOnly: true}
      volumes:
        # Named keys make the kubelet wait for them. Without its kubeconfig, the
        # agent would take this cluster for the control plane.
        - name: kubeconfig
          secret:
            secretName: {{ $name }}-kubeconfig
            defaultMode: 288 # 0440
            items:
              - {key: kubeconfig, path: kubeconfig}
              - {key: {{ $credential }}, path: {{ $credential }}}
