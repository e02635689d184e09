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
          summary: '{{ or $labels.sensor "An unlisted sensor" }}{{ with $labels.channel }} ({{ . }}){{ end }} needs a reference'
          description: Its epistemic standard deviation is {{ $value | printf "%.1f" }} times its usual error.
          runbook: docs/runbook.md#streamblruncertaintyhigh

      - alert: StreamBlrCoverageLow
        # Misses are three times as common as stated, within 5 to 20 points: under 85% where 95% is stated.
        expr: |
          (
            stream_blr_recent_coverage_ratio and stream_blr_calibration_pairs >= 50
            or stream_blr_unlisted_recent_coverage_ratio
          )
          < ignoring (sensor, channel) group_left
          stream_blr_stated_coverage_ratio - clamp(2 * (1 - stream_blr_stated_coverage_ratio), 0.05, 0.2)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.sensor "An unlisted sensor" }}{{ with $labels.channel }} ({{ . }}){{ end }} has intervals that are too narrow'
          description: They held {{ $value | humanizePercentage }} of its recent references.
          runbook: docs/runbook.md#streamblrcoveragelow

      - alert: StreamBlrReferenceStale
        # 40 days let a monthly check come a week late.
        expr: |
          time() - (stream_blr_last_reference_timestamp_seconds or stream_blr_unlisted_last_reference_timestamp_seconds)
          > 40 * 86400
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.sensor "An unlisted sensor" }}{{ with $labels.channel }} ({{ . }}){{ end }} has an old calibration'
          description: Its last reference was {{ $value | humanizeDuration }} ago.
          runbook: docs/runbook.md#streamblrreferencestale

      - alert: StreamBlrSensorSilent
        # A sensor is silent after 2 hours by the clock, which also holds when the whole fleet stops, or sooner if the
        # daemon finds it so by its own pace. Readings are not stored, so after a start or a restore each sensor gets
        # the 2 hours to report again.
        expr: |
          (
            time() - (stream_blr_last_reading_timestamp_seconds or stream_blr_unlisted_last_reading_timestamp_seconds) > 7200
            unless on (job, instance)
            (changes(stream_blr_restores_total[2h]) > 0 or time() - stream_blr_process_start_time_seconds < 7200)
          )
          or time() - stream_blr_last_reading_timestamp_seconds
          and ignoring (reason) stream_blr_needs_visit{reason="silent"} == 1
          or time() - stream_blr_unlisted_last_reading_timestamp_seconds
          and ignoring (flag) stream_blr_flagged_sensors{flag="silent"} > 0
          unless ignoring (flag, reason) (
            stream_blr_flagged_sensors{flag="silent"}
            <= ignoring (flag, reason) sum without (sensor) (stream_blr_needs_visit{reason="silent"})
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.sensor "An unlisted sensor" }}{{ with $labels.channel }} ({{ . }}){{ end }} is silent'
          description: Its last known reading was {{ $value | humanizeDuration }} ago.
          runbook: docs/runbook.md#streamblrsensorsilent

      - alert: StreamBlrSensorOverdue
        expr: |
          stream_blr_needs_visit{reason="overdue"} == 1
          or stream_blr_flagged_sensors{flag="overdue"} > 0
          unless ignoring (flag, reason) (
            stream_blr_flagged_sensors{flag="overdue"}
            <= ignoring (flag, reason) sum without (sensor) (stream_blr_needs_visit{reason="overdue"})
          )
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.sensor "An unlisted sensor" }}{{ with $labels.channel }} ({{ . }}){{ end }} is overdue for a check'
          description: The half-width of its interval has passed output.tolerance.
          runbook: docs/runbook.md#streamblrsensoroverdue

      - alert: StreamBlrSensorStuck
        expr: |
          stream_blr_stuck == 1
          or stream_blr_flagged_sensors{flag="stuck"} > ignoring (flag) sum without (sensor) (stream_blr_stuck)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.sensor "An unlisted sensor" }}{{ with $labels.channel }} ({{ . }}){{ end }} is stuck'
          description: Its raw value has stood still for far longer than it ever did.
          runbook: docs/runbook.md#streamblrsensorstuck

      - alert: StreamBlrCalibrationDisputed
        expr: |
          stream_blr_disputed == 1
          or stream_blr_flagged_sensors{flag="disputed"} > ignoring (flag) sum without (sensor) (stream_blr_disputed)
        for: 90m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.sensor "An unlisted sensor" }}{{ with $labels.channel }} ({{ . }}){{ end }} needs a second check'
          description: Its latest check contradicted the calibration, and none has settled it since.
          runbook: docs/runbook.md#streamblrcalibrationdisputed

      - alert: StreamBlrCalibrationUnverified
        expr: |
          stream_blr_unverified == 1 and stream_blr_calibration_pairs > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: '{{ or $labels.sensor "An unlisted sensor" }}{{ with $labels.channel }} ({{ . }}){{ end }} has outrun its checks'
          description: Its last reference is older than the span of time over which it was checked.
          runbook: docs/runbook.md#streamblrcalibrationunverified

  - name: stream-blr-pipeline
    # Several deployments may share a job, so sums go by namespace and consumer group too.
    rules:
      - record: deployment:stream_blr_pairs:increase1h
        expr: |
          sum by (job, namespace, group) (
            (
              increase(stream_blr_events_total{outcome="learned"}[1h])
              + increase(stream_blr_reference_periods_total{outcome="learned"}[1h])
            ) * on (job, instance) group_left (group) stream_blr_build_info
          )

      - alert: StreamBlrReferencesStopped
        # Nothing was learned for 3 hours, where in the last week pairs came in at least 3 hours out of 6.
        expr: |
          max_over_time(deployment:stream_blr_pairs:increase1h[2h]) == 0
          and max_over_time(count_over_time((deployment:stream_blr_pairs:increase1h > 0)[359m:1h])[7d:1h]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} gets no references"
          description: No sensor has learned a pair for 3 hours, where they used to come at least hourly.
          runbook: docs/runbook.md#streamblrreferencesstopped

      - alert: StreamBlrRejections
        # A routed event is counted again where it is learned, so `routed` is left out.
        expr: |
          sum by (job, namespace, group) (
            rate(stream_blr_events_total{outcome="rejected"}[10m])
            * on (job, instance) group_left (group) stream_blr_build_info
          ) / sum by (job, namespace, group) (
            rate(stream_blr_events_total{outcome!~"routed|filtered"}[10m])
            * on (job, instance) group_left (group) stream_blr_build_info
          ) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Events are being rejected
          description: "{{ $value | humanizePercentage }} of the events of {{ $labels.group }} cannot be used."
          runbook: docs/runbook.md#streamblrrejections

      - alert: StreamBlrInputMisread
        # The cause lasts until the settings change, and that takes a restart, which clears the counter.
        expr: stream_blr_ambiguities_total > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} may be misreading its input"
          description: "It has found an ambiguity ({{ $labels.kind }}). Its log names the field and the setting."
          runbook: docs/runbook.md#streamblrinputmisread

      - record: deployment:stream_blr_consumer_lag_records:sum
        expr: |
          sum by (job, namespace, group)
          (stream_blr_consumer_lag_records * on (job, instance) group_left (group) stream_blr_build_info)

      - alert: StreamBlrLagGrowing
        expr: |
          deployment:stream_blr_consumer_lag_records:sum > 10000
          and deriv(deployment:stream_blr_consumer_lag_records:sum[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The daemon is falling behind
          description: "{{ $value | humanize }} records are waiting for {{ $labels.group }}, and the number is rising."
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
