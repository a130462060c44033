"""Writers that are killed or race, and disks that refuse."""

import os
import resource
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

import refpass
from refpass.storage import local, names
from tests.rig import airflow, servers

OLD = pd.DataFrame({"n": [1, 2]})
KILLED_WRITER = """
import os, signal, sys, refpass
def records():
    for page in range(8):
        yield [{"n": n} for n in range(20_000)]
    os.kill(os.getpid(), signal.SIGKILL)
refpass.save(records(), sys.argv[1])
"""


def noise(seed, rows=400_000):
    return pd.DataFrame({"x": np.random.default_rng(seed).random(rows)})


def kill_a_writer(place):
    with servers.process([sys.executable, "-c", KILLED_WRITER, place]) as writer:
        assert writer.wait() == -signal.SIGKILL


@pytest.mark.parametrize("bucket", ["local", "s3"], indirect=True)
def test_a_killed_writer_leaves_the_previous_file_whole(bucket):
    ref = refpass.save(OLD, place := f"{bucket.uri}/a.jsonl")
    kill_a_writer(place)
    assert refpass.load(ref).equals(OLD)
    assert all(names.recognize(path).temporary for path in bucket.files() if path != place)


@pytest.mark.parametrize("bucket", ["local", "s3"], indirect=True)
def test_a_killed_writer_of_parts_leaves_no_manifest_and_only_what_prune_knows(bucket):
    kill_a_writer(f"{bucket.uri}/")
    left = bucket.files()
    assert left and all(names.recognize(path) and not path.endswith(names.MANIFEST) for path in left)
    assert refpass.load(refpass.save(iter([OLD]), f"{bucket.uri}/")).equals(OLD)


@contextmanager
def no_space(folder):
    """/dev/full gives the error of a full disk."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(local, "_create", lambda path: open("/dev/full", "wb"))  # noqa: SIM115
        yield "No space left on device. Free some space"


@contextmanager
def space_for_half(folder):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_600_000, before[1]))
    try:
        yield "File too large"
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def read_only(folder):
    user = os.geteuid()
    folder.chmod(0o555)
    os.seteuid(user or 65534)  # root may write anywhere
    try:
        yield "Permission denied. Give the user"
    finally:
        os.seteuid(user)
        folder.chmod(0o755)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
@pytest.mark.parametrize("fault", [no_space, space_for_half, read_only])
@pytest.mark.parametrize("name", ["a.parquet", ""], ids=["file", "prefix"])
def test_a_disk_that_refuses_gives_a_storage_error_and_loses_nothing(fault, name, tmp_path):
    ref, value = refpass.save(OLD, tmp_path / "a.parquet"), noise(0)
    with fault(tmp_path) as reason, pytest.raises(refpass.StorageError, match=reason):
        refpass.save(value, f"{tmp_path}/{name}")
    assert refpass.load(ref).equals(OLD) and os.listdir(tmp_path) == ["a.parquet"]


@pytest.mark.parametrize("bucket", ["local", "s3"], indirect=True)
@pytest.mark.parametrize(("name", "whole"), [("a.parquet", 1), ("", 4)], ids=["file", "prefix"])
def test_tries_that_write_at_once_never_mix(bucket, name, whole):
    with ThreadPoolExecutor(4) as pool:
        refs = list(pool.map(lambda seed: refpass.save(noise(seed), f"{bucket.uri}/{name}"), range(4)))
    outcomes = []
    for seed, ref in enumerate(refs):
        try:
            outcomes.append(refpass.load(ref).equals(noise(seed)))
        except refpass.CorruptData as error:
            assert "overwritten" in str(error)
    assert outcomes == [True] * whole


@pytest.mark.parametrize("bucket", ["local", "s3"], indirect=True)
def test_a_rerun_that_replaces_a_file_during_a_read_fails_the_reader(bucket):
    batches = refpass.load(refpass.save(noise(1), place := f"{bucket.uri}/a.parquet"), Iterator[pd.DataFrame])
    first = next(batches)
    refpass.save(noise(2), place)
    assert first.equals(noise(1)[: len(first)])
    with pytest.raises(refpass.CorruptData, match="overwritten"):
        next(batches)


def test_a_consumer_on_another_disk_is_told_that_the_folder_is_not_shared(base, tmp_path):
    with airflow.dag() as dag:
        frame = refpass.task(task_id="produce")(lambda: OLD)()
        moved = airflow.task(task_id="move")(lambda: base.rename(tmp_path / "another disk") and None)()
        frame >> moved >> refpass.task(task_id="consume")(lambda frame: None)(frame)
    error = airflow.run(dag).error("consume")
    assert error.startswith("MissingData: argument 'frame' of task 'consume'") and "is not shared" in error


def test_a_full_disk_on_the_consumer_leaves_no_copy(tmp_path):
    (source := tmp_path / "model").mkdir()
    (source / "weights").write_bytes(bytes(3_000_000))
    ref, limits = refpass.save(source, tmp_path / "store"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(refpass.StorageError, match="Free some space"):
            refpass.load(ref, to=tmp_path / "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list((tmp_path / "out").iterdir()) == []
    assert (refpass.load(ref, to=tmp_path / "out") / "weights").stat().st_size == 3_000_000
