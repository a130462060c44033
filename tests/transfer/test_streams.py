import datetime as dt
import json
import logging
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import refpass
from refpass.storage import store
from tests.rig.same import assert_same

PLACES = ["parts/", "one.parquet", "one.json", "one.jsonl"]


def test_a_large_table_is_a_folder_of_data_files_with_the_manifest_beside_it(tmp_path):
    frame = pd.DataFrame({"n": np.arange(3_000_000), "kind": pd.Categorical(["b", "a"] * 1_500_000, ["b", "a", "c"])})
    ref = refpass.save(frame, tmp_path)
    listed = json.loads(Path(ref["path"] + ".manifest.json").read_text())["parts"]
    assert {part["name"]: part["size"] for part in listed} == {
        p.name: p.stat().st_size for p in Path(ref["path"]).iterdir()
    }
    Path(ref["path"], "part-00009.parquet").write_bytes(b"a stray file, which only a listing would find")
    loaded = refpass.load(ref)
    assert (loaded.equals(frame), type(loaded.index), list(loaded.kind.cat.categories)) == (
        True,
        pd.RangeIndex,
        ["b", "a", "c"],
    )


@pytest.mark.parametrize("victim", ["/part-00001.parquet", ".manifest.json"])
def test_a_lost_part_or_manifest_is_missing_data(victim, tmp_path):
    ref = refpass.save((pd.DataFrame({"n": [n]}) for n in range(3)), tmp_path)
    Path(ref["path"] + victim).unlink()
    with pytest.raises(refpass.MissingData, match=victim):
        refpass.load(ref)


def test_each_batch_is_verified_before_it_is_handed_out(tmp_path):
    ref = refpass.save((pd.DataFrame({"n": [n]}) for n in range(3)), tmp_path)
    Path(ref["path"], "part-00001.parquet").write_bytes(Path(ref["path"], "part-00002.parquet").read_bytes())
    batches = refpass.load(ref, Iterator[pd.DataFrame])
    assert next(batches).n.tolist() == [0]
    with pytest.raises(refpass.CorruptData, match="part-00001"):
        next(batches)


def test_pieces_that_differ_in_schema_each_come_back_as_written(tmp_path):
    pieces = [pd.DataFrame({"memo": [None, None]}), pd.DataFrame({"memo": ["x", "y"], "n": [1, 2]}, index=[5, 6])]
    ref = refpass.save(iter(pieces), tmp_path)
    assert_same(list(refpass.load(ref, Iterator[pd.DataFrame])), pieces)
    assert refpass.load(ref, list[dict], columns=["n"], filters=[("n", ">", 1)]) == [{"n": 2}]


@pytest.mark.parametrize("name", PLACES)
def test_an_all_missing_piece_joins_the_others(name, tmp_path):
    ref = refpass.save(
        iter([pd.DataFrame({"memo": [None, None]}), pd.DataFrame({"memo": ["x", "y"]})]), f"{tmp_path}/{name}"
    )
    for frame in (refpass.load(ref), pd.concat(refpass.load(ref, Iterator[pd.DataFrame]))):
        assert frame.memo.fillna("none").tolist() == ["none", "none", "x", "y"]


@pytest.mark.parametrize("name", PLACES)
@pytest.mark.parametrize(
    "make", [lambda n: pd.DataFrame({"n": [n, n]}), lambda n: pa.table({"n": [n, n]}), lambda n: np.full((2, 3), n)]
)
def test_tables_stream_to_any_place(make, name, tmp_path):
    ref = refpass.save(map(make, range(3)), f"{tmp_path}/{name}")
    joined = refpass.load(ref)
    assert (type(joined), ref["row_count"], np.asarray(joined)[:, 0].tolist()) == (type(make(0)), 6, [0, 0, 1, 1, 2, 2])


@pytest.mark.parametrize("name", PLACES)
def test_records_and_pages_of_records_stream_to_any_place(name, tmp_path):
    records = [{"n": 0}, {"$refpass": "tuple", "value": [1]}, {"day": dt.date(2026, 1, 31)}, {"n": 3}]
    ref = refpass.save(iter([[], records[0], records[1:3], records[3]]), f"{tmp_path}/{name}")
    assert_same([refpass.load(ref), list(refpass.load(ref, Iterator[dict]))], [records, records])


@pytest.mark.parametrize("name", ["parts/", "one.jsonl"])
def test_many_records_come_back_in_bounded_batches(name, tmp_path):
    ref = refpass.save(({"n": n, "text": "x" * 1000} for n in range(12_000)), f"{tmp_path}/{name}")
    batches = list(refpass.load(ref, Iterator[list[dict]]))
    assert len(batches) >= 3
    assert [record["n"] for batch in batches for record in batch] == list(range(12_000))


@pytest.mark.parametrize("name", PLACES)
@pytest.mark.parametrize("holder", [{"n": [0]}, np.zeros(1, [("n", "i8")])], ids=["dict", "array"])
def test_a_generator_may_reuse_what_it_yields(holder, name, tmp_path):
    def reusing(holder):
        for n in range(3):
            holder["n"][0] = n
            yield holder

    ref = refpass.save(reusing(holder), f"{tmp_path}/{name}")
    assert np.ravel([record["n"] for record in refpass.load(ref, list[dict])]).tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", PLACES)
def test_a_stream_lets_go_of_each_batch(name, tmp_path):
    alive, most = [], []

    def frames():
        for n in range(12):
            most.append(sum(each() is not None for each in alive))
            alive.append(weakref.ref(frame := pd.DataFrame({"n": [n]})))
            yield frame

    refpass.save(frames(), f"{tmp_path}/{name}")
    assert max(most) <= 2


def test_a_long_transfer_logs_its_progress(tmp_path, monkeypatch, logged):
    monkeypatch.setattr(store, "_LOG_SECONDS", 0)
    refpass.load(refpass.save(bytes(3_000_000), tmp_path))
    assert [line.partition(",")[0] for line in logged(logging.INFO)] == ["Wrote 3 MB so far", "Read 3 MB so far"]


@pytest.mark.parametrize("name", PLACES)
def test_an_empty_stream_is_zero_rows(name, tmp_path):
    ref = refpass.save(iter(()), f"{tmp_path}/{name}")
    assert (ref["row_count"], refpass.load(ref), len(refpass.load(ref, pd.DataFrame))) == (0, [], 0)


def test_a_stream_has_one_kind_of_value(tmp_path):
    with pytest.raises(refpass.LossyValue, match="one kind"):
        refpass.save(iter([pd.DataFrame(), {"n": 1}]), tmp_path)
