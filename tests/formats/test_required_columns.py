"""The parts of a table declare a column without missing values as required. No consumer may notice."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import refpass
from tests.rig.samples import table_with_late_gaps

FRAME = table_with_late_gaps()


def required_in_each_file(ref):
    path = Path(ref["path"])
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [{field.name for field in pq.read_schema(file) if not field.nullable} for file in files]


def test_a_value_that_is_missing_in_the_last_part_keeps_its_column_optional_in_all(tmp_path):
    ref = refpass.save(FRAME, tmp_path)
    assert ref["parts"] > 1
    assert required_in_each_file(ref) == [{"id", "full", "even"}] * ref["parts"]
    pd.testing.assert_frame_equal(refpass.load(ref), FRAME)


@pytest.mark.parametrize(("name", "exact"), [("one.parquet", True), ("", False)])
def test_files_for_other_tools_have_no_required_column(name, exact, tmp_path):
    assert not any(required_in_each_file(refpass.save(FRAME, tmp_path / name, exact=exact)))


def test_an_arrow_consumer_gets_the_same_table_from_parts_as_from_one_file(tmp_path):
    parts, one = (refpass.load(refpass.save(FRAME, tmp_path / name), pa.Table) for name in ("", "one.parquet"))
    assert parts.schema == one.schema
    assert parts.equals(one)


def test_a_filter_works_on_a_required_column(tmp_path):
    found = refpass.load(refpass.save(FRAME, tmp_path), columns=["x"], filters=[("id", ">", len(FRAME) - 3)])
    pd.testing.assert_frame_equal(found, FRAME[["x"]].tail(2), check_index_type=False)
