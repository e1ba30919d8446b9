{{- if .Values.migrate.enabled }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "phasemill.metadata" (list . "migrate") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 4
  template:
    {{- include "phasemill.pod" (list . "migrate") | nindent 4 }}
{{- end }}
