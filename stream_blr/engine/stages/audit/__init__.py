"""The audit: a record of each change of a calibration, from which every estimate can be worked out again.

`stage.py` decides which records there are, `records.py` words them, and `trails.py` keeps each sensor's place.
"""
