"""Peak resident memory for a lazy result of 3 GB, and for the sum of one of its columns in each engine."""

import json
import sys
import time
from importlib import import_module
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import refpass
from benchmarks import measuring, workloads
from benchmarks.measuring import Figure

BATCH_ROWS, BATCHES = 100_000, 188  # 16 MB each
# The module and the name of each annotation, and how to add up a column.
ENGINES = {
    "Polars": ("polars", "LazyFrame", lambda query: query.select("x0").sum().collect()),
    "DuckDB": ("duckdb", "DuckDBPyRelation", lambda relation: relation.sum("x0").fetchall()),
    "Arrow dataset": ("pyarrow.dataset", "Dataset", lambda data: [pc.sum(each[0]) for each in data.to_batches(["x0"])]),
    "RecordBatchReader": ("pyarrow", "RecordBatchReader", lambda reader: [pc.sum(each["x0"]) for each in reader]),
}


def write(folder):
    import polars as pl

    source, table = folder / "source.parquet", pa.table(workloads.floats(BATCH_ROWS))
    with pq.ParquetWriter(source, table.schema, use_dictionary=False, compression="none") as writer:
        for _ in range(BATCHES):
            writer.write_table(table)
    ref = refpass.save(pl.scan_parquet(source).filter(pl.col("x0") > -9), folder)
    assert ref["row_count"] == BATCH_ROWS * BATCHES
    source.unlink()
    (folder / "ref.json").write_text(json.dumps(ref))


def add_up(folder, engine):
    module, name, total = ENGINES[engine]
    total(refpass.load(json.loads((folder / "ref.json").read_text()), getattr(import_module(module), name)))


def figures():
    with measuring.folder() as (folder, _):
        yield Figure(
            "Peak MB for a LazyFrame result of 3 GB", "", measuring.in_new_process("lazy", folder), 1000, 500, ""
        )
        for engine in ENGINES:
            started, peak = time.perf_counter(), measuring.in_new_process("lazy", folder, engine)
            detail = f"{time.perf_counter() - started:.0f} s"
            yield Figure("Peak MB to sum one column of 3 GB", engine, peak, 500, 300, detail)


if __name__ == "__main__":
    (add_up if sys.argv[2:] else write)(Path(sys.argv[1]), *sys.argv[2:])
    print(measuring.megabytes("VmHWM"))
