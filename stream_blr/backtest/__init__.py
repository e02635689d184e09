"""Replaying a file: its references, hidden windows, scores and the report."""
