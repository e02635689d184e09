input:
  hold: 60
  long:
    name: tag
    value: value
    within: 0.5s
  serial: serial
  x:
  - raw
  - rh
