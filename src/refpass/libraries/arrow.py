"""An Arrow array, as a table of one column."""

import pyarrow as pa


def dump(array: pa.Array | pa.ChunkedArray) -> pa.Table:
    return pa.table({"value": array}, metadata={"chunked": "yes" if isinstance(array, pa.ChunkedArray) else ""})


def load(table: pa.Table) -> pa.Array | pa.ChunkedArray:
    return table[0] if table.schema.metadata[b"chunked"] else table[0].combine_chunks()
