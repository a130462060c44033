"""Parquet, tuned for speed, with a checksum for each block in the footer."""

from collections.abc import Iterator, Sequence
from typing import Any

from refpass.filters.selection import Selection
from refpass.formats.checksums import Sink, Source
from refpass.formats.parquet import foreign, header, plain, reading, summary, writing
from refpass.formats.protocol import Batch, ColumnProfile, Format, Head, Part, WriteStats
from refpass.values import kinds
from refpass.values.columns.encoded import EncodedRows


class Parquet(Format):
    name = "parquet"

    def write(self, value: Any, sink: Sink, *, exact: bool) -> WriteStats:
        return writing.write(value, sink, exact=exact)

    def read(self, source: Source, stored_type: str) -> Any:
        return self.assemble([self.fetch(source, stored_type, Selection())], stored_type)

    def keeps_dtypes(self, *, exact: bool) -> bool:
        return exact

    def split(self, value: Any, *, exact: bool, one_file: bool) -> Sequence[Part]:
        return writing.split(writing.encode(value, exact=exact), one_file=one_file)

    def write_stream(self, batches: Iterator[Batch], sink: Sink, *, exact: bool) -> WriteStats:
        return writing.write_stream(batches, sink, exact=exact)

    def header(self, file_columns: list[tuple[Any, ...]]) -> Part | None:
        return header.for_parts(file_columns)

    def fetch(self, source: Source, stored_type: str, selection: Selection) -> EncodedRows:
        return next(reading.fetch(source, kinds.named(stored_type), selection, batched=False))

    def assemble(self, fetched: list[EncodedRows], stored_type: str) -> Any:
        return reading.decode(fetched, kinds.named(stored_type))

    def read_batches(self, source: Source, stored_type: str, selection: Selection) -> Iterator[Any]:
        for rows in reading.fetch(source, kinds.named(stored_type), selection, batched=True):
            yield self.assemble([rows], stored_type)

    def is_plain(self, source: Source) -> bool:
        return plain.is_plain(source)

    def write_plain(self, sources: list[Source], stored_type: str, sink: Sink) -> None:
        plain.write(sources, stored_type, sink)

    def read_foreign(self, path: str, selection: Selection) -> Iterator[Any]:
        return foreign.read(path, selection.read)

    def head(self, source: Source, stored_type: str, rows: int) -> Head:
        return summary.head(source, stored_type, rows)

    def profile(self, source: Source, stored_type: str, columns: int) -> list[ColumnProfile]:
        return summary.profile(source, stored_type, columns)

    def check_rows(self, source: Source, stored_type: str) -> None:
        with reading.opened(source):  # the footer has the count
            pass


FORMATS = [Parquet()]
