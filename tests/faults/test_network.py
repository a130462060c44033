"""A store that is stopped, stalls, answers 503 or damages what it sends."""

import ctypes
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache

import numpy as np
import pandas as pd
import pytest

import refpass
from refpass.errors import StoreStalled
from refpass.filters.read import Read
from refpass.handoff import results
from refpass.handoff.annotations import ArgumentSpec
from refpass.handoff.arguments import Receiver
from refpass.handoff.resolver import Resolver
from refpass.storage import names, opening, uri
from refpass.transfer.destination import Destination, WriteOptions
from refpass.values import collector
from tests.rig import airflow, servers
from tests.rig.buckets import s3_bucket
from tests.rig.proxy import Proxy

FRAME = pd.DataFrame(np.random.default_rng(0).random((6000, 2)), columns=["a", "b"])


@pytest.fixture
def behind(monkeypatch):
    """Puts a proxy with these faults in front of a bucket. Returns the options that lead through it."""
    monkeypatch.setenv("AIRFLOW__REFPASS__TIMEOUT", "3")
    with ExitStack() as stack:
        yield (
            lambda bucket, fault: (
                bucket.options | {"endpoint_url": stack.enter_context(Proxy(bucket.options["endpoint_url"], fault)).url}
            )
        )


@pytest.mark.parametrize(("store", "fault"), [("s3", "stall"), ("s3", "503"), ("gcs", "stall"), ("gcs", "503")])
def test_a_store_that_never_serves_fails_a_read_and_a_write(store, fault, behind, request):
    bucket = request.getfixturevalue(store)
    ref = refpass.save(FRAME, place := f"{bucket.uri}/a.parquet", storage_options=bucket.options)
    options = behind(bucket, lambda method, path: fault)
    reason = "no progress for 3 seconds" if fault == "stall" else "Check that the store is up"
    with pytest.raises(refpass.StorageError, match=f"cannot read.*{reason}"):
        refpass.load(ref, storage_options=options)
    with pytest.raises(refpass.StorageError, match=f"cannot write.*{reason}"):
        refpass.save(FRAME[:1], place, storage_options=options)
    assert refpass.load(ref, storage_options=bucket.options).equals(FRAME)


@collector.paused()  # a long collection would let the native client's own timeout come first
def test_a_stalled_store_is_asked_nothing_more_and_is_logged_as_a_storage_error(s3, behind):
    ref, asked = refpass.save([1], s3.uri, storage_options=s3.options), []
    with pytest.raises(StoreStalled) as caught:
        refpass.load(ref, storage_options=behind(s3, lambda method, path: asked.append(method) or "stall"))
    assert (type(caught.value).__name__, asked) == ("StorageError", ["GET"])


def test_a_pause_of_this_process_is_not_a_stall_of_the_store(s3, behind):
    def pause(method, path):
        ctypes.PyDLL(None).sleep(4)  # it holds the GIL, as the garbage collector or a large sort does
        time.sleep(0.3)  # so the waiting thread wakes before the answer comes

    ref = refpass.save([1], s3.uri, storage_options=s3.options)
    assert refpass.load(ref, storage_options=behind(s3, pause)) == [1]


def test_a_stopped_store(monkeypatch):
    monkeypatch.setenv("AIRFLOW__REFPASS__TIMEOUT", "3")
    with servers.s3() as endpoint:
        bucket = s3_bucket(endpoint)
        ref = refpass.save(FRAME, f"{bucket.uri}/", storage_options=bucket.options)
    with pytest.raises(refpass.StorageError, match="Check that the store is up"):
        refpass.load(ref, storage_options=bucket.options)


@pytest.mark.parametrize("fault", ["cut", "flip"])
@pytest.mark.parametrize("columns", [None, ["b"]])
def test_a_download_that_is_always_damaged_is_never_data(fault, columns, s3, behind):
    ref = refpass.save(FRAME, f"{s3.uri}/", storage_options=s3.options)
    with pytest.raises(refpass.CorruptData if fault == "flip" else refpass.StorageError):
        refpass.load(ref, columns=columns, storage_options=behind(s3, lambda method, path: fault))


