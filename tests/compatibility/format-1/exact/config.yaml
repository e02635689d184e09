input:
  serial: unit
model:
  degree: 2
  forgetting: 0.99
  kind: exact
