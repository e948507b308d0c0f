# Example alert rules for `probe listen --metrics`.
groups:
  - name: pidbox
    rules:
      - alert: PidboxTapBlind
        expr: pidbox_tap_up == 0 or time() - pidbox_updated_timestamp_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The tap cannot see commands, so the other rules are silent."}
      - alert: PidboxTapMissedMessages
        expr: increase(pidbox_gaps_total[15m]) > 0
        labels: {severity: info}
        annotations: {summary: "The tap lost its broker or fell behind."}
      - alert: PidboxWorkerSilent
        expr: pidbox_findings{id="silent-worker", severity="error"} > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "A worker has a mailbox and does not answer. Run probe doctor."}
      - alert: PidboxFanoutWasteful
        expr: sum(rate(pidbox_discarded_total[5m])) > 1000
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Workers spend a tenth of a core on commands meant for others."}
      - alert: PidboxRepliesSlow
        expr: histogram_quantile(0.95, rate(pidbox_reply_latency_seconds_bucket[10m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Replies take longer than the default timeout of celery inspect."}
