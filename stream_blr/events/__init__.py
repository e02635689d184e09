"""Bytes to events, and results to bytes. No I/O and no clock."""
