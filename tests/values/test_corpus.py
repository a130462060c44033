"""More values, from the shared corpus. Each test skips where that is not beside the checkout."""

from pathlib import Path

import pandas as pd
import pytest

import refpass
from tests.rig import corpus


@pytest.mark.parametrize("name", corpus.or_skipped(corpus.cases("ORDINARY")))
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


@pytest.mark.parametrize("name", corpus.or_skipped(corpus.cases("EXOTIC")))
def test_an_exotic_value_comes_back_exactly_or_is_refused_at_the_write(name, tmp_path):
    build = corpus.cases("EXOTIC")[name]
    try:
        ref = refpass.save(build(), tmp_path)
    except refpass.LossyValue:
        assert name in REFUSED
        assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    else:
        assert corpus.difference(build(), refpass.load(ref)) is None


@pytest.mark.parametrize("path", corpus.or_skipped(corpus.public()), ids=lambda path: Path(path).name)
def test_a_public_files_content_comes_back_exactly(path, through):
    try:
        value = corpus.read(path)
    except OSError:
        pytest.skip("this pyarrow cannot read the file")
    assert corpus.difference(corpus.read(path), through(value)) is None


@pytest.mark.parametrize("format", ["json", "jsonl", "parquet"])
@pytest.mark.parametrize("name", corpus.or_skipped(FRAMES))
def test_a_frames_records_come_back_exactly(name, format, through):
    records = corpus.cases("ORDINARY")[name]().to_dict("records")
    assert corpus.difference(records, through(records, format=format)) is None
