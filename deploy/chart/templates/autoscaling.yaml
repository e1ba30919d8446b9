{{- with .Values.autoscaling }}{{ if .enabled }}
{{- $worker := printf "%s-worker" (include "phasemill.name" $) }}
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  {{- include "phasemill.metadata" (list $ "worker") | nindent 2 }}
spec:
  secretTargetRef:
    - parameter: connection
      name: {{ $.Values.secrets.reader.name | quote }}
      key: {{ $.Values.secrets.reader.key | quote }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "phasemill.metadata" (list $ "worker") | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ $worker }}
  minReplicaCount: {{ .minReplicas }}
  maxReplicaCount: {{ .maxReplicas }}
  pollingInterval: {{ .pollingSeconds }}
  cooldownPeriod: {{ .cooldownSeconds }}
  triggers:
    # The queue's depth would say nothing: the coordinator publishes only what the live workers can take.
    - type: postgresql
      metadata:
        query: SELECT coalesce(sum(cores_wanted), 0) FROM backlog
        targetQueryValue: {{ $.Values.worker.cores | quote }}
      authenticationRef:
        name: {{ $worker }}
{{- end }}{{ end }}
