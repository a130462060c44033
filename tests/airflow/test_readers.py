"""Whoever reads a stored result gets the data, with or without a decorator."""

import datetime as dt
import os
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import refpass
from refpass.airflow import metadata_db
from tests.rig import airflow
from tests.rig.airflow import ObjectStoragePath, task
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


def labels(run):
    sql = "SELECT rendered_map_index FROM task_instance WHERE dag_id = :dag AND task_id = 'labelled'"
    with metadata_db.connect() as db:
        return [label for (label,) in db.rows(sql, dag=run.dag_id)]


def test_no_rows_are_false_for_a_branch_and_a_condition():
    with airflow.dag() as dag:
        nothing = producer("nothing", [])
        task.branch(task_id="branch")(lambda rows: "some" if rows else "none")(nothing) >> [
            echo("some", 1),
            echo("none", 1),
        ]
        (
            nothing
            >> task.run_if(lambda context: bool(context["ti"].xcom_pull("nothing")))(task(lambda: 1)).override(
                task_id="guarded"
            )()
        )
    states = airflow.run(dag).assert_green().states
    assert [states[name] for name in ("some", "none", "guarded")] == ["skipped", "success", "skipped"]


def test_a_loose_annotation_on_a_plain_task_changes_nothing():
    seen = []

    def take(records: dict, frame: dict):
        seen.extend([records, frame])

    with airflow.dag() as dag:
        task(take)(producer("records", RECORDS), producer("frame", FRAME))
    airflow.run(dag).assert_green()
    assert_same(seen, [RECORDS, FRAME])


@dataclass
class Order:
    id: int


def test_a_plain_reader_gets_models_as_their_class():
    seen = []
    with airflow.dag() as dag:
        many = producer("many", [Order(1)])
        task(task_id="take")(lambda *given: seen.extend(given))(producer("one", Order(2)), many)
        task(task_id="each")(lambda order: order.id).expand(order=many)
    assert airflow.run(dag).assert_green().xcom("each[0]") == 1
    assert seen == [Order(2), [Order(1)]]


@pytest.mark.parametrize("value", [[1, 2], {1: 2}], ids=str)
def test_airflows_own_check_of_multiple_outputs_stays_on(value):
    with airflow.dag() as dag:
        producer("split", value, multiple_outputs=True)
    assert "multiple_outputs" in airflow.run(dag).error("split")


def test_each_key_of_a_large_dict_can_be_pulled_although_it_has_no_row():
    def prices() -> dict:
        return {f"sku {n}": n for n in range(500)}

    with airflow.dag() as dag:
        made = refpass.task(prices)()
        task(task_id="take")(lambda asked, ti: [asked, ti.xcom_pull("prices", key="sku 7")])(made["sku 3"])
    run = airflow.run(dag).assert_green()
    assert (run.xcom("take"), len(run.xcoms())) == ([3, 7], 3)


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
    assert max(len(str(row)) for row in run.rows().values()) < 2048
    assert airflow.VERSION >= (3, 4) or labels(run) == ["large"]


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


AS_THEMSELVES = [dt.date(2026, 3, 1), np.int64(3), (1, "a"), ObjectStoragePath("file:///data/a.csv")]
TAGGED = [dt.datetime(2026, 3, 1), Decimal("1.10"), float("nan"), {1: "{{ x }}"}, defaultdict(list, a=[1]), -0.0]
SMALL = {type(value).__name__ + str(n): value for n, value in enumerate(AS_THEMSELVES + TAGGED)}


@pytest.fixture(scope="module")
def small_values(module_base):
    seen = {}
    with airflow.dag() as dag:
        made = {name: producer(name, value) for name, value in SMALL.items()}
        refpass.task(task_id="take")(lambda given: seen.update(given))(made)
    with module_base():
        return airflow.run(dag).assert_green(), seen, Path(os.environ["AIRFLOW__REFPASS__BASE_URI"])


@pytest.mark.parametrize("name", SMALL)
def test_a_small_value_comes_back_exactly(name, small_values):
    run, seen, _ = small_values
    assert_same(seen[name], SMALL[name])
    assert refpass.is_ref(run.xcom(name)) == any(SMALL[name] is value for value in TAGGED)


def test_small_values_make_no_file(small_values):
    run, _, base = small_values
    assert list(base.iterdir()) == []
    assert refpass.load(run.xcom("Decimal5")) == Decimal("1.10")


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
    make = task if is_enabled else refpass.task

    def grow(*, loop=None):
        seen.append(loop.previous)
        return [*(loop.previous or []), {"n": loop.index}]

    with airflow.dag() as dag:
        body = airflow.task_group(group_id="body")(lambda: make(grow)())
        body.loop(max_iterations=5, until=lambda *, loop: len(loop.result) == 2)
        if is_enabled:
            refpass.enable()
    airflow.run(dag).assert_green()
    assert seen == [None, [{"n": 0}]]


def test_a_plain_task_takes_a_small_value_with_nan():
    with airflow.dag() as dag:
        task(task_id="take")(lambda given: repr(given))(producer("make", {"mean": float("nan")}))
    assert airflow.run(dag).assert_green().xcom("take") == "{'mean': nan}"
