"""Bytes, stored as they are."""

from typing import Any

from refpass.errors import CorruptData
from refpass.formats.checksums import Sink, Source, beginning
from refpass.formats.protocol import Format, Head, WriteStats
from refpass.values import tables


class Bytes(Format):
    name = "bytes"

    def write(self, value: bytes, sink: Sink, *, exact: bool) -> WriteStats:
        sink.write(value)
        return WriteStats(tables.count_rows(value), [])

    def read(self, source: Source, stored_type: str) -> Any:
        if stored_type not in ("bytes", "file"):
            raise CorruptData(
                f"the reference is damaged: a {stored_type} is not stored as bytes. Write the value again."
            )
        value = bytes(source.whole())
        source.check_rows(tables.count_rows(value))
        return value

    def head(self, source: Source, stored_type: str, rows: int) -> Head:
        data, is_whole = beginning(source)
        return Head([data[:200]], is_whole)


FORMATS = [Bytes()]
