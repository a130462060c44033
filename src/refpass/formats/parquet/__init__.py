"""Parquet, tuned for speed, with a checksum for each block in the footer."""

from refpass.formats.parquet.pieces import write_pieces
from refpass.formats.parquet.reading import decode, fetch, head, read, select
from refpass.formats.parquet.writing import encode, rows_per_part, write, write_rows

__all__ = [
    "decode",
    "encode",
    "fetch",
    "head",
    "read",
    "rows_per_part",
    "select",
    "write",
    "write_pieces",
    "write_rows",
]
