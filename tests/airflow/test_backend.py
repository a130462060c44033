"""Airflow reads the backend's setting once, so these run in processes of their own."""

import gzip
import json
from pathlib import Path

import pandas as pd
import pytest

import refpass
from refpass.airflow.backend import legacy
from refpass.handoff import outline
from tests.rig import airflow
from tests.rig.same import assert_same

DAGS = Path(__file__).with_name("dags")
OURS = {"AIRFLOW__CORE__XCOM_BACKEND": "refpass.XComBackend"}
LARGE = [{"n": n, "text": "x" * 100} for n in range(500)]


def is_stored(value):
    return bool(outline.refs(value))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    home = airflow.make_home(tmp_path_factory.mktemp("home"))
    env = OURS | {
        "AIRFLOW__REFPASS__BASE_URI": home / "base",
        "AIRFLOW__CORE__ALLOWED_DESERIALIZATION_CLASSES": "airflow.* tests.*",
    }
    found = airflow.run_file(
        home, *(f"{DAGS}/backend.py:{name}" for name in ("mapping", "values", "retry", "lost")), env=env
    )
    return found | airflow.run_file(home, f"{DAGS}/backend.py:machinery", env=env | {"AIRFLOW__REFPASS__THRESHOLD": 0})


def test_large_values_and_tables_are_stored_and_the_size_changes_no_type(runs):
    xcoms = runs["values"].assert_green().xcoms()
    assert {key for (_, key), value in xcoms.items() if not is_stored(value)} == {"small", "keys_5"}
    assert max(len(json.dumps(value)) for value in xcoms.values()) < 2048


def test_each_instance_of_a_mapped_task_loads_only_its_item(runs):
    xcoms = runs["mapping"].assert_green().xcoms()
    assert is_stored(xcoms["items", "return_value"]) and is_stored(xcoms["each[2]", "return_value"])


def test_branches_links_and_deferred_tasks_work_with_any_threshold(runs):
    run = runs["machinery"].assert_green()
    assert (run.states["check"], run.states["not_taken"]) == ("success", "skipped")
    assert run.xcom("branch", "skipmixin_key") == {"followed": ["check"]}
    assert airflow.VERSION < (3, 0) or run.xcom("deferred", "_link_Link") == "https://example.org/report"


@pytest.mark.skipif(airflow.VERSION >= (3, 4), reason="3.4 never calls purge")
def test_a_retry_purges_what_the_failed_try_stored(runs):
    kept = runs["retry"].assert_green().xcom("flaky", "rows")["path"]
    left = [str(path) for path in Path(runs["retry"].home, "base/retry").rglob("*.json")]
    assert left == [kept] if airflow.VERSION >= (3, 0) else kept in left


@pytest.mark.parametrize(("name", "error"), [("deleted", "MissingData"), ("cut", "CorruptData")])
def test_a_missing_or_cut_object_is_an_error_and_never_a_string(name, error, runs):
    assert runs["lost"].error(f"{name}_use").startswith(f"{error}: the XCom of task '{name}'")


def common_io(home, compression=""):
    return {
        "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_PATH": f"file://{home}/old",
        "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_THRESHOLD": 1000,
        "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_COMPRESSION": compression,
    }


def switch(home, before, after):
    writer = airflow.run_file(home, f"{DAGS}/switching.py:writer", env=before)["writer"].assert_green()
    return writer.xcom("write", "rows"), airflow.run_file(home, f"{DAGS}/switching.py:reader", env=after)["reader"]


def test_it_reads_rows_of_the_default_backend_and_lets_references_pass(home):
    old, reader = switch(home, {}, OURS)
    assert old == LARGE
    assert is_stored(reader.assert_green().xcom("write_again"))


@pytest.mark.parametrize("compression", ["", pytest.param("gzip", marks=pytest.mark.slow)])
def test_it_reads_what_the_common_io_backend_wrote(compression, home):
    theirs = {"AIRFLOW__CORE__XCOM_BACKEND": "airflow.providers.common.io.xcom.backend.XComObjectStorageBackend"}
    old, reader = switch(home, theirs | common_io(home, compression), OURS | common_io(home))
    assert old.endswith(".gz") == bool(compression)
    reader.assert_green()


def test_emptying_backend_dags_stops_storing_and_still_reads(home):
    old, reader = switch(
        home, OURS | {"AIRFLOW__REFPASS__BACKEND_DAGS": "other, writ*"}, OURS | {"AIRFLOW__REFPASS__BACKEND_DAGS": ""}
    )
    assert is_stored(old)
    assert reader.assert_green().xcom("write_again") == LARGE


def test_every_consumer_gets_its_data_on_a_worker_without_the_backend(home):
    _, reader = switch(home, OURS, {})
    assert (reader.states["decorated"], reader.states["plain"]) == ("success", "success")


@pytest.mark.parametrize("bucket", ["s3"], indirect=True)
def test_it_reads_the_pointers_of_a_hand_written_s3_backend(bucket):
    frame = pd.DataFrame(LARGE)
    bucket.fs.pipe_file(f"{bucket.uri}/a.json", json.dumps(LARGE).encode())
    bucket.fs.pipe_file(f"{bucket.uri}/a.json.gz", gzip.compress(b"[1]"))
    bucket.fs.pipe_file(f"{bucket.uri}/a.parquet", frame.to_parquet())
    found = [
        legacy.of_other_backends({"__xcom_s3__": f"{bucket.uri}/a.{suffix}"})
        for suffix in ("json", "json.gz", "parquet")
    ]
    assert_same(found, [LARGE, [1], frame])
    with pytest.raises(refpass.MissingData):
        legacy.of_other_backends({"__xcom_s3__": f"{bucket.uri}/gone.json"})


def test_a_lost_object_of_common_io_is_an_error_and_a_users_path_stays_text(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_PATH", f"file://{tmp_path}")
    name = "0b7e4c1a-52d3-4f6e-9a88-3c5d7e9f1b20"
    with pytest.raises(refpass.MissingData):
        legacy.of_other_backends(f"file://{tmp_path}/{name}")
    (tmp_path / name).write_text("[1, 2")
    with pytest.raises(refpass.CorruptData):
        legacy.of_other_backends(f"file://{tmp_path}/{name}")
    assert legacy.of_other_backends(f"file://{tmp_path}/report.json") == f"file://{tmp_path}/report.json"
