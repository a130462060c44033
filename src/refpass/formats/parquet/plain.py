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
        spool = Spool(Path(folder))
        for source in sources:
            for table in _row_groups(source, stored_type):
                spool.add(table)
        writing.write_tables(map(without_placeholder, spool.drain()), sink)


def _row_groups(source: Source, stored_type: str) -> Iterator[pa.Table]:
    with reading.opened(source, in_full=True) as file:
        groups = range(file.main.num_row_groups)
        tables = map(file.main.read_row_group, groups) if groups else [file.main.schema_arrow.empty_table()]
        for table in tables:
            surplus = [name for name in file.main_names if _is_surplus(name, file.layout)]
            dropped_keys = (LAYOUT_KEY, b"pandas") if surplus else (LAYOUT_KEY,)
            metadata = {k: v for k, v in (file.main.schema_arrow.metadata or {}).items() if k not in dropped_keys}
            yield _decoded(table.drop_columns(surplus), file.layout, stored_type).replace_schema_metadata(metadata)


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
