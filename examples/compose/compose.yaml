# An app beside delayq, for a laptop. docs/testing.md says how to use it.
name: delayq-example

services:
  app:
    build: ../..  # delayq's image has Python and the client. Put your app's own here.
    entrypoint: [python, -u, /example/app.py]
    init: true
    environment:
      DELAYQ_URL: http://delayq:7422
      DELAYQ_GATEWAY_TOKEN: laptop-token-of-the-app
      DELAYQ_TOKEN: &delivery-token laptop-token-of-deliveries
      HOST: 0.0.0.0
      PORT: 8080
    ports: ["127.0.0.1:8080:8080"]
    volumes: [".:/example:ro"]
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8080)).close()"]
      interval: 2s
      retries: 30
    depends_on:
      delayq: {condition: service_healthy}

  delayq:
    build: ../..
    command:
      - dev
      - --file=/example/queue.yaml
      - --deliver-to=http://app:8080/hooks/reminders
      - --deliver-anywhere
      - --gateway-host=0.0.0.0
      - --gateway-port=7422
      - --access-file=/example/access.yaml
    environment:
      DELAYQ_POSTGRES: postgresql://postgres:laptop-password@postgres:5432/postgres
      DELAYQ_TOKEN: *delivery-token
    ports: ["127.0.0.1:7422:7422"]
    volumes: [".:/example:ro"]
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 7422)).close()"]
      interval: 2s
      retries: 30
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: docker.io/library/postgres:18
    environment:
      POSTGRES_PASSWORD: laptop-password
    volumes: ["data:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432]
      interval: 2s
      retries: 30

volumes:
  data:
