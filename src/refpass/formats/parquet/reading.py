"""Reading Parquet: whole, or only the columns and row groups that a selection needs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from refpass.errors import CorruptData, brief
from refpass.formats import Head, Selection, collector
from refpass.formats.checksums import BlockReader, Source
from refpass.formats.parquet.writing import BLOCKS_KEY, encode
from refpass.values import cells, kinds
from refpass.values.filtering import Plan
from refpass.values.table import Layout, layout_of

# Up to this size, one request for everything beats several for the pieces.
_SMALL = 64 * 2**10
# Threads cost more than they save on a file of less than this.
_THREADED = 2**20
_HEAD_COLUMNS = 50


class Rows(NamedTuple):
    """Stored rows that are not decoded yet. `positions` says which rows of the value they are."""

    table: Any
    layout: Layout
    positions: Sequence[int]


def read(source: Source, kind: str, selection: Selection, *, batched: bool) -> Iterator[Any]:
    for rows in fetch(source, kind, selection, batched=batched):
        yield decode([rows], kind)


def fetch(source: Source, kind: str, selection: Selection, *, batched: bool = False) -> Iterator[Rows]:
    """The selected rows of one file: all at once, or a row group at a time. There is always one result."""
    entry = source.entry
    in_blocks = (batched or selection.read.narrows) and "footer" in entry and entry["size"] > _SMALL
    blocks = BlockReader(source) if in_blocks else None
    with _readable(blocks):
        file = _open_blocks(blocks) if blocks else _open(pa.BufferReader(source.whole()))
        metadata, layout = file.metadata, layout_of(file.schema_arrow)
        source.check_rows(metadata.num_rows)
        plan = Plan(selection.read, layout, kind)
        selection.meet(plan.names)
        leaves = _leaves(file, plan.fetched) if selection.read.narrows else {}
        groups = plan.row_groups(metadata.num_row_groups, lambda name: _bounds(file, name, leaves[name]))
        sizes = [metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)]
        starts = list(accumulate(sizes, initial=entry.get("first_row", 0)))
    # Arrow's threads must not call back into Python, and parts already have a thread each.
    threads = not blocks and "name" not in entry and entry["size"] > _THREADED
    for batch in [[n] for n in groups] if batched and groups else [groups]:
        with _readable(blocks):
            indices = [leaf for name in plan.fetched for leaf in leaves[name]] if selection.read.narrows else None
            if batch:
                table = file.reader.read_row_groups(batch, column_indices=indices, use_threads=threads)
            else:  # pyarrow 18 cannot read no row groups
                table = file.schema_arrow.empty_table()
        positions = _concatenate([range(starts[n], starts[n + 1]) for n in batch])
        yield (
            _narrow(Rows(table, layout, positions), plan) if selection.read.narrows else Rows(table, layout, positions)
        )


@contextmanager
def _readable(blocks: BlockReader | None = None) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (*cells.REFUSALS, OSError, LookupError) as error:
        if blocks and blocks.failure:
            raise blocks.failure from None
        raise CorruptData(
            f"the file is not the Parquet that its reference says ({brief(error)}). Write it again."
        ) from None


def _open(file: Any, metadata: Any = None, buffer_size: int = 0) -> Any:
    # The defaults refuse the footer of a very wide table, or one with very many categories.
    limits = {"thrift_string_size_limit": 2**31 - 1, "thrift_container_size_limit": 2**31 - 1}
    return pq.ParquetFile(file, metadata=metadata, pre_buffer=False, buffer_size=buffer_size, **limits)


def _open_blocks(blocks: BlockReader, buffer_size: int = 0) -> Any:
    metadata = _open(pa.BufferReader(blocks.tail)).metadata
    blocks.trust(metadata.metadata[BLOCKS_KEY.encode()])
    return _open(blocks, metadata, buffer_size)


def _leaves(file: Any, names: list[str]) -> dict[str, list[int]]:
    """By number, because pyarrow takes the dot in a name as a step into a struct."""
    found: dict[str, list[int]] = {name: [] for name in names}
    for number, path in enumerate(file.reader.column_paths):
        found.get(path[0], []).append(number)
    return found


def _bounds(file: Any, name: str, leaves: list[int]) -> tuple[Any, Any] | None:
    kind = file.schema_arrow.field(name).type
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if kind.num_fields or kind in (pa.float16(), pa.null()):
        return None
    groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    known = [s if (s := group.column(leaves[0]).statistics) and s.has_min_max else None for group in groups]
    ends = ("min_raw", "max_raw") if pa.types.is_temporal(kind) else ("min", "max")
    try:
        low, high = (pa.array([s and getattr(s, end) for s in known], kind) for end in ends)
    except cells.REFUSALS:
        return None
    return low, high


def _concatenate(runs: list[Sequence[int]]) -> Sequence[int]:
    """A range where the rows are unbroken, so that a RangeIndex stays one."""
    runs = [run for run in runs if len(run)]
    if not runs:
        return range(0)
    if all(isinstance(run, range) for run in runs) and runs[-1][-1] + 1 - runs[0][0] == sum(map(len, runs)):
        return range(runs[0][0], runs[-1][-1] + 1)
    positions: Sequence[int] = np.concatenate([_array(run) for run in runs])
    return positions


def _array(run: Sequence[int]) -> Any:
    return np.arange(run.start, run.stop) if isinstance(run, range) else run


def _narrow(rows: Rows, plan: Plan) -> Rows:
    table, positions = rows.table.select(plan.kept), rows.positions
    matching = plan.matching_rows(rows.table)
    if matching is not None and len(matching) < len(positions):
        table, positions = (table.take(matching) if plan.kept else table), _array(positions)[matching]
    return Rows(table, rows.layout, positions)


@collector.paused()
def decode(pieces: list[Rows], kind: str) -> Any:
    """One value from the rows of files that share a layout."""
    layout, positions = pieces[0].layout, _concatenate([piece.positions for piece in pieces])
    with _readable():
        table = pa.concat_tables([piece.table for piece in pieces]) if pieces[1:] else pieces[0].table
        if not table.num_columns or not layout["fields"]:
            table = pa.table({"": pa.nulls(len(positions))}).select([])
        if layout.get("plain"):
            return kinds.restore(table, kind)
        return kinds.module(kind).decode(table, layout, positions, kind)


def select(table: Any, selection: Selection) -> Any:
    """The selection of a table that is already in memory, by the same rules as for a stored one."""
    kind, encoded = kinds.kind_of(table), encode(table, exact=True)
    plan = Plan(selection.read, encoded.layout, kind)
    selection.meet(plan.names)
    return decode([_narrow(Rows(encoded.take(0, encoded.rows), encoded.layout, range(encoded.rows)), plan)], kind)


def head(source: Source, rows: int) -> Head:
    """The first pages of the first columns, as Arrow has them, so that no other library is needed."""
    blocks = BlockReader(source) if "footer" in source.entry and source.entry["size"] > _SMALL else None
    with _readable(blocks):
        file = _open_blocks(blocks, _SMALL) if blocks else _open(pa.BufferReader(source.whole()))
        source.check_rows(file.metadata.num_rows)
        names = list(layout_of(file.schema_arrow)["fields"])[:_HEAD_COLUMNS]
        indices = [leaf for leaves in _leaves(file, names).values() for leaf in leaves]
        groups = range(min(rows, file.metadata.num_row_groups))
        batch = (
            next(file.reader.iter_batches(rows, groups, column_indices=indices, use_threads=False), None)
            if groups
            else None
        )
    if batch is None:
        return Head([], verified=True)
    return Head([{name: _shown(batch[name][row]) for name in names} for row in range(batch.num_rows)], verified=True)


def _shown(cell: Any) -> Any:
    try:
        return cell.as_py()
    except cells.REFUSALS:  # such as a date that Python does not have
        return f"<{cell.type}>"
