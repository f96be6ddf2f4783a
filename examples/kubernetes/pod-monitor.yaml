# Tells the Prometheus Operator to scrape the monitors. Workers would only repeat the same figures.
# Add any label by which your Prometheus selects PodMonitors, such as kube-prometheus-stack's `release`.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: rtq-monitor
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: rtq, app.kubernetes.io/component: monitor}
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
      relabelings:
        # The scaler, the alerts and the dashboard find a fleet by its job. Call another rtq-NAME.
        - {action: replace, targetLabel: job, replacement: rtq}
