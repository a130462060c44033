import json
import os
import sqlite3
import sys
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pytest

import refpass
from tests.rig import airflow
from tests.rig.servers import ROOT

DAGS = ROOT / "examples/dags"


def run(name, dag_id=None, **conf):
    bag = airflow.parse(DAGS / f"{name}.py")
    return airflow.run(bag[dag_id or name], run_conf=conf)


pytestmark = pytest.mark.usefixtures("base")


def test_daily_orders(tmp_path, base):
    done = run("daily_orders", lake=str(tmp_path)).assert_green()
    orders = pd.read_parquet(tmp_path / "orders/2026-01-31/orders.parquet")
    with closing(sqlite3.connect(Path(done.home, "warehouse.db"))) as warehouse:
        assert warehouse.execute("SELECT count(*), sum(cents) FROM orders").fetchone() == (
            len(orders),
            orders.cents.sum(),
        )
    assert done.xcom("announce") == f"{len(orders):,} orders are at {done.xcom('transform')['path']}"
    assert list(map(str, base.rglob("*.parquet"))) == [done.xcom("extract")["path"]]


def test_embeddings():
    pytest.importorskip("chromadb")
    done = run("embeddings").assert_green()
    assert (done.xcom("transform")["row_count"], done.xcom("load")) == (800, 800)


def test_embeddings_fails_red_when_there_are_no_chunks():
    done = run("embeddings", min_words=100)
    assert (done.state, done.states["load"]) == ("failed", "upstream_failed")
    assert done.error("transform") == (
        "EmptyData: task 'transform': it returned no rows, and on_empty is 'fail', so nothing was passed on. "
        "Look at this task's input and filters to see where the rows went."
    )


def test_several_stores(s3, gcs, base, setenv):
    setenv(gcs.env | {"AIRFLOW_CONN_LAKE": s3.connection()})
    done = run("several_stores", raw=s3.uri.replace("://", "://lake@"), reports=gcs.uri).assert_green()
    assert [s3.files(), gcs.files()] == [[done.xcom(task)["path"]] for task in ("readings", "report")]
    assert done.xcom("frosts")["path"].startswith(str(base))
    counts = [{"sensor": f"s{n}", "count": 250 if n else 500} for n in range(4)]
    assert json.loads(gcs.fs.cat_file(gcs.files()[0])) == counts


def test_fan_out():
    done = run("fan_out").assert_green()
    assert (len(done.xcom("download")), done.xcom("total")) == (4, {"rows": 4000, "score": 18_000})


def test_classic():
    before, after = (run("classic", dag_id).assert_green() for dag_id in ("classic_before", "classic_after"))
    assert before.xcom("count_active") == after.xcom("count_active") == 1250
    assert before.xcom("extract", "users") == refpass.load(after.xcom("extract", "users"))


def test_training():
    pytest.importorskip("skops")
    done = run("training").assert_green()
    assert int(done.xcom("report").partition("%")[0]) > 90
    assert Path(done.home, "confusion.png").read_bytes().startswith(b"\x89PNG")
    assert [done.xcom(task)["class_name"] for task in ("features", "train")] == ["csr_array", "Pipeline"]


def test_shell(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    assert run("shell").assert_green().xcom("count") == 7


def test_assets():
    run("assets", "prices_producer").assert_green()
    assert run("assets", "prices_consumer").assert_green().xcom("cheapest") == "salt"


def test_an_incremental_load_and_its_weekly_report():
    dags = airflow.parse(DAGS / "incremental.py")

    def load(day, new_orders=1000):
        conf = {"new_orders": new_orders}
        return airflow.run(dags["incremental_orders"], airflow.DAY + timedelta(days=day), run_conf=conf)

    assert [load(day).assert_green().xcom("load") for day in (0, 1)] == [1000, 2000]
    assert load(2, new_orders=10).error("extract").startswith("CheckFailed")
    assert load(3).assert_green().xcom("load") == 3000
    report = airflow.run(dags["weekly_report"], airflow.DAY + timedelta(days=3))
    assert report.assert_green().xcom("report") == {"orders": 3000, "cents": 750_000}


def test_doctor(base):
    assert set(run("doctor", "refpass_doctor").assert_green().states.values()) == {"success"}
    assert not [path for path in base.rglob("*") if path.is_file()]


def test_the_demo_prints_the_reference_and_both_sizes(home):
    if airflow.VERSION >= (3, 4):
        pytest.skip("the demo installs the newest release")
    printed = airflow.command("python", ROOT / "examples/demo.py", home).stdout
    ref = json.loads(printed[printed.index("{") : printed.index("}") + 1])
    assert f"In storage: {ref['size']:>9,} bytes" in printed
    assert f"loaded {len(refpass.load(ref)):,} rows" in printed


def test_maintenance_deletes_old_data_of_finished_runs(base):
    old, new = (Path(run("classic", "classic_after").xcom("extract", "users")["path"]) for _ in range(2))
    os.utime(old, (0, 0))
    done = run("maintenance", "refpass_maintenance").assert_green()
    assert (done.xcom("prune")["objects"], old.exists(), new.exists()) == (1, False, True)


def test_maintenance_spares_what_a_queued_runs_conf_refers_to(base):
    old = run("classic", "classic_after").xcom("extract", "users")
    os.utime(old["path"], (0, 0))
    dags = airflow.parse(DAGS / "classic.py")
    waiting = airflow.run(dags["classic_after"], airflow.DAY + timedelta(days=1), run_conf={"users": old})
    airflow.set_state(waiting, "extract", None, run_state="queued")
    for task in dags["classic_after"].leaves:
        airflow.set_state(waiting, task.task_id, None)
    done = run("maintenance", "refpass_maintenance").assert_green()
    airflow.set_state(waiting, "extract", "failed", run_state="failed")
    assert (done.xcom("prune")["objects"], Path(old["path"]).exists()) == (0, True)
