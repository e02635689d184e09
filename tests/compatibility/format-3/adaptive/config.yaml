channels:
  a:
    unit: ppb
    x: x
    y: y
  b:
    x:
    - x.raw
    y: y
input:
  family: family
  site: site
model:
  fleet_prior: true
  network: true
output:
  periods:
  - 1m
