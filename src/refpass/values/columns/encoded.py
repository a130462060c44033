"""A value as Arrow columns of types that Parquet keeps, with a layout that says how to get the value back."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from refpass.errors import about
from refpass.values import classes, tagged_json
from refpass.values.dtypes.arrow import table_of, value_type
from refpass.values.dtypes.numpy import Array

# Both are stored as JSON in a Parquet footer. Each kind of table adds keys of its own.
Layout = dict[str, Any]
ColumnSpec = dict[str, Any]
# Which rows of the stored value were read.
Positions = range | NDArray[np.int64]
LAYOUT_KEY = b"refpass"
_PLACEHOLDER = "__rows__"
# The starts of two kinds of name that no column of a user's has.
_SHOWN, _GAPS = "\0shown ", "\0gaps "


class EncodedColumn(NamedTuple):
    """`data` may also be a NumPy array, or anything with `nbytes` whose slices are Arrow arrays, to save memory."""

    data: pa.Array | Array
    spec: ColumnSpec
    shown: pa.Array | None = None  # what outside readers see in place of `data`
    gaps: pa.Array | None = None  # for each row, which of `spec["markers"]` stands for its missing value

    def with_spec(self, **more: Any) -> "EncodedColumn":
        return self._replace(spec=self.spec | more)


@dataclass
class EncodedTable:
    """`layout["fields"]` has a spec for each column. All kinds share four of its keys:

    label: what the user calls the column, where that is not its name in the file.
    hidden: it is part of every selection, as an index is.
    coded: the stored values are not the user's, so a filter must decode them.
    aside: only Python needs it, so a file keeps it outside its columns.
    """

    rows: int
    layout: Layout = field(default_factory=dict)
    columns: dict[str, pa.Array | Array] = field(default_factory=dict)
    metadata: dict[bytes, bytes] = field(default_factory=dict)
    plain: bool = False  # for outside readers: the file gets no layout

    def __post_init__(self) -> None:
        self.layout["fields"] = {}

    def add(self, name: str, label: Hashable, column: EncodedColumn) -> None:
        spec = column.spec if type(label) is str and label == name else column.spec | {"label": label}
        self.columns[name], self.layout["fields"][name] = column.data, spec
        if column.shown is not None:
            self.columns[_SHOWN + name], self.layout["fields"][name] = column.shown, spec | {"aside": True}
        if column.gaps is not None:
            self.add(_GAPS + name, _GAPS + name, EncodedColumn(column.gaps, {"hidden": True, "aside": True}))

    @cached_property
    def nbytes(self) -> int:
        return sum(data.nbytes for data in self.columns.values())

    @cached_property
    def dictionary_bytes(self) -> int:
        return sum(data.dictionary.nbytes for data in self.columns.values() if isinstance(data, pa.DictionaryArray))

    def complete_columns(self) -> frozenset[str]:
        """The columns that have no missing value, among those for which that is quick to find out."""

        def is_complete(data: Any) -> bool:
            if isinstance(data, np.ndarray):
                return data.flags.c_contiguous and not to_array(data).null_count
            is_arrow = isinstance(data, pa.Array | pa.ChunkedArray)
            return is_arrow and pa.types.is_primitive(data.type) and len(data) > 0 and not data.null_count

        return frozenset(name for name, data in self.columns.items() if is_complete(data))

    def variable_bytes(self, rows: range) -> int:
        """The bytes of these rows in the columns whose cells differ in size."""
        return sum(data[rows.start : rows.stop].nbytes for data in self._variable_columns)

    @cached_property
    def _variable_columns(self) -> list[pa.Array]:
        arrays = [data for data in self.columns.values() if isinstance(data, pa.Array | pa.ChunkedArray)]
        return [
            each for each in arrays if not pa.types.is_primitive(each.type) and not pa.types.is_dictionary(each.type)
        ]

    @cached_property
    def _metadata(self) -> dict[bytes, bytes]:
        with about("the labels or attrs"):
            return {} if self.plain else self.metadata | {LAYOUT_KEY: tagged_json.dumps(self.layout)}

    @property
    def version(self) -> int:
        """The oldest format version that reads it exactly. Any part of the layout may ask for a newer one."""
        text = self._metadata.get(LAYOUT_KEY, b"")
        if names_aside(self.layout) or b'"version":3' in text:
            return 3
        return max(2 if b'"version":2' in text or b'"level_order":' in text else 1, tagged_json.version_of(text))

    def stored_layout(self) -> Layout:
        """The layout as a reader gets it, which shares nothing with the value."""
        return _parse_layout(self._metadata[LAYOUT_KEY])

    def take(self, start: int, stop: int) -> pa.Table:
        arrays = {name: to_array(data[start:stop]) for name, data in self.columns.items()}
        # Parquet has no row count without a column.
        return pa.table(arrays or {_PLACEHOLDER: pa.nulls(min(stop, self.rows) - start)}, metadata=self._metadata)

    def describe(self) -> list[tuple[str, str]]:
        """The schema for the reference: the file's columns, with Arrow's names for their types."""
        names = _names_in_a_file(list(self.columns), self.layout)
        types = {name: value_type(to_array(self.columns[own][:0]).type) for own, name in names.items()}
        return [(name, str(arrow_type).replace("large_", "")) for name, arrow_type in types.items()]


def names_aside(layout: Layout) -> list[str]:
    return [name for name, spec in layout["fields"].items() if spec.get("aside")]


def _names_in_a_file(names: list[str], layout: Layout) -> dict[str, str]:
    aside = set(names_aside(layout))
    return {name: name.removeprefix(_SHOWN) for name in names if name not in aside}


def for_a_file(table: pa.Table, layout: Layout) -> tuple[pa.Table, pa.Table | None]:
    """What `take` gave, as the columns that every reader sees, and those that are kept aside."""
    if not (aside := names_aside(layout)):
        return table, None
    names = _names_in_a_file(table.column_names, layout)
    shown = table.select(list(names)).rename_columns(list(names.values()))
    shown = shown if names else pa.table({_PLACEHOLDER: pa.nulls(table.num_rows)})
    numbered = table.select(aside).rename_columns([str(number) for number in range(len(aside))])
    return shown.replace_schema_metadata(table.schema.metadata), numbered.replace_schema_metadata()


def without_placeholder(table: pa.Table) -> pa.Table:
    """A piece that had no columns needs none of its own once it is joined with others."""
    is_surplus = table.num_columns > 1 and pa.field(_PLACEHOLDER, pa.null()) in table.schema
    return table.drop_columns([_PLACEHOLDER]) if is_surplus else table


def is_internal(name: str, layout: Layout) -> bool:
    """Whether a column is neither one of the user's nor part of an index."""
    return name.startswith("\0") or name == layout.get("shape_column")


def with_gaps(cells: Any, table: pa.Table, layout: Layout, name: str) -> Any:
    """A column's decoded cells, a list or an array, with each missing value marked as it was."""
    if (markers := layout["fields"][name].get("markers")) and _GAPS + name in table.column_names:
        column = table[_GAPS + name]
        codes = (pc.list_flatten(column) if column.type.num_fields else column).to_numpy()
        for row in np.flatnonzero(codes).tolist():
            cells[row] = markers[codes[row]]
    return cells


class EncodedRows(NamedTuple):
    """Rows that were read but are not decoded yet. The parts of a large table are decoded together, as one value."""

    table: pa.Table
    layout: Layout
    positions: Positions
    # Set if the table lacks some of the columns that were asked for: all of those, in order.
    wanted_labels: Sequence[Hashable] | None = None

    def position_array(self) -> NDArray[np.int64]:
        return _as_array(self.positions)


def join_rows(pieces: list[EncodedRows]) -> EncodedRows:
    """The rows of files that share a layout."""
    first, positions = pieces[0], concatenate([piece.positions for piece in pieces])
    table = pa.concat_tables([piece.table for piece in pieces]) if len(pieces) > 1 else first.table
    if not table.num_columns or not first.layout["fields"]:
        table = table_of([], [], len(positions))
    return first._replace(table=table, positions=positions)


def concatenate(runs: Sequence[Positions]) -> Positions:
    """A range where the rows are unbroken, so that a RangeIndex stays one."""
    runs = [run for run in runs if len(run)]
    if not runs:
        return range(0)
    if all(isinstance(run, range) for run in runs):
        span = range(runs[0][0], runs[-1][-1] + 1)
        if len(span) == sum(map(len, runs)):
            return span
    return np.concatenate(list(map(_as_array, runs)))


def _as_array(positions: Positions) -> NDArray[np.int64]:
    return np.arange(positions.start, positions.stop) if isinstance(positions, range) else positions


def to_array(data: pa.Array | Array) -> pa.Array:
    """NaN and NaT become null, as pandas writes them."""
    if not isinstance(data, np.ndarray):
        return data if isinstance(data, pa.Array | pa.ChunkedArray) else data[:]
    if data.dtype.kind == "f" and len(data):  # NumPy finds that there is no NaN faster than Arrow marks each
        data = np.ascontiguousarray(data)
        return pa.array(data, from_pandas=bool(np.isnan(data.min())))
    return pa.array(data, from_pandas=True)


def to_numpy(column: pa.ChunkedArray, dtype: DTypeLike) -> Array:
    """An Arrow column as an array that the consumer may change. Arrow's own buffers are read-only."""
    array = np.empty(len(column), dtype)
    start = 0
    for chunk in column.chunks:
        array[start : start + len(chunk)] = chunk.to_numpy(zero_copy_only=False)
        start += len(chunk)
    return array


def layout_of(schema: pa.Schema) -> Layout:
    text = (schema.metadata or {}).get(LAYOUT_KEY)
    if text is None:
        return {"plain": True, "fields": {name: {} for name in schema.names if name != _PLACEHOLDER}}
    return _parse_layout(text)


def joined_schema(schemas: list[pa.Schema]) -> pa.Schema | None:
    """The schema for one file of all these pieces' rows, or None if they differ in more than their row numbers."""
    layouts = list(map(layout_of, schemas))
    numbers = [range(*bounds) for layout in layouts if (bounds := layout.get("index", {}).get("range"))]
    if numbers := [run for run in numbers if run]:
        unbroken = all(run.start == before.stop for before, run in pairwise(numbers))
        afresh = all(run.start == 0 for run in numbers) and not layouts[0]["index"]["columns"]
        if any(run.step != 1 for run in numbers) or not (unbroken or afresh):
            return None
    for layout in layouts:
        if numbers and "range" in layout["index"]:
            layout["index"]["range"] = [numbers[0].start, numbers[0].start + sum(map(len, numbers)), 1]
        if layout.get("shape"):
            layout["shape"][0] = 0
    texts = set(map(tagged_json.dumps, layouts))
    if len(texts) > 1 or not all(schema.equals(schemas[0]) for schema in schemas):
        return None
    if layouts[0].get("plain"):
        return schemas[0]
    return schemas[0].with_metadata(schemas[0].metadata | {LAYOUT_KEY: texts.pop()})


def label_of(name: str, layout: Layout) -> Any:
    return layout["fields"][name].get("label", name)


def visible(table: pa.Table, layout: Layout) -> list[str]:
    """The names of the table's columns that are the user's own."""
    fields = layout["fields"]
    return [name for name in table.column_names if name in fields and not fields[name].get("hidden")]


def unique_names(labels: Iterable[Hashable]) -> list[str]:
    """A distinct column name for each label. The first label that is fit to be a name keeps it."""
    labels = list(labels)
    taken = {label for label in labels if type(label) is str}
    counts: dict[str, int] = {}
    names: dict[str, None] = {}
    for label in labels:
        text = ".".join(str(part) for part in label if part != "") if type(label) is tuple else str(label)
        name = text = text.replace("\0", " ").encode(errors="replace").decode()
        own_name = label if type(label) is str else None
        while name in names or (name in taken and name != own_name):
            counts[text] = counts.get(text, 0) + 1
            name = f"{text}_{counts[text]}"
        names[name] = None
    return list(names)


def _parse_layout(text: bytes) -> Layout:
    with classes.exactly():
        layout: Layout = tagged_json.loads(text)
    return layout
