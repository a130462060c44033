"""Reading Parquet: whole, or only the columns and row groups that a selection needs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from refpass.errors import CorruptData, brief
from refpass.filters.scan import TableScan
from refpass.filters.selection import Selection
from refpass.formats.checksums import BlockReader, Source
from refpass.formats.parquet.footer import BLOCKS_KEY, NO_LIMITS
from refpass.values import collector, tables
from refpass.values.columns.encoded import EncodedRows, concatenate, layout_of
from refpass.values.dtypes.arrow import CONVERSION_ERRORS, value_type
from refpass.values.kinds.protocol import Kind

# Up to this size, one request for everything beats several for the pieces.
_SMALL = 64 * 2**10
# Threads cost more than they save on a file of less than this.
_THREADED = 2**20


def fetch(source: Source, kind: Kind, selection: Selection, *, batched: bool) -> Iterator[EncodedRows]:
    """The selected rows of one file: all at once, or a row group at a time. There is always one result."""
    entry, narrows = source.entry, selection.read.narrows
    blocks = _block_reader(source) if batched or narrows else None
    with _readable(blocks):
        file = _open_blocks(blocks) if blocks else _open(pa.BufferReader(source.whole()))
        metadata, layout = file.metadata, layout_of(file.schema_arrow)
        source.check_rows(metadata.num_rows)
        scan = TableScan(selection, layout, kind)
        leaves = leaves_of(file, scan.fetched) if narrows else {}
        groups = scan.row_groups(
            metadata.num_row_groups,
            lambda name: bounds(file, value_type(file.schema_arrow.field(name).type), leaves[name]),
        )
        sizes = [metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)]
        starts = list(accumulate(sizes, initial=entry.get("first_row", 0)))
    indices = [leaf for name in scan.fetched for leaf in leaves[name]] if narrows else None
    # Arrow's threads must not call back into Python, and parts already have a thread each.
    threads = not blocks and "name" not in entry and entry["size"] > _THREADED
    for batch in [[n] for n in groups] if batched and groups else [groups]:
        with _readable(blocks):
            if batch:
                table = file.reader.read_row_groups(batch, column_indices=indices, use_threads=threads)
            else:  # pyarrow 18 cannot read no row groups
                table = file.schema_arrow.empty_table()
        rows = EncodedRows(table, layout, concatenate([range(starts[n], starts[n + 1]) for n in batch]))
        yield scan.narrow(rows) if narrows else rows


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
        if blocks and blocks.failure:
            raise blocks.failure from None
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
def opened(source: Source) -> Iterator[pq.ParquetFile]:
    """A file of which only the footer is fetched at first, and then little more than what is read."""
    blocks = _block_reader(source)
    with _readable(blocks):
        file = _open_blocks(blocks, _SMALL) if blocks else _open(pa.BufferReader(source.whole()))
        source.check_rows(file.metadata.num_rows)
        yield file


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


def foreign(path: str) -> Iterator[pa.Table]:
    try:
        with pq.ParquetFile(path) as file:
            for number in range(file.num_row_groups):
                yield file.read_row_group(number)
            if not file.num_row_groups:
                yield file.schema_arrow.empty_table()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        raise CorruptData(
            f"{os.path.basename(path)} is not valid Parquet ({brief(str(error))}). Fix the file."
        ) from None
