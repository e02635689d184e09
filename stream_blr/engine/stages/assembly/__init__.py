"""Makes readings of tags, which each bring one quantity.

`model/tag_windows` has the rules, `columns.py` turns tags into its numbers and those back into readings, and
`table.py` keeps each sensor's windows. `clocks.py` follows the fleet's stamps, and `problems.py` words rejections.
`stage.py` puts them all together.
"""
