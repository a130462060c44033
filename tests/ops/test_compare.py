"""`refpass show --compare`. The Data page prints the same comparison."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import refpass
from refpass.airflow.compat.runs import RunInfo
from refpass.client import comparing
from refpass.client.lookup import run_name
from tests.rig import airflow
from tests.rig.proxy import Proxy

BEFORE = pd.DataFrame({"id": [1, 2], "total": ["1", "2"], "note": ["a", "b"], "[red]old": [0.5, None]})
NOW = pd.DataFrame({"id": [1, 2, 9], "total": [1.0, 2.0, 3.0], "note": ["a", None, "b"], "new": ["\x1b[2J"] * 3})
COLUMNS = {
    "id": ["", "int64", "0", "1", "2 → 9"],
    "total": ["retyped", "string → double", "0", "1 → 1.0", "2 → 3.0"],
    "note": ["", "string", "0 → 1", "a", "b"],
    "new": ["added", "string", "0", r"\x1b[2J", r"\x1b[2J"],
    "[red]old": ["removed", "double", "1", "0.5", "0.5"],
}


def run_days(*results, cleanup=False, **options):
    """One run for each result, from the first of January on. An exception fails its run."""

    def make(logical_date=None):
        if isinstance(result := results[logical_date.day - 1], Exception):
            raise result
        return result

    with airflow.dag() as dag:
        refpass.task(**options)(make)()
        if cleanup:
            refpass.cleanup()
    return [airflow.run(dag, airflow.DAY.replace(day=day + 1)) for day in range(len(results))]


@pytest.fixture
def compare(base, cli):
    return lambda run, *more: cli("show", run.dag_id, "make", run.run_id, "--compare", "--json", *more)["comparison"]


def columns(table):
    return {
        each["name"]: [each["change"], *(fact["text"] for fact in each["facts"].values())] for each in table["columns"]
    }


def test_it_has_the_rows_and_what_changed_in_each_column(compare):
    found = compare(run_days(BEFORE, NOW)[1])
    assert (found["run_before"], found["run"]) == ("2026-01-01", "2026-01-02")
    assert found["tables"][0]["facts"]["Rows"]["text"] == "2 → 3"
    assert columns(found["tables"][0]) == COLUMNS


def test_the_terminal_marks_changes_and_prints_text_as_text(base, cli):
    printed = cli("show", run_days(BEFORE, NOW)[1].dag_id, "make", "--compare")
    assert all(text in printed for text in ("Rows: * 2 → 3", "* retyped", "* 0 → 1", "[red]old"))
    assert "\x1b" not in printed


@pytest.mark.parametrize("options", [{"keep": 1}, {"on_schema_change": "warn"}], ids=str)
def test_a_history_has_it_all_after_cleanup(options, compare):
    runs = run_days(BEFORE, NOW, cleanup=True, **options)
    assert not Path(runs[0].xcom("make")["path"]).exists()
    assert columns(compare(runs[1])["tables"][0]) == COLUMNS


def test_without_a_history_the_references_are_left_after_cleanup(compare):
    (table,) = compare(run_days(BEFORE, NOW, cleanup=True)[1])["tables"]
    assert columns(table)["total"] == ["retyped", "string → double", "", "", ""]
    assert "of the run before are not known: its data is gone" in table["notes"][0]


def test_notes_without_statistics_give_the_part_that_is_known(base, compare):
    runs = run_days(BEFORE, NOW, cleanup=True, keep=1)
    for path in base.glob("*/.history/make/-1/*.json"):
        path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "statistics"}))
    assert columns(compare(runs[1])["tables"][0])["note"] == ["", "string", "? → 1", "? → a", "? → b"]


def test_a_replaced_file_does_not_pass_for_the_run_before(tmp_path, compare):
    (table,) = compare(run_days(BEFORE, NOW, uri=f"{tmp_path}/out.parquet")[1])["tables"]
    assert columns(table)["id"] == ["", "int64", "? → 0", "? → 1", "? → 9"]


@pytest.mark.parametrize("between", [ValueError("no"), None], ids=["failed", "none"])
def test_a_run_without_a_result_is_passed_over(between, compare):
    assert compare(run_days(1, between, 3)[2])["run_before"] == "2026-01-01"


def test_an_unfinished_run_is_not_passed_over(compare):
    runs = run_days(1, 2, 3)
    airflow.set_state(runs[1], "make", "running")
    found = compare(runs[2])
    assert (found["tables"], found["notes"]) == ([], ["The task has not finished in the run before, 2026-01-02."])


def test_the_history_has_a_run_that_airflow_has_lost(compare):
    runs = run_days(BEFORE, NOW, keep=2)
    airflow.delete(runs[0], "task_instance", "dag_run")
    assert columns(compare(runs[1])["tables"][0]) == COLUMNS


def test_the_run_that_an_operator_chose_is_the_one_before(compare):
    with airflow.dag() as dag:
        refpass.task(task_id="make")(lambda last, ds=None: ds)(refpass.previous("make", min_runs=0))
    first, _ = (airflow.run(dag, airflow.DAY.replace(day=day)).assert_green() for day in (1, 2))
    third = airflow.run(dag, run_conf={"refpass_previous": {"make": first.run_id}}).assert_green()
    assert compare(third)["run_before"] == "2026-01-01"


@pytest.mark.skipif(airflow.VERSION < (3, 2), reason="partitions came with Airflow 3.2")
def test_it_stays_inside_the_runs_partition(compare):
    runs = run_days(1, 2, 3)
    with closing(sqlite3.connect(f"{runs[0].home}/airflow.db")) as db, db:
        for run, partition in zip(runs, ["EU", "US", "EU"], strict=True):
            sql = "UPDATE dag_run SET partition_key = ? WHERE dag_id = ? AND run_id = ?"
            db.execute(sql, (partition, run.dag_id, run.run_id))
    assert compare(runs[2])["run_before"] == "EU, 2026-01-01"


def test_a_first_run_says_so(compare):
    assert compare(run_days(1)[0])["notes"] == ["No earlier run has a result."]


def test_small_results_are_compared_as_values(compare):
    assert compare(run_days(1, "1")[1])["tables"][0]["facts"]["Value"]["text"] == '1 → "1"'


def test_chunks_count_as_one_table(compare):
    (table,) = compare(run_days(BEFORE, NOW, chunk_rows=2)[1])["tables"]
    assert (table["facts"]["Rows"]["text"], columns(table)["id"]) == ("2 → 3", COLUMNS["id"])


def test_each_table_of_a_tuple_is_compared_after_cleanup(compare):
    tables = compare(run_days((BEFORE,), (NOW, NOW), cleanup=True, keep=1)[1])["tables"]
    assert [(each["position"], each["change"]) for each in tables] == [("[0]", ""), ("[1]", "added")]
    assert columns(tables[0]) == COLUMNS


def test_it_reads_only_footers(s3, compare, setenv):
    frame = pd.DataFrame({"x": np.random.default_rng(0).random(500_000)})
    with Proxy(s3.options["endpoint_url"]) as proxy:
        setenv(s3.env | {"AWS_ENDPOINT_URL": proxy.url})
        run = run_days(frame, frame[1:], uri=f"{s3.uri}/")[1]
        assert columns(compare(run)["tables"][0])["x"][:3] == ["", "double", "0"]
    assert proxy.downloaded < run.xcom("make")["size"] / 50


def changes(before, now, tmp_path):
    table = comparing.compare("", *(comparing.Table([refpass.save(each, tmp_path)]) for each in (before, now)))
    return {column.name: column.change for column in table.columns if column.change}


def test_a_column_beyond_a_cut_schema_is_not_called_removed(tmp_path):
    wide = pd.DataFrame(np.zeros((1, 600))).add_prefix("column_")
    assert changes(wide, wide[wide.columns[::-1]], tmp_path) == {}


def test_an_empty_list_has_not_lost_its_columns(tmp_path):
    assert changes([{"a": 1}], [], tmp_path) == {}


def test_a_column_that_is_all_missing_is_not_retyped(tmp_path):
    assert changes([{"a": 1}], [{"a": None}], tmp_path) == {}


@pytest.mark.parametrize(
    ("partition", "time", "name"),
    [
        (None, {}, "2026-01-31"),
        (None, {"hour": 6}, "2026-01-31 06:00 UTC"),
        (None, {"second": 7}, "2026-01-31 00:00:07 UTC"),
        ("EU", {}, "EU, 2026-01-31"),
        ("2026-01-01T06", {}, "2026-01-01T06"),
    ],
)
def test_a_run_is_named_by_its_date_or_partition(partition, time, name):
    assert run_name(RunInfo(airflow.DAY.replace(**time), "manual__2030", partition, None)) == name
