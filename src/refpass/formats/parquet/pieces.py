"""Many pieces as one file. It has one schema, which only the last piece settles, so the pieces wait on disk."""

import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from refpass.errors import spooling
from refpass.formats import WriteStats
from refpass.formats.checksums import Sink
from refpass.formats.parquet.reading import Rows, decode
from refpass.formats.parquet.writing import encode, write, write_tables
from refpass.values import kinds
from refpass.values.table import joined_schema, layout_of


def write_pieces(pieces: Iterable[Any], sink: Sink, kind: str, *, exact: bool) -> WriteStats:
    with spooling():
        spool = tempfile.TemporaryFile()  # noqa: SIM115
    with spool:
        schemas, total = [], WriteStats(0, [])
        for piece in pieces:
            encoded = encode(piece, exact=exact)
            table = encoded.take(0, encoded.rows)
            with spooling(), pa.ipc.new_stream(spool, table.schema) as stream:
                stream.write_table(table)
            schemas.append(table.schema)
            total = total.plus(WriteStats(encoded.rows, encoded.describe()))
        with spooling():
            spool.seek(0)
        tables: Iterator[Any] = (pa.ipc.open_stream(spool).read_all() for _ in schemas)
        if (schema := joined_schema(schemas)) is not None:
            write_tables((table.replace_schema_metadata(schema.metadata) for table in tables), sink)
            return total
        decoded = [decode([Rows(table, layout_of(table.schema), range(table.num_rows))], kind) for table in tables]
        return write(kinds.join(decoded, kind), sink, exact=exact)
