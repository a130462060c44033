"""JSON Lines: one item of a list, or one row of a table, to a line."""

from collections.abc import Iterator
from typing import Any

import msgspec

from refpass.errors import LossyValue
from refpass.formats import Head, Selection, WriteStats, json
from refpass.formats.checksums import Sink, Source, beginning
from refpass.values import kinds, tagged

BATCH_BYTES = 4 * 2**20
_dump = msgspec.json.Encoder().encode_lines


def write(value: Any, sink: Sink, *, exact: bool) -> WriteStats:
    data, stats = serialize(value, exact=exact)
    sink.write(data)
    return stats


def serialize(value: Any, *, exact: bool) -> tuple[bytes, WriteStats]:
    kind = kinds.kind_of(value)
    if kind not in kinds.TABLES and type(value) is not list:
        raise LossyValue(f"JSON Lines holds a list or a table, not a {kind}. Use format='json'.")
    data, stats = json.serialize(value, _dump, exact=exact)
    if exact and not stats.tagged and f'"{tagged.TAG}"'.encode() in data:
        # These lines may share a file with tagged ones, so what only looks like a tag is escaped.
        return _dump(tagged.Encoder().encode(parse(data, has_tags=False))), stats._replace(tagged=True)
    return data, stats


def parse(data: Any, *, has_tags: bool) -> list[Any]:
    items: list[Any] = json.parse(data, msgspec.json.Decoder().decode_lines, has_tags=has_tags)
    return items


def read(source: Source, kind: str, selection: Selection, *, batched: bool) -> Iterator[Any]:
    has_tags = source.entry.get("tagged", False)
    if not batched or source.entry["size"] <= BATCH_BYTES:
        items = parse(source.whole(), has_tags=has_tags)
        source.check_rows(len(items))
        yield json.finish(items, source, kind, selection)
        return
    selection.pieces_differ = True
    with source.spooled() as file:
        source.check_rows(sum(1 for _ in file))
        file.seek(0)
        while lines := file.readlines(BATCH_BYTES):
            yield json.finish(parse(b"".join(lines), has_tags=has_tags), source, kind, selection)


def head(source: Source, rows: int) -> Head:
    data, whole = beginning(source)
    lines = data.split(b"\n", rows)[:-1]
    return Head(json.for_people(parse(b"\n".join(lines), has_tags=False), source), whole)
