"""What refpass needs from a file format."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from refpass.errors import NotATable
from refpass.filters.selection import Selection, select_in_memory
from refpass.formats.checksums import Sink, Source
from refpass.values import kinds, tables


class WriteStats(NamedTuple):
    """What a writer found out about the value."""

    rows: int
    schema: list[tuple[str, str]]
    has_tags: bool = False
    version: int = 1  # the oldest version of refpass' format whose readers get the value exactly
    row_class: str = ""  # the model that the records without a tag are. All pieces of one file have the same.
    file_columns: tuple[Any, ...] = ()  # what other tools see in the file, in a form that the format chooses

    def plus(self, later: "WriteStats") -> "WriteStats":
        """The stats of two pieces together. A column has the first type that is not null."""
        columns = dict(self.schema)
        columns |= {name: text for name, text in later.schema if columns.get(name, "null") == "null"}
        has_tags, version = self.has_tags or later.has_tags, max(self.version, later.version)
        row_class = self.row_class or later.row_class
        return WriteStats(self.rows + later.rows, list(columns.items()), has_tags, version, row_class)


class Batch(Protocol):
    """One piece of a stream."""

    @property
    def rows(self) -> int: ...

    def value(self) -> Any:
        """A table, or a list of records."""


class Head(NamedTuple):
    """The first rows of a file, for people. Only some formats can verify the start of a large file."""

    rows: list[Any]
    verified: bool
    column_count: int = 0  # in the file, if the rows may hold only some of the columns
    index_columns: Sequence[str] = ()  # the columns that are the table's index
    shape: Sequence[int] | None = None  # if the value is an array


class ColumnProfile(NamedTuple):
    """What a file says about a column without its data being read. None means that it does not say."""

    name: str
    type: str
    missing: int | None = None
    minimum: Any = None
    maximum: Any = None


# Writes one file of a value.
Part = Callable[[Sink], WriteStats]


class Format(Protocol):
    """A way to turn values into bytes and back. Subclass this, write `write` and `read`, and call `formats.register`.

    The other methods work for any format. Override them to be faster, or to need less memory.
    tests/formats/test_format_conformance.py holds each format to what is said here.
    """

    name: str
    """A short word, such as "parquet". References hold it."""
    rows_per_part: int | None = None
    """If set, a larger table or list is written as several files, on threads."""

    def write(self, value: Any, sink: Sink, *, exact: bool) -> WriteStats:
        """Write the value, or raise LossyValue. Without `exact`, write what outside readers expect."""

    def read(self, source: Source, stored_type: str) -> Any:
        """The whole value, as the type that the reference names. Call `source.check_rows` with what was found."""

    def keeps_dtypes(self, *, exact: bool) -> bool:
        """Whether a table comes back with its dtypes, and not only with its values."""
        return False

    def split(self, value: Any, *, exact: bool, one_file: bool) -> Sequence[Part]:
        """The files to write for a value. There is at least one."""
        step = self.rows_per_part
        if one_file or not step or not tables.has_rows(value):
            return [partial(self.write, value, exact=exact)]
        rows = tables.count_rows(value)
        pieces = [tables.take(value, start, min(start + step, rows)) for start in range(0, rows or 1, step)]
        return [partial(self.write, piece, exact=exact) for piece in pieces]

    def write_batch(self, batch: Batch, sink: Sink, *, exact: bool) -> WriteStats:
        """Write one piece of a stream as a file of its own."""
        return self.write(batch.value(), sink, exact=exact)

    def write_stream(self, batches: Iterator[Batch], sink: Sink, *, exact: bool) -> WriteStats:
        """Write all pieces of a stream as one file. There is at least one piece, and all are of one kind."""
        pieces = [tables.snapshot(batch.value()) for batch in batches]
        return self.write(tables.join(pieces, tables.kind_of(pieces[0])), sink, exact=exact)

    def header(self, file_columns: list[tuple[Any, ...]]) -> Part | None:
        """A file to sort before a value's parts, if other tools would misread the folder without one."""
        return None

    def fetch(self, source: Source, stored_type: str, selection: Selection) -> Any:
        """The selected columns and rows of one file, in any form that `assemble` takes. This runs on a thread."""
        return select_in_memory(self.read(source, stored_type), selection)

    def assemble(self, fetched: list[Any], stored_type: str) -> Any:
        """One value from what `fetch` gave for each of the files that `split` made."""
        return fetched[0] if len(fetched) == 1 else tables.join(fetched, kinds.named(stored_type))

    def read_batches(self, source: Source, stored_type: str, selection: Selection) -> Iterator[Any]:
        """The selected columns and rows of one file, a piece at a time. There is at least one piece."""
        yield self.assemble([self.fetch(source, stored_type, selection)], stored_type)

    def is_plain(self, source: Source) -> bool:
        """Whether any other tool reads the right values from this file as it is."""
        return not source.entry.get("tagged")

    def write_plain(self, sources: list[Source], stored_type: str, sink: Sink) -> None:
        """The rows of these files as one that is plain."""
        pieces = [self.read(source, stored_type) for source in sources]
        self.write(tables.join(pieces, kinds.named(stored_type)), sink, exact=False)

    def read_foreign(self, path: str, selection: Selection) -> Iterator[Any]:
        """A local file that another tool wrote, a piece at a time. There is at least one, not yet narrowed."""
        raise NotATable(f"a {self.name} file from another tool cannot be read as data. Take it as a Path.")

    def head(self, source: Source, stored_type: str, rows: int) -> Head:
        value = self.read(source, stored_type)
        return Head(tables.to_list(tables.take(value, 0, rows)) if tables.has_rows(value) else [value], verified=True)

    def profile(self, source: Source, stored_type: str, columns: int) -> list[ColumnProfile] | None:
        """The statistics of up to this many columns of one file, or None if the format stores none."""
        return None

    def check_rows(self, source: Source, stored_type: str) -> None:
        """Raise CorruptData unless the file has as many rows as its reference says."""
        for _ in self.read_batches(source, stored_type, Selection()):
            pass
