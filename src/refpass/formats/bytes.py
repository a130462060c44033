"""Bytes, verbatim."""

from collections.abc import Iterator
from typing import Any

from refpass.errors import CorruptData
from refpass.formats import Head, Selection, WriteStats
from refpass.formats.checksums import Sink, Source, beginning
from refpass.values import kinds
from refpass.values.matching import select_records


def write(value: bytes, sink: Sink, *, exact: bool) -> WriteStats:
    sink.write(value)
    return WriteStats(kinds.count_rows(value), [])


def read(source: Source, kind: str, selection: Selection, *, batched: bool) -> Iterator[Any]:
    if kind != "bytes":
        raise CorruptData(f"the reference is damaged: a {kind} is not stored as bytes. Write the value again.")
    value = bytes(source.whole())
    source.check_rows(kinds.count_rows(value))
    yield select_records(value, selection.read) if selection.read.narrows else value


def head(source: Source, rows: int) -> Head:
    data, whole = beginning(source)
    return Head([data[:200]], whole)
