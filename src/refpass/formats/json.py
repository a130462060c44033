"""JSON and JSON Lines. A table is written as its records, and becomes a table again when it is read."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from math import isinf
from typing import Any, NamedTuple, TextIO

import msgspec

from refpass.errors import CorruptData, LossyValue, brief
from refpass.filters.selection import Selection, select_in_memory
from refpass.formats.checksums import Buffer, Sink, Source, beginning
from refpass.formats.protocol import Batch, Format, Head, WriteStats
from refpass.values import classes, collector, kinds, models, plain, tables, tagged_json, walk
from refpass.values.type_names import type_name

BATCH_BYTES = 4 * 2**20
_SCHEMA_SAMPLE = 1000
_TYPE_NAMES = {int: "int64", float: "double", str: "string", bool: "bool", type(None): "null"}
_dump_lines = msgspec.json.Encoder().encode_lines


class Lines(NamedTuple):
    """Rows as JSON Lines. A stream's records are held like this, since a generator may change one after it yields."""

    data: bytes
    stats: WriteStats

    @property
    def rows(self) -> int:
        return self.stats.rows

    def value(self) -> list[Any]:
        return _parse_lines(self.data, has_tags=self.stats.has_tags, row_class=self.stats.row_class)


class Json(Format):
    """One JSON document."""

    name = "json"

    def write(self, value: Any, sink: Sink, *, exact: bool) -> WriteStats:
        return _serialize(value, sink.write, exact=exact)

    def read(self, source: Source, stored_type: str) -> Any:
        return self.fetch(source, stored_type, Selection())

    def write_stream(self, batches: Iterator[Batch], sink: Sink, *, exact: bool) -> WriteStats:
        total = WriteStats(0, [])
        sink.write(b"[")
        for lines in _stream_to_lines(batches, exact=exact):
            if lines.data:  # JSON text has no line break of its own
                sink.write((b"," if total.rows else b"") + lines.data[:-1].replace(b"\n", b","))
            total = total.plus(lines.stats)
        sink.write(b"]")
        return total

    def fetch(self, source: Source, stored_type: str, selection: Selection) -> Any:
        data = _parse_stored(source.whole(), source, stored_type, is_lines=False)
        source.check_rows(tables.count_rows(data))
        return _restore(data, source, stored_type, selection)

    def write_plain(self, sources: list[Source], stored_type: str, sink: Sink) -> None:
        self.write_stream(_plain_lines(self, sources), sink, exact=False)

    def read_foreign(self, path: str, selection: Selection) -> Iterator[Any]:
        with _foreign_text(path) as text:
            yield _parse_foreign(text.read(), path)

    def head(self, source: Source, stored_type: str, rows: int) -> Head:
        data, is_whole = beginning(source)
        if is_whole:
            value = parse(data, has_tags=False)
            return Head(_untagged(value[:rows] if type(value) is list else [value], source), verified=True)
        text, position = data.decode(errors="ignore"), 0
        items: list[Any] = []
        with suppress(ValueError, RecursionError):  # where the text ends
            while text[0] == "[" and len(items) < rows:
                item, position = json.JSONDecoder().raw_decode(text, position + 1)
                items += [item] if position < len(text) else []
        return Head(_untagged(items, source) or [text[:200] + "..."], verified=False)


