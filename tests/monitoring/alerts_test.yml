rule_files: [../../grafana/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - name: two targets for one fleet raise each alert once, after its wait
    interval: 1m
    input_series:
      - {series: 'rtq_tasks_held{job="rtq",instance="a",queue="q",by="no_worker"}', values: "0 7x70"}
      - {series: 'rtq_tasks_held{job="rtq",instance="b",queue="q",by="no_worker"}', values: "0 7x70"}
      - {series: 'rtq_tasks_failed_total{job="rtq",queue="q",reason="fatal"}', values: "0 0 1x70"}
      - {series: 'rtq_orphans_total{job="rtq",queue="q"}', values: "0 0 1x70"}
      - {series: 'rtq_breakers{job="rtq",resource="llm",state="open"}', values: "1 1 0 1 1 0 1 0x9"}
      - {series: 'rtq_breakers{job="rtq",resource="llm",state="probing"}', values: "0 0 1 0 0 1 0x9"}
      - {series: 'rtq_oldest_ready_age_seconds{job="rtq",queue="q"}', values: "0+60x70"}
      - {series: 'rtq_tasks_awaiting_approval{job="rtq"}', values: "1x70"}
      - {series: 'rtq_redis_up{job="rtq",instance="a"}', values: "0x70"}
      - {series: 'rtq_redis_up{job="rtq",instance="b"}', values: "1x9 0x60"}
      - {series: 'up{job="rtq"}', values: "1x19 0x50"}
    promql_expr_test:
      - eval_time: 1m
        expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: []
      - eval_time: 3m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="RtqNoWorker"}', value: 1}
          - {labels: '{alertname="RtqOrphans"}', value: 1}
          - {labels: '{alertname="RtqTasksFailed"}', value: 1}
      - eval_time: 6m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="RtqBreakerOpen"}', value: 1}
          - {labels: '{alertname="RtqNoWorker"}', value: 1}
          - {labels: '{alertname="RtqOrphans"}', value: 1}
          - {labels: '{alertname="RtqTasksFailed"}', value: 1}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="RtqNoWorker"}', value: 1}
          - {labels: '{alertname="RtqRedisDown"}', value: 1}
      - eval_time: 61m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="RtqApprovalWaiting"}', value: 1}
          - {labels: '{alertname="RtqBacklogOld"}', value: 1}
          - {labels: '{alertname="RtqMonitorDown"}', value: 1}
          - {labels: '{alertname="RtqNoWorker"}', value: 1}
          - {labels: '{alertname="RtqRedisDown"}', value: 1}
    alert_rule_test:
      - eval_time: 3m
        alertname: RtqNoWorker
        exp_alerts:
          - exp_labels: {job: rtq, queue: q, severity: critical}
            exp_annotations: {summary: 7 tasks in q have no live worker., next: rtq workers}

  - name: a hold that outlasts a deploy is raised, and one that old workers resume is not
    interval: 1m
    input_series:
      - {series: 'rtq_tasks_awaiting_fix{job="rtq",instance="a",queue="q"}', values: "0 50x8 0"}
      - {series: 'rtq_tasks_awaiting_fix{job="rtq",instance="b",queue="q"}', values: "0 50x8 0"}
      - {series: 'rtq_tasks_awaiting_fix{job="rtq",instance="a",queue="brief"}', values: "0 3 3 0x8"}
    alert_rule_test:
      - {eval_time: 2m, alertname: RtqTasksHeld, exp_alerts: []}
      - eval_time: 6m
        alertname: RtqTasksHeld
        exp_alerts:
          - exp_labels: {job: rtq, queue: q, severity: warning}
            exp_annotations:
              summary: "50 tasks in q are held for a fix: their code no longer fits what they stored, or workers lack their key."
              next: rtq list --held
      - {eval_time: 10m, alertname: RtqTasksHeld, exp_alerts: []}

  - name: refused writes are told from an outage
    interval: 1m
    input_series:
      - {series: 'up{job="rtq"}', values: "1x9"}
      - {series: 'rtq_redis_up{job="rtq"}', values: "1x9"}
      - {series: 'rtq_redis_writes_refused{job="rtq",pod="a",cause="disk"}', values: "0 1x8"}
      - {series: 'rtq_redis_writes_refused{job="rtq",pod="b",cause="disk"}', values: "0 1x8"}
      - {series: 'rtq_redis_writes_refused{job="rtq",pod="a",cause="replicas"}', values: "0x9"}
    promql_expr_test:
      - eval_time: 3m
        expr: *firing
        exp_samples: [{labels: '{alertname="RtqWritesRefused"}', value: 1}]
    alert_rule_test:
      - eval_time: 3m
        alertname: RtqWritesRefused
        exp_alerts:
          - exp_labels: {job: rtq, cause: disk, severity: critical}
            exp_annotations: {summary: "Redis answers, and refuses writes: disk.", next: rtq doctor}

  - name: a job whose targets are gone is down, and one whose pod was replaced is not
    interval: 1m
    input_series:
      - {series: 'up{job="rtq-a",pod="a"}', values: "1 1 stale"}
      - {series: 'up{job="rtq-b",pod="old"}', values: "1 1 stale"}
      - {series: 'up{job="rtq-b",pod="new"}', values: "_ _ 1x8 stale"}
    promql_expr_test:
      - eval_time: 5m
        expr: &down count by (job) (ALERTS{alertname="RtqMonitorDown", alertstate="firing"})
        exp_samples: [{labels: '{job="rtq-a"}', value: 1}]
      - eval_time: 15m
        expr: *down
        exp_samples: [{labels: '{job="rtq-a"}', value: 1}, {labels: '{job="rtq-b"}', value: 1}]

  - name: the error rate is raised for the handler that fails, and not for a few errors or a small share
    interval: 1m
    input_series:
      - {series: 'rtq_handler_attempts_total{job="rtq",instance="a",queue="q",handler="bad",outcome="error"}', values: "0+2x10 20x10"}
      - {series: 'rtq_handler_attempts_total{job="rtq",instance="b",queue="q",handler="bad",outcome="error"}', values: "0+2x10 20x10"}
      - {series: 'rtq_handler_attempts_total{job="rtq",instance="a",queue="q",handler="bad",outcome="timeout"}', values: "0+1x10 10x10"}
      - {series: 'rtq_handler_attempts_total{job="rtq",instance="a",queue="q",handler="bad",outcome="completed"}', values: "0+3x20"}
      - {series: 'rtq_handler_attempts_total{job="rtq",instance="a",queue="q",handler="busy",outcome="error"}', values: "0+10x20"}
      - {series: 'rtq_handler_attempts_total{job="rtq",instance="a",queue="q",handler="busy",outcome="suspended"}', values: "0+900x20"}
      - {series: 'rtq_handler_attempts_total{job="rtq",instance="a",queue="q",handler="quiet",outcome="error"}', values: "0 0 3x20"}
    alert_rule_test:
      - {eval_time: 2m, alertname: RtqErrorRate, exp_alerts: []}
      - eval_time: 6m
        alertname: RtqErrorRate
        exp_alerts:
          - exp_labels: {job: rtq, queue: q, handler: bad, severity: warning}
            exp_annotations:
              summary: 50% of the attempts of bad in q fail.
              next: rtq list --retrying
      - {eval_time: 16m, alertname: RtqErrorRate, exp_alerts: []}

  - name: a first burst of errors in a new series is raised, but not old errors that a new target shows
    interval: 1m
    input_series:
      - {series: 'rtq_workers{job="rtq",pod="old"}', values: "1x9 stale"}
      - {series: 'rtq_workers{job="rtq",pod="new"}', values: "_x10 1x10"}
      - {series: 'rtq_handler_attempts_total{job="rtq",pod="new",queue="q",handler="bad",outcome="error"}', values: "_x10 6x10"}
      - {series: 'rtq_handler_attempts_total{job="rtq",pod="old",queue="q",handler="mended",outcome="error"}', values: "90x9 stale"}
      - {series: 'rtq_handler_attempts_total{job="rtq",pod="new",queue="q",handler="mended",outcome="error"}', values: "_x10 90x10"}
      - {series: 'rtq_workers{job="rtq-new"}', values: "_x10 1x10"}
      - {series: 'rtq_handler_attempts_total{job="rtq-new",queue="q",handler="mended",outcome="error"}', values: "_x10 90x10"}
    alert_rule_test:
      - {eval_time: 3m, alertname: RtqErrorRate, exp_alerts: []}
      - eval_time: 13m
        alertname: RtqErrorRate
        exp_alerts:
          - exp_labels: {job: rtq, queue: q, handler: bad, severity: warning}
            exp_annotations:
              summary: 100% of the attempts of bad in q fail.
              next: rtq list --retrying
      - {eval_time: 16m, alertname: RtqErrorRate, exp_alerts: []}

  - name: a queue with no worker is raised only once a worker could start one of its tasks
    interval: 1m
    input_series:
      - {series: 'rtq_tasks_held{job="rtq",queue="q",by="no_worker"}', values: "7x10"}
      - {series: 'rtq_tasks_runnable{job="rtq",queue="q"}', values: "0x5 1x4"}
    alert_rule_test:
      - {eval_time: 5m, alertname: RtqNoWorker, exp_alerts: []}
      - eval_time: 8m
        alertname: RtqNoWorker
        exp_alerts:
          - exp_labels: {job: rtq, queue: q, severity: critical}
            exp_annotations: {summary: 7 tasks in q have no live worker., next: rtq workers}

  - name: a held build is raised at once, and an overdue schedule unless a worker soon fires it
    interval: 1m
    input_series:
      - {series: 'up{job="rtq"}', values: "1x12"}
      - {series: 'rtq_builds_held{job="rtq",instance="a",handler="bad"}', values: "0 1 1 0x9"}
      - {series: 'rtq_builds_held{job="rtq",instance="b",handler="bad"}', values: "0 1 1 0x9"}
      - {series: 'rtq_schedules_overdue{job="rtq",queue="q"}', values: "0 4x8 0x3"}
      - {series: 'rtq_schedules_overdue{job="rtq",queue="restarted"}', values: "0 0 0 0 0 9 9 0x5"}
    promql_expr_test:
      - eval_time: 1m
        expr: *firing
        exp_samples: [{labels: '{alertname="RtqBuildHeld"}', value: 1}]
      - {eval_time: 5m, expr: *firing, exp_samples: []}
      - eval_time: 6m
        expr: *firing
        exp_samples: [{labels: '{alertname="RtqScheduleOverdue"}', value: 1}]
      - {eval_time: 11m, expr: *firing, exp_samples: []}

  - name: there has never been a target
    interval: 1m
    promql_expr_test:
      - eval_time: 2m
        expr: *firing
        exp_samples: [{labels: '{alertname="RtqMonitorDown"}', value: 1}]

  - name: memory is raised from 80% of maxmemory, but not for a spike or without a limit
    interval: 1m
    input_series:
      - {series: 'rtq_redis_memory_used_bytes{job="rtq",instance="a"}', values: "79x4 80x9 50"}
      - {series: 'rtq_redis_memory_used_bytes{job="rtq",instance="b"}', values: "79x4 80x9 50"}
      - {series: 'rtq_redis_memory_max_bytes{job="rtq",instance="a"}', values: "100x15"}
      - {series: 'rtq_redis_memory_max_bytes{job="rtq",instance="b"}', values: "100x15"}
      - {series: 'rtq_redis_memory_used_bytes{job="rtq-spike"}', values: "10x7 95 10x6"}
      - {series: 'rtq_redis_memory_max_bytes{job="rtq-spike"}', values: "100x15"}
      - {series: 'rtq_redis_memory_used_bytes{job="rtq-unlimited"}', values: "900x15"}
    alert_rule_test:
      - {eval_time: 4m, alertname: RtqMemoryHigh, exp_alerts: []}
      - eval_time: 8m
        alertname: RtqMemoryHigh
        exp_alerts:
          - exp_labels: {job: rtq, severity: warning}
            exp_annotations:
              summary: Redis uses 80% of maxmemory, and will refuse new tasks when it is full.
              next: rtq doctor
      - {eval_time: 15m, alertname: RtqMemoryHigh, exp_alerts: []}

  - name: failed runs are raised when they reach the size of retention, and finished work is not
    interval: 1m
    input_series:
      - {series: 'rtq_failed_bytes{job="rtq",instance="a"}', values: "1048575x4 1048576x4 0"}
      - {series: 'rtq_failed_bytes{job="rtq",instance="b"}', values: "1048575x4 1048576x4 0"}
      - {series: 'rtq_finished_bytes{job="rtq",instance="a"}', values: "2000000x10"}
      - {series: 'rtq_retention_size_bytes{job="rtq",instance="a"}', values: "1048576x10"}
      - {series: 'rtq_failed_bytes{job="rtq-keeps-nothing"}', values: "0x10"}
      - {series: 'rtq_retention_size_bytes{job="rtq-keeps-nothing"}', values: "0x10"}
    alert_rule_test:
      - {eval_time: 4m, alertname: RtqFailedRunsLarge, exp_alerts: []}
      - eval_time: 5m
        alertname: RtqFailedRunsLarge
        exp_alerts:
          - exp_labels: {job: rtq, severity: warning}
            exp_annotations:
              summary: Failed runs take 1MiB, which reaches the size of retention. Retry or purge them.
              next: rtq list --state failed
      - {eval_time: 10m, alertname: RtqFailedRunsLarge, exp_alerts: []}
