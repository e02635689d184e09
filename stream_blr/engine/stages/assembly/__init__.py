"""Makes readings of tags, which each bring one quantity.

`kernel.py` has the rules, `columns.py` turns tags into its numbers and those back into readings, and `table.py` keeps
each sensor's windows. `stage.py` puts them together.
"""
