"""Files as people save them, turned into the JSON payloads that a topic would carry.

source, lines       bytes from a file or pipe, unpacked, as UTF-8, in lines
header, records     where a CSV table starts, and its rows as cells
numbers, dates      the spellings of one value
timeline            a file's times: what must be settled ahead, and each row's moment
csv_rows, json_*    one payload per data row
row_file            ties these together
"""

from stream_blr.transport.local.files.csv_writer import CsvWriter
from stream_blr.transport.local.files.records import BadRow, Row
from stream_blr.transport.local.files.row_file import RowFile

__all__ = ["BadRow", "CsvWriter", "Row", "RowFile"]
