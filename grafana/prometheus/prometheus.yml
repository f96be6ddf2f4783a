global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

# One job per namespace, each named rtq or rtq-something.
scrape_configs:
  - job_name: rtq
    static_configs:
      - targets: ["monitor:9464"]
