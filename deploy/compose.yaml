# A cluster on one machine. docs/deploy.md says how to make the .env file that holds its passwords.
name: phasemill

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: ["/tmp:mode=1777"]

x-server: &server
  <<: *confined
  image: phasemill
  pull_policy: never
  restart: unless-stopped
  stop_grace_period: 35s
  depends_on:
    migrate: {condition: service_completed_successfully}
    rabbitmq: {condition: service_healthy}

x-server-environment: &server-environment
  PHASEMILL_AMQP_URL: amqp://phasemill:${RABBITMQ_PASSWORD:?}@rabbitmq:5672/%2f
  PHASEMILL_LOG: warn,phasemill=info,lapin=off,sqlx=error
  PHASEMILL_LOG_FORMAT: json

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    command: [-c, max_connections=200, -c, shared_buffers=1GB, -c, max_wal_size=4GB, -c, jit=off]
    shm_size: 1gb
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
      OWNER_PASSWORD: ${OWNER_PASSWORD:?}
      COORDINATOR_PASSWORD: ${COORDINATOR_PASSWORD:?}
      WORKER_PASSWORD: ${WORKER_PASSWORD:?}
      CLIENT_PASSWORD: ${CLIENT_PASSWORD:?}
      READER_PASSWORD: ${READER_PASSWORD:?}
      AGENT_PASSWORD: ${AGENT_PASSWORD:?}
    ports: ["127.0.0.1:${POSTGRES_PORT:-5432}:5432"]
    volumes:
      - data:/var/lib/postgresql/data
      - ./database.sql:/docker-entrypoint-initdb.d/database.sql:ro
    healthcheck:
      # While it is being set up, the server listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 5s
      start_period: 2m

  # It needs no volume: jobs that it loses are published again.
  rabbitmq:
    image: rabbitmq:4
    restart: unless-stopped
    environment:
      RABBITMQ_DEFAULT_USER: phasemill
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?}
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/5672"]
      interval: 5s
      start_period: 2m

  migrate:
    <<: *confined
    image: phasemill
    build: {context: .., dockerfile: deploy/Dockerfile, target: server}
    command: [migrate]
    environment:
      PHASEMILL_DATABASE_URL: postgres://phasemill_owner:${OWNER_PASSWORD:?}@postgres:5432/phasemill
    depends_on:
      postgres: {condition: service_healthy}

  coordinator:
    <<: *server
    command: [coordinator]
    environment:
      <<: *server-environment
      PHASEMILL_DATABASE_URL: postgres://phasemill_coordinator:${COORDINATOR_PASSWORD:?}@postgres:5432/phasemill

  worker:
    <<: *server
    command: [worker]
    deploy:
      replicas: ${WORKERS:-2}
      resources:
        limits: {cpus: "${WORKER_CORES:-2}", memory: "${WORKER_MEMORY:-5G}"}
    environment:
      <<: *server-environment
      PHASEMILL_DATABASE_URL: postgres://phasemill_worker:${WORKER_PASSWORD:?}@postgres:5432/phasemill

  # docker compose run --rm client run builtin
  client:
    <<: *confined
    profiles: [client]
    image: phasemill-client
    build: {context: .., dockerfile: deploy/Dockerfile, target: client}
    command: [status]
    environment:
      PHASEMILL_DATABASE_URL: postgres://phasemill_client:${CLIENT_PASSWORD:?}@postgres:5432/phasemill

volumes:
  data:
