# Several processes report a queue's depth and lag, so those take the max, not the sum.
groups:
  - name: delayq
    rules:
      - alert: DelayqLagging
        expr: max by (queue) (delayq_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Due messages of {{ $labels.queue }} have waited {{ $value | humanizeDuration }}. `delayq status` says why."
      - alert: DelayqDeadLetters
        # The depth, since a message can die with no delivery: by its ttl, or by a lease that runs out.
        expr: max by (queue) (delayq_messages{state="dead"}) > min by (queue) (min_over_time(delayq_messages{state="dead"}[15m]))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has new dead letters. See `delayq list --state dead`."
      - alert: DelayqDeliveriesFailing
        expr: >-
          sum by (queue) (rate(delayq_deliveries_total{outcome=~"retried|dead"}[10m]))
          / sum by (queue) (rate(delayq_deliveries_total[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most deliveries of {{ $labels.queue }} fail. The sidecar's log has the app's answers."
      - alert: DelayqPostgresUnreachable
        expr: min by (queue) (delayq_postgres_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A pod of {{ $labels.queue }} cannot reach Postgres, so it neither accepts nor delivers."
      - alert: DelayqDegraded
        expr: max by (queue) (delayq_degraded) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} works without its Redis. Nothing is lost."
      - alert: DelayqVacuumHeldBack
        expr: max by (queue) (delayq_oldest_snapshot_age_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An old snapshot keeps vacuum from cleaning {{ $labels.queue }}. Find it in pg_stat_activity."
      - alert: DelayqQueueNotReady
        expr: max by (queue) (delayq_operator_queue_ready) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} is not Ready. `kubectl describe dq` names the fix."
      - alert: DelayqOperatorDown
        expr: absent(delayq_operator_queues)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Running pods go on, but no queue can be made or changed.
      - alert: DelayqWebhookDown
        expr: absent(delayq_webhook_certificate_expiry_timestamp_seconds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No pod with a delayq.dev annotation can be created.
      - alert: DelayqWebhookCertificateExpiring
        expr: min(delayq_webhook_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The webhook's certificate has not been renewed. See the log of the operator, or of cert-manager.
