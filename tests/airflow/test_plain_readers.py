"""Readers without `inputs` get what they got before refpass, or the producer fails and names the fix."""

import datetime as dt
import logging
from collections import defaultdict
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import refpass
from tests.rig import airflow
from tests.rig.airflow import ObjectStoragePath, TriggerDagRunOperator, task
from tests.rig.same import assert_same

pytestmark = pytest.mark.usefixtures("base")

FRAME = pd.DataFrame({"cents": [5, 6]})
RECORDS = [{"Key": f"k{n}", "LastModified": dt.datetime(2026, 3, 1, tzinfo=dt.timezone.utc)} for n in range(3)]
NAMES = [f"name {n}" for n in range(500)]


def producer(task_id, value, **options):
    return refpass.task(task_id=task_id, **options)(lambda: value)()


def echo(task_id, given, **options):
    return task(task_id=task_id, **options)(lambda given: given)(given)


def f_string(task_id, text, *results):
    """Unlike an argument, an f-string adds no dependency."""
    list(results) >> echo(task_id, text.format(*results))


def template(task_id, value, expression, **options):
    """A producer, and a task that returns the template, in which `it` is the producer's result."""
    text = expression.replace("it", f"ti.xcom_pull('{task_id}')", 1)
    producer(task_id, value, **options) >> echo(f"{task_id}_text", text)


def test_templates_and_f_strings_get_values_or_the_pointer(logged):
    with airflow.dag() as dag:
        f_string(
            "sql",
            "where n = {} and day = '{}'",
            producer("sum", FRAME.cents.sum()),
            producer("day", dt.date(2026, 3, 1)),
        )
        template("ids", list(range(20_000)), "{{ it | length }}")
        template("records", RECORDS, "{% for r in it %}{{ r.Key }}{% endfor %}")
        template("pointer", RECORDS, "{% set r = it %}{{ r.row_count }} {{ r.get('format') }}")
        template(
            "member", {"table": FRAME, "day": Decimal("1.5")}, "{% set r = it %}{{ r.day }} {{ r.table.row_count }}"
        )
        template("chunks", FRAME, "{{ it | sum(attribute='row_count') }}", chunk_rows=1)
        template("own_key", {"path": "mine", "more": NAMES}, "{{ it.path }}")
        template("printed", RECORDS, "{{ it }}")
    run = airflow.run(dag).assert_green()
    assert run.xcom("sql") == "where n = 11 and day = '2026-03-01'"
    texts = [run.xcom(f"{name}_text") for name in ("ids", "records", "pointer", "member", "chunks", "own_key")]
    assert texts == ["20000", "k0k1k2", "3 json", "1.5 2", "2", "mine"]
    assert "xxh3:" in run.xcom("printed_text")
    warned = " ".join(logged(logging.WARNING))
    assert "since the template in 'given' of task 'ids_text' reads" in warned and "prints the reference" in warned


def test_template_files_and_what_they_include_are_read(tmp_path):
    (tmp_path / "count.txt").write_text("{% include 'inner.txt' %}")
    (tmp_path / "inner.txt").write_text("{{ ti.xcom_pull(task_ids='na' ~ params.rest) | length }}")
    with airflow.dag(template_searchpath=str(tmp_path), params={"rest": "mes"}) as dag:
        producer("names", NAMES) >> echo("count", "count.txt", templates_exts=[".txt"])
    assert airflow.run(dag).assert_green().xcom("count") == "500"


def test_what_cannot_be_served_fails_the_producer_and_the_advice_works():
    with airflow.dag() as dag:
        template("table", FRAME, "{{ it | length }}")
        template("own_format", {"path": "mine"}, "{{ it.path }}", format="json")
        both = producer("changed", {1: 2})
        echo("plain", both), refpass.task(task_id="exact")(lambda given: None)(both)
        template("conflict", RECORDS, "{% set r = it %}{{ r.path }} {{ r | length }}")
        f_string("advised", "{}", refpass.task(task_id="step")(lambda frame: len(frame))(producer("source", FRAME)))
    run = airflow.run(dag)
    assert all("in a task with @refpass.inputs" in run.error(name) for name in ("table", "own_format"))
    assert "would change it for task 'exact'" in run.error("changed")
    assert "one reader asks for the pointer" in run.error("conflict")
    assert run.xcom("advised") == "2"


def test_plain_tasks_maps_and_map_index_templates_get_the_value_at_any_size():
    with airflow.dag() as dag:
        task(task_id="acc")(lambda acc: float(acc))(
            producer("scores", {"acc": np.mean([0, 1]), "frame": FRAME}, multiple_outputs=True)["acc"]
        )
        task.short_circuit(task_id="any")(lambda names: len(names) == 500)(producer("names", NAMES)) >> echo("after", 1)
        refpass.task(task_id="keys")(lambda key: key).expand(key=producer("files", RECORDS).map(lambda i: i["Key"]))
        labelled = refpass.task(task_id="labelled", map_index_template="{{ task.op_kwargs['item']['name'] }}")
        labelled(lambda item: None).expand(item=producer("items", [{"name": "large", "more": NAMES}]))
    run = airflow.run(dag).assert_green()
    assert [run.xcom(name) for name in ("acc", "after", "keys[2]")] == [0.5, 1, "k2"]
    assert run.xcom("items")[0]["name"] == "large"


