history:
  pairs: 100
input:
  raw: raw
output:
  audit: true
  thresholds:
  - 20
  tolerance: 2
