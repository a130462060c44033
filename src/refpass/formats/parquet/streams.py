"""A stream as one file. A file has one schema, which only the last piece settles, so the pieces wait on disk."""

from collections.abc import Iterator

import pyarrow as pa

from refpass.errors import spooling
from refpass.formats.checksums import Sink
from refpass.formats.parquet import reading, writing
from refpass.formats.protocol import Batch, WriteStats
from refpass.formats.spool import temporary_file
from refpass.values import tables
from refpass.values.columns.encoded import EncodedRows, joined_schema, layout_of


def write(batches: Iterator[Batch], sink: Sink, *, exact: bool) -> WriteStats:
    with temporary_file() as spool:
        schemas, total = [], WriteStats(0, [])
        for batch in batches:
            piece = batch.value()
            kind, encoded = tables.kind_of(piece), writing.encode(piece, exact=exact)
            table = encoded.take(0, encoded.rows)
            with spooling(), pa.ipc.new_stream(spool, table.schema) as stream:
                stream.write_table(table)
            schemas.append(table.schema)
            total = total.plus(writing.stats_of(encoded, encoded.rows))
        with spooling():
            spool.seek(0)
        spooled = (pa.ipc.open_stream(spool).read_all() for _ in schemas)
        if (schema := joined_schema(schemas)) is not None:
            writing.write_tables((table.replace_schema_metadata(schema.metadata) for table in spooled), sink)
            return total
        rows = (EncodedRows(table, layout_of(table.schema), range(table.num_rows)) for table in spooled)
        return writing.write(tables.join([reading.decode([each], kind) for each in rows], kind), sink, exact=exact)
