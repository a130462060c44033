"""Values come back exactly. Those of the shared corpus are further cases, which skip where it is absent."""

import json
import subprocess

import pandas as pd
import pytest

import refpass
from tests.rig import awkward, corpus
from tests.rig.same import assert_same
from tests.rig.servers import ROOT

FORMATS = ["json", "jsonl", "parquet"]
ORDINARY = awkward.ORDINARY | corpus.prefixed("ORDINARY")


@pytest.mark.parametrize("name", awkward.EXACT)
def test_a_value_comes_back_exactly(name, through):
    build = awkward.EXACT[name]
    assert_same(through(build()), build())


@pytest.mark.parametrize("name", awkward.EXACT)
def test_storing_a_value_leaves_it_as_it_was(name, tmp_path):
    refpass.save(value := awkward.EXACT[name](), tmp_path)
    assert_same(value, awkward.EXACT[name]())


@pytest.mark.parametrize("name", awkward.REFUSED)
def test_what_cannot_come_back_is_refused_and_leaves_no_file(name, tmp_path):
    with pytest.raises(refpass.LossyValue):
        refpass.save(awkward.REFUSED[name](), tmp_path)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", awkward.RECORDS)
def test_records_come_back_exactly(name, format, through):
    build = awkward.RECORDS[name]
    assert_same(through(build(), format=format), build())


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", awkward.COLUMNS | awkward.ODD_COLUMNS)
def test_a_frames_records_come_back_exactly(name, format, through):
    records = awkward.EXACT[f"frame_{name}"]().to_dict("records")
    assert_same(through(records, format=format), records)


def _plain_text(value):
    """pandas 2.1 has no `str` dtype, so text comes back from it as objects."""
    if isinstance(value, dict | list | tuple) and type(value).__module__ == "builtins":
        return (
            {k: _plain_text(v) for k, v in value.items()}
            if type(value) is dict
            else type(value)(map(_plain_text, value))
        )
    if not isinstance(value, pd.DataFrame | pd.Series):
        return value
    frame = value.to_frame() if isinstance(value, pd.Series) else value
    dtypes = ["object" if dtype == "str" else str(dtype) for dtype in frame.dtypes]
    return [
        dtypes,
        repr(frame.columns.tolist()),
        repr(frame.index.tolist()),
        repr(frame.astype(object).values.tolist()),
    ]


@pytest.fixture(scope="module")
def stored_by_another_pandas(tmp_path_factory):
    other = ROOT / ".cache/envs/airflow-2.11/bin/python"
    if not other.exists() or pd.__version__ < "3":
        pytest.skip("this runs on pandas 3, beside `.ci/make-env airflow-2.11`")
    index = tmp_path_factory.mktemp("values") / "refs.json"
    index.write_text(json.dumps({name: refpass.save(build(), index.parent) for name, build in ORDINARY.items()}))
    subprocess.run([other, "-m", "tests.rig.awkward", index.parent], check=True, cwd=ROOT)
    return json.loads(index.read_text())


@pytest.mark.parametrize("name", [*awkward.ORDINARY, *corpus.or_skipped(corpus.prefixed("ORDINARY"))])
def test_a_value_passes_to_another_pandas_and_back(name, stored_by_another_pandas):
    assert_same(_plain_text(refpass.load(stored_by_another_pandas[name])), _plain_text(ORDINARY[name]()))
