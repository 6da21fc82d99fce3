# The whole service on one machine. docs/operations.md says what to put in .env; no secret has a default.
name: scenemill

x-scenemill: &scenemill
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  volumes: ["storage:/storage"]
  environment: &environment
    SCENEMILL_DATABASE_URL: postgresql://scenemill:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/scenemill
    SCENEMILL_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
    SCENEMILL_STORAGE_URL: /storage
  depends_on:
    first-token: {condition: service_completed_successfully}
    redis: {condition: service_started}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: scenemill
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, scenemill]
      interval: 2s
      retries: 60

  redis:
    image: redis:7
    restart: unless-stopped
    # It holds nothing that must last.
    command: [redis-server, --requirepass, "${REDIS_PASSWORD:?set it in .env}", --maxmemory-policy, noeviction, --appendonly, "no"]

  migrate:
    <<: *scenemill
    restart: "no"
    command: [db, upgrade]
    depends_on:
      postgres: {condition: service_healthy}

  first-token:
    <<: *scenemill
    restart: "no"
    command: [tokens, create, --from-env, --name, first]
    environment:
      <<: *environment
      SCENEMILL_TOKEN: ${SCENEMILL_TOKEN:?set it in .env}
    depends_on:
      migrate: {condition: service_completed_successfully}

  api:
    <<: *scenemill
    command: [serve]
    environment:
      <<: *environment
      SCENEMILL_HOST: 0.0.0.0
    ports: ["127.0.0.1:8000:8000"]

  beat:
    <<: *scenemill
    command: [beat]

  worker:
    <<: *scenemill
    command: [worker, --queues, "${WORKER_QUEUES:-simulator,gpu,cpu}", --device, cpu]

  gpu-worker:
    <<: *scenemill
    profiles: [gpu]
    command: [worker, --queues, gpu, --device, "cuda:0"]
    deploy: &gpu
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  carla:
    image: carlasim/carla:0.9.16
    profiles: [carla]
    restart: unless-stopped
    command: [bash, CarlaUE4.sh, -RenderOffScreen, -nosound]
    environment:
      NVIDIA_DRIVER_CAPABILITIES: all
    deploy: *gpu

volumes:
  database:
  storage:
