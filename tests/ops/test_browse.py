import json
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import refpass
from tests.rig import airflow
from tests.rig.proxy import Proxy

FRAME = pd.DataFrame({"id": [1, 2, 3], "[red]note": ["[bold]a[/]", "\x1b[2J", "fine"]})


@pytest.fixture
def done(base, tmp_path):
    with airflow.dag() as dag:
        refpass.task(task_id="frame")(lambda: FRAME)()
        refpass.task(task_id="chunks", chunk_rows=2)(lambda: FRAME)()
        refpass.task(f"{tmp_path}/out.json", task_id="exact")(lambda: [{"n": 1}])()
        refpass.task(task_id="mapped")(lambda n: [{"n": n}]).expand(n=[10, 20])
    return airflow.run(dag).assert_green()


def test_ls_lists_each_result_with_rows_size_and_age(done, cli):
    values = cli("ls", done.dag_id, done.run_id, "--json")["values"]
    assert [(row["run_id"], row["task_id"], row["rows"]) for row in values] == [
        (done.run_id, *each) for each in [("chunks", 3), ("exact", 1), ("frame", 3), ("mapped", 1), ("mapped", 1)]
    ]
    assert values[2]["bytes"] == done.xcom("frame")["size"] and all(row["age_seconds"] < 600 for row in values)
    assert done.run_id in cli("ls", done.dag_id)
    assert cli("ls", "another") == "Nothing is stored.\n"
    Path(done.xcom("frame")["path"]).unlink()
    assert "frame" not in cli("ls", done.dag_id)


def test_ls_ends_with_totals_for_each_dag(done, base, tmp_path, cli):
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    totals = {"dag_id": done.dag_id, "objects": len(files), "bytes": sum(path.stat().st_size for path in files)}
    assert cli("ls", done.dag_id, "--json")["dags"] == [totals]
    assert cli("ls", done.dag_id).split()[-4:-2] == [done.dag_id, str(len(files))]


def test_ls_goes_on_past_a_store_that_this_machine_cannot_read(s3, base, cli, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", s3.connection())
    with airflow.dag() as dag:
        refpass.task(f"{s3.uri}/", conn_id="lake", task_id="far")(lambda: FRAME)()
    airflow.run(dag).assert_green()
    monkeypatch.delenv("AIRFLOW_CONN_LAKE")
    assert [(row["rows"], row["age_seconds"]) for row in cli("ls", dag.dag_id, "--json")["values"]] == [(3, None)]


def test_show_finds_a_tasks_result_and_prints_it_as_text(done, cli):
    printed = cli("show", done.dag_id, "frame")
    assert all(text in printed for text in ("3 rows", "int64", "[red]note", "[bold]a[/]", r"\x1b[2J"))
    assert "\x1b" not in printed
    assert cli("show", done.dag_id, "mapped", done.run_id, "--map-index", 1, "--json")["values"][0]["rows"] == [["20"]]
    assert "has no task 'typo'" in cli("show", done.dag_id, "typo", code=2)


@pytest.mark.parametrize("name", ["parts/", "one.parquet", "one.json", "one.jsonl"])
def test_show_reads_only_the_beginning(name, s3, cli, setenv):
    rows = 200_000 if "json" in name else 2_000_000
    frame = pd.DataFrame({"id": range(rows), "x": np.random.default_rng(0).random(rows)})
    ref = refpass.save(frame, f"{s3.uri}/{name}", storage_options=s3.options)
    with Proxy(s3.options["endpoint_url"]) as proxy:
        setenv(s3.env | {"AWS_ENDPOINT_URL": proxy.url})
        (shown,) = cli("show", json.dumps(ref), "--rows", 2, "--json")["values"]
    assert shown["rows"] == [[str(n), str(frame.x[n])] for n in range(2)]
    assert proxy.downloaded < ref["size"] / 8


def test_show_has_the_profile_of_a_whole_stream(tmp_path, cli):
    pieces = [pd.DataFrame({"n": [5, 7], "note": [None, "b"]}), pd.DataFrame({"n": [-1.5], "tags": [[1]]})]
    ref = json.dumps(refpass.save(iter(pieces), tmp_path))
    assert [list(column.values()) for column in cli("show", ref, "--json")["values"][0]["profile"]] == [
        ["n", "int64 | double", 0, "-1.5", "7"],
        ["note", "string", 2, "b", "b"],
        ["tags", "list<element: int64>", None, None, None],
    ]
    assert "Minimum" in cli("show", ref)


def profile_of(value, tmp_path, cli):
    (shown,) = cli("show", json.dumps(refpass.save(value, tmp_path)), "--json")["values"]
    return list(shown["profile"][0].values())[1:], shown


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.array([1.0, np.nan]), ["double", 1, "1.0", "1.0"]),
        (pd.DataFrame({"a": [True, False]}), ["bool", 0, "False", "True"]),
        (pd.DataFrame({"a": np.float32([0.1, 0.7])}), ["float", 0, "0.1", "0.7"]),
        (pd.DataFrame({"a": pd.Categorical(["b", "a"])}), ["category[string]", 0, "a", "b"]),
        (pd.DataFrame({"a": pd.Categorical([2, 1], [2, 1], True)}), ["ordered category[int64]", 0, None, None]),
        (pl.DataFrame({"a": ["b"]}, {"a": pl.Categorical}), ["category[string]", 0, "b", "b"]),
        (pl.DataFrame({"a": ["b"]}, {"a": pl.Enum(["b", "a"])}), ["ordered category[string]", 0, None, None]),
        (pa.table({"a": pa.array(["b"]).dictionary_encode()}), ["category[string]", 0, "b", "b"]),
    ],
)
def test_the_profile_has_what_the_consumer_would_see(value, expected, tmp_path, cli):
    assert profile_of(value, tmp_path, cli)[0] == expected