@pytest.mark.skipif(airflow.VERSION < (3, 0), reason="2.x looks for the other DAG in a file")
def test_a_triggered_runs_conf_is_the_dict():
    with airflow.dag() as child:
        echo("unused", 1)
    airflow.run(child)
    with airflow.dag() as dag:
        TriggerDagRunOperator(task_id="trigger", trigger_dag_id=child.dag_id, conf=producer("conf", {"names": NAMES}))
    assert airflow.run(dag).assert_green().xcom("conf") == {"names": NAMES}


def test_a_tasks_own_keys_win_over_the_pointer_and_other_tasks_are_left_alone(base):
    def pushes(result):
        return lambda ti: [ti.xcom_push("path", "/mine"), ti.xcom_push("row_count", 7), result][-1]

    with airflow.dag() as dag:
        for name, result in {"load_files": "loaded", "table": FRAME}.items():
            made = refpass.task(task_id=name)(pushes(result))()
            f_string(f"{name}_text", "{} {}", made["path"], made["row_count"])
        producer("load", "ok")
    run = airflow.run(dag).assert_green()
    assert [run.xcom(name) for name in ("load_files_text", "table_text", "load")] == ["/mine 7", "/mine 7", "ok"]
    assert [path.parent.name for path in base.rglob("*.*")] == ["table"]


def test_small_values_make_no_file_and_come_back_exactly(base):
    as_themselves = [dt.date(2026, 3, 1), np.int64(3), (1, "a"), ObjectStoragePath("file:///data/a.csv")]
    tagged = [dt.datetime(2026, 3, 1), Decimal("1.10"), float("nan"), {1: "{{ x }}"}, defaultdict(list, a=[1]), -0.0]
    values, seen = as_themselves + tagged, []
    with airflow.dag() as dag:
        made = [producer(f"value{n}", value) for n, value in enumerate(values)]
        refpass.task(task_id="take")(lambda given: seen.extend(given))(made)
    run = airflow.run(dag).assert_green()
    assert_same(seen, values)
    is_tagged = [refpass.is_ref(run.xcom(f"value{n}")) for n in range(len(values))]
    assert is_tagged == [False] * len(as_themselves) + [True] * len(tagged)
    assert not base.exists() and refpass.load(run.xcom("value5")) == Decimal("1.10")


class Splits(NamedTuple):
    train: object
    seed: int


class Job:
    template_fields = ("rows",)

    def __init__(self, rows):
        self.rows = rows


def test_references_are_resolved_wherever_airflow_resolves_results():
    seen = []
    with airflow.dag() as dag:
        made = producer("frame", FRAME)

        @refpass.task(templates_dict={"rows": made})
        def take(splits, job, templates_dict=None):
            seen.extend([splits.train, job.rows, templates_dict["rows"]])

        made >> take(Splits(made, 1), Job(made))
    airflow.run(dag).assert_green()
    assert_same(seen, [FRAME] * 3)


def test_without_xcom_push_nothing_is_stored_unless_there_is_a_uri(base, tmp_path):
    with airflow.dag() as dag:
        producer("response", object(), do_xcom_push=False)
        producer("frame", FRAME, do_xcom_push=False)
        producer("exported", FRAME, do_xcom_push=False, uri=f"{tmp_path}/a.parquet")
        producer("checked", FRAME, do_xcom_push=False, min_rows=3)
    run = airflow.run(dag)
    assert list(run.errors) == ["checked"] and not base.exists() and len(pd.read_parquet(tmp_path / "a.parquet")) == 2


@pytest.mark.skipif(airflow.VERSION < (3, 4), reason="loops are new in 3.4")
@pytest.mark.parametrize("is_enabled", [False, True])
def test_a_loops_previous_result_is_data(is_enabled):
    seen = []
    make, inputs = (task, lambda function: function) if is_enabled else (refpass.task, refpass.inputs)

    def grow(*, loop=None):
        seen.append(loop.previous)
        return [*(loop.previous or []), {"n": loop.index}]

    with airflow.dag() as dag:
        body = airflow.task_group(group_id="body")(lambda: make(grow)())
        body.loop(max_iterations=5, until=inputs(lambda *, loop: len(loop.result) == 2))
        if is_enabled:
            refpass.enable()
    airflow.run(dag).assert_green()
    assert seen == [None, [{"n": 0}]]
