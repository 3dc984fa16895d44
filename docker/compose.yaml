# export RAY_AUTH_TOKEN=$(openssl rand -hex 32)
# docker compose -f docker/compose.yaml up --build --detach --scale worker=4
name: mcdist

x-node: &node
  image: mcdist
  init: true
  shm_size: 2gb
  environment:
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a long random secret}
  volumes:
    - data:/data

services:
  head:
    <<: *node
    build:
      context: ..
      dockerfile: docker/Dockerfile
    # The head runs the learner, and leaves the shards to the workers.
    command: ray start --head --block --port=6379 --num-cpus=0 --dashboard-host=0.0.0.0 --disable-usage-stats
    ports:
      - 127.0.0.1:8265:8265
    healthcheck:
      test: [CMD, ray, health-check, --address=127.0.0.1:6379]
      interval: 10s
      start_period: 30s

  worker:
    <<: *node
    pull_policy: never
    command: ray start --block --address=head:6379 --num-cpus=${WORKER_CPUS:-1}
    restart: unless-stopped
    depends_on:
      head:
        condition: service_healthy

volumes:
  data:
