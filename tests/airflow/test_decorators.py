import asyncio
import json
import logging
import sys
from collections.abc import Iterator
from typing import Annotated

import pandas as pd
import pytest

import refpass
from tests.rig import airflow
from tests.rig.airflow import AirflowSkipException, Asset, Metadata, PokeReturnValue, task, task_group
from tests.rig.same import assert_same

pytestmark = pytest.mark.usefixtures("base")


def frame():
    return pd.DataFrame({"id": [1, 2, 3], "note": pd.Series(["secret-cell", None, "c"], dtype=object)})


def test_every_spelling_passes_a_frame_by_reference(caplog, capfd):
    caplog.set_level(logging.INFO, "refpass")
    seen = []
    with airflow.dag() as dag:

        @refpass.task
        def bare():
            return frame()

        @refpass.output
        @refpass.inputs
        @task
        def above(df):
            return df

        @task
        @refpass.inputs
        @refpass.output()
        def below(df):
            return df

        @refpass.inputs
        @task(retries=1)
        @refpass.output
        def around(df):
            return df

        @task.refpass(retries=1, min_rows=1)
        def registered(df):
            return df

        @refpass.task(task_id="renamed")
        async def asynchronous(df):
            await asyncio.sleep(0)
            seen.append(df)
            return df

        asynchronous(registered(around(below(above(bare())))))
    run = airflow.run(dag).assert_green()
    assert_same(seen, [frame()])
    assert len(run.xcoms()) == 6
    assert all(refpass.is_ref(ref) and len(json.dumps(ref)) < 2048 for ref in run.xcoms().values())
    assert dag.get_task("registered").retries == 1
    assert "secret-cell" not in caplog.text + "".join(capfd.readouterr())


def test_each_end_logs_one_line():
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    logging.getLogger("refpass").addHandler(handler)
    with airflow.dag() as dag:
        refpass.task(task_id="take")(lambda df: None)(refpass.task(frame)())
    try:
        ref = airflow.run(dag).assert_green().xcom("frame")
    finally:
        logging.getLogger("refpass").removeHandler(handler)
    stats = f"3 rows, {ref['size']:,} bytes, at {ref['path']} in "
    assert [line.partition(stats)[0] for line in lines] == ["Stored ", "Read argument 'df' of task 'take': "]


def test_references_resolve_at_any_depth_beside_context_arguments():
    seen = {}
    with airflow.dag() as dag:

        @refpass.task
        def take(nested, *more: list[dict], ds=None, ti=None, **context):
            seen.update(nested=nested, more=more, ds=ds, task_id=ti.task_id, dag=context["dag"].dag_id)

        made = refpass.task(frame)()
        take({"a": [made, (1, made)], "b": "{{ ds }}"}, made)
    airflow.run(dag).assert_green()
    assert_same(seen.pop("nested"), {"a": [frame(), (1, frame())], "b": "2026-01-31"})
    assert seen == {"more": (frame().to_dict("records"),), "ds": "2026-01-31", "task_id": "take", "dag": dag.dag_id}


def test_override_groups_setup_and_teardown_behave_as_on_a_plain_task():
    seen = []
    with airflow.dag() as dag:

        @task_group
        def group():
            return refpass.task(frame).override(task_id="other", retries=3)()

        @refpass.task
        def drop(df):
            seen.append(df)

        made = group().as_setup()
        drop(made).as_teardown(setups=made)
        drop.override(task_id="work")(made)
    airflow.run(dag).assert_green()
    assert_same(seen, [frame(), frame()])
    assert (dag.get_task("group.other").retries, dag.get_task("drop").is_teardown) == (3, True)


def test_a_decorated_function_is_testable_and_writes_nothing(base):
    @refpass.task(uri=str(base / "{{ ds }}.parquet"))
    def clean(df: Annotated[pd.DataFrame, refpass.Read(columns=["id"])]) -> pd.DataFrame:
        return df.head(2)

    @refpass.task
    def stream():
        yield {"a": 1}

    assert_same(clean.function(frame()), frame()[["id"]].head(2))
    assert list(stream.function()) == [{"a": 1}]
    assert not base.exists()


def test_a_decorated_function_called_by_a_task_returns_data():
    with airflow.dag() as dag:
        helper = refpass.task(frame)

        @task
        def count():
            return len(helper.function()["id"])

        count()
    assert airflow.run(dag).assert_green().xcom("count") == 3


