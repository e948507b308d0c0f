# Prometheus rules for `probe serve`.
# They take the scrape job to be named pidbox-probe. alerts.test.yml tests them.
groups:
  - name: pidbox
    rules:
      # A finding that clears reads 0. One whose probe has died has no sample at all, and
      # last_over_time keeps its alert on until the probe is back.
      - alert: PidboxError
        expr: last_over_time(pidbox_finding_active{severity="error"}[15m]) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.id }}: {{ $labels.subject }}. Run probe doctor."
      - alert: PidboxWarning
        expr: last_over_time(pidbox_finding_active{severity="warning"}[15m]) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.id }}: {{ $labels.subject }}. The probe's log has the evidence."
      # With --passive, it does not know a worker that sends no heartbeats, so it must have known some.
      - alert: PidboxNoWorkers
        expr: pidbox_workers == 0 and max_over_time(pidbox_workers[1d]) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Every worker has gone."}
      - alert: PidboxProbeDown
        expr: up{job="pidbox-probe"} == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The probe does not answer, so no new finding can be raised."}
      - alert: PidboxTapBlind
        expr: pidbox_tap_up == 0 or time() - pidbox_updated_timestamp_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The probe cannot see the fleet, so its findings stand still."}
      - alert: PidboxTapMissedMessages
        expr: increase(pidbox_gaps_total[15m]) > 0
        labels: {severity: info}
        annotations: {summary: "The tap lost its broker or fell behind."}
      - alert: PidboxRepliesSlow
        expr: histogram_quantile(0.95, rate(pidbox_reply_latency_seconds_bucket[10m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Replies take longer than the default timeout of celery inspect."}
