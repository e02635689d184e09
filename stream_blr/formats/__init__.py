"""Bytes to fields and back, for messages and for files as people save them. No I/O, and no clock."""
