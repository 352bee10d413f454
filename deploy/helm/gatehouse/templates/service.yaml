apiVersion: v1
kind: Service
metadata:
  {{- include "gatehouse.metadata" (dict "root" .) | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.service }}
  type: {{ .type }}
  sessionAffinity: {{ .sessionAffinity | default (ternary "None" "ClientIP" (eq .type "LoadBalancer")) }}
  {{- if ne .type "ClusterIP" }}
  externalTrafficPolicy: {{ .externalTrafficPolicy }}
  {{- end }}
  {{- with .loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  ports:
    - {name: https, port: {{ int .port }}, targetPort: https}
  {{- end }}
  selector:
    {{- include "gatehouse.selector" . | nindent 4 }}
---
# A Service of its own, so that a load balancer never publishes /metrics.
apiVersion: v1
kind: Service
metadata:
  {{- include "gatehouse.metadata" (dict "root" . "suffix" "-metrics" "labels" (dict "app.kubernetes.io/component" "metrics")) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - {name: admin, port: 9090, targetPort: admin}
  selector:
    {{- include "gatehouse.selector" . | nindent 4 }}
