import json

import pytest

from refpass.airflow.metadata_db import refs_in
from tests.rig import airflow, servers

pytestmark = pytest.mark.timeout(1800)
DAY = "2026-01-31T00:00:00Z"


def test_every_example_runs_with_storage_from_a_connection(cluster):
    lake = cluster.bucket.uri
    runs = [
        cluster.trigger("daily_orders", date=DAY, lake=f"{lake}/lake"),
        cluster.trigger("several_stores", raw=f"{lake}/raw", reports=str(cluster.folder / "reports")),
        *map(
            cluster.trigger, ["embeddings", "classic_before", "classic_after", "prices_producer", "training", "shell"]
        ),
        *map(cluster.trigger, ["refpass_doctor", "refpass_maintenance"]),
        ("prices_consumer",),  # the asset starts it
    ]
    ended = {run[0]: cluster.wait(*run) for run in runs}
    assert {dag: state for dag, (state, _) in ended.items()} == dict.fromkeys(ended, "success")
    examples = cluster.sql("SELECT dag_id FROM dag WHERE fileloc NOT LIKE '%trials.py'")
    assert {dag for (dag,) in examples} == {*ended, "fan_out", "incremental_orders", "weekly_report"}
    results = {dag: xcoms for dag, (_, xcoms) in ended.items()}
    assert results["daily_orders"]["load"] == results["daily_orders"]["transform"]["row_count"] > 0
    assert results["daily_orders"]["transform"]["conn_id"] == "lake"
    assert (results["embeddings"]["load"], results["prices_consumer"]["cheapest"]) == (800, "salt")
    assert results["classic_before"]["count_active"] == results["classic_after"]["count_active"] == 1250


def test_an_incremental_load_and_its_weekly_report(cluster):
    for number, day in enumerate(("2026-01-29", "2026-01-30"), 1):
        state, results = cluster.wait(*cluster.trigger("incremental_orders", day, f"{day}T00:00:00Z"))
        assert (state, results["load"]) == ("success", 1000 * number)
    state, results = cluster.wait(*cluster.trigger("weekly_report", date=DAY))
    assert (state, results["report"]) == ("success", {"orders": 2000, "cents": 500_000})


def test_a_fan_out_of_100_uses_both_workers(cluster):
    state, results = cluster.wait(*cluster.trigger("fan_out", pages=200))
    assert (state, len(results["download"]), results["total"]) == ("success", 100, {"rows": 100_000, "score": 450_000})
    assert all(list(cluster.folder.glob(f"{name}/logs/*fan_out/*/*score")) for name in ("first", "second"))


def test_a_task_that_is_killed_while_it_writes_gives_the_right_data_after_a_retry(cluster):
    state, results = cluster.wait(*cluster.trigger("killed", file=f"{cluster.bucket.uri}/killed.jsonl"))
    assert (state, results["of_parts"], results["of_file"]) == ("success", [120_000, 2], [120_000, 2])
    assert [path for path in cluster.bucket.files() if "killed" in path] == [f"{cluster.bucket.uri}/killed.jsonl"]


def test_a_model_folder_passes_between_workers_that_share_no_disk(cluster):
    state, results = cluster.wait(*cluster.trigger("model_folder"))
    assert (state, results["serve_model"]) == ("success", [False, "model", 30_000_000])


def test_disks_that_are_not_shared_fail_the_consumer_and_the_doctor(cluster):
    assert cluster.wait(*cluster.trigger("unshared"))[0] == "failed"
    failed = cluster.sql("SELECT task_id FROM task_instance WHERE dag_id = 'unshared' AND state = 'failed'")
    assert sorted(task.rstrip("01") for (task,) in failed) == ["doctor_read_", "tries"]
    assert all("is not shared" in cluster.logs(f"*/logs/*unshared/*/*{task}/*.log") for (task,) in failed)


def test_one_runs_cleanup_leaves_the_data_of_a_run_beside_it(cluster):
    slow, quick = cluster.trigger("twice", "the slow one", seconds=40), cluster.trigger("twice", "quick", seconds=0)
    assert cluster.wait(*quick)[0] == "success"
    assert len([path for path in cluster.bucket.files() if "/twice/" in path]) == 1
    assert cluster.wait(*slow)[1]["tries"] == [1, len("the slow one")]


def test_the_backend_blocks_neither_the_triggerer_nor_an_async_task(cluster):
    state, results = cluster.wait(*cluster.trigger("event_loops"))
    assert (state, results["in_triggerer"], results["push_two"]) == ("success", "100000", [100_000] * 2)


def test_no_xcom_is_large_and_no_log_or_xcom_has_the_password(cluster):
    texts = [text for (text,) in cluster.sql("SELECT CAST(value AS TEXT) FROM xcom")]
    assert texts and all(len(text.encode()) <= 2048 * max(1, len(refs_in(text))) for text in texts)
    assert json.loads(airflow.command("refpass", "audit", "--json", env=cluster.env).stdout)["offenders"] == 0
    assert "Stored " in cluster.logs() and servers.PASSWORD not in cluster.logs() + "".join(texts)
