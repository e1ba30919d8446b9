{{- with .Values.networkPolicy }}{{ if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "phasemill.metadata" (list $ "network") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: phasemill
      app.kubernetes.io/instance: {{ $.Release.Name | quote }}
  policyTypes: [Ingress, Egress]
  {{- with .monitor.from }}
  ingress:
    - from: {{ toJson . }}
      ports: [{port: {{ $.Values.monitor.port }}}]
  {{- end }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- range list .postgres .rabbitmq }}
    - to: {{ toJson .to }}
      ports:
        {{- range .ports }}
        - port: {{ . }}
        {{- end }}
    {{- end }}
{{- end }}{{ end }}