def test_damage_that_the_s3_client_notices_is_corrupt_data(behind):
    """Unlike MinIO, moto sends a checksum with a range, so the client compares it before refpass can."""
    port = servers.free_port()
    command = [servers.program("moto_server"), "-H", "127.0.0.1", "-p", port]
    with servers.process(command, ready=lambda: servers.listens(port)):
        bucket = s3_bucket(f"http://127.0.0.1:{port}")
        ref = refpass.save([1, 2, 3], bucket.uri, storage_options=bucket.options)
        only_for_s3fs = {"use_ssl": False}
        with pytest.raises(refpass.CorruptData, match="does not match the checksum"):
            refpass.load(ref, storage_options=behind(bucket, lambda method, path: "flip") | only_for_s3fs)


@pytest.mark.parametrize("fault", ["stall", "503", "cut", "flip"])
def test_a_retry_of_the_task_gets_the_data_once_the_store_recovers(fault, s3, behind, setenv):
    tries = []
    options = behind(s3, lambda method, path: fault if method == "GET" and not tries else None)
    env = {"AWS_ENDPOINT_URL": options["endpoint_url"], "AIRFLOW__REFPASS__BASE_URI": s3.uri}
    setenv(s3.env | env)
    with airflow.dag() as dag:
        consume = refpass.task(task_id="consume", retries=1, on_retry_callback=tries.append)
        consume(lambda frame: frame.equals(FRAME))(refpass.task(task_id="produce")(lambda: FRAME)())
    assert (airflow.run(dag).assert_green().xcom("consume"), len(tries)) == (True, 1)


FAULTS = ["503", "stall", "drop", "cut", "flip", "unanswered"]


def hand_off(number, store, prefix):
    """A value of one of four shapes, stored and read. A store is opened once, since that takes longer than this."""
    frame, shape = FRAME + number, number % 4
    value = frame[:50].to_dict("records") if shape == 0 else frame
    destination = Destination(store, f"{prefix}/{number}/{names.saved_stem()}")
    ref = results.store_as_one(iter([frame[:100], frame[100:]]) if shape == 1 else value, destination, WriteOptions())
    read = Read(columns=["b"] if shape == 2 else None)
    got = Receiver("", Resolver(lambda location: store)).receive(ref, ArgumentSpec(read=read), logged=False)
    return got == value if shape == 0 else got.equals(frame[["b"]] if shape == 2 else frame)


def test_1000_hand_offs_under_random_faults_have_no_wrong_result(s3, behind):
    dice, made = cache(random.Random), []

    def fault(method, path):
        """One request in five fails. Each hand-off has its own seed."""
        rng = dice(int(path.split("/")[2]))
        made.append(rng.choices(FAULTS, [6, 1, 4, 6, 6, 4])[0] if rng.random() < 0.2 else None)
        return made[-1]

    options = behind(s3, fault) | {"config_kwargs": {"retries": {"max_attempts": 0}, "max_pool_connections": 200}}
    store = opening.open_store(uri.parse(s3.uri), options, timeout=3)

    def outcome(number):
        errors = []
        while len(errors) < 3:
            try:
                return ("right" if hand_off(number, store, s3.uri) else "WRONG") + (" after a retry" * bool(errors))
            except (refpass.StorageError, refpass.CorruptData) as error:
                errors.append(error)
        return "red after three tries"

    with ThreadPoolExecutor(12) as pool:
        counts = Counter(pool.map(outcome, range(1000)))
    print(dict(counts), dict(Counter(made)))
    assert set(counts) - {"red after three tries"} == {"right", "right after a retry"}
    assert set(made) == {None, *FAULTS}