class JsonLines(Format):
    """One item of a list, or one row of a table, on each line."""

    name = "jsonl"

    def write(self, value: Any, sink: Sink, *, exact: bool) -> WriteStats:
        return self.write_batch(to_lines(value, exact=exact), sink, exact=exact)

    def read(self, source: Source, stored_type: str) -> Any:
        return self.fetch(source, stored_type, Selection())

    def write_batch(self, batch: Batch, sink: Sink, *, exact: bool) -> WriteStats:
        lines = _batch_to_lines(batch, exact=exact)
        sink.write(lines.data)
        return lines.stats

    def write_stream(self, batches: Iterator[Batch], sink: Sink, *, exact: bool) -> WriteStats:
        total = WriteStats(0, [])
        for lines in _stream_to_lines(batches, exact=exact):
            total = total.plus(self.write_batch(lines, sink, exact=exact))
        return total

    def fetch(self, source: Source, stored_type: str, selection: Selection) -> Any:
        items = _parse_stored(source.whole(), source, stored_type, is_lines=True)
        source.check_rows(len(items))
        return _restore(items, source, stored_type, selection)

    def read_batches(self, source: Source, stored_type: str, selection: Selection) -> Iterator[Any]:
        if source.entry["size"] <= BATCH_BYTES:
            yield self.fetch(source, stored_type, selection)
            return
        selection.pieces_differ = True
        with source.spooled() as file:
            source.check_rows(sum(1 for _ in file))
            file.seek(0)
            while lines := file.readlines(BATCH_BYTES):
                items = _parse_stored(b"".join(lines), source, stored_type, is_lines=True)
                yield _restore(items, source, stored_type, selection)

    def write_plain(self, sources: list[Source], stored_type: str, sink: Sink) -> None:
        self.write_stream(_plain_lines(self, sources), sink, exact=False)

    def read_foreign(self, path: str, selection: Selection) -> Iterator[Any]:
        with _foreign_text(path) as text:
            first_line = 1
            while (lines := text.readlines(BATCH_BYTES)) or first_line == 1:
                numbered = enumerate(map(str.rstrip, lines), first_line)
                yield [_parse_foreign(line, path, number) for number, line in numbered if line]
                first_line += len(lines) or 1

    def head(self, source: Source, stored_type: str, rows: int) -> Head:
        data, is_whole = beginning(source)
        lines = data.split(b"\n", rows)[:-1]
        return Head(_untagged(_parse_lines(b"\n".join(lines), has_tags=False), source), is_whole)


FORMATS = [Json(), JsonLines()]


def _plain_lines(format: Format, sources: list[Source]) -> Iterator[Lines]:
    """Decimals are numbers here, since SQL would sort them wrongly as text."""
    for source in sources:
        for items in format.read_batches(source, kinds.RECORDS, Selection()):
            if any(any(map(isinf, level.only(float))) for level in walk.levels(items, strict=False)):
                raise LossyValue("plain JSON has no infinite numbers. Give the producer format='parquet'.")
            yield Lines(_dump_lines(plain.to_json(items, decimals_as_numbers=True)), WriteStats(len(items), []))


@collector.paused()
def _serialize(
    value: Any, write: Callable[[bytes], object], *, exact: bool, is_lines: bool = False, row_class: str | None = None
) -> WriteStats:
    row_class = (tagged_json.row_class_of(value) if row_class is None else row_class) if exact else ""
    labels = []
    if tables.is_table(value):
        kind = tables.kind_of(value)
        value, labels = kind.to_records(value, for_json=True), kind.labels(value)
        kind.from_json_records(value[:100])  # what cannot become this kind of table again must fail now
    pieces: Iterable[tuple[bytes, bool]]
    if exact and is_lines:
        pieces = [tagged_json.serialize(value, _dump_lines, row_class)]
    elif exact:
        pieces = tagged_json.serialize_in_pieces(value, row_class)
    else:
        value = plain.to_json(value)
        try:
            pieces = [((_dump_lines if is_lines else msgspec.json.encode)(value), False)]
        except ValueError as error:
            raise LossyValue(f"the value has no JSON form ({type(error).__name__}). Fix its text first.") from None
    versions = set()  # of the pieces that have tags
    for data, has_tags in pieces:
        write(data)
        versions |= {tagged_json.version_of(data)} if has_tags else set()
    value = models.fields(value) if models.is_model(type(value)) else value
    schema = _describe(value) or [(str(label), "null") for label in labels]
    return WriteStats(tables.count_rows(value), schema, bool(versions), max(versions, default=1), row_class)


def _describe(value: Any) -> list[tuple[str, str]]:
    """The keys of the first records, each with the type of its first value."""
    found: dict[Any, type] = {}
    for record in filter(models.is_record, value[:_SCHEMA_SAMPLE] if type(value) is list else ()):
        for key, cell in models.as_dict(record).items():
            if found.get(key) in (None, type(None)):
                found[key] = type(cell)
    return [(str(key), _TYPE_NAMES.get(cls) or type_name(cls)) for key, cls in found.items()]


