"""Gives each feature of `input.delay` the value that it had that long ago. Start at `stage.py`."""
