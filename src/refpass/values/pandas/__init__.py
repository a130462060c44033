"""pandas frames and Series."""

from refpass.values.pandas.columns import decode_cells, order_of
from refpass.values.pandas.convert import from_arrow, from_records, reshape, to_arrow, to_records
from refpass.values.pandas.frames import decode, encode, take
from refpass.values.pandas.joining import join

__all__ = [
    "decode",
    "decode_cells",
    "encode",
    "from_arrow",
    "from_records",
    "join",
    "order_of",
    "reshape",
    "take",
    "to_arrow",
    "to_records",
]
