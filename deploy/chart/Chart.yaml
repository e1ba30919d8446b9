apiVersion: v2
name: phasemill
description: Phasemill's coordinator and workers, for a Postgres and a RabbitMQ that you run
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
