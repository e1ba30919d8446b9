# Turns on and fills in what the defaults leave out.
image:
  tag: "20270102"
  pullSecrets: [{name: pull}]
secrets:
  ca: {name: authority}
monitor: {host: "[::]"}
coordinator: {replicas: 2}
worker:
  cores: 16
  memory: 33Gi
  graceSeconds: 110
  maxUnavailable: 3
  nodeSelector: {pool: spot}
  tolerations: [{key: spot, operator: Exists}]
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 1, preference: {matchExpressions: [{key: fast, operator: Exists}]}}
  env: [{name: PHASEMILL_WORKER_MEMORY_MIB, value: "2048"}]
autoscaling: {enabled: true, maxReplicas: 1000000}
client: {enabled: true}
ui: {enabled: true, port: 8080}
networkPolicy:
  postgres: {to: [{ipBlock: {cidr: 10.1.0.0/24}}]}
  rabbitmq: {ports: [5671], to: [{podSelector: {matchLabels: {app: rabbitmq}}}]}
  monitor: {from: []}
  ui: {from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}}]}
