"""A task without refpass reads `ref["path"]`."""

import datetime as dt
import json
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import refpass
from refpass.storage import names

ROWS = [
    {"id": 1, "x": 0.5, "name": "a", "kind": "p", "day": dt.date(2026, 1, 31), "price": Decimal("1.50"), "n": 7},
    {"id": 2, "x": None, "name": None, "kind": "q", "day": None, "price": None, "n": None},
]


def with_pandas(path):
    frame = pd.read_parquet(path)
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def with_polars(path):
    return pytest.importorskip("polars").read_parquet(path).to_dicts()


def with_duckdb(path):
    found = pytest.importorskip("duckdb").read_parquet(path + ("/*" if Path(path).is_dir() else ""))
    return [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]


@pytest.mark.parametrize("read", [with_pandas, with_polars, with_duckdb])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_typed_frames_file_holds_no_surprise(read, streamed, tmp_path):
    frame = pd.DataFrame(ROWS).astype({"kind": "category", "n": "Int64"})
    ref = refpass.save(iter([frame, frame]) if streamed else frame, tmp_path)
    assert read(ref["path"]) == ROWS * (1 + streamed)


@pytest.mark.parametrize("read", [with_pandas, with_polars, with_duckdb])
@pytest.mark.parametrize("exact", [True, False])
def test_the_encodings_of_a_large_file_are_read_too(read, exact, tmp_path):
    start, noise = dt.datetime(2026, 1, 31), np.random.default_rng(0).random(9000).tolist()
    rows = [{"id": n, "at": start + dt.timedelta(seconds=n), "x": x, "text": f"t{n}"} for n, x in enumerate(noise)]
    assert read(refpass.save(pd.DataFrame(rows), tmp_path, exact=exact)["path"]) == rows


def test_pandas_restores_the_index_and_dtypes_from_one_file_and_from_parts(tmp_path):
    frame = pd.DataFrame(
        {"n": pd.array([1, None] * 1_000_000), "x": np.arange(2e6)},
        index=pd.Index(np.arange(2_000_000)[::-1], name="k"),
    )
    parts = refpass.save(frame, tmp_path)
    assert parts["parts"] > 1
    for ref in (parts, refpass.save(frame, tmp_path / "one.parquet")):
        pd.testing.assert_frame_equal(pd.read_parquet(ref["path"]), frame)


@pytest.mark.parametrize(
    ("name", "format", "read"),
    [
        ("a/", None, lambda path: json.loads(Path(path).read_text())),
        ("a/", "parquet", with_pandas),
        ("a.parquet", None, with_pandas),
        ("a.jsonl", None, lambda path: list(map(json.loads, Path(path).read_text().splitlines()))),
        ("a.NDJSON", "jsonl", lambda path: pd.read_json(path, lines=True).to_dict("records")),
    ],
)
def test_the_format_or_the_suffix_chooses_the_file(name, format, read, tmp_path):
    records = [{"id": 1, "text": "line\nbreak é"}]
    assert read(refpass.save(records, f"{tmp_path}/{name}", format=format)["path"]) == records


def test_bytes_are_stored_verbatim_under_any_suffix(tmp_path):
    ref = refpass.save(b"a,b\n", tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_bytes() == refpass.load(ref) == b"a,b\n"


@pytest.mark.parametrize(
    ("name", "format", "reason"),
    [
        ("a.csv", None, "does not write '.csv'"),
        ("a.json", "parquet", "conflicts"),
        ("a/", "pickle", "must be one of 'parquet'"),
    ],
)
def test_a_format_that_cannot_be_written_is_refused(name, format, reason, tmp_path):
    with pytest.raises(refpass.ConfigError, match=reason):
        refpass.save([{"id": 1}], f"{tmp_path}/{name}", format=format)


PIECES_THAT_DIFFER = {
    "integers, then floats": [[{"x": 10}], [{"x": 10.4}]],
    "missing, then text": [[{"x": None}], [{"x": "a"}]],
    "longer decimals": [[{"x": Decimal("1.5")}], [{"x": Decimal("100.125")}]],
    "decimals that no float equals": [[{"x": Decimal("1.1")}], [{"x": Decimal("100.123")}]],
    "inside a list": [[{"x": [1]}], [{"x": [1.5]}]],
}


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("table", [list, pd.DataFrame])
@pytest.mark.parametrize("case", PIECES_THAT_DIFFER)
def test_duckdb_keeps_the_values_of_pieces_that_differ(case, table, exact, tmp_path):
    pieces = PIECES_THAT_DIFFER[case]
    ref = refpass.save(map(table, pieces), tmp_path, format="parquet", exact=exact)
    assert with_duckdb(ref["path"]) == [row for piece in pieces for row in piece]


def test_a_column_of_a_later_piece_is_never_dropped(tmp_path):
    ref = refpass.save(iter([pd.DataFrame({"id": [1]}), pd.DataFrame({"id": [2], "note": "a"})]), tmp_path)
    assert with_pandas(ref["path"]) == [{"id": 1, "note": None}, {"id": 2, "note": "a"}]
    with pytest.raises(pytest.importorskip("duckdb").Error, match="union_by_name"):
        with_duckdb(ref["path"])


def test_text_after_numbers_stays_text(tmp_path):
    ref = refpass.save(iter([pd.DataFrame({"zip": [7]}), pd.DataFrame({"zip": ["007"]})]), tmp_path)
    assert with_duckdb(ref["path"]) == [{"zip": "7"}, {"zip": "007"}]


def test_the_file_for_other_tools_is_no_piece_and_is_known_as_ours(tmp_path):
    ref = refpass.save(iter([pd.DataFrame({"x": [10]}), pd.DataFrame({"x": [10.4]})]), tmp_path)
    assert [str(piece.x.dtype) for piece in refpass.load(ref, Iterator[pd.DataFrame])] == ["int64", "float64"]
    assert [names.recognize(str(file)).stem for file in Path(ref["path"]).iterdir()] == [ref["path"]] * 3


@pytest.mark.parametrize(("name", "format"), [("", "parquet"), ("rows.parquet", None)], ids=["parts", "one file"])
def test_a_stream_of_records_for_other_tools_keeps_its_dates_and_decimals(name, format, tmp_path):
    assert with_duckdb(refpass.save(iter(ROWS), f"{tmp_path}/{name}", format=format, exact=False)["path"]) == ROWS
