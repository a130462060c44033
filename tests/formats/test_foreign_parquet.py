"""A returned Parquet file from another tool, taken as a table."""

import datetime as dt

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import refpass


@pytest.fixture
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "orders.parquet"


@pytest.mark.parametrize("ids", [pd.RangeIndex(101, 104), pd.RangeIndex(9, 0, -3), pd.Index([101, 102, 107])], ids=str)
def test_a_named_index_is_a_column_however_pandas_stored_it(ids, file, through):
    pd.DataFrame({"cents": [5, 6, 7]}, ids.rename("id")).to_parquet(file, row_group_size=2)
    assert through(file, pa.Table).to_pydict() == {"cents": [5, 6, 7], "id": list(ids)}


@pytest.mark.parametrize("time", [dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1), pd.Timestamp(1)], ids=str)
def test_the_times_of_spark_and_hive_keep_their_values(time, file, through):
    column = pa.array([time], pa.timestamp("ns" if isinstance(time, pd.Timestamp) else "us"))
    pq.write_table(pa.table({"at": column}), file, use_deprecated_int96_timestamps=True, store_schema=False)
    assert through(file, list[dict]) == [{"at": time}]


def test_a_period_does_not_become_its_number(file, through):
    pd.DataFrame({"month": pd.period_range("2026-01", periods=1, freq="M"), "cents": 5}).to_parquet(file)
    with pytest.raises(refpass.LossyValue, match="column 'month'"):
        through(file, pd.DataFrame)
    assert through(file, list[dict], columns=["cents"]) == [{"cents": 5}]


def test_an_interval_does_not_become_bytes(file, through):
    pytest.importorskip("duckdb").sql("SELECT INTERVAL 1 DAY AS took").write_parquet(str(file))
    with pytest.raises(refpass.LossyValue, match="column 'took'"):
        through(file, pa.Table)
