"""Tables between the worker and an environment that has another pandas, and no refpass."""

import datetime as dt
import pickle
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import refpass
from refpass.airflow.runtime import arrow_bridge
from tests.rig import airflow
from tests.rig.airflow import task

pytestmark = pytest.mark.usefixtures("base")
TIMES = pd.date_range("2026-03-28", periods=3, freq="D").as_unit("us")
COLUMNS = {
    "integers": np.array([1, -2, 2**62 + 1]),
    "small": np.array([1, 2, 255], "uint8"),
    "floats": [0.5, np.nan, -0.0],
    "halves": np.array([0.5, 1, 2], "float16"),
    "complex": [1j, 2, 3],
    "booleans": [True, False, True],
    "objects of text": pd.Series(["a", None, "é"], dtype=object),
    "surrogates": pd.Series(["a", "\ud800", "b"], dtype=object),
    "mixed": pd.Series([Decimal("1.50"), [1, {"a": 2}], np.nan], dtype=object),
    "dates": [dt.date(2026, 1, 1), None, dt.date(1, 1, 1)],
    "dates with NaT": [dt.date(2026, 1, 1), pd.NaT, None],
    "arrays": pd.Series([np.arange(2), np.arange(2), None], dtype=object),
    "string": pd.array(["a", None, ""], "string[python]"),
    "Int64": pd.array([2**62 + 1, None, 0], "Int64"),
    "Float32": pd.array([0.5, None, 1], "Float32"),
    "boolean": pd.array([True, None, False], "boolean"),
    "seconds": np.array(["0001-01-01", "NaT", "2026-01-01"], "datetime64[s]"),
    "durations": np.array([1, -5, "NaT"], "timedelta64[ns]"),
    "zoned": TIMES.tz_localize("Europe/Berlin"),
    "utc": TIMES.tz_localize("UTC"),
    "offset": TIMES.tz_localize(dt.timezone(dt.timedelta(hours=5.5))),
    "ordered": pd.Categorical([3, None, 1], [3, 2, 1], ordered=True),
    "months": pd.period_range("2026-01", periods=3, freq="M"),
    "hours": pd.period_range("2026-01-01", periods=3, freq=pd.offsets.Hour()),
    "years": pd.period_range("2026", periods=3, freq=pd.offsets.YearEnd()),
    "intervals": pd.interval_range(0, 3),
    "sparse": pd.arrays.SparseArray([0, 0, 5]),
    "arrow": pd.array([[1], None, []], pd.ArrowDtype(pa.list_(pa.int8()))),
}
FRAMES = {name: pd.DataFrame({0: column}) for name, column in COLUMNS.items()} | {
    "regular index": pd.DataFrame({0: 1}, TIMES.rename("day")),
    "filtered": pd.DataFrame({0: range(5)}).iloc[[4, 0, 1]],
    "two levels": pd.DataFrame(1, *[pd.MultiIndex.from_product([[2, 1], [0.5]], names=["a", None])] * 2),
    "equal labels": pd.DataFrame([[1, 2.5]], columns=[7, 7]),
    "no rows": pd.DataFrame({0: COLUMNS["zoned"], 1: COLUMNS["Int64"]})[:0],
    "no columns": pd.DataFrame(index=range(3)),
}
_RETURNING = """
import pickle, sys, types
bridge = sys.modules[sys.argv[1]] = types.ModuleType(sys.argv[1])
exec(open(sys.argv[2]).read(), vars(bridge))
sys.stdout.buffer.write(pickle.dumps(bridge.serving(pickle.load)(sys.stdin.buffer)))
"""


@pytest.fixture(scope="module")
def other_python(python_of):
    return str(python_of("my-image" if pd.__version__ < "3" else "pandas-2.1"))


@pytest.fixture(scope="module")
def returned(other_python):
    with arrow_bridge.on_the_worker(sends_arrow=True):
        command = [other_python, "-c", _RETURNING, arrow_bridge.MODULE, arrow_bridge.__file__]
        return pickle.loads(subprocess.run(command, input=pickle.dumps(FRAMES), stdout=-1, check=True).stdout)


