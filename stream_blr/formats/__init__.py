"""Bytes to fields and back, for messages and for files as people save them. No I/O, and no clock.

A file passes through text, lines, then csv_rows or json_rows, and comes out as rows; file_parser ties these together.
Each stage is an iterator. An empty item means that a pipe has nothing yet, and is passed on, so that no stage blocks.
"""
