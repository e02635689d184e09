global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: stream-blr
    static_configs:
      - targets: ["stream-blr:9108"]