def test_the_nan_of_a_large_array_are_not_counted_as_none(tmp_path, cli):
    facts, shown = profile_of(np.append(np.random.default_rng(0).random(50_000), np.nan), tmp_path, cli)
    assert (facts[1], shown["notes"]) == (None, ["Parquet's statistics do not count an array's NaN."])


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (np.float32([0.1]), "0.1"),
        (np.float32([[0.1, 0.7]]), "[0.1, 0.7]"),
        ([{"a": "a\nb"}], r"a\nb"),
        ([{"a": r"a\nb"}], r"a\\nb"),
        ([{"a": r"C:\data"}], r"C:\data"),
    ],
)
def test_a_cell_cannot_pass_for_another(value, text, tmp_path, cli):
    assert profile_of(value, tmp_path, cli)[1]["rows"] == [[text]]


@pytest.mark.parametrize(
    ("value", "text"), [(42, "42"), ("42\x1b", r'"42\x1b"'), ({"n": 1}, "{'n': 1}"), (date(2026, 1, 2), "2026-01-02")]
)
def test_show_prints_a_small_result(value, text, base, cli):
    with airflow.dag() as dag:
        refpass.task(task_id="small")(lambda: value)()
    airflow.run(dag).assert_green()
    assert cli("show", dag.dag_id, "small") == f"The run 2026-01-31\nreturn_value: {text}\n"


def test_show_says_that_a_later_run_replaced_a_file(base, tmp_path, cli):
    with airflow.dag() as dag:
        refpass.task(f"{tmp_path}/out.json", task_id="fixed")(lambda ds=None: [{"day": ds}])()
    for day in (30, 31):
        airflow.run(dag, airflow.DAY.replace(day=day)).assert_green()
    assert "A later run replaced this file" in cli("show", dag.dag_id, "fixed", "2026-01-30", code=1)


def test_verify_finds_damage_that_the_first_rows_do_not_show(tmp_path, cli):
    ref = refpass.save(iter([FRAME, FRAME]), tmp_path)
    assert "Verified" in cli("show", json.dumps(ref), "--verify")
    last = Path(ref["path"], "part-00001.parquet")
    last.write_bytes(last.read_bytes().replace(b"fine", b"fake"))
    assert all(words in cli("show", json.dumps(ref), "--rows", 3) for words in ("fine", "no statistics. CorruptData"))
    assert "CorruptData" in cli("show", json.dumps(ref), "--rows", 3, "--verify", code=1)


@pytest.mark.parametrize("text", ["orders", "{", '{"path": "a"}'])
def test_what_is_no_reference_is_a_mistake(text, cli):
    assert "reference" in cli("show", text, code=2)
