{{- range $component := list "coordinator" "worker" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "phasemill.metadata" (list $ $component) | nindent 2 }}
spec:
  maxUnavailable: {{ (get $.Values $component).maxUnavailable }}
  # No pod is ready while a server is down, and that should not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "phasemill.selector" (list $ $component) | nindent 6 }}
{{- end }}
