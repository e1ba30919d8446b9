{{/* Most of these take a list: the root context, and a component such as "worker". */}}

{{- define "phasemill.name" -}}
{{- $name := .Release.Name }}
{{- if not (contains "phasemill" $name) }}{{ $name = printf "%s-phasemill" $name }}{{ end }}
{{- /* KEDA's autoscaler is called keda-hpa-NAME-worker, in at most 63 characters. */}}
{{- $name | trunc 47 | trimSuffix "-" }}
{{- end }}

{{- define "phasemill.selector" -}}
app.kubernetes.io/name: phasemill
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "phasemill.metadata" -}}
{{- $root := first . -}}
name: {{ include "phasemill.name" $root }}-{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "phasemill.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{- define "phasemill.secret" -}}
valueFrom:
  secretKeyRef: {name: {{ .name | quote }}, key: {{ .key | quote }}}
{{- end }}

{{/* Every pod's template, which meets the restricted Pod Security Standard. */}}
{{- define "phasemill.pod" -}}
{{- $values := (first .).Values }}
{{- $component := last . }}
{{- $own := get $values $component }}
{{- $serves := has $component (list "coordinator" "worker") }}
{{- $repository := required "set image.repository to where you pushed deploy/Dockerfile's image" $values.image.repository }}
{{- if eq $component "client" }}{{ $repository = $own.repository | default (printf "%s-client" $repository) }}{{ end -}}
metadata:
  labels:
    {{- include "phasemill.selector" . | nindent 4 }}
  {{- if $serves }}
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: {{ $values.monitor.port | quote }}
  {{- end }}
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  {{- if eq $component "migrate" }}
  restartPolicy: Never
  {{- else if eq $component "worker" }}
  terminationGracePeriodSeconds: {{ add $own.graceSeconds 10 }}
  {{- end }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    seccompProfile: {type: RuntimeDefault}
  imagePullSecrets: {{ toJson $values.image.pullSecrets }}
  nodeSelector: {{ merge (dict "kubernetes.io/os" "linux" "kubernetes.io/arch" "amd64") $own.nodeSelector | toJson }}
  tolerations: {{ toJson $own.tolerations }}
  affinity: {{ toJson $own.affinity }}
  containers:
    - name: {{ $component }}
      image: {{ printf "%s:%s" $repository ($values.image.tag | default (first .).Chart.AppVersion) | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      {{- if eq $component "client" }}
      command: [tini, --, sleep, infinity]
      {{- else }}
      args: [{{ $component }}]
      {{- end }}
      env:
        - name: PHASEMILL_DATABASE_URL
          {{- include "phasemill.secret" (get $values.secrets (get (dict "migrate" "owner" "ui" "reader") $component | default $component)) | nindent 10 }}
        {{- if ne $component "client" }}
        - {name: PHASEMILL_LOG, value: {{ $values.log.filter | quote }}}
        - {name: PHASEMILL_LOG_FORMAT, value: {{ $values.log.format }}}
        {{- end }}
        {{- if $serves }}
        - name: PHASEMILL_AMQP_URL
          {{- include "phasemill.secret" $values.secrets.amqp | nindent 10 }}
        - {name: PHASEMILL_MONITOR, value: "{{ $values.monitor.host }}:{{ $values.monitor.port }}"}
        {{- end }}
        {{- if eq $component "worker" }}
        - {name: PHASEMILL_GRACE_SECONDS, value: {{ $own.graceSeconds | quote }}}
        {{- end }}
        {{- if eq $component "ui" }}
        - {name: PHASEMILL_UI_LISTEN, value: "{{ $values.monitor.host }}:{{ $own.port }}"}
        - name: PHASEMILL_UI_TOKEN
          {{- include "phasemill.secret" $values.secrets.uiToken | nindent 10 }}
        {{- end }}
        {{- if $values.secrets.ca.name }}
        - {name: SSL_CERT_FILE, value: /etc/phasemill/ca.crt}
        - {name: PGSSLROOTCERT, value: /etc/phasemill/ca.crt}
        {{- end }}
        {{- range $own.env }}
        - {{ toJson . }}
        {{- end }}
      {{- if $serves }}
      ports:
        - {name: monitor, containerPort: {{ $values.monitor.port }}}
      livenessProbe:
        httpGet: {path: /healthz, port: monitor}
        periodSeconds: 15
        timeoutSeconds: 10
        failureThreshold: 4
      readinessProbe:
        httpGet: {path: /readyz, port: monitor}
        periodSeconds: 5
        timeoutSeconds: 5
      {{- else if eq $component "ui" }}
      ports:
        - {name: http, containerPort: {{ $own.port }}}
      {{- range list "livenessProbe" "readinessProbe" }}
      {{ . }}:
        httpGet: {path: /healthz, port: http}
        timeoutSeconds: 10
      {{- end }}
      {{- end }}
      {{- if eq $component "worker" }}
      {{- $size := dict "cpu" $own.cores "memory" $own.memory "ephemeral-storage" $own.scratch }}
      resources: {{ dict "requests" $size "limits" $size | toJson }}
      {{- else }}
      resources: {{ toJson $own.resources }}
      {{- end }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: scratch, mountPath: /tmp}
        {{- if $values.secrets.ca.name }}
        - {name: ca, mountPath: /etc/phasemill, readOnly: true}
        {{- end }}
  volumes:
    - name: scratch
      emptyDir: {sizeLimit: {{ $own.scratch | default "16Mi" }}}
    {{- with $values.secrets.ca }}{{ if .name }}
    - name: ca
      secret:
        secretName: {{ .name | quote }}
        items: [{key: {{ .key | quote }}, path: ca.crt}]
    {{- end }}{{ end }}
{{- end }}
