"""Writing Parquet, with encodings chosen from a sample of each column."""

import logging
from collections.abc import Iterable, Iterator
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
from refpass.values.columns.encoded import EncodedRows, EncodedTable, has_layout, joined_schema, layout_of, unique_names
from refpass.values.dtypes.arrow import in_microseconds

_PART_BYTES = 8 * 2**20
_CHUNK_BYTES = 128 * 2**10
_DICTIONARY_SHARE = 16
_GROUP_ROWS = 2**17
_SAMPLE = 2048


@collector.paused()
def encode(value: Any, *, exact: bool) -> EncodedTable:
    kind = tables.kind_of(value)
    if exact:
        return kind.encode(value)
    table = kind.to_arrow(value, exact=False)
    encoded = EncodedTable(table.num_rows, plain=True)
    for name, column in zip(unique_names(table.column_names), table.columns, strict=True):
        encoded.add(name, name, _in_microseconds(encode_column(_for_outside_readers(column))[0], name), {})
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
            write_tables((table.replace_schema_metadata(schema.metadata) for table in spooled), sink)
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
    write_tables((_with_required(table, required) for table in pieces), sink)
    return stats_of(encoded, len(rows))


def _with_required(table: pa.Table, required: frozenset[str]) -> pa.Table:
    if not required:
        return table
    fields = [field.with_nullable(field.name not in required) for field in table.schema]
    return table.cast(pa.schema(fields, table.schema.metadata))


def stats_of(encoded: EncodedTable, rows: int) -> WriteStats:
    return WriteStats(rows, encoded.describe(), version=encoded.version)


def write_tables(pieces: Iterable[pa.Table], sink: Sink) -> None:
    """Write tables of one schema, at least one, as one file."""
    pieces = iter(pieces)
    sink.start_blocks()
    try:
        first = next(pieces)
        output = footer.Output(sink)
        with pq.ParquetWriter(output.file, first.schema, **_tuning(first)) as writer:
            for table in chain([first], pieces):
                # Each row group repeats a column's dictionary.
                entries = [
                    len(c.chunk(0).dictionary) for c in table.columns if pa.types.is_dictionary(c.type) and c.num_chunks
                ]
                groups = -(-table.num_rows // max(_GROUP_ROWS, 8 * max(entries, default=0)))
                writer.write_table(table, row_group_size=-(-table.num_rows // groups) if groups else None)
            output.close_with(writer, footer.BLOCKS_KEY, sink.end_blocks())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowCapacityError) as error:
        raise LossyValue(f"Parquet cannot hold this table ({brief(str(error), 200)}). Cast that column.") from None


def _tuning(table: pa.Table) -> dict[str, Any]:
    """Building a dictionary of distinct values, or compressing random floats, takes time and saves nothing."""
    # A small file gains nothing from the fastest encodings, and one for outside readers must open anywhere.
    if table.num_rows < 2 * _SAMPLE and table.nbytes < 2**20:
        return {"compression": "snappy"}
    fastest = has_layout(table.schema)
    codec = "lz4" if fastest else "snappy"
    dictionaries, codecs, encodings = [], {}, {}
    for name, column in zip(table.column_names, table.slice(table.num_rows // 3, _SAMPLE).columns, strict=True):
        for path, leaf in _leaves(name, column.combine_chunks()):
            codecs[path] = "none" if _is_noise(leaf) else codec
            if _repeats(leaf):
                dictionaries.append(path)
            elif fastest and _is_narrow(leaf) and "." not in name:  # the dot could make it another column's path
                codecs[path], encodings[path] = "none", "DELTA_BINARY_PACKED"
    return {"use_dictionary": dictionaries, "compression": codecs, "column_encoding": encodings or None}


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


def _is_narrow(sample: pa.Array) -> bool:
    """Whether these are 64-bit numbers that leave some of their bits unused."""
    if sample.type != pa.int64() and not pa.types.is_timestamp(sample.type):
        return False
    numbers = sample.drop_null().cast(pa.int64()).to_numpy()
    return bool(len(numbers)) and int(numbers.max()) - int(numbers.min()) < 2**48


def _is_noise(sample: pa.Array) -> bool:
    if sample.type not in (pa.float32(), pa.float64()):
        return False
    raw = sample.drop_null().to_numpy().tobytes()
    return len(pa.compress(raw, "snappy")) > 0.95 * len(raw) > 0
