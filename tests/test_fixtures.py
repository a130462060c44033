"""What format version 1 stored opens in every later release. As a module, this stores the samples that are new."""

import datetime as dt
import json
import os
from collections import Counter, OrderedDict
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pendulum
import pyarrow as pa
import pytest

import refpass
from refpass.airflow import offloading
from refpass.storage import names
from refpass.values import scalars
from tests.rig.same import assert_same

pl = pytest.importorskip("polars")
FOLDER = Path(__file__).parent / "fixtures/v1"
MOMENT = dt.datetime(2026, 1, 31, 12, 30, tzinfo=ZoneInfo("Europe/Berlin"))
TAGGED = [
    *(float("nan"), 10**4001, "\ud800", {1: 2}, (1,), {1}, frozenset([1]), 1j, b"a", bytearray(b"a")),
    *(OrderedDict(a=1), Counter(a=1), Decimal("1.50"), UUID(int=1), MOMENT, MOMENT.date(), MOMENT.time()),
    *(dt.timedelta(1), pendulum.date(2026, 1, 31), pendulum.datetime(2026, 1, 31), pendulum.time(1)),
    *(pendulum.duration(months=1), np.float32(0.1), np.arange(2), pd.NA, pd.NaT, pd.Timestamp(MOMENT)),
    *(pd.Timedelta(1), pd.Period("2026-01"), pd.Interval(0, 1), pd.offsets.MonthEnd()),
    *(pd.Index([2, 1], name="k"), pd.array([1, None])),
]
FRAME = pd.DataFrame(
    {
        "n": pd.array([2**53 + 1, None]),
        "kind": pd.Categorical([2, 1], [2, 1, 3], ordered=True),
        "at": pd.Series([MOMENT, None], dtype="datetime64[us, Europe/Berlin]").array,
        "month": pd.period_range("2026-01", periods=2, freq="M"),
        "text": pd.array(["é", None], "string[pyarrow]"),
        "id": [UUID(int=1), None],
        "vector": [np.zeros(2, "float32"), np.ones(2, "float32")],
        7: [(1, 2), {"a": Decimal(1)}],
    },
    index=pd.MultiIndex.from_tuples([(1, 0.5), (2, 0.5)], names=["k", None]),
)
RECORDS = [{"a": 1, "day": MOMENT.date()}, {"b": None}]
WIDE = pa.table({"a": np.arange(3), "b": [np.random.default_rng(n).bytes(24_000) for n in range(3)]})
# name: (value, suffix)
SAMPLES = {
    "frame": (FRAME, ".parquet"),
    "series": (FRAME["n"], ".parquet"),
    "arrow": (
        pa.table({"d": pa.array(["x", None]).dictionary_encode(), "t": pa.array([1, 2], "time32[s]")}),
        ".parquet",
    ),
    "blocks": (WIDE, ".parquet"),
    "polars": (pl.DataFrame({"e": pl.Series(["b"], dtype=pl.Enum(["b", "a"]))}), ".parquet"),
    "array": (np.arange(6, dtype="int16").reshape(2, 3), ".parquet"),
    "records": (RECORDS, ".parquet"),
    "plain": ([{"$refpass": "no tag"}], ".json"),
    "tagged": (TAGGED, ".json"),
    "lines": (RECORDS, ".jsonl"),
    "bytes": (b"a,b\n", ".csv"),
}


@pytest.fixture
def refs(monkeypatch):
    """The stored references have relative paths."""
    monkeypatch.chdir(FOLDER)
    return json.loads(Path("references.json").read_text())


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_opens_whole(name, refs):
    assert_same(refpass.load(refs[name]), SAMPLES[name][0])


def test_every_tag_has_a_sample():
    assert {scalars.tag_of(type(value)) for value in TAGGED} == set(scalars.CODECS)


def test_parts_and_some_columns_open(refs):
    assert_same(refpass.load(refs["stream"], list[pd.DataFrame]), [FRAME, FRAME[["n"]]])
    assert_same(refpass.load(refs["blocks"], columns=["a"]), WIDE.select(["a"]))


def test_the_backends_envelope_opens(refs):
    assert offloading.resolve({"refpass_xcom": refs["lines"]}) == RECORDS


def test_names_are_known_again(refs):
    assert names.of_reference(refs["stream"] | {"path": f"/{refs['stream']['path']}"})
    assert names.recognize("/orders/a~3Ab/load/key-m-1-t1-475b3412912aa5cc95e80780.json").owner.dag == "orders"


if __name__ == "__main__":
    os.chdir(FOLDER)
    index = Path("references.json")
    stored = json.loads(index.read_text()) if index.exists() else {}
    wanted = {name: (value, name + suffix) for name, (value, suffix) in SAMPLES.items()}
    for name, (value, place) in (wanted | {"stream": (iter([FRAME, FRAME[["n"]]]), ".")}).items():
        if name not in stored:
            ref = refpass.save(value, place)
            stored[name] = ref | {"path": os.path.relpath(ref["path"])}
    index.write_text("{\n" + ",\n".join(f'"{name}": {json.dumps(ref)}' for name, ref in stored.items()) + "\n}\n")
