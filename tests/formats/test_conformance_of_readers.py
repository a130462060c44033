"""Every common reader sees what the consumer gets. Where a reader cannot, it makes the same of `to_parquet`'s file."""

import datetime as dt
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import refpass
from refpass.values import tables
from tests.rig import awkward, corpus
from tests.rig.servers import ROOT

LARGE = 5000  # from 4,096 rows on, the writer chooses encodings
NAN, NOON = float("nan"), dt.datetime(2026, 1, 31, 12, 0, 0, 123456)


def objects(**columns):
    return pd.DataFrame({name: pd.Series(cells, dtype=object) for name, cells in columns.items()})


OWN = {
    "numbers": lambda: pd.DataFrame(
        {"id": range(LARGE), "at": pd.date_range(NOON, periods=LARGE, freq="s", unit="ns")}
    ),
    "decimals": lambda: objects(v=[Decimal("9.5"), Decimal("10.25"), None, Decimal("1E+3"), 7]),
    "after_a_join": lambda: objects(v=["paid", None, NAN, pd.NA], day=[NOON.date(), pd.NaT, None, NAN]),
    "numpy_cells": lambda: objects(
        n=[np.int64(1), 2, None], tags=[np.array(["a"], object), np.array([], object), None]
    ),
    "zones": lambda: objects(at=[NOON.replace(tzinfo=ZoneInfo("Asia/Tokyo")), NOON.replace(tzinfo=dt.timezone.utc)]),
    "optional_keys": lambda: objects(v=[{"a": 1}, {"b": ("x", "y"), "a": 2.5}, None]),
    "filtered": lambda: pd.DataFrame({"id": [5, 3, 4, 1], "v": list("abcd")}).iloc[[0, 1, 3]],
    "half_floats": lambda: pa.table({"x": np.array([0.5, 2], "float16")}),
    "records": lambda: [{"id": 1, "amount": Decimal("9.5")}, {"amount": Decimal("10.25"), "note": "late"}],
}
OWN |= {f"frame_{name}": build for name, build in awkward.FRAMES.items()}
SHARED = {name: build for name, build in corpus.prefixed("ORDINARY").items() if tables.is_table(build())}
VALUES = OWN | SHARED
each_value = pytest.mark.parametrize("name", [*OWN, *corpus.or_skipped(SHARED)])
each_size = pytest.mark.parametrize("size", ["small", "large"])
# These hold text beside numbers, or nothing that Parquet has a type for.
WITHOUT_A_TYPE = {
    "shared_frame_mixed_int_and_text": {"code"},
    "shared_frame_late_odd_cell": {"code"},
    "shared_frame_list_cells": {"pair"},
    "shared_frame_empty_dict_cells": {"always"},
    "shared_frame_describe": {"day", "shop"},
    "shared_series_one_row": {"1"},
}


def repeated(value):
    """Doubling keeps the joins few."""
    while 0 < tables.count_rows(value) < LARGE and getattr(value, "nbytes", 0) < 2**20:
        value = tables.join([value, value], tables.kind_of(value))
    return value


def plain(cell):
    """A cell without what differs from one library to the next."""
    if isinstance(cell, np.ndarray | list | tuple):
        return [plain(each) for each in cell]
    if isinstance(cell, pd.Interval):
        return plain({"left": cell.left, "right": cell.right})
    if isinstance(cell, Mapping):
        return {key: plain(each) for key, each in cell.items() if plain(each) is not None}
    if pd.isna(cell):
        return None
    if isinstance(cell, dt.datetime) and cell.tzinfo:
        return cell.astimezone(dt.timezone.utc)
    if isinstance(cell, np.number | np.bool_) and not isinstance(cell, np.timedelta64):
        return cell.item()
    return str(cell) if isinstance(cell, UUID) else cell


def as_seen_by_the_consumer(value):
    """The cells of each column, and then of each named level of the index."""
    if isinstance(value, pd.Series | pd.DataFrame):
        named = [value.index.get_level_values(n) for n, name in enumerate(value.index.names) if name is not None]
        return [*([value] if value.ndim == 1 else (column for _, column in value.items())), *named]
    if isinstance(value, np.ndarray):
        return [list(value.reshape(len(value), -1) if value.ndim > 2 else value)]
    records = tables.to_list(value)
    return [[record.get(key) for record in records] for key in dict.fromkeys(k for each in records for k in each)]


def with_duckdb(path, number):
    relation = pytest.importorskip("duckdb").read_parquet(str(path))
    return relation.project(f"#{number + 1}").arrow().read_all()[0].to_pylist()


def with_polars(path, number):
    polars = pytest.importorskip("polars")
    return polars.scan_parquet(path).select(polars.nth(number)).collect().to_arrow()[0].to_pylist()


def with_fastparquet(path, number):
    with open(path, "rb") as file:
        opened = pytest.importorskip("fastparquet").ParquetFile(file)
        name = pq.read_schema(path).names[number]
        return opened.to_pandas([name], index=False)[name].tolist()


def with_pyarrow(path, number):
    return pq.read_table(path)[number].to_pylist()


def outcome(read, path, number):
    try:
        return plain(read(path, number))
    except (pytest.skip.Exception, KeyboardInterrupt):
        raise
    except BaseException as error:  # Polars panics
        return type(error)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    return {
        (name, size): refpass.save(change(build()), folder / f"{name}-{size}.parquet")
        for name, build in VALUES.items()
        for size, change in (("small", lambda value: value), ("large", repeated))
    }


