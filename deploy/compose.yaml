# echo "REDIS_PASSWORD=$(openssl rand -hex 16)" > deploy/.env
# docker compose --file deploy/compose.yaml up
# The worker serves the digest example: mount your app instead.
name: runner

services:
  redis:
    image: redis:7
    command:
      - redis-server
      - /etc/redis/redis.conf
      - --bind
      - "*"
      - --requirepass
      - ${REDIS_PASSWORD:?Choose a password of letters and digits}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes:
      - ./redis.conf:/etc/redis/redis.conf:ro
      - redis:/data
    healthcheck:
      test: redis-cli ping | grep -q PONG # redis-cli exits 0 even while Redis is still loading
      interval: 2s
      start_period: 5m
    restart: unless-stopped

  worker:
    build: &build
      context: ..
      dockerfile: deploy/Dockerfile
    command: [worker, digest.py, --processes, "2"]
    environment:
      RUNNER_REDIS_URL: &redis-url redis://:${REDIS_PASSWORD}@redis:6379/0
    volumes:
      - ../examples/digest:/app:ro
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    init: true # collects the processes that steps leave behind
    stop_grace_period: 45s # more than RUNNER_DRAIN_TIMEOUT + 10 s
    healthcheck:
      # Not a list, whose items Podman splits at their spaces.
      test: python -c "from urllib.request import urlopen; urlopen('http://127.0.0.1:9191/readyz')"
      interval: 10s
      start_period: 2m # for the app's import
    depends_on:
      redis:
        condition: service_healthy
    restart: unless-stopped

  # Add RUNNER_DASHBOARD_TOKEN to deploy/.env, and --profile dashboard before `up`.
  dashboard:
    profiles: [dashboard]
    build: *build
    command: [dashboard, --host, 0.0.0.0]
    environment:
      RUNNER_REDIS_URL: *redis-url
      RUNNER_DASHBOARD_TOKEN: ${RUNNER_DASHBOARD_TOKEN:-}
    ports: ["127.0.0.1:9190:9190"]
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped

volumes:
  redis:
