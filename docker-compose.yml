# A whole fleet under an example load: docker compose up --build --scale worker=3
# Grafana is then at http://127.0.0.1:3000, and Prometheus at http://127.0.0.1:9090.
# `docker compose logs web` has the link to the console.
# For the HTTP API too, at http://127.0.0.1:9466, export RTQ_API_KEY and add --profile api before up.
name: rtq

# These credentials are for this example's own store, which only its containers can reach.
x-environment: &environment
  RTQ_URL: redis://redis:6379/0
  RTQ_BLOBS: s3://rtq/blobs
  RTQ_ENCRYPTION_KEYS: ${RTQ_ENCRYPTION_KEYS:-}
  RTQ_API_KEY: ${RTQ_API_KEY:-}
  AWS_ENDPOINT: http://blobs:8333
  AWS_ACCESS_KEY_ID: rtq
  AWS_SECRET_ACCESS_KEY: example-only

x-rtq: &rtq
  build: .
  init: true
  restart: unless-stopped
  environment:
    <<: *environment
    RTQ_WEBHOOK: ${RTQ_WEBHOOK:-}
    RTQ_WEBHOOK_SECRET: ${RTQ_WEBHOOK_SECRET:-}
    RTQ_WEB_URL: http://127.0.0.1:9465
  depends_on:
    redis: {condition: service_healthy}
    blobs: {condition: service_healthy}

x-healthcheck: &often
  interval: 5s
  timeout: 5s
  retries: 12

x-rtq-healthcheck: &healthz
  <<: *often
  # Docker may set http_proxy in every container, and no health check should go through it.
  test:
    - CMD
    - python
    - -c
    - import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:9464/healthz')

services:
  redis:
    image: redis:8.2.2-alpine
    command: [redis-server, --appendonly, "yes", --appendfsync, everysec, --maxmemory-policy, noeviction]
    restart: unless-stopped
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      <<: *often
      test: [CMD, redis-cli, -e, ping]

  # An S3 server for large values. It makes the bucket at the first write.
  blobs:
    image: chrislusf/seaweedfs:4.18
    command: [server, -s3, -dir=/data, -ip=127.0.0.1, -s3.ip.bind=0.0.0.0, -master.telemetry=false]
    restart: unless-stopped
    environment:
      AWS_ACCESS_KEY_ID: rtq
      AWS_SECRET_ACCESS_KEY: example-only
    volumes: ["blobs:/data"]
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  worker:
    <<: *rtq
    command: [rtq, worker, "examples.load:app", --metrics, "127.0.0.1:9464"]
    # Longer than --grace and the ten seconds that a worker takes to report after it.
    stop_grace_period: 40s
    healthcheck: *healthz

  monitor:
    <<: *rtq
    command: [rtq, monitor, --metrics, "0.0.0.0:9464"]
    healthcheck: *healthz

  web:
    <<: *rtq
    command: [rtq, web, --listen, "0.0.0.0:9465"]
    ports: ["127.0.0.1:9465:9465"]
    environment:
      <<: *environment
      RTQ_WEB_TOKEN: ${RTQ_WEB_TOKEN:-}
    healthcheck:
      <<: *often
      test:
        - CMD
        - python
        - -c
        - import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:9465/livez')

  # It is in a profile because it does not start without a key.
  api:
    <<: *rtq
    profiles: [api]
    command: [rtq, serve, --listen, "0.0.0.0:9466"]
    ports: ["127.0.0.1:9466:9466"]
    healthcheck:
      <<: *often
      test:
        - CMD
        - python
        - -c
        - import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:9466/healthz')

  load:
    <<: *rtq
    command: [python, -m, examples.load]
    healthcheck:
      <<: *often
      test: [CMD, rtq, status]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./grafana/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, -Y, "off", --spider, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.1.1
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      NO_PROXY: prometheus
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/rtq.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, -Y, "off", --spider, "http://127.0.0.1:3000/api/health"]

volumes:
  redis:
  blobs:
  prometheus:
