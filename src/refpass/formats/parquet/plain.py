"""One plain Parquet file of a table that is in parts, or that an earlier release wrote."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from refpass.errors import LossyValue, brief
from refpass.formats.checksums import Sink, Source
from refpass.formats.parquet import reading, writing
from refpass.values import kinds
from refpass.values.columns import ordinary
from refpass.values.columns.encoded import LAYOUT_KEY, ColumnSpec, Layout, label_of, without_placeholder
from refpass.values.spool import Spool

_COMMON_CODECS = {"UNCOMPRESSED", "SNAPPY", "ZSTD"}


def is_plain(source: Source) -> bool:
    with reading.opened(source) as file:
        fields = file.layout["fields"]
        needs_work = any(_is_surplus(name, file.layout) or _is_unreadable(fields[name]) for name in file.main_names)
        return not needs_work and _has_common_encodings(file.main)


def _has_common_encodings(file: pq.ParquetFile) -> bool:
    group = file.metadata.row_group(0) if file.metadata.num_row_groups else None
    chunks = map(group.column, range(group.num_columns)) if group else ()
    return all(each.compression in _COMMON_CODECS and "DELTA" not in str(each.encodings) for each in chunks)


def _is_surplus(name: str, layout: Layout) -> bool:
    """Before format version 3, an unnamed index and the keys of records were columns."""
    is_unnamed_index = layout["fields"][name].get("hidden") and label_of(name, layout) is None
    return bool(is_unnamed_index) or name == layout.get("shape_column")


def _is_unreadable(spec: ColumnSpec) -> bool:
    """Whether an outside reader would see tagged JSON or raw memory."""
    is_json = spec.get("entries", spec).get("cells") == "json"
    return bool(is_json or spec.get("raw")) and not spec.get("aside")


def write(sources: list[Source], stored_type: str, sink: Sink) -> None:
    with tempfile.TemporaryDirectory(prefix="refpass-") as folder:
        spool, layouts = Spool(Path(folder)), []
        for source in sources:
            with reading.opened(source, in_full=True) as file:
                layouts.append(file.layout)
                for table in _row_groups(file.main, file.main_names, file.layout):
                    spool.add(_decoded(table, file.layout, stored_type))
        _refuse_mixed_periods(layouts)
        writing.write_tables(map(without_placeholder, spool.drain()), sink)


def _row_groups(file: pq.ParquetFile, names: list[str], layout: Layout) -> Iterator[pa.Table]:
    surplus = [name for name in names if _is_surplus(name, layout)]
    dropped_keys = (LAYOUT_KEY, b"pandas") if surplus else (LAYOUT_KEY,)
    metadata = {key: each for key, each in (file.schema_arrow.metadata or {}).items() if key not in dropped_keys}
    groups = range(file.num_row_groups)
    for table in map(file.read_row_group, groups) if groups else [file.schema_arrow.empty_table()]:
        yield table.drop_columns(surplus).replace_schema_metadata(metadata)


def _refuse_mixed_periods(layouts: list[Layout]) -> None:
    """A period is stored as a number, and a file says only once what that counts."""
    frequencies: dict[str, object] = {}
    for layout in layouts:
        for name, spec in layout["fields"].items():
            family, *details = spec.get("dtype") or [None]
            if family == "period" and frequencies.setdefault(name, details) != details:
                raise LossyValue(
                    f"column {brief(label_of(name, layout))} has periods of several lengths, which no plain file can "
                    "hold. Convert them with .dt.to_timestamp() in the producer, or take the argument as pandas."
                )


def _decoded(table: pa.Table, layout: Layout, stored_type: str) -> pa.Table:
    for number, name in enumerate(table.column_names):
        if _is_unreadable(layout["fields"].get(name, {})):
            column = ordinary.column(kinds.named(stored_type).decode_cells(table[name], layout, name))
            if column is None:
                raise LossyValue(
                    f"column {brief(label_of(name, layout))} has no single type, so no plain file can hold it. "
                    "Give the column one type in the producer, or take the argument as pandas or as records."
                )
            table = table.set_column(number, name, column)
    return table
