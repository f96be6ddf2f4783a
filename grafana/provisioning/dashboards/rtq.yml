apiVersion: 1
providers:
  - name: rtq
    type: file
    options:
      path: /etc/grafana/dashboards
