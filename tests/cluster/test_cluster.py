import json

import pytest

from refpass.airflow.metadata_db import refs_in
from tests.rig import airflow, servers

pytestmark = pytest.mark.timeout(1800)
DAY = "2026-01-31"
ODD_ID = "test: a+b"


def results(run):
    """The XCom rows of a green run's return values, by task instance."""
    rows = run.wait(1200).assert_green().xcoms()
    return {name: value for (name, key), value in rows.items() if key == "return_value"}


def reference(row):
    assert (row["__classname__"], row["__version__"]) == ("refpass.Stored", 3)
    return row["__data__"]


def test_every_example_runs_with_storage_from_a_connection(deployment, lake):
    uri, reports = lake.bucket.uri, str(deployment.folder / "reports")
    without_conf = ["embeddings", "classic_before", "classic_after", "prices_producer", "training", "shell"]
    runs = [
        deployment.trigger("daily_orders", ODD_ID, DAY, {"lake": f"{uri}/lake"}),
        deployment.trigger("several_stores", ODD_ID, conf={"raw": f"{uri}/raw", "reports": reports}),
        *(deployment.trigger(dag_id, ODD_ID) for dag_id in [*without_conf, "refpass_doctor", "refpass_maintenance"]),
    ]
    found = {run.dag_id: results(run) for run in runs}
    found["prices_consumer"] = results(deployment.runs("prices_consumer", at_least=1)[0])  # the asset starts it
    files = {file.name for file in servers.ROOT.glob("examples/dags/*.py")}
    dags = deployment.sql("SELECT dag_id, relative_fileloc FROM dag")
    run_elsewhere = {"fan_out", "incremental_orders", "weekly_report", "containers"}  # the last needs a pod
    assert {dag for dag, file in dags if file in files} == {*found, *run_elsewhere}
    transformed = reference(found["daily_orders"]["transform"])
    assert found["daily_orders"]["load"] == transformed["row_count"] > 0
    assert transformed["conn_id"] == "lake"
    assert (found["embeddings"]["load"], found["prices_consumer"]["cheapest"]) == (800, "salt")
    assert found["classic_before"]["count_active"] == found["classic_after"]["count_active"] == 1250


def test_an_incremental_load_and_its_weekly_report(deployment):
    for number, day in enumerate(("2026-01-29", "2026-01-30"), 1):
        assert results(deployment.trigger("incremental_orders", day, day))["load"] == 1000 * number
    assert results(deployment.trigger("weekly_report", ODD_ID, DAY))["report"] == {"orders": 2000, "cents": 500_000}


def test_a_fan_out_of_100_uses_both_workers(deployment):
    run = deployment.trigger("fan_out", ODD_ID, conf={"pages": 200})
    assert results(run)["total"] == {"rows": 100_000, "score": 450_000}
    assert len([name for name in run.states if name.startswith("score[")]) == 100
    assert all(list(deployment.folder.glob(f"{name}/logs/*fan_out/*/*score")) for name in ("first", "second"))


def test_a_task_that_is_killed_while_it_writes_gives_the_right_data_after_a_retry(deployment, lake):
    file = f"{lake.bucket.uri}/killed.jsonl"
    found = results(deployment.trigger("killed", ODD_ID, conf={"file": file}))
    assert (found["of_parts"], found["of_file"]) == ([120_000, 2], [120_000, 2])
    assert [path for path in lake.bucket.files() if "killed" in path] == [file]


def test_a_model_folder_passes_between_workers_that_share_no_disk(deployment):
    assert results(deployment.trigger("model_folder", ODD_ID))["serve_model"] == [False, "model", 30_000_000]


def test_disks_that_are_not_shared_fail_the_consumer_and_the_doctor(deployment):
    run = deployment.trigger("unshared", ODD_ID).wait()
    failed = [name for name, state in run.states.items() if state == "failed"]
    assert (run.state, sorted(name.rstrip("01") for name in failed)) == ("failed", ["doctor_read_", "tries"])
    assert all("is not shared" in run.log(name) for name in failed)


def test_one_runs_cleanup_leaves_the_data_of_a_run_beside_it(deployment, lake):
    slow = deployment.trigger("twice", "the slow one", conf={"seconds": 40})
    deployment.trigger("twice", "quick", conf={"seconds": 0}).wait().assert_green()
    assert len([path for path in lake.bucket.files() if "/twice/" in path]) == 1
    assert results(slow)["tries"] == [1, len("the slow one")]


def test_the_backend_blocks_neither_the_triggerer_nor_an_async_task(deployment):
    found = results(deployment.trigger("event_loops", ODD_ID))
    assert (found["in_triggerer"], found["push_two"]) == ("100000", [100_000] * 2)


def test_no_xcom_is_large_and_no_log_or_xcom_has_the_password(deployment):
    texts = [text for (text,) in deployment.sql("SELECT CAST(value AS TEXT) FROM xcom")]
    assert texts and all(len(text.encode()) <= 2048 * max(1, len(refs_in(text))) for text in texts)
    assert json.loads(airflow.command("refpass", "audit", "--json", env=deployment.env).stdout)["offenders"] == 0
    assert "Stored " in deployment.logs() and servers.PASSWORD not in deployment.logs() + "".join(texts)


def test_neither_the_scheduler_nor_an_api_server_has_asked_the_store_for_anything(lake, deployment):
    assert {client.service for client in lake.proxy.by_client if client}.isdisjoint({"scheduler", "web", "task-api"})
