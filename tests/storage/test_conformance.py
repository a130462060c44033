"""What every store must do, through `save` and `load` and through the Store interface."""

import time
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pytest

import refpass
from refpass.storage import opening, uri
from tests.rig.same import assert_same

STORES = ["local", "memory", "s3", "s3fs", "gcs", "azure", "sftp", "ftp", "hdfs", "webhdfs"]
pytestmark = pytest.mark.parametrize("bucket", STORES, indirect=True)


def frame(rows=3):
    return pd.DataFrame({"id": range(rows), "x": np.random.default_rng(0).random(rows)})


def save(bucket, value, name=""):
    return refpass.save(value, f"{bucket.uri}/{name}", storage_options=bucket.options)


def load(bucket, ref, *as_type, **options):
    return refpass.load(ref, *as_type, storage_options=bucket.options, **options)


def store_of(bucket):
    return opening.open_store(uri.parse(bucket.uri), bucket.options)


@pytest.mark.parametrize("value", [frame(), [{"id": 1}], [], b"", b"\0raw"], ids=lambda value: type(value).__name__)
def test_a_value_comes_back(bucket, value):
    ref = save(bucket, value)
    assert_same(load(bucket, ref), value)
    assert bucket.files() == [ref["path"]]


@pytest.mark.parametrize("name", ["", "one.parquet"])
def test_a_large_table_comes_back_whole_in_columns_and_in_batches(bucket, name):
    table = pd.DataFrame(np.random.default_rng(0).random((1_100_000, 4)), columns=list("abcd"))
    ref = save(bucket, table, name)
    assert len(bucket.files()) == (1 if name else ref["parts"] + 1)
    pd.testing.assert_frame_equal(load(bucket, ref), table)
    pd.testing.assert_frame_equal(load(bucket, ref, columns=["c"]), table[["c"]])
    assert sum(map(len, load(bucket, ref, Iterator[pd.DataFrame]))) == len(table)


@pytest.mark.parametrize(
    "folder", ["a b", "2026-01-31T00:00:00+00:00", "r[1]", "st*r", "year=2026", "Zoë 東京", "50%25"]
)
def test_a_path_is_literal(bucket, folder):
    neighbour = save(bucket, [0], "r1/data.json")
    ref = save(bucket, frame(), f"{folder}/data.parquet")
    assert ref["path"] == f"{bucket.uri}/{folder}/data.parquet"
    assert_same(load(bucket, ref), frame())
    store = store_of(bucket)
    assert [entry.uri for entry in store.list(f"{bucket.uri}/{folder}")] == [ref["path"]]
    store.delete(ref["path"])
    assert bucket.files() == [neighbour["path"]]


DAMAGE = {
    "cut": lambda data: data[:50],
    "emptied": lambda data: b"",
    "grown": lambda data: data + b" ",
    "flipped": lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    ("value", "options"), [(list(range(500)), {}), (frame(20_000), {"columns": ["id"]})], ids=["json", "column"]
)
def test_a_damaged_object_is_corrupt(bucket, value, options, damage):
    ref = save(bucket, value)
    path = bucket.fs._strip_protocol(ref["path"])
    bucket.fs.pipe_file(path, DAMAGE[damage](bucket.fs.cat_file(path)))
    with pytest.raises(refpass.CorruptData, match=ref["path"]):
        load(bucket, ref, **options)


def test_a_deleted_object_is_missing(bucket):
    ref, store = save(bucket, frame()), store_of(bucket)
    store.delete(ref["path"])
    store.delete(ref["path"])
    with pytest.raises(refpass.MissingData, match=ref["path"]):
        load(bucket, ref)


def test_an_exact_place_is_replaced_and_the_old_reference_says_so(bucket):
    old = save(bucket, [1], "day.json")
    assert load(bucket, old) == [1]
    for value in ([2], [1, 2, 3]):
        assert load(bucket, save(bucket, value, "day.json")) == value
        with pytest.raises(refpass.CorruptData, match="overwritten"):
            load(bucket, old)


@pytest.mark.parametrize("name", ["day.parquet", "day.jsonl", ""])
def test_a_failed_write_publishes_nothing_and_leaves_the_previous_file_whole(bucket, name):
    def failing():
        yield from [frame(), frame(), frame()]
        raise KeyError("half way")

    previous = save(bucket, frame(1), name)
    with pytest.raises(KeyError, match="half way"):
        save(bucket, failing(), name)
    assert_same(load(bucket, previous), frame(1))
    assert bucket.files() == [previous["path"]]


def test_a_listing_has_sizes_and_times_and_stays_inside_its_folder(bucket):
    ref, _ = save(bucket, [1], "run/task/"), save(bucket, [2], "run2/")
    store = store_of(bucket)
    (entry,) = store.list(f"{bucket.uri}/run")
    assert (entry.uri, entry.size) == (ref["path"], 3)
    assert abs(entry.modified - time.time()) < 600
    assert list(store.list(f"{bucket.uri}/nothing")) == []
