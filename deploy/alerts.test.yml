# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: an error fires, and ends as soon as it reads 0
    interval: 1m
    input_series:
      - series: pidbox_finding_active{id="silent-worker", severity="error", subject="w@a"}
        values: 1x4 0x4
    alert_rule_test:
      - {eval_time: 1m, alertname: PidboxError}
      - eval_time: 4m
        alertname: PidboxError
        exp_alerts: &silent
          - exp_labels: {id: silent-worker, severity: critical, subject: w@a}
            exp_annotations: {summary: "silent-worker: w@a. Run probe doctor."}
      - {eval_time: 5m, alertname: PidboxError}

  - name: the probe's death clears no alert, and raises its own
    interval: 1m
    input_series:
      - series: pidbox_finding_active{id="silent-worker", severity="error", subject="w@a"}
        values: 1x4 stale
      - series: up{job="pidbox-probe"}
        values: 1x4 0x20
    alert_rule_test:
      - {eval_time: 15m, alertname: PidboxError, exp_alerts: *silent}
      - eval_time: 11m
        alertname: PidboxProbeDown
        exp_alerts:
          - exp_labels: {job: pidbox-probe, severity: warning}
            exp_annotations: {summary: "The probe does not answer, so no new finding can be raised."}

  - name: a warning of any id fires, and an info does not
    interval: 1m
    input_series:
      - series: pidbox_finding_active{id="any", severity="warning", subject="q"}
        values: 1x20
      - series: pidbox_finding_active{id="state-change", severity="info", subject="revoke"}
        values: 1x20
    alert_rule_test:
      - {eval_time: 20m, alertname: PidboxError}
      - eval_time: 20m
        alertname: PidboxWarning
        exp_alerts:
          - exp_labels: {id: any, severity: warning, subject: q}
            exp_annotations: {summary: "any: q. The probe's log has the evidence."}

  - name: a fleet that has gone fires, and one that was never known does not
    interval: 1m
    input_series:
      - {series: 'pidbox_workers{instance="gone"}', values: 3x2 0x10}
      - {series: 'pidbox_workers{instance="quiet"}', values: 0x12}
    alert_rule_test:
      - eval_time: 10m
        alertname: PidboxNoWorkers
        exp_alerts:
          - exp_labels: {instance: gone, severity: critical}
            exp_annotations: {summary: "Every worker has gone."}

  - name: a lost broker, and visits that fail, are blindness
    interval: 1m
    input_series:
      - {series: 'pidbox_tap_up{instance="lost"}', values: 0x15}
      - {series: 'pidbox_updated_timestamp_seconds{instance="failing"}', values: 0x15}
      - {series: 'pidbox_updated_timestamp_seconds{instance="well"}', values: 0+60x15}
      - {series: 'pidbox_gaps_total{instance="lost"}', values: 0 1x14}
    alert_rule_test:
      - eval_time: 12m
        alertname: PidboxTapBlind
        exp_alerts:
          - exp_labels: {instance: lost, severity: warning}
            exp_annotations: &blind
              summary: "The probe cannot see the fleet, so its findings stand still."
          - exp_labels: {instance: failing, severity: warning}
            exp_annotations: *blind
      - eval_time: 12m
        alertname: PidboxTapMissedMessages
        exp_alerts:
          - exp_labels: {instance: lost, severity: info}
            exp_annotations: {summary: "The tap lost its broker or fell behind."}

  - name: slow replies
    interval: 1m
    input_series:
      - {series: 'pidbox_reply_latency_seconds_bucket{le="1.0"}', values: 0+1x20}
      - {series: 'pidbox_reply_latency_seconds_bucket{le="2.5"}', values: 0+10x20}
      - {series: 'pidbox_reply_latency_seconds_bucket{le="+Inf"}', values: 0+10x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: PidboxRepliesSlow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Replies take longer than the default timeout of celery inspect."
