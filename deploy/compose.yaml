# Two replicas on one PostgreSQL, for trying out. They are published on loopback only, without TLS.
#   export UCP_ADMIN_TOKEN=$(openssl rand -hex 32) POSTGRES_PASSWORD=$(openssl rand -hex 16)
#   docker compose -f deploy/compose.yaml up
name: ucp

x-replica: &replica
  build: {context: .., dockerfile: deploy/Dockerfile}
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 75s
  depends_on:
    postgres: {condition: service_healthy}
  environment:
    UCP_DATABASE: postgres://ucp:${POSTGRES_PASSWORD:?choose a password}@postgres/ucp?sslmode=disable
    UCP_ADMIN_TOKEN: ${UCP_ADMIN_TOKEN:?choose a token}
    UCP_LISTEN: 0.0.0.0:9000
    UCP_ALLOW_PLAIN_HTTP: "true"

services:
  first:
    <<: *replica
    ports: ["127.0.0.1:9000:9000"]
  second:
    <<: *replica
    ports: ["127.0.0.1:9001:9000"]
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: ucp
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    volumes: ["data:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, ucp]
      interval: 2s
      retries: 30

volumes:
  data:
