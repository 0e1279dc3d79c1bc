# The demo agent and everything that watches it. Grafana is at http://localhost:3000.
# It lets anyone in as an administrator, so every port is published on 127.0.0.1 only.
name: otelmw

services:
  demo:
    build: .
    command: [demo, --serve, --metrics-host, 0.0.0.0, --metrics-port, "9464"]
    environment:
      OTEL_SERVICE_NAME: otelmw-demo
      OTEL_EXPORTER_OTLP_ENDPOINT: http://grafana:4318
      OTEL_EXPORTER_OTLP_PROTOCOL: http/protobuf
      REDIS_URL: redis://valkey:6379
    depends_on:
      valkey:
        condition: service_healthy
      grafana:
        condition: service_started

  valkey:
    image: valkey/valkey:9.0.4-alpine3.23
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 2s
      retries: 15

  prometheus:
    image: prom/prometheus:v3.14.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --enable-feature=exemplar-storage
      - --web.external-url=http://localhost:9090
    volumes:
      - ./dashboards/prometheus:/etc/prometheus:ro
    ports:
      - 127.0.0.1:9090:9090

  alertmanager:
    image: prom/alertmanager:v0.33.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
      - --web.external-url=http://localhost:9093
    volumes:
      - ./dashboards/alertmanager:/etc/alertmanager:ro
    ports:
      - 127.0.0.1:9093:9093

  # Grafana with an OpenTelemetry Collector, Tempo and Loki.
  grafana:
    image: grafana/otel-lgtm:0.31.0
    environment:
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /otelmw/dashboards/agents.json
    volumes:
      - ./dashboards/grafana:/otelmw/dashboards:ro
      - ./dashboards/provisioning/dashboards:/otel-lgtm/grafana/conf/provisioning/dashboards:ro
      - ./dashboards/provisioning/datasources:/otel-lgtm/grafana/conf/provisioning/datasources:ro
    ports:
      - 127.0.0.1:3000:3000
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
