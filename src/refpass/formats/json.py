"""One JSON document."""

from collections.abc import Iterator
from contextlib import suppress
from json import JSONDecoder
from typing import Any

from refpass.filters.selection import Selection
from refpass.formats import json_rows
from refpass.formats.checksums import Sink, Source, beginning
from refpass.formats.protocol import Batch, Format, Head, WriteStats
from refpass.values import tables


class Json(Format):
    name = "json"

    def write(self, value: Any, sink: Sink, *, exact: bool) -> WriteStats:
        return json_rows.serialize(value, sink.write, exact=exact)

    def read(self, source: Source, stored_type: str) -> Any:
        return self.fetch(source, stored_type, Selection())

    def write_stream(self, batches: Iterator[Batch], sink: Sink, *, exact: bool) -> WriteStats:
        total = WriteStats(0, [])
        sink.write(b"[")
        for lines in json_rows.stream_to_lines(batches, exact=exact):
            if lines.data:  # JSON text has no line break of its own
                sink.write((b"," if total.rows else b"") + lines.data[:-1].replace(b"\n", b","))
            total = total.plus(lines.stats)
        sink.write(b"]")
        return total

    def fetch(self, source: Source, stored_type: str, selection: Selection) -> Any:
        data = json_rows.parse(source.whole(), has_tags=source.entry.get("tagged", False))
        source.check_rows(tables.count_rows(data))
        return json_rows.restore(data, source, stored_type, selection)

    def read_foreign(self, path: str) -> Iterator[Any]:
        with json_rows.foreign_text(path) as text:
            yield json_rows.parse_foreign(text.read(), path)

    def head(self, source: Source, stored_type: str, rows: int) -> Head:
        data, is_whole = beginning(source)
        if is_whole:
            value = json_rows.parse(data, has_tags=False)
            return Head(json_rows.untagged(value[:rows] if type(value) is list else [value], source), verified=True)
        text, position = data.decode(errors="ignore"), 0
        items: list[Any] = []
        with suppress(ValueError, RecursionError):  # where the text ends
            while text[0] == "[" and len(items) < rows:
                item, position = JSONDecoder().raw_decode(text, position + 1)
                items += [item] if position < len(text) else []
        return Head(json_rows.untagged(items, source) or [text[:200] + "..."], verified=False)


FORMAT = Json()
