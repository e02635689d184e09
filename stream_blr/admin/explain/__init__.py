"""`explain`: the equation behind a published value, from the audit records alone.

`sources.py` reads a sensor's records, `finding.py` picks the one that was asked for, `account.py` sums up those before
it, and `words.py` puts that into plain words.
"""
