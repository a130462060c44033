"""No silent nothing, through Airflow. The annotations here are postponed, as in many DAG files."""

from __future__ import annotations

import datetime as dt
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

import pandas
import pytest

import refpass
from tests.rig import airflow
from tests.rig.airflow import task
from tests.rig.same import assert_same

if TYPE_CHECKING:
    import pandas as pd
    from pyarrow import Table

pytestmark = pytest.mark.usefixtures("base")


class Totals(TypedDict):
    day: dt.date
    count: int


def frame(rows=3):
    return pandas.DataFrame({"id": range(rows)})


@pytest.mark.parametrize(
    ("damage", "error"), [(Path.unlink, "MissingData"), (lambda p: p.write_bytes(p.read_bytes()[:50]), "CorruptData")]
)
def test_a_damaged_object_fails_the_consumer_before_it_is_called(damage, error):
    with airflow.dag() as dag:
        made = refpass.task(task_id="make")(lambda: list(range(5000)))()

        @task
        def harm(ref: refpass.Ref):
            damage(Path(ref["path"]))

        harm(made) >> refpass.task(task_id="take")(lambda numbers: pytest.fail("it ran"))(made)
    run = airflow.run(dag)
    assert run.error("take").startswith(f"{error}: argument 'numbers' of task 'take': {run.xcom('make')['path']} ")
    assert "Clear the producing task 'make'" in run.error("take")


def test_annotations_choose_the_type_also_when_their_names_are_local_or_not_imported():
    seen = {}
    with airflow.dag() as dag:

        @dataclass
        class Row:
            id: int

        @refpass.task
        def take(
            table: Table,
            rows: list[Row],
            some: Annotated[pd.DataFrame, refpass.Read(filters=[("id", ">", 1)])],
            ref: refpass.Ref,
        ):
            seen.update(table=table.to_pydict(), rows=rows, some=some.id.tolist(), ref=ref["row_count"])

        take(*[refpass.task(frame)()] * 4)
    airflow.run(dag).assert_green()
    assert seen == {"table": {"id": [0, 1, 2]}, "rows": [Row(0), Row(1), Row(2)], "some": [2], "ref": 3}


def test_multiple_outputs_is_inferred_from_the_annotations_text():
    seen = {}

    def split() -> dict[str, pd.DataFrame]:
        return {"train": frame(2), "test": frame(1)}

    def totals() -> Totals:
        return {"day": dt.date(2026, 1, 31), "count": 3}

    with airflow.dag() as dag:
        below, above = refpass.task(split)(), refpass.output(task(task_id="above")(split))()
        summed = refpass.task(totals)()
        take = refpass.task(task_id="take")(lambda **given: seen.update({n: given[n] for n in "abcdef"}))
        take(a=below["train"], b=above["test"], c=below, d=summed["day"], e=summed["count"], f=summed)
    assert [dag.get_task(name).multiple_outputs for name in ("split", "above", "totals")] == [True] * 3
    run = airflow.run(dag).assert_green()
    assert_same(seen, {"a": frame(2), "b": frame(1), "c": split(), "d": totals()["day"], "e": 3, "f": totals()})
    assert {key for name, key in run.xcoms() if name == "totals"} == {"return_value", "day", "count"}


def test_a_large_dict_is_one_reference_and_not_a_row_for_each_key():
    seen = []
    with airflow.dag() as dag:

        @refpass.task
        def index() -> dict[str, int]:
            return {f"key {n}": n for n in range(5000)}

        made = index()
        refpass.task(task_id="take")(lambda whole, one: seen.extend([len(whole), one]))(made, made["key 7"])
    run = airflow.run(dag).assert_green()
    assert (seen, len(run.xcoms())) == ([5000, 7], 2)


def test_containers_keep_their_shape():
    values = [
        (frame(1), frame(2)),
        {"tables": [frame(1)], "day": dt.date(2026, 1, 31), "model": b"\x00", "count": 2},
        {2025: frame(1), 2026: (frame(2), "x")},
    ]
    seen = []
    with airflow.dag() as dag:
        made = [refpass.task(task_id=f"make{n}")(lambda value=value: value)() for n, value in enumerate(values)]
        refpass.task(task_id="take")(lambda given: seen.extend(given))(made)
    run = airflow.run(dag).assert_green()
    assert_same(seen, values)
    assert run.xcom("make1")["count"] == 2
    assert run.xcom("make1")["tables"][0]["row_count"] == 1


@pytest.fixture(scope="module")
def run_with_none(module_base):
    with airflow.dag() as dag:

        @refpass.task
        def forgets() -> pd.DataFrame:
            frame()

        @refpass.task
        def may_be_none() -> pd.DataFrame | None:
            return None

        @refpass.task
        def needs(df: pd.DataFrame): ...

        @refpass.task
        def tolerates(df: pd.DataFrame | None):
            return df is None

        forgets()
        nothing = may_be_none()
        needs(nothing)
        tolerates(nothing)
    with module_base():
        return airflow.run(dag)


def test_none_fails_a_producer_that_promised_data(run_with_none):
    assert run_with_none.error("forgets").startswith("EmptyData: task 'forgets': it returned None")


def test_none_fails_a_consumer_that_needs_data(run_with_none):
    assert run_with_none.error("needs").startswith("EmptyData: argument 'df' of task 'needs': it is None")


def test_none_reaches_an_optional_argument(run_with_none):
    assert run_with_none.xcom("tolerates") is True


def test_zero_rows_fail_or_skip_as_asked(base):
    with airflow.dag() as dag:
        for name, options in {
            "fail": {"on_empty": "fail"},
            "skip": {"on_empty": "skip"},
            "few": {"min_rows": 1},
        }.items():
            refpass.task(task_id=name, **options)(frame)(0)
    run = airflow.run(dag)
    assert run.states == {"fail": "failed", "skip": "skipped", "few": "failed"}
    assert run.error("few").startswith("EmptyData: task 'few': it returned no rows, and min_rows is 1")
    assert not base.exists()