def _parse_stored(data: Buffer, source: Source, stored_type: str, *, is_lines: bool) -> Any:
    has_tags, row_class = source.entry.get("tagged", False), source.entry.get("model", "")
    with classes.wanting(classes.Mode.EXACT if kinds.is_table_name(stored_type) else None):
        return parse(data, has_tags=has_tags, row_class=row_class, is_lines=is_lines)


@collector.paused()
def parse(data: Buffer, *, has_tags: bool, row_class: str = "", is_lines: bool = False) -> Any:
    try:
        return tagged_json.parse(data, has_tags=has_tags, row_class=row_class, is_lines=is_lines)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise CorruptData(
            f"the file is not the JSON that its reference says ({brief(error)}). Write it again."
        ) from None


@contextmanager
def _foreign_text(path: str) -> Iterator[TextIO]:
    """JSON text in any of its encodings, with or without a byte order mark, and with any line ends."""
    with open(path, "rb") as file:
        encoding = json.detect_encoding(file.read(4))
    try:
        with open(path, encoding=encoding, newline="\n") as text:
            yield text
    except UnicodeDecodeError as error:
        raise CorruptData(
            f"{os.path.basename(path)} is not {error.encoding} text. Have its tool write UTF-8."
        ) from None


def _parse_foreign(text: str, path: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        where = f"line {first_line + error.lineno - 1:,}, column {error.colno:,}"
        raise CorruptData(
            f"{os.path.basename(path)} is not valid JSON at {where}: {error.msg}. Fix the file."
        ) from None
    except (RecursionError, ValueError) as error:
        raise CorruptData(
            f"{os.path.basename(path)} cannot be read from line {first_line:,} on ({brief(error)})."
        ) from None


def _restore(data: Any, source: Source, stored_type: str, selection: Selection) -> Any:
    """Apply the selection, and turn records back into the kind of table that they came from."""
    is_table = kinds.is_table_name(stored_type)
    if is_table and data and not isinstance(data[0], dict):  # the values of an array
        return select_in_memory(kinds.named(stored_type).from_json_records(data), selection)
    is_empty = not data
    if selection.read.narrows:
        data = selection.of_records(data)
    if not is_table:
        return data
    kind = kinds.named(stored_type)
    labels = selection.labels
    if is_empty and not labels:
        labels = [name for name, _ in source.entry.get("schema", ())]
    return kind.from_json_records(data, [] if kind.is_one_column else labels)


def _untagged(items: list[Any], source: Source) -> list[Any]:
    decoded: list[Any] = tagged_json.decode(items) if source.entry.get("tagged") else items
    return decoded


def to_lines(value: Any, *, exact: bool, row_class: str | None = None) -> Lines:
    """`row_class` is that of the other lines of the file, if there are any."""
    if not tables.has_rows(value):
        raise LossyValue(f"JSON Lines holds a list or a table, not a {tables.type_of(value)}. Use format='json'.")
    pieces: list[bytes] = []
    stats = _serialize(value, pieces.append, exact=exact, is_lines=True, row_class=row_class)
    data = b"".join(pieces)
    if exact and not stats.has_tags and f'"{tagged_json.TAG}"'.encode() in data:
        # These lines may share a file with tagged ones, so what only looks like a tag is escaped.
        escaped = tagged_json.Encoder().encode(_parse_lines(data, has_tags=False))
        return Lines(_dump_lines(escaped), stats._replace(has_tags=True))
    return Lines(data, stats)


def _parse_lines(data: Buffer, *, has_tags: bool, row_class: str = "") -> list[Any]:
    items: list[Any] = parse(data, has_tags=has_tags, row_class=row_class, is_lines=True)
    return items


def _batch_to_lines(batch: Batch, *, exact: bool) -> Lines:
    return batch if isinstance(batch, Lines) else to_lines(batch.value(), exact=exact)


def _stream_to_lines(batches: Iterator[Batch], *, exact: bool) -> Iterator[Lines]:
    """The lines of each piece, for one file."""
    keys: set[str] | None = None
    for batch in batches:
        lines = _batch_to_lines(batch, exact=exact)
        if lines.rows and not isinstance(batch, Lines) and tables.kind_of(batch.value()).is_one_column:
            keys = keys or set(dict(lines.stats.schema))
            if keys != set(dict(lines.stats.schema)):  # a reader could not tell the values from the index
                raise LossyValue("one JSON file cannot hold Series of different names. Give them one name.")
        yield lines
