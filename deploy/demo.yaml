# The settings of the Compose stack, for the devices that `stream-blr demo --feed` simulates.
channels:
  pm25: {x: x, y: y, unit: µg/m³, bounds: [0, null]}
  o3: {x: o3, y: o3_ref, unit: ppb, bounds: [0, null]}
model:
  fleet_prior: true
output:
  periods: [1h]
  tolerance: 3 # gives each sensor a date for its next check
