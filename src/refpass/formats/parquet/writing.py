"""Writing Parquet, with encodings chosen from a sample of each column."""

import logging
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from refpass.errors import LossyValue, brief, spooling
from refpass.formats.checksums import Sink, temporary_file
from refpass.formats.parquet import footer, reading
from refpass.formats.protocol import Batch, Part, WriteStats
from refpass.values import collector, tables
from refpass.values.columns.arrow import encode_column
from refpass.values.columns.encoded import (
    EncodedColumn,
    EncodedRows,
    EncodedTable,
    Layout,
    for_a_file,
    joined_schema,
    layout_of,
    unique_names,
)
from refpass.values.dtypes.arrow import in_microseconds

_PART_BYTES = 8 * 2**20
_CHUNK_BYTES = 128 * 2**10
_DICTIONARY_SHARE = 16
_GROUP_ROWS = 2**17
# Readers stop at 100 levels of a Parquet schema, of which a list takes two.
_MAX_TYPE_DEPTH = 48
_MAX_GROUP_ROWS = 2**26  # pyarrow would cut a longer one
_SAMPLE = 2048
_WORTH_COMPRESSING = 0.7
# pyarrow's defaults change. fastparquet misreads lists in newer pages, and an index's offsets would not fit `_Aside`.
_PORTABLE = {"version": "2.6", "data_page_version": "1.0", "write_page_index": False}


@collector.paused()
def encode(value: Any, *, exact: bool) -> EncodedTable:
    kind = tables.kind_of(value)
    if exact:
        return kind.encode(value)
    table = kind.to_arrow(value, exact=False)
    encoded = EncodedTable(table.num_rows, plain=True)
    for name, column in zip(unique_names(table.column_names), table.columns, strict=True):
        data = encode_column(_for_outside_readers(column)).data
        encoded.add(name, name, EncodedColumn(_in_microseconds(data, name), {}))
    return encoded


