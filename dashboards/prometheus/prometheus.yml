global:
  scrape_interval: 10s

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  # One job for each service, named as in otelmw.setup(), so that the dashboards' service
  # filter also finds its traces and audit records.
  - job_name: otelmw-demo
    static_configs:
      - targets: ["demo:9464"]
