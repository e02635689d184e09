"""Bytes to fields and back, for messages and for files as people save them. No I/O, and no clock.

A file passes through text, lines, and for a table records and csv_rows, and comes out as rows;
file_parser ties these together. Each stage is an iterator, and passes on the empty item that means that a pipe has
nothing yet, so that none blocks.
"""