def test_small_values_and_references_travel_as_themselves(tmp_path):
    ref = refpass.save(frame(), tmp_path)
    values = {"nothing": None, "number": 3, "names": ["a", "b"], "settings": {"a": [1, {"b": None}]}, "pointer": ref}
    with airflow.dag() as dag:
        for name, value in values.items():
            refpass.task(task_id=name)(lambda value=value: value)()
    xcoms = airflow.run(dag).assert_green().xcoms()
    assert xcoms == {(name, "return_value"): value for name, value in values.items() if value is not None}


def test_external_python_and_virtualenv_need_no_refpass_of_their_own():
    seen = []
    with airflow.dag() as dag:

        @refpass.task
        def records():
            return [{"id": 1}, {"id": 2}]

        @refpass.output(
            min_rows=2,
        )
        @refpass.inputs
        @task.external_python(python=sys.executable, expect_airflow=False)
        def external(rows: list[dict]):
            return [row | {"external": True} for row in rows]

        @refpass.inputs
        @refpass.output
        @task.virtualenv(system_site_packages=False, expect_airflow=False)
        def isolated(rows):
            import importlib.util

            return [row | {"refpass": bool(importlib.util.find_spec("refpass"))} for row in rows]

        refpass.task(task_id="take")(lambda rows: seen.extend(rows))(isolated(external(records())))
    run = airflow.run(dag).assert_green()
    assert seen == [{"id": n, "external": True, "refpass": False} for n in (1, 2)]
    assert refpass.is_ref(run.xcom("isolated"))


def test_decorators_below_a_subprocess_task_are_refused():
    with pytest.raises(refpass.ConfigError, match=r"above @task\.external_python"):

        @task.external_python(python=sys.executable)
        @refpass.inputs
        def below(rows):
            return rows


@pytest.mark.parametrize(
    "options",
    [
        {"format": "csv"},
        {"on_empty": "ignore"},
        {"min_rows": -1},
        {"chunk_rows": 0},
        {"check": "amount > 0"},
        {"exact": "no"},
        {"uri": "s3:/typo"},
        {"uri": "/data/a.json", "format": "parquet"},
        {"uri": "/data/a.json", "chunk_rows": 5},
    ],
)
def test_a_bad_option_is_refused_when_the_dag_is_parsed(options):
    with pytest.raises(refpass.ConfigError):
        refpass.task(**options)


def test_decisions_are_left_alone():
    seen = []
    with airflow.dag() as dag:

        @refpass.output(format="json")
        @refpass.inputs
        @task.branch
        def choose(df):
            return ["many"] if len(df) > 2 else ["few"]

        @task.short_circuit
        @refpass.output
        @refpass.inputs
        def any_left(df):
            return df[df.id > 5].to_dict("records")

        @refpass.output
        @refpass.inputs
        @task.sensor(poke_interval=0)
        def ready(df):
            return PokeReturnValue(len(df) == 3, xcom_value=df)

        made = refpass.task(frame)()
        choose(made) >> [task(task_id=name)(lambda: None)() for name in ("many", "few")]
        any_left(made) >> task(task_id="after")(lambda: None)()
        refpass.task(task_id="take")(lambda df: seen.append(df))(ready(made))
    states = airflow.run(dag).assert_green().states
    assert [states[name] for name in ("many", "few", "after")] == ["success", "skipped", "skipped"]
    assert_same(seen, [frame()])


def test_generators_stream_and_their_metadata_goes_to_airflow():
    asset, seen = Asset("test://metadata"), {}
    with airflow.dag() as dag:

        @refpass.task(outlets=[asset])
        def streams(outlet_events=None):
            yield frame()
            yield Metadata(asset, {"pages": 2})
            yield frame()
            seen["extra"] = dict(outlet_events[asset].extra)

        @refpass.task(outlets=[asset])
        def returns():
            yield Metadata(asset, {"pages": 0})
            return frame()

        @refpass.task
        async def pages():
            for number in range(3):
                yield {"page": number}

        @task(outlets=[asset])
        @refpass.inputs
        def take(batches: Iterator[pd.DataFrame], whole, records):
            yield Metadata(asset, {"done": True})
            seen.update(batches=list(batches), whole=whole, records=records)
            return 7

        take(streams(), returns(), pages())
    run = airflow.run(dag).assert_green()
    records = [{"page": number} for number in range(3)]
    assert_same(seen, {"extra": {"pages": 2}, "batches": [frame(), frame()], "whole": frame(), "records": records})
    assert run.xcom("take") == 7


def test_a_skip_inside_a_stream_skips_and_publishes_nothing(base):
    with airflow.dag() as dag:

        @refpass.task
        def stream():
            yield frame()
            raise AirflowSkipException

        stream()
    assert airflow.run(dag).states == {"stream": "skipped"}
    assert not list(base.rglob("*.*"))
