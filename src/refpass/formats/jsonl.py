"""JSON Lines: one item of a list, or one row of a table, on each line."""

from collections.abc import Iterator
from typing import Any

from refpass.filters.selection import Selection
from refpass.formats import json_rows
from refpass.formats.checksums import Sink, Source, beginning
from refpass.formats.protocol import Batch, Format, Head, WriteStats

BATCH_BYTES = 4 * 2**20


class JsonLines(Format):
    name = "jsonl"

    def write(self, value: Any, sink: Sink, *, exact: bool) -> WriteStats:
        return self.write_batch(json_rows.to_lines(value, exact=exact), sink, exact=exact)

    def read(self, source: Source, stored_type: str) -> Any:
        return self.fetch(source, stored_type, Selection())

    def write_batch(self, batch: Batch, sink: Sink, *, exact: bool) -> WriteStats:
        lines = json_rows.batch_to_lines(batch, exact=exact)
        sink.write(lines.data)
        return lines.stats

    def write_stream(self, batches: Iterator[Batch], sink: Sink, *, exact: bool) -> WriteStats:
        total = WriteStats(0, [])
        for lines in json_rows.stream_to_lines(batches, exact=exact):
            total = total.plus(self.write_batch(lines, sink, exact=exact))
        return total

    def fetch(self, source: Source, stored_type: str, selection: Selection) -> Any:
        items = json_rows.parse_lines(source.whole(), has_tags=source.entry.get("tagged", False))
        source.check_rows(len(items))
        return json_rows.restore(items, source, stored_type, selection)

    def read_batches(self, source: Source, stored_type: str, selection: Selection) -> Iterator[Any]:
        if source.entry["size"] <= BATCH_BYTES:
            yield self.fetch(source, stored_type, selection)
            return
        selection.pieces_differ = True
        with source.spooled() as file:
            source.check_rows(sum(1 for _ in file))
            file.seek(0)
            while lines := file.readlines(BATCH_BYTES):
                items = json_rows.parse_lines(b"".join(lines), has_tags=source.entry.get("tagged", False))
                yield json_rows.restore(items, source, stored_type, selection)

    def read_foreign(self, path: str) -> Iterator[Any]:
        with json_rows.foreign_text(path) as text:
            first_line = 1
            while (lines := text.readlines(BATCH_BYTES)) or first_line == 1:
                numbered = enumerate(map(str.rstrip, lines), first_line)
                yield [json_rows.parse_foreign(line, path, number) for number, line in numbered if line]
                first_line += len(lines) or 1

    def head(self, source: Source, stored_type: str, rows: int) -> Head:
        data, is_whole = beginning(source)
        lines = data.split(b"\n", rows)[:-1]
        return Head(json_rows.untagged(json_rows.parse_lines(b"\n".join(lines), has_tags=False), source), is_whole)


FORMAT = JsonLines()
