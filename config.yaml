# The values in this file are the defaults: change those that you need. docs/settings.md lists every setting.
# `stream-blr check` tests the settings, and shows how your events are understood.
# An environment variable overrides this file. For model.kind, write STREAM_BLR_MODEL__KIND=exact

kafka:
  bootstrap_servers: localhost:9092
  group_id: stream-blr          # also starts the names of the daemon's own topics, such as stream-blr-rejected
  input_topic: sensor-events
  output_topic: sensor-predictions

# Where to find things in your data. Name a CSV column, or a JSON field with dots for nesting, such as data.pm25.
input:
  # sensor: sensor              # the sensor's name. If not set: the field `sensor`, else the Kafka key, else "default"
  # time: time                  # if not set: the field `time`, else the Kafka timestamp or a file's row number
  x: x                          # what the sensor measured: one field, a list such as [raw, rh], or {name: field}
  y: null                       # the reference. null means the field `y`. Without one, a reading is only predicted
  missing: []                   # values that your devices write for "no data", such as [-200]
  # timezone: UTC               # the zone of times that do not give one, such as Europe/Rome or -05:00

# Use this section if the reference comes apart from the readings, as a monitor's hourly means do.
# docs/references.md explains it.
# reference:
#   topic: reference-values
#   period_seconds: 3600        # the time that one reference value covers
#   stamp: start                # its time marks the `start` or `end` of that period, or the `instant` of a sample

model:
  kind: adaptive                # follows a sensor's drift, and learns its noise from the data. It needs no tuning

# For textbook Bayesian regression, with a fixed prior and a known noise, use this in place of the section above.
# model:
#   kind: exact
#   prior_variance: 1.0         # of each coefficient, before any pair is learned
#   noise_variance: 0.25        # of the scatter between sensor and reference, in the unit of y squared

output:
  coverage: 0.95                # the share of references that should fall between a prediction's `lower` and `upper`

# Where the daemon serves /metrics, /healthz and /readyz.
metrics:
  host: 127.0.0.1               # only this machine can connect
  port: 9108
