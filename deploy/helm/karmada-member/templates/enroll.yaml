{{- $name := include "member.name" . }}
{{- $enroll := dict "root" . "component" "enroll" }}
{{- $gate := .Values.gatehouse }}
{{- if and $gate.caPin $gate.caCertificate }}
{{- fail "set gatehouse.caPin or gatehouse.caCertificate, not both" }}
{{- end }}
# It has no data here, so an upgrade leaves the credential alone, and
# uninstalling takes it away.
apiVersion: v1
kind: Secret
metadata:
  {{- include "member.metadata" (dict "root" . "component" "kubeconfig") | nindent 2 }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "member.metadata" $enroll | nindent 2 }}
data:
  join.token: {{ required "give Helm the values that `gatehouse invite` prints; gatehouse.joinToken is missing" $gate.joinToken | b64enc }}
  {{- with $gate.caCertificate }}
  ca.crt: {{ b64enc . }}
  {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "member.metadata" $enroll | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "member.metadata" $enroll | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-kubeconfig], verbs: [get, create, patch]}
  # For --restart. It adds no power: whoever writes the agent's kubeconfig commands the agent.
  - {apiGroups: [apps], resources: [deployments], resourceNames: [{{ $name }}-agent], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "member.metadata" $enroll | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-enroll}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-enroll, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "member.metadata" $enroll | nindent 2 }}
spec:
  # Two pods would race for the one join token.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "member.selector" $enroll | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "member.selector" $enroll | nindent 8 }}
      annotations:
        # enroll reads its Secret only when it starts.
        gatehouse.dev/invitation: {{ toJson $gate | sha256sum }}
    spec:
      serviceAccountName: {{ $name }}-enroll
      {{- include "member.pod" . | nindent 6 }}
      containers:
        - name: enroll
          image: {{ required "set enroll.image to the image that you built from Gatehouse's Dockerfile" .Values.enroll.image | quote }}
          command:
            - /usr/bin/gatehouse
            - enroll
            - {{ required "set gatehouse.url to Gatehouse's address" $gate.url | quote }}
            - --join-token-file=/run/gatehouse/join.token
            {{- with $gate.caPin }}
            - --ca-pin={{ . }}
            {{- end }}
            {{- if $gate.caCertificate }}
            - --ca-file=/run/gatehouse/ca.crt
            {{- end }}
            {{- if $gate.bearer }}
            - --bearer
            {{- end }}
            - --secret={{ .Release.Namespace }}/{{ $name }}-kubeconfig
            - --mount-path={{ include "member.mountPath" . }}
            - --restart={{ $name }}-agent
            - --renew
          env: {{ toJson .Values.env }}
          resources: {{ toJson .Values.enroll.resources }}
          {{- include "member.container" . | nindent 10 }}
          volumeMounts:
            - {name: invitation, mountPath: /run/gatehouse, readOnly: true}
      volumes:
        - name: invitation
          secret: {secretName: {{ $name }}-enroll, defaultMode: 288} # 0440
