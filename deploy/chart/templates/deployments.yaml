{{- range $component := list "coordinator" "worker" "client" "ui" }}
{{- $it := list $ $component }}
{{- if dig "enabled" true (get $.Values $component) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "phasemill.metadata" $it | nindent 2 }}
spec:
  {{- if not (and (eq $component "worker") $.Values.autoscaling.enabled) }}
  replicas: {{ dig "replicas" 1 (get $.Values $component) }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "phasemill.selector" $it | nindent 6 }}
  template:
    {{- include "phasemill.pod" $it | nindent 4 }}
{{- end }}
{{- end }}