@pytest.mark.filterwarnings("ignore")
@each_size
@each_value
def test_every_reader_sees_what_the_consumer_gets(name, size, stored, tmp_path):
    ref = stored[name, size]
    value, names = refpass.load(ref), [each for each in pq.read_schema(ref["path"]).names if each != "__rows__"]
    wrong = []
    for number, (column, cells) in enumerate(zip(names, as_seen_by_the_consumer(value), strict=True)):
        expected = plain(list(cells))
        for read in (with_duckdb, with_polars, with_fastparquet, with_pyarrow):
            found = outcome(read, ref["path"], number)
            if found != expected and column not in WITHOUT_A_TYPE.get(name, ()):
                write_by_hand(value, number, cells, tmp_path / "by_hand.parquet")
                if found != outcome(read, tmp_path / "by_hand.parquet", 0):
                    wrong.append((column, read.__name__, str(found)[:200], str(expected)[:200]))
    assert wrong == []


def write_by_hand(value, number, cells, path):
    """One column, as its own library writes it."""
    if not isinstance(cells, pd.Series | pd.Index):
        table = value.to_arrow() if hasattr(value, "to_arrow") else value
        pq.write_table(table.select([number]) if isinstance(table, pa.Table) else pa.table({"v": cells}), path)
        return
    column = pd.Series(cells.array, dtype=cells.dtype)
    if any(isinstance(cell, pd.Interval | dict) for cell in cells[:10]):  # `to_parquet` refuses some of these
        column = pd.Series(plain(list(cells)), dtype=object)
    column.to_frame("v").to_parquet(path)


@each_size
@each_value
def test_only_common_encodings_are_used(name, size, stored):
    group = pq.read_metadata(stored[name, size]["path"]).row_group(0)
    chunks = list(map(group.column, range(group.num_columns)))
    assert {chunk.compression for chunk in chunks} <= {"UNCOMPRESSED", "SNAPPY"}
    encodings = {encoding for chunk in chunks for encoding in chunk.encodings}
    assert encodings <= {"PLAIN", "RLE", "RLE_DICTIONARY"}  # RLE is for the levels


@pytest.fixture(scope="module")
def copied_by_the_oldest_pyarrow(stored):
    python = ROOT / ".cache/envs/lowest/bin/python"
    if not python.exists():
        pytest.skip("this runs beside `.ci/make-env lowest`")
    code = "import sys, pyarrow.feather as f, pyarrow.parquet as p\n"
    code += "for path in sys.argv[1:]: f.write_feather(p.ParquetFile(path).read(), path + '.arrow')"
    subprocess.run([python, "-c", code, *(ref["path"] for ref in stored.values())], check=True)
    return {case: f"{ref['path']}.arrow" for case, ref in stored.items()}


@each_size
@each_value
def test_the_oldest_pyarrow_reads_the_same(name, size, stored, copied_by_the_oldest_pyarrow):
    theirs = pa.ipc.open_file(copied_by_the_oldest_pyarrow[name, size]).read_all()
    ours = pq.ParquetFile(stored[name, size]["path"]).read()
    assert str(theirs.slice(0, 100).to_pydict()) == str(ours.slice(0, 100).to_pydict())
    assert theirs.num_rows == ours.num_rows


COPY_WITH_SPARK = """
import sys
from pyspark.sql import SparkSession

settings = {"driver.host": "127.0.0.1", "driver.bindAddress": "127.0.0.1", "ui.enabled": "false"}
settings |= {"sql.parquet.outputTimestampType": "TIMESTAMP_MICROS", "sql.caseSensitive": "true"}
settings |= {f"sql.parquet.datetimeRebaseModeIn{way}": "CORRECTED" for way in ("Read", "Write")}
spark = SparkSession.builder.master("local[1]").config(map={f"spark.{k}": v for k, v in settings.items()}).getOrCreate()
for path in sys.argv[2:]:
    try:
        spark.read.parquet(path).coalesce(1).write.parquet(f"{path}.{sys.argv[1]}")
    except Exception as error:
        print(path, str(error)[:300])
"""


@pytest.mark.parametrize("version", ["3.4", "newest"])
def test_spark_reads_the_same(version, stored, tmp_path):
    if not (packages := ROOT / ".cache/spark" / version).exists():
        pytest.skip("this runs in `make spark-check`")
    types_that_spark_lacks = re.compile(r"timestamp\[ns|time(32|64)\[|decimal256")
    paths = [ref["path"] for (_, size), ref in stored.items() if size == "large"]
    paths = [path for path in paths if not types_that_spark_lacks.search(str(pq.read_schema(path).types))]
    env = {**os.environ, "PYTHONPATH": str(packages), "SPARK_LOCAL_IP": "127.0.0.1", "TZ": "UTC"}
    command = [sys.executable, "-c", COPY_WITH_SPARK, version, *paths]
    assert subprocess.run(command, env=env, cwd=tmp_path, check=True, capture_output=True, text=True).stdout == ""
    for path in paths:
        theirs, ours = pq.read_table(f"{path}.{version}"), pq.ParquetFile(path).read()
        for found, expected in zip(theirs.columns, ours.columns, strict=True):
            has_no_parquet_type = pa.types.is_duration(expected.type) or isinstance(expected.type, pa.BaseExtensionType)
            assert has_no_parquet_type or plain(found.to_pylist()) == plain(expected.to_pylist()), path
