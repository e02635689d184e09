model:
  kind: adaptive
