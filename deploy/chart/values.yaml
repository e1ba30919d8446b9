image:
  # Where you pushed the image of deploy/Dockerfile. Required.
  repository: ""
  # The default is the chart's appVersion. Give each build a tag of its own: it fixes the version of LLVM.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The Secrets that hold the URLs. The chart creates none, and each pod gets only its own.
secrets:
  owner: {name: phasemill, key: owner-url}
  coordinator: {name: phasemill, key: coordinator-url}
  worker: {name: phasemill, key: worker-url}
  client: {name: phasemill, key: client-url}
  # For KEDA and the pages.
  reader: {name: phasemill, key: reader-url}
  amqp: {name: phasemill, key: amqp-url}
  # The pages' password, of at least 16 characters.
  uiToken: {name: phasemill, key: ui-token}
  # With a name, the certificates of the CAs to trust for both servers.
  ca: {name: "", key: ca.crt}

log:
  format: json
  filter: warn,phasemill=info,lapin=off,sqlx=error

# /healthz, /readyz and /metrics. The pages listen on this host too. In an IPv6 cluster, the host is "[::]".
monitor:
  host: 0.0.0.0
  port: 9464

# A Job that runs `phasemill migrate` before each install and upgrade.
migrate:
  enabled: true
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  env: []

coordinator:
  replicas: 1
  maxUnavailable: 1
  resources:
    requests: {cpu: 250m, memory: 128Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  env: []

worker:
  # Unless autoscaling is enabled.
  replicas: 2
  # Each is both a request and a limit. A worker sizes itself from them.
  cores: 4
  memory: 8Gi
  scratch: 4Gi
  # How long a worker that is told to stop may go on with the jobs in hand. Its pod gets 10 seconds more.
  graceSeconds: 25
  maxUnavailable: 25%
  nodeSelector: {}
  tolerations: []
  affinity: {}
  env: []

# Scales the workers with KEDA, on the cores that the backlog could keep busy.
autoscaling:
  enabled: false
  minReplicas: 0
  maxReplicas: 20
  pollingSeconds: 15
  cooldownSeconds: 300

# A pod with clang, in which `kubectl exec` runs `phasemill run`.
client:
  enabled: false
  # Where you pushed the Dockerfile's `client` target, under the same tag. The default is REPOSITORY-client.
  repository: ""
  scratch: 8Gi
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {cpu: 2, memory: 5Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  env: []

# `phasemill ui` behind a Service, under the reader's login.
ui:
  enabled: false
  port: 8640
  # It has two engines, which rebuild steps and run programs.
  scratch: 1Gi
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {cpu: 2, memory: 5Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  env: []

# Pods reach only DNS and the two servers. `to` and `from` are lists of NetworkPolicy peers.
networkPolicy:
  enabled: true
  # With no peers, any address on these ports.
  postgres: {ports: [5432], to: []}
  rabbitmq: {ports: [5671, 5672], to: []}
  # Who may reach the endpoints. With no peers, only the kubelet.
  monitor:
    from:
      - namespaceSelector: {}
  # Who may reach the pages, such as your ingress controller. With no peers, only `kubectl port-forward`.
  ui:
    from: []
