"""Real-time sensor calibration with Bayesian linear regression."""