def _for_outside_readers(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """They expect null in place of NaN."""
    return pc.if_else(pc.is_nan(column), None, column) if column.type in (pa.float32(), pa.float64()) else column


def _in_microseconds(column: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    """Spark refuses a file with nanoseconds. Parquet has no durations, so readers see their bare number."""
    target = in_microseconds(column.type)
    try:
        return column if target == column.type else column.cast(target)
    except pa.ArrowInvalid:
        if "[ns" not in str(column.type):
            raise LossyValue(
                f"column {brief(name)} is too long a time for microseconds. Cast it to an integer."
            ) from None
        logging.getLogger("refpass").warning("With exact=False, the nanoseconds of column %r are dropped.", name)
        return column.cast(target, safe=False)


def cut(encoded: EncodedTable, rows: range) -> list[range]:
    """Runs of about 8 MB, at least one. They are larger if each must repeat many columns or categories."""
    target = max(_PART_BYTES, _CHUNK_BYTES * len(encoded.columns), _DICTIONARY_SHARE * encoded.dictionary_bytes)
    count = -(-encoded.nbytes * len(rows) // (target * max(1, encoded.rows)))
    step = max(1, -(-len(rows) // max(1, count)))
    pending, found = [rows[start : start + step] for start in range(0, len(rows), step)][::-1], []
    while pending:  # a few huge rows would make one run huge
        run = pending.pop()
        if count > 1 and len(run) > 1 and encoded.variable_bytes(run) > 2 * target:
            pending += [run[len(run) // 2 :], run[: len(run) // 2]]
        else:
            found.append(run)
    return found or [rows]


def write(value: Any, sink: Sink, *, exact: bool) -> WriteStats:
    encoded = encode(value, exact=exact)
    return write_rows(encoded, range(encoded.rows), sink)


def write_stream(batches: Iterator[Batch], sink: Sink, *, exact: bool) -> WriteStats:
    """A file has one schema, which only the last piece settles, so the pieces wait on disk."""
    with temporary_file() as spool:
        schemas, total = [], WriteStats(0, [])
        for batch in batches:
            piece = batch.value()
            kind, encoded = tables.kind_of(piece), encode(piece, exact=exact)
            table = encoded.take(0, encoded.rows)
            with spooling(), pa.ipc.new_stream(spool, table.schema) as stream:
                stream.write_table(table)
            schemas.append(table.schema)
            total = total.plus(stats_of(encoded, encoded.rows))
        with spooling():
            spool.seek(0)
        spooled = (pa.ipc.open_stream(spool).read_all() for _ in schemas)
        if (schema := joined_schema(schemas)) is not None:
            write_tables((table.replace_schema_metadata(schema.metadata) for table in spooled), sink, layout_of(schema))
            return total
        rows = (EncodedRows(table, layout_of(table.schema), range(table.num_rows)) for table in spooled)
        return write(tables.join([reading.decode([each], kind) for each in rows], kind), sink, exact=exact)


def split(encoded: EncodedTable, *, one_file: bool) -> list[Part]:
    runs = [range(encoded.rows)] if one_file else cut(encoded, range(encoded.rows))
    # Parquet writes and reads a required column faster. Files for other tools must have one schema on every day.
    required = encoded.complete_columns() if len(runs) > 1 and not encoded.plain else frozenset()
    return [partial(write_rows, encoded, run, required=required) for run in runs]


@collector.paused()
def write_rows(encoded: EncodedTable, rows: range, sink: Sink, required: frozenset[str] = frozenset()) -> WriteStats:
    pieces = (encoded.take(run.start, run.stop) for run in cut(encoded, rows))
    schema = write_tables((_with_required(table, required) for table in pieces), sink, encoded.layout)
    return stats_of(encoded, len(rows))._replace(file_columns=tuple(zip(schema.names, schema.types, strict=True)))


def _with_required(table: pa.Table, required: frozenset[str]) -> pa.Table:
    if not required:
        return table
    fields = [field.with_nullable(field.name not in required) for field in table.schema]
    return table.cast(pa.schema(fields, table.schema.metadata))


def stats_of(encoded: EncodedTable, rows: int) -> WriteStats:
    return WriteStats(rows, encoded.describe(), version=encoded.version)


def write_tables(pieces: Iterable[pa.Table], sink: Sink, layout: Layout | None = None) -> pa.Schema:
    """Write tables of one schema, at least one, as one file. Returns the schema that other tools see.

    What the layout keeps aside is a second Parquet file with the same row groups. It lies between the last row group
    and the footer, where no other reader looks, and where the checksums of the blocks cover it.
    """
    groups = (for_a_file(group, layout or {"fields": {}}) for table in pieces for group in _row_groups(table))
    sink.start_blocks()
    try:
        first = next(groups)
        _refuse_deep_types(first[0].schema)
        output = footer.Output(sink)
        with (
            pq.ParquetWriter(output.file, first[0].schema, **_PORTABLE, **_tuning(first[0])) as writer,
            closing(_Aside()) as aside,
        ):
            for shown, others in chain([first], groups):
                writer.write_table(shown, row_group_size=max(shown.num_rows, 1))
                if others is not None:
                    aside.add(others)
            keys = aside.write_to(sink)
            output.close_with(writer, keys | {footer.BLOCKS_KEY: sink.end_blocks()})
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowCapacityError) as error:
        raise LossyValue(f"Parquet cannot hold this table ({brief(str(error), 200)}). Cast that column.") from None
    return first[0].schema


def _refuse_deep_types(schema: pa.Schema) -> None:
    """Arrow writes a file of any depth, and then refuses to read it."""
    for column in schema:
        level = [column.type]
        for _ in range(_MAX_TYPE_DEPTH + 1):
            level = [getattr(each, "storage_type", each) for each in level]
            if not (level := [each.field(number).type for each in level for number in range(each.num_fields)]):
                break
        else:
            raise LossyValue(
                f"column {brief(column.name)} is nested more than {_MAX_TYPE_DEPTH} levels deep, "
                "which Parquet's readers refuse. Flatten it."
            )


def _row_groups(table: pa.Table) -> list[pa.Table]:
    """Each repeats a column's dictionary, so a large one makes them longer."""
    entries = [len(c.chunk(0).dictionary) for c in table.columns if pa.types.is_dictionary(c.type) and c.num_chunks]
    count = -(-table.num_rows // min(max(_GROUP_ROWS, 8 * max(entries, default=0)), _MAX_GROUP_ROWS))
    if count < 2:
        return [table]
    step = -(-table.num_rows // count)
    return [table.slice(start, step) for start in range(0, table.num_rows, step)]


class _Aside:
    """The columns that only refpass reads, until the others are written."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_PART_BYTES)  # noqa: SIM115
        self._writer: pq.ParquetWriter | None = None

    def add(self, table: pa.Table) -> None:
        with spooling():
            if self._writer is None:
                deltas = {field.name: "DELTA_BINARY_PACKED" for field in table.schema if field.type == pa.int64()}
                others = [name for name in table.column_names if name not in deltas]
                options = {"use_dictionary": others, "column_encoding": deltas or None}
                self._writer = pq.ParquetWriter(self._file, table.schema, **options)
            self._writer.write_table(table, row_group_size=max(table.num_rows, 1))

    def write_to(self, sink: Sink) -> dict[str, str]:
        """Returns the footer's key that says where they are."""
        if self._writer is None:
            return {}
        with spooling():
            self._writer.close()
            self._file.seek(0)
        start = sink.tell()
        shutil.copyfileobj(self._file, sink, 2**20)
        return {footer.ASIDE_KEY: f"{start}:{sink.tell()}"}

    def close(self) -> None:
        with closing(self._file), suppress(OSError):
            if self._writer is not None:
                self._writer.close()


def _tuning(table: pa.Table) -> dict[str, Any]:
    """Only what every reader supports. A dictionary of distinct values, or compressed noise, would only take time."""
    if table.num_rows < 2 * _SAMPLE and table.nbytes < 2**20:
        return {"compression": "snappy"}
    dictionaries, codecs = [], {}
    for name, column in zip(table.column_names, table.slice(table.num_rows // 3, _SAMPLE).columns, strict=True):
        for path, leaf in _leaves(name, column.combine_chunks()):
            is_dictionary = _repeats(leaf)
            dictionaries += [path] if is_dictionary else []
            codecs[path] = "none" if not is_dictionary and _hardly_shrinks(leaf) else "snappy"
    return {"use_dictionary": dictionaries, "compression": codecs}


def _leaves(path: str, array: pa.Array) -> list[tuple[str, pa.Array]]:
    """The values of each Parquet column in `array`, under the path by which the writer knows it."""
    kind = array.type
    if pa.types.is_map(kind):
        return _leaves(f"{path}.key_value.key", array.keys) + _leaves(f"{path}.key_value.value", array.items)
    if pa.types.is_struct(kind):
        members = zip(kind, array.flatten(), strict=True)
        return [leaf for field, member in members for leaf in _leaves(f"{path}.{field.name}", member)]
    return _leaves(f"{path}.list.element", array.flatten()) if kind.num_fields else [(path, array[:_SAMPLE])]


def _repeats(sample: pa.Array) -> bool:
    if pa.types.is_dictionary(sample.type):
        return True
    return sample.type != pa.float16() and len(sample.unique()) <= 0.9 * len(sample)


def _hardly_shrinks(sample: pa.Array) -> bool:
    """Snappy is slowest on numbers that leave it only a few bytes each to save."""
    if not pa.types.is_primitive(sample.type) or pa.types.is_boolean(sample.type) or sample.null_count == len(sample):
        return False
    raw = sample.drop_null().to_numpy(zero_copy_only=False).tobytes()
    return len(pa.compress(raw, "snappy")) > _WORTH_COMPRESSING * len(raw)
