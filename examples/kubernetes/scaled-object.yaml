# Scales the workers of one queue with KEDA. docs/guides/autoscale.md says how it behaves.
# Kubernetes runs as many workers as the trigger that asks for the most.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: rtq-worker
spec:
  scaleTargetRef:
    name: rtq-worker
  minReplicaCount: 0
  maxReplicaCount: 20
  pollingInterval: 15
  # How long the last worker stays idle. It outlasts the 15 minutes that a breaker's cooldown can
  # reach, so the worker does not stop and start between the probes of an outage.
  cooldownPeriod: 1200
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 300
  triggers:
    # A slot for each task that is running or could start. `max` counts the monitors as one. The
    # last line gives 0 for a queue that has had no task yet, as long as a monitor reaches Redis.
    - name: slots
      type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        threshold: "10" # The worker's --concurrency.
        # With no metrics, report an error, so that the number of workers stays as it is.
        ignoreNullValues: "false"
        query: |
          max(rtq_tasks_runnable{job="rtq", queue="default"})
          + sum(max by (state) (rtq_tasks{job="rtq", queue="default", state=~"claimed|in_progress"}))
          or 0 * max(rtq_workers{job="rtq"})

    # One worker while attempts keep ending. A short task starts and ends between two scrapes, so
    # the first trigger never sees it, and would stop the worker that the next task needs.
    - name: recent-attempts
      type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        threshold: "1"
        ignoreNullValues: "true"
        query: group(increase(rtq_attempts_total{job="rtq", queue="default"}[2m]) > 0)

    # One worker after a deploy, which shows as a new monitor. Only a worker can tell Redis of the
    # new code's schedules, so a new schedule would otherwise not fire until some task came.
    - name: new-deploy
      type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        threshold: "1"
        ignoreNullValues: "true"
        query: group(up{job="rtq"} unless up{job="rtq"} offset 2m)
