import os
import time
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


def days_later(number):
    return airflow.DAY + timedelta(days=number)


def test_keep_for_leaves_a_runs_data_until_it_is_that_old(base):
    with airflow.dag() as dag:
        refpass.task(task_id="take")(lambda df, dag_run: 1 / dag_run.conf["by"])(refpass.task(frame)())
        refpass.cleanup(keep_for=timedelta(days=7))
    old, failed = (airflow.run(dag, days_later(number), run_conf={"by": by}) for number, by in ((0, 1), (1, 0)))
    for path in files(base):
        os.utime(path, (time.time() - timedelta(days=8).total_seconds(),) * 2)
    assert Path(old.xcom("frame")["path"]).exists()
    recent = [airflow.run(dag, days_later(number), run_conf={"by": 1}) for number in (2, 3)]
    assert set(map(str, base.rglob("*.parquet"))) == {run.xcom("frame")["path"] for run in (failed, *recent)}


def test_a_dags_own_callback_gets_the_data_and_the_next_run_deletes_it(base):
    with airflow.dag(on_success_callback=print) as dag:
        refpass.task(frame)()
        refpass.cleanup()
    for number in (0, 1):
        run = airflow.run(dag, days_later(number)).assert_green()
        assert list(map(str, base.rglob("*.parquet"))) == [run.xcom("frame")["path"]]


def relay(ref: refpass.Ref):
    return ref


def by_year(ref: refpass.Ref):
    return {2026: ref}  # XCom would change this dict, so it is stored


@pytest.mark.parametrize("reason", ["outlets", "uri", "keep"])
@pytest.mark.parametrize("is_relayed", [False, True])
def test_what_outlives_the_run_keeps_the_references_inside_it(reason, is_relayed, base, tmp_path):
    options = {reason: {"outlets": [airflow.Asset("test://years")], "uri": f"{tmp_path}/lake/", "keep": 2}[reason]}
    with airflow.dag() as dag:
        table = refpass.task(frame)()
        function, given = (relay, refpass.task(by_year)(table)) if is_relayed else (by_year, table)
        refpass.task(task_id="last", **options)(function)(given)
        refpass.cleanup()
    assert len(refpass.load(airflow.run(dag).assert_green().xcom("last"))[2026]) == 3


def test_prune_spares_what_a_dag_without_data_of_its_own_keeps(base, cli):
    with airflow.dag() as first:
        refpass.task(frame)()
    ref = airflow.run(first).xcom("frame")
    with airflow.dag() as second:
        refpass.task(task_id="approve", keep=2)(lambda: ref)()
    airflow.run(second).assert_green()
    os.utime(ref["path"], (0, 0))
    assert cli("prune", "--older-than", "1d", "--yes", "--json")["spared"]["objects"] == 1
