import json
import subprocess

import pandas as pd
import pytest

import refpass
from tests.rig import corpus
from tests.rig.servers import ROOT


@pytest.mark.parametrize("name", corpus.cases("ORDINARY"))
def test_an_ordinary_value_comes_back_exactly(name, through):
    build = corpus.cases("ORDINARY")[name]
    assert corpus.difference(build(), through(build())) is None


# Every other exotic value must come back exactly.
REFUSED = {
    *("frame_foreign_cells", "frame_foreign_attrs", "frame_subclass", "arrow_union", "arrow_empty_struct"),
    *("polars_objects", "array_masked"),
}
FRAMES = [
    name
    for name, build in corpus.cases("ORDINARY").items()
    if isinstance(value := build(), pd.DataFrame) and value.columns.is_unique
]


@pytest.mark.parametrize("name", corpus.cases("EXOTIC"))
def test_an_exotic_value_comes_back_exactly_or_is_refused_at_the_write(name, tmp_path):
    build = corpus.cases("EXOTIC")[name]
    try:
        ref = refpass.save(build(), tmp_path)
    except refpass.LossyValue:
        assert name in REFUSED
        assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    else:
        assert corpus.difference(build(), refpass.load(ref)) is None


@pytest.mark.parametrize("path", corpus.public(), ids=lambda path: path.name)
def test_a_public_files_content_comes_back_exactly(path, through):
    try:
        value = corpus.read(path)
    except OSError:
        pytest.skip("this pyarrow cannot read the file")
    assert corpus.difference(corpus.read(path), through(value)) is None


@pytest.mark.parametrize("name", FRAMES)
def test_a_frames_records_come_back_exactly(name, through):
    records = corpus.cases("ORDINARY")[name]().to_dict("records")
    for format in ("json", "jsonl", "parquet"):
        assert corpus.difference(records, through(records, format=format)) is None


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


def test_values_pass_to_another_pandas_and_back(shared, tmp_path):
    other = ROOT / ".cache/envs/airflow-2.11/bin/python"
    if not other.exists() or pd.__version__ < "3":
        pytest.skip("this runs on pandas 3, beside `.ci/make-env airflow-2.11`")
    cases = corpus.cases("ORDINARY")
    (index := tmp_path / "refs.json").write_text(
        json.dumps({name: refpass.save(cases[name](), tmp_path) for name in cases})
    )
    subprocess.run([other, "-m", "tests.rig.corpus", tmp_path], check=True, cwd=ROOT)
    for name, ref in json.loads(index.read_text()).items():
        assert corpus.difference(_plain_text(cases[name]()), _plain_text(refpass.load(ref))) is None, name