@pytest.mark.parametrize("name", FRAMES)
def test_a_frame_goes_there_and_back_unchanged(name, returned):
    pd.testing.assert_frame_equal(returned[name], FRAMES[name], check_exact=True, check_index_type=True)


def unusual():
    import pandas as pd

    days = pd.date_range("2026-03-27", periods=4, freq="D", tz="UTC")
    frame = pd.DataFrame({"text": list("abab")}, days).tz_convert("Europe/Berlin")
    return [frame, frame.columns, frame.text.unique(), frame.dtypes]


def test_parts_of_a_frame_and_an_index_that_only_one_pandas_calls_regular(other_python):
    def lengths(values):
        return list(map(len, values))

    with airflow.dag() as dag:
        other = partial(task.external_python, python=other_python, expect_airflow=False)
        refpass.inputs(other()(lengths))(unusual())
        refpass.inputs(other(do_xcom_push=False)(unusual))()
    assert airflow.run(dag).assert_green().xcom("lengths") == [4, 1, 2, 1]


@dataclass
class Holder:
    series: pd.Series


def test_other_tables_and_tables_inside_objects():
    series = pd.Series([1, 2], ["a", "b"], name=("x", 1))
    series.attrs = {"unit": "kg"}
    values = [Holder(series), pl.DataFrame({"a": [[1], None]}), pa.table({"a": [1]}, metadata={"k": "v"})]
    with arrow_bridge.on_the_worker(sends_arrow=True):
        data = pickle.dumps(values)
        holder, polars, arrow = pickle.loads(data)
    assert b"pandas" not in data
    pd.testing.assert_series_equal(holder.series, series)
    assert holder.series.attrs == series.attrs
    assert polars.equals(values[1])
    assert arrow.equals(values[2], check_metadata=True)
    assert b"pandas" in pickle.dumps(series)  # the worker's own pickles are as they were


def orders():
    return pd.DataFrame({"name": ["tea", None], "at": TIMES[:2], "kind": pd.Categorical(["a", "b"])})


def with_version(frame):
    import pandas as pd

    frame.loc[0, "name"] = "coffee"
    return frame.assign(version=int(pd.__version__[0]))


@pytest.mark.parametrize("style", ["decorators", "enable", "classic"])
def test_a_task_in_another_pandas(style, other_python):
    seen = []
    with airflow.dag() as dag:
        options, made = {"python": other_python, "expect_airflow": False}, refpass.task(orders)()
        if style == "classic":
            operator = refpass.output(airflow.ExternalPythonOperator)
            result = operator(task_id="other", python_callable=with_version, op_args=[made], **options).output
        else:
            other = task.external_python(**options)(with_version)
            result = (refpass.output(refpass.inputs(other)) if style == "decorators" else other)(made)
        task(task_id="take")(lambda frame: seen.append(frame))(result)
        if style == "enable":
            refpass.enable()
    airflow.run(dag).assert_green()
    assert seen[0].version[0] != int(pd.__version__[0])
    assert seen[0].name[0] == "coffee"
    assert seen[0].name.isna().tolist() == [False, True]
    assert (seen[0]["at"].tolist(), seen[0].kind.cat.categories.tolist()) == (TIMES[:2].tolist(), ["a", "b"])


def names_of(rows):
    return [row["name"] for row in rows]


def test_an_environment_without_pyarrow_gets_airflows_pickle(python_of):
    with airflow.dag() as dag:
        bare = task.external_python(python=str(python_of("bare")), expect_airflow=False)(names_of)
        refpass.inputs(bare)(refpass.task(task_id="rows")(lambda: [{"name": "tea"}])())
    assert airflow.run(dag).assert_green().xcom("names_of") == ["tea"]


@pytest.mark.parametrize("hint", [Iterator[dict], pa.RecordBatchReader])
def test_a_stream_is_refused_before_the_subprocess_starts(hint):
    def count(rows):
        return len(list(rows))

    count.__annotations__["rows"] = hint
    with airflow.dag() as dag:
        rows = refpass.task(task_id="rows")(lambda: [{"n": 1}])()
        refpass.inputs(task.external_python(python=sys.executable)(count))(rows)
    assert "a stream cannot reach a subprocess" in airflow.run(dag).error("count")
