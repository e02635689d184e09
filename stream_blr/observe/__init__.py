"""Metrics, health, logs and reports. Reads snapshots, and never blocks the loop."""
