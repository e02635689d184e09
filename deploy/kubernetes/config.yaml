# docs/settings.md lists every setting.
kafka:
  bootstrap_servers: kafka:9092
  group_id: stream-blr
  input_topic: sensor-events
  output_topic: sensor-predictions

checkpoint:
  max_state_bytes: 134217728    # per partition; the memory limit must hold every partition that one replica may own

log:
  format: json
