"""Reading Parquet: whole, or only the columns and row groups that a selection needs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from refpass.errors import CorruptData, brief
from refpass.filters.scan import TableScan
from refpass.filters.selection import Selection
from refpass.formats.checksums import BlockReader, Source
from refpass.formats.parquet.footer import ASIDE_KEY, BLOCKS_KEY, NO_LIMITS
from refpass.values import collector, tables
from refpass.values.columns.encoded import EncodedRows, concatenate, layout_of, names_aside
from refpass.values.dtypes.arrow import CONVERSION_ERRORS, value_type
from refpass.values.kinds.protocol import Kind

# Up to this size, one request for everything beats several for the pieces.
_SMALL = 64 * 2**10
# Threads cost more than they save on a file of less than this.
_THREADED = 2**20


class File:
    """A stored file: the columns that every reader sees, and those that are kept aside for refpass."""

    def __init__(self, source: Source, blocks: BlockReader | None, buffer_size: int = 0) -> None:
        self._data, self._buffer_size = blocks or pa.py_buffer(source.whole()), buffer_size
        self.main = _open_blocks(blocks, buffer_size) if blocks else _open(pa.BufferReader(self._data))
        source.check_rows(self.main.metadata.num_rows)
        schema = self.main.schema_arrow
        self.layout = layout_of(schema)
        self.main_names = [name for name in schema.names if name in self.layout["fields"]]
        self._names_aside = {name: str(number) for number, name in enumerate(names_aside(self.layout))}

    @cached_property
    def _aside(self) -> pq.ParquetFile:
        start, stop = map(int, self.main.metadata.metadata[ASIDE_KEY.encode()].split(b":"))
        data = self._data
        window = data.window(start, stop) if isinstance(data, BlockReader) else pa.BufferReader(data[start:stop])
        return _open(window, buffer_size=self._buffer_size)

    def read(self, names: list[str], read: Callable[[pq.ParquetFile, list[int]], pa.Table]) -> pa.Table:
        """These columns as refpass encoded them. `read` gets each file that holds some, and their numbers there."""

        def read_from(file: pq.ParquetFile, own: list[str]) -> pa.Table:
            return read(file, [leaf for leaves in leaves_of(file, own).values() for leaf in leaves])

        aside = {name: self._names_aside[name] for name in names if name in self._names_aside}
        table = read_from(self.main, [name for name in names if name not in aside])
        if not aside:
            return table
        others = read_from(self._aside, list(aside.values()))
        return pa.table({name: others[aside[name]] if name in aside else table[name] for name in names})


def fetch(source: Source, kind: Kind, selection: Selection, *, batched: bool) -> Iterator[EncodedRows]:
    """The selected rows of one file: all at once, or a row group at a time. There is always one result."""
    entry, narrows = source.entry, selection.read.narrows
    blocks = _block_reader(source) if batched or narrows else None
    with _readable(blocks):
        file = File(source, blocks)
        main, metadata, layout = file.main, file.main.metadata, file.layout
        scan = TableScan(selection, layout, kind)

        def statistics(name: str) -> tuple[pa.Array, pa.Array] | None:
            if name not in file.main_names:
                return None
            return bounds(main, value_type(main.schema_arrow.field(name).type), leaves_of(main, [name])[name])

        groups = scan.row_groups(metadata.num_row_groups, statistics)
        sizes = [metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)]
        starts = list(accumulate(sizes, initial=entry.get("first_row", 0)))
    # Arrow's threads must not call back into Python, and parts already have a thread each.
    threads = not blocks and "name" not in entry and entry["size"] > _THREADED
    for batch in [[n] for n in groups] if batched and groups else [groups]:
        with _readable(blocks):
            names = scan.fetched if narrows else list(layout["fields"])
            table = file.read(names, partial(_read_groups, groups=batch, threads=threads))
        rows = EncodedRows(table, layout, concatenate([range(starts[n], starts[n + 1]) for n in batch]))
        yield scan.narrow(rows) if narrows else rows


def _read_groups(file: pq.ParquetFile, leaves: list[int], *, groups: list[int], threads: bool) -> pa.Table:
    if not groups:  # pyarrow 18 cannot read no row groups
        return file.schema_arrow.empty_table()
    return file.reader.read_row_groups(groups, column_indices=leaves, use_threads=threads)


def _block_reader(source: Source) -> BlockReader | None:
    """None for a file that is read whole: it is small, or its blocks have no checksums."""
    return BlockReader(source) if "footer" in source.entry and source.entry["size"] > _SMALL else None


@contextmanager
def _readable(blocks: BlockReader | None = None) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (*CONVERSION_ERRORS, OSError, LookupError) as error:
        if blocks and blocks.failures:
            raise blocks.failures[0] from None
        raise CorruptData(
            f"the file is not the Parquet that its reference says ({brief(error)}). Write it again."
        ) from None


def _open(
    file: pa.BufferReader | BlockReader, metadata: pq.FileMetaData | None = None, buffer_size: int = 0
) -> pq.ParquetFile:
    return pq.ParquetFile(file, metadata=metadata, pre_buffer=False, buffer_size=buffer_size, **NO_LIMITS)


def _open_blocks(blocks: BlockReader, buffer_size: int = 0) -> pq.ParquetFile:
    metadata = _open(pa.BufferReader(blocks.tail)).metadata
    blocks.trust(metadata.metadata[BLOCKS_KEY.encode()])
    return _open(blocks, metadata, buffer_size)


@contextmanager
def opened(source: Source, *, in_full: bool = False) -> Iterator[File]:
    """A file of which only the footer is fetched at first. `in_full` says that all its rows will be read."""
    is_part = "name" in source.entry
    blocks = None if in_full and is_part else _block_reader(source)
    with _readable(blocks):
        yield File(source, blocks, 0 if in_full else _SMALL)


def leaves_of(file: pq.ParquetFile, names: list[str]) -> dict[str, list[int]]:
    """By number, because pyarrow takes the dot in a name as a step into a struct."""
    found: dict[str, list[int]] = {name: [] for name in names}
    for number, path in enumerate(file.reader.column_paths):
        found.get(path[0], []).append(number)
    return found


def bounds(file: pq.ParquetFile, arrow_type: pa.DataType, leaves: list[int]) -> tuple[pa.Array, pa.Array] | None:
    """The lowest and the highest value in each row group."""
    if arrow_type.num_fields or arrow_type in (pa.float16(), pa.null()):
        return None
    groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    known = [s if (s := group.column(leaves[0]).statistics) and s.has_min_max else None for group in groups]
    ends = ("min_raw", "max_raw") if pa.types.is_temporal(arrow_type) else ("min", "max")
    try:
        low, high = (pa.array([s and getattr(s, end) for s in known], arrow_type) for end in ends)
    except CONVERSION_ERRORS:
        return None
    return low, high


@collector.paused()
def decode(pieces: list[EncodedRows], kind: Kind) -> Any:
    with _readable():
        return tables.decode_rows(pieces, kind)
