"""Bytes in, bytes out, and an atomic commit. Knows no model."""
