"""Rows that were read but are not decoded yet. The parts of a large table are decoded together, as one value."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from refpass.values.columns.encoded import Layout, Positions
from refpass.values.dtypes.arrow import table_of
from refpass.values.kinds.protocol import Kind


class EncodedRows(NamedTuple):
    table: pa.Table
    layout: Layout
    positions: Positions
    # Set if the table lacks some of the columns that were asked for: all of those, in order.
    wanted_labels: Sequence[Hashable] | None = None

    def position_array(self) -> NDArray[np.int64]:
        return _as_array(self.positions)


def decode_rows(pieces: list[EncodedRows], kind: Kind) -> Any:
    """One value from the rows of files that share a layout."""
    first, positions = pieces[0], concatenate([piece.positions for piece in pieces])
    table = pa.concat_tables([piece.table for piece in pieces]) if pieces[1:] else first.table
    if not table.num_columns or not first.layout["fields"]:
        table = table_of([], [], len(positions))
    value = kind.from_plain_arrow(table) if first.layout.get("plain") else kind.decode(table, first.layout, positions)
    return value if first.wanted_labels is None else kind.with_columns(value, first.wanted_labels, len(positions))


def concatenate(runs: Sequence[Positions]) -> Positions:
    """A range where the rows are unbroken, so that a RangeIndex stays one."""
    runs = [run for run in runs if len(run)]
    if not runs:
        return range(0)
    if all(isinstance(run, range) for run in runs) and runs[-1][-1] + 1 - runs[0][0] == sum(map(len, runs)):
        return range(runs[0][0], runs[-1][-1] + 1)
    return np.concatenate(list(map(_as_array, runs)))


def _as_array(positions: Positions) -> NDArray[np.int64]:
    return np.arange(positions.start, positions.stop) if isinstance(positions, range) else positions
