global:
  scrape_interval: 30s
  evaluation_interval: 30s
  external_labels:
    dyemark_url: http://127.0.0.1:8400
rule_files: [rules.yaml]
alerting:
  alertmanagers:
    - static_configs: [{targets: ["alertmanager:9093"]}]
scrape_configs:
  - job_name: dyemark-watcher
    authorization: {credentials_file: /run/secrets/read_token}
    # It shares its home with the gateway, so it serves the hook's metrics too.
    static_configs: [{targets: ["watcher:8400"]}]
