{{- if .Values.ui.enabled }}
{{- $it := list . "ui" }}
apiVersion: v1
kind: Service
metadata:
  {{- include "phasemill.metadata" $it | nindent 2 }}
spec:
  selector:
    {{- include "phasemill.selector" $it | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.ui.port }}, targetPort: http}
{{- if and .Values.networkPolicy.enabled .Values.networkPolicy.ui.from }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "phasemill.metadata" $it | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "phasemill.selector" $it | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson .Values.networkPolicy.ui.from }}
      ports: [{port: {{ .Values.ui.port }}}]
{{- end }}
{{- end }}
