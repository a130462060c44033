"""A task without refpass reads `ref["path"]`."""

import datetime as dt
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import refpass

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
