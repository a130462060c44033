from datetime import timedelta
from pathlib import Path

import pandas as pd
import pytest

import refpass
from tests.rig import airflow
from tests.rig.airflow import task


def frame(rows=3):
    return pd.DataFrame({"id": range(rows)})


def files(folder):
    return sorted(str(path) for path in folder.rglob("*") if path.is_file())


def test_it_waits_for_every_branch_and_deletes_what_failed_tries_wrote_too(base):
    seen = []
    with airflow.dag() as dag:

        @refpass.task(retries=1)
        def flaky(ti=None):
            ti.xcom_push("draft", frame())
            if ti.try_number == 1:
                raise RuntimeError("first try")
            yield frame()

        take = refpass.task(lambda df: seen.append(len(df)) or df)
        made = flaky()
        branch = task.branch(task_id="branch")(lambda: "chosen")()
        branch >> [take.override(task_id=name)(made) for name in ("chosen", "passed_over")]
        take.override(task_id="each").expand(df=refpass.task(chunk_rows=2)(frame)())
        take.override(task_id="late")(take.override(task_id="early")(made))
        task.short_circuit(task_id="stop")(lambda: False)() >> take.override(task_id="stopped")(made)
        refpass.cleanup()
    run = airflow.run(dag).assert_green()
    assert (run.states["refpass_cleanup"], sorted(seen)) == ("success", [1, 2, 3, 3, 3])
    assert list((base / dag.dag_id).iterdir()) == []


@pytest.mark.parametrize("handled", [False, True])
def test_after_a_failure_it_keeps_everything_and_leaves_the_runs_state_alone(base, handled):
    with airflow.dag() as dag:
        failing = refpass.task(task_id="fails")(lambda df: 1 / 0)(refpass.task(frame)())
        if handled:
            failing >> task(task_id="notify", trigger_rule="all_done")(lambda: None)()
        refpass.cleanup()
    run = airflow.run(dag)
    assert (run.state, run.states["refpass_cleanup"]) == ("success" if handled else "failed", "skipped")
    assert files(base) == [run.xcom("frame")["path"]]


def test_it_keeps_own_uris_users_files_and_other_runs(base):
    with airflow.dag() as dag:

        @task
        def meddle(ref: refpass.Ref, ds=None):
            Path(ref["path"]).with_name("notes.parquet").touch()
            if ds != "2026-01-31":
                raise RuntimeError("this run stays")

        meddle(refpass.task(frame)())
        refpass.task(f"{base}/{{{{ ds }}}}.parquet", task_id="exact")(frame)()
        refpass.task(f"{base}/", task_id="prefix")(frame)()
        refpass.cleanup()
    other = airflow.run(dag, airflow.DAY - timedelta(days=1))
    run = airflow.run(dag).assert_green()
    deleted = Path(run.xcom("frame")["path"])
    assert [path.name for path in deleted.parent.iterdir()] == ["notes.parquet"]
    for ref in (run.xcom("exact"), run.xcom("prefix"), other.xcom("frame")):
        assert len(refpass.load(ref)) == 3
    with pytest.raises(refpass.MissingData, match="Clear the producing task 'frame'"):
        refpass.load(run.xcom("frame"))


@pytest.mark.parametrize("bucket", ["s3", "gcs"], indirect=True)
def test_it_cleans_an_object_store(bucket, monkeypatch):
    monkeypatch.setenv("AIRFLOW__REFPASS__BASE_URI", bucket.uri)
    with airflow.dag() as dag:
        refpass.task(task_id="stream")(lambda: iter([frame(), frame()]))()
        refpass.cleanup()
    assert airflow.run(dag).assert_green().xcom("stream")["parts"] == 2
    assert bucket.files() == []


def test_it_needs_a_dag():
    with pytest.raises(refpass.ConfigError, match="needs a DAG"):
        refpass.cleanup()
