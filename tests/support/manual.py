"""What the docs say, for the tests that hold them to it."""

import re


def table_keys(text):
    """The names in code style in the first column of its tables, without their labels."""
    cells = re.findall(r"^\| (`.*?) \|", text, re.MULTILINE)
    return {name for cell in cells for name in re.findall(r"`([a-z][\w.]*)(?:{[\w,]+})?`", cell)}
