# docs/runbook.md has an entry for each alert. Fit the ages to how often your sensors report and meet a reference.
# A sensor alert without a `sensor` label is about sensors beyond metrics.max_sensors, which /worst names.
groups:
  - name: stream-blr-sensors
    rules:
      - alert: StreamBlrUncertaintyHigh
        expr: (stream_blr_uncertainty_ratio or stream_blr_unlisted_uncertainty_ratio) > 3
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.sensor "An unlisted sensor" }} needs a reference'
          description: Its epistemic standard deviation is {{ $value | printf "%.1f" }} times its usual error.
          runbook: docs/runbook.md#streamblruncertaintyhigh

      - alert: StreamBlrCoverageLow
        # Misses are three times as common as stated, within 5 to 20 points: under 85% where 95% is stated.
        expr: |
          (
            stream_blr_recent_coverage_ratio and stream_blr_calibration_pairs >= 50
            or stream_blr_unlisted_recent_coverage_ratio
          )
          < ignoring (sensor) group_left
          stream_blr_stated_coverage_ratio - clamp(2 * (1 - stream_blr_stated_coverage_ratio), 0.05, 0.2)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.sensor "An unlisted sensor" }} has intervals that are too narrow'
          description: They held {{ $value | humanizePercentage }} of its recent references.
          runbook: docs/runbook.md#streamblrcoveragelow

      - alert: StreamBlrReferenceStale
        expr: |
          time() - (stream_blr_last_reference_timestamp_seconds or stream_blr_unlisted_last_reference_timestamp_seconds)
          > 30 * 86400
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.sensor "An unlisted sensor" }} has an old calibration'
          description: Its last reference was {{ $value | humanizeDuration }} ago.
          runbook: docs/runbook.md#streamblrreferencestale

      - alert: StreamBlrSensorSilent
        # Readings are not stored, so after a start or a restore each sensor gets the same time to report again.
        expr: |
          time() - (stream_blr_last_reading_timestamp_seconds or stream_blr_unlisted_last_reading_timestamp_seconds) > 7200
          unless on (job, instance)
          (changes(stream_blr_restores_total[2h]) > 0 or time() - stream_blr_process_start_time_seconds < 7200)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.sensor "An unlisted sensor" }} is silent'
          description: Its last known reading was {{ $value | humanizeDuration }} ago.
          runbook: docs/runbook.md#streamblrsensorsilent

  - name: stream-blr-pipeline
    rules:
      - alert: StreamBlrRejections
        # A re-keyed event is counted again where it is learned, so `routed` is left out.
        expr: |
          sum by (job) (rate(stream_blr_events_total{outcome="rejected"}[10m]))
          / sum by (job) (rate(stream_blr_events_total{outcome!~"routed|filtered"}[10m]))
          > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Events are being rejected
          description: "{{ $value | humanizePercentage }} of the events of {{ $labels.job }} cannot be used."
          runbook: docs/runbook.md#streamblrrejections

      - alert: StreamBlrLagGrowing
        expr: |
          sum by (job) (stream_blr_consumer_lag_records) > 10000
          and deriv(sum by (job) (stream_blr_consumer_lag_records)[10m:1m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The daemon is falling behind
          description: "{{ $value | humanize }} records are waiting for {{ $labels.job }}, and the number is rising."
          runbook: docs/runbook.md#streamblrlaggrowing

      - alert: StreamBlrCheckpointStalled
        # An idle daemon commits nothing, so there must also be records waiting, or a loop that has stopped.
        expr: |
          time() - stream_blr_last_checkpoint_timestamp_seconds > 120
          and on (job, instance)
          (stream_blr_consumer_lag_records > 0 or time() - stream_blr_last_poll_timestamp_seconds > 120)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has stopped committing"
          description: No predictions are being published for its partitions.
          runbook: docs/runbook.md#streamblrcheckpointstalled

      - alert: StreamBlrCheckpointsFailing
        # Each failure ends in a restore and a smaller checkpoint, so the replica may look ready and even commit.
        expr: increase(stream_blr_checkpoint_failures_total[10m]) > 4
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} keeps failing to commit"
          description: "{{ $value | humanize }} of its checkpoints failed in 10 minutes."
          runbook: docs/runbook.md#streamblrcheckpointsfailing

      - alert: StreamBlrNotReady
        expr: stream_blr_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is waiting for Kafka"
          description: It cannot reach the broker, find its topics or finish a restore. Its /readyz says which.
          runbook: docs/runbook.md#streamblrnotready

      - alert: StreamBlrDown
        expr: up{job="stream-blr"} == 0 or on () absent(stream_blr_ready)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ or $labels.instance "Every replica" }} is down'
          description: Prometheus gets no metrics from it.
          runbook: docs/runbook.md#streamblrdown
