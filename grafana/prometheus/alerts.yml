# Every target reports the whole fleet, so rules take the maximum over instances and never the sum.
groups:
  - name: rtq
    rules:
      - alert: RtqMonitorDown
        # A target that is gone has no `up`, so a job is remembered for a day after its last one.
        expr: >-
          group by (job) (present_over_time(up{job=~"rtq.*"}[1d])) unless on (job) up == 1
          or on () absent(up{job=~"rtq.*"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No rtq metrics endpoint answers, so no other rtq alert can fire.
          next: rtq monitor --metrics HOST:PORT

      - alert: RtqRedisDown
        expr: max by (job) (rtq_redis_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: rtq cannot reach Redis.
          next: rtq doctor

      - alert: RtqWritesRefused
        expr: max by (job, cause) (rtq_redis_writes_refused) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Redis answers, and refuses writes: {{ $labels.cause }}."
          next: rtq doctor

      - alert: RtqMemoryHigh
        expr: max by (job) (rtq_redis_memory_used_bytes / rtq_redis_memory_max_bytes) >= 0.8
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Redis uses {{ $value | humanizePercentage }} of maxmemory, and will refuse new tasks when it is full."
          next: rtq doctor

      - alert: RtqFailedRunsLarge
        expr: max by (job) (rtq_failed_bytes > 0) >= max by (job) (rtq_retention_size_bytes)
        labels: {severity: warning}
        annotations:
          summary: "Failed runs take {{ $value | humanize1024 }}B, which reaches the size of retention. Retry or purge them."
          next: rtq list --state failed

      - alert: RtqNoWorker
        # An autoscaler rightly starts no worker for tasks that also wait for a breaker or a limit.
        expr: >-
          max by (job, queue) (rtq_tasks_held{by="no_worker"}) > 0
          unless max by (job, queue) (rtq_tasks_runnable) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} tasks in {{ $labels.queue }} have no live worker."
          next: rtq workers

      - alert: RtqTasksFailed
        expr: max by (job, queue, reason) (increase(rtq_tasks_failed_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Tasks in {{ $labels.queue }} failed for good: {{ $labels.reason }}."
          next: rtq list --state failed

      - record: rtq:handler_attempts:increase5m
        # A handler's series in a queue that it does not declare begin with its first attempts there,
        # and `increase` misses those. So a series that the fleet lacked 5m ago counts in full.
        expr: >-
          max by (job, queue, handler, outcome) (rtq_handler_attempts_total)
          unless max by (job, queue, handler, outcome) (rtq_handler_attempts_total offset 5m)
          and on (job) rtq_workers offset 5m
          or max by (job, queue, handler, outcome) (increase(rtq_handler_attempts_total[5m]))

      - alert: RtqErrorRate
        # It needs five errors, so that one failure of a quiet handler raises nothing.
        expr: >-
          (sum by (job, queue, handler)
          (rtq:handler_attempts:increase5m{outcome=~"error|timeout|stalled|crashed"}) >= 5)
          / sum by (job, queue, handler) (rtq:handler_attempts:increase5m) > 0.2
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the attempts of {{ $labels.handler }} in {{ $labels.queue }} fail."
          next: rtq list --retrying

      - alert: RtqBuildHeld
        expr: max by (job, handler) (rtq_builds_held) > 0
        labels: {severity: critical}
        annotations:
          summary: "A build is held for {{ $labels.handler }}, which has never succeeded on it. Roll back, or deploy a fix."
          next: rtq status

      - alert: RtqScheduleOverdue
        expr: max by (job, queue) (rtq_schedules_overdue) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} schedules in {{ $labels.queue }} have a tick that no worker has fired."
          next: rtq schedules

      - alert: RtqTasksHeld
        # The wait lets a deploy finish, since workers of the old build resume what the new one holds.
        expr: max by (job, queue) (rtq_tasks_awaiting_fix) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} tasks in {{ $labels.queue }} are held for a fix: their code no longer fits what they stored, or workers lack their key."
          next: rtq list --held

      - alert: RtqBreakerOpen
        # Open and probing count together, or each probe would restart the wait.
        expr: max by (job, resource) (rtq_breakers) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The breaker of {{ $labels.resource }} has not closed for five minutes."
          next: rtq breaker list

      - alert: RtqOrphans
        expr: max by (job, queue) (increase(rtq_orphans_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A worker went silent while it ran tasks of {{ $labels.queue }}."
          next: rtq events

      - alert: RtqBacklogOld
        expr: max by (job, queue) (rtq_oldest_ready_age_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A task in {{ $labels.queue }} has been ready for over fifteen minutes."
          next: rtq status

      - alert: RtqApprovalWaiting
        expr: max by (job) (rtq_tasks_awaiting_approval) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Tasks have waited an hour for approval, or for an answer.
          next: rtq list --unapproved
