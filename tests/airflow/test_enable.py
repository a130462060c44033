import io
import json
import os
import sys
import textwrap
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator

import refpass
from tests.rig import airflow
from tests.rig.airflow import (
    BaseOperator,
    BashOperator,
    DateTimeTrigger,
    PokeReturnValue,
    PythonOperator,
    task,
    task_group,
)
from tests.rig.same import assert_same

pytestmark = pytest.mark.usefixtures("base")

RECORDS = [{"n": n, "text": "x" * 1500} for n in (1, 2)]


def records():
    return RECORDS


def count(rows):
    return len(rows)


def doubled(rows):
    return rows + rows


class Pulling(BaseOperator):
    def execute(self, context):
        return len(context["ti"].xcom_pull(task_ids="records"))


class Counting(PythonOperator):
    def execute(self, context):
        return [{"rows": len(super().execute(context))}, *RECORDS]


@pytest.fixture(scope="module")
def every_kind(module_base):
    def total(ti):
        return len(ti.xcom_pull(task_ids="records"))

    with airflow.dag(user_defined_macros={"total": total}) as dag:
        rows = task(records)().as_setup()
        task(task_id="teardown")(count)(rows).as_teardown(setups=rows)
        rows >> [Pulling(task_id="operator"), task(task_id="macro")(lambda text: int(text))("{{ total(ti) }}")]
        task(task_id="subclass")(lambda rows: rows[0]["rows"])(Counting(task_id="own", python_callable=records).output)
        PythonOperator.partial(task_id="classic", python_callable=count).expand(op_args=[[rows]])
        batches = task(task_id="batches")(lambda: [RECORDS * 500])()
        task_group(group_id="group")(lambda rows: task(task_id="inner")(lambda r: len(r) // 500)(rows)).expand(
            rows=batches
        )
        sensed = task.sensor(task_id="sensor")(lambda rows: PokeReturnValue(len(rows) == 2, rows))(rows)
        task(task_id="sensed")(count)(sensed)
        chosen = task(task_id="chosen")(lambda: 2)()
        task.branch(task_id="branch")(lambda rows: "chosen" if len(rows) == 2 else None)(rows) >> chosen
        outside = task.external_python(python=sys.executable, expect_airflow=False)(doubled)(rows)
        task(task_id="outside")(lambda rows: len(rows) // 2)(outside)
        task(task_id="bash")(lambda text: int(text))(task.bash(task_id="echo")(lambda rows: f"echo {len(rows)}")(rows))
        refpass.enable()
    with module_base():
        return airflow.run(dag)


@pytest.mark.parametrize(
    "name",
    [
        "teardown",
        "operator",
        "macro",
        "subclass",
        "classic[0]",
        "group.inner[0]",
        "sensed",
        "chosen",
        "outside",
        "bash",
    ],
)
def test_every_kind_of_task_gets_data(name, every_kind):
    assert every_kind.xcom(name) == 2, every_kind


@pytest.mark.parametrize("name", ["records", "own", "sensor", "doubled"])
def test_every_kind_of_task_stores_its_result(name, every_kind):
    assert refpass.is_ref(every_kind.xcom(name))


def test_a_run_with_every_kind_of_task_is_green(every_kind):
    every_kind.assert_green()


@pytest.mark.parametrize("is_enabled", [False, True])
def test_callbacks_and_hooks_get_data(is_enabled):
    seen = {}
    make = task if is_enabled else refpass.task

    def counting(name):
        return lambda context: seen.update({name: len(context["ti"].xcom_pull(task_ids="records"))})

    with airflow.dag() as dag:
        hooks = {
            "on_success_callback": [counting("success")],
            "post_execute": lambda context, result: seen.update(post_execute=result),
        }
        rows = make(**hooks)(records)()
        rows >> make(task_id="fails", on_failure_callback=counting("failure"))(lambda n: 1 / n).expand(n=[0])
        if is_enabled:
            refpass.enable()
    airflow.run(dag)
    assert seen == {"success": 2, "failure": 2, "post_execute": RECORDS}


def test_decorated_tasks_keep_their_options_and_a_skipped_task_stores_nothing():
    with airflow.dag() as dag:
        refpass.task(task_id="strict", min_rows=3)(records)()
        task(task_id="left_alone")(doubled)(task(records)())
        refpass.enable(skip=["left_alone"])
        refpass.enable()
    run = airflow.run(dag)
    assert run.error("strict").startswith("EmptyData")
    assert (refpass.is_ref(run.xcom("records")), run.xcom("left_alone")) == (True, RECORDS * 2)


def test_a_container_task_gets_its_arguments_as_in_plain_airflow():
    pytest.importorskip("airflow.providers.docker")
    seen = []

    def stop_before_the_engine(context):
        seen.extend(context["task"].op_args)
        raise airflow.AirflowSkipException

    with airflow.dag() as dag:
        options = {"docker_url": os.environ["DOCKER_HOST"], "pre_execute": stop_before_the_engine}
        task.docker(image="python", **options)(count)(task(records)())
        refpass.enable()
    airflow.run(dag).assert_green()
    assert seen == [RECORDS]


def test_a_small_value_makes_no_file(base):
    with airflow.dag() as dag:
        for number, value in enumerate([[{"n": 1}], [], {1: 250}, (1, 2), Decimal("1.5")]):
            task(task_id=f"value{number}")(lambda value=value: value)()
        refpass.enable()
    airflow.run(dag).assert_green()
    assert not base.exists()


def test_a_fan_in_is_airflows_own_sequence():
    def take(results: list[dict]):
        return [isinstance(results, airflow.LazyXComSequence), results[1] == RECORDS]

    with airflow.dag() as dag:
        task(take)(task(task_id="each")(lambda n: RECORDS).expand(n=[1, 2]))
        refpass.enable()
    assert airflow.run(dag).assert_green().xcom("take") == [True, True]


def test_a_value_that_airflow_cannot_pass_follows_its_annotation():
    seen = []

    def pages():
        yield from RECORDS

    def take(data: bytes, frame: pd.DataFrame, loose: pd.DataFrame):
        seen.extend([data, frame, loose])

    with airflow.dag() as dag:
        task(take)(task(task_id="buffer")(lambda: io.BytesIO(b"abc"))(), task(pages)(), task(records)())
        refpass.enable()
    airflow.run(dag).assert_green()
    assert_same(seen, [b"abc", pd.DataFrame(RECORDS), RECORDS])


class Waiting(BaseOperator):
    def execute(self, context):
        self.defer(trigger=DateTimeTrigger(airflow.DAY), method_name="resume")

    def resume(self, context, event=None):
        return RECORDS


def test_classic_operators_are_served_also_deferred_and_mapped(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_SHOP", json.dumps({"conn_type": "sqlite", "host": f"{tmp_path}/shop.db"}))
    sql = "with recursive t(n) as (select 1 union all select n + 1 from t where n < 1000) select n, 'a' from t"
    seen = []

    def observe(is_enabled):
        with airflow.dag() as dag:
            made = [
                SQLExecuteQueryOperator(task_id="query", conn_id="shop", sql=sql).output,
                SQLExecuteQueryOperator.partial(task_id="each", conn_id="shop").expand(sql=[sql]).output,
                Waiting(task_id="deferred").output,
            ]
            task(task_id="take")(lambda one, each, deferred: seen.append([one, list(each), deferred]))(*made)
            if is_enabled:
                refpass.enable()
        return airflow.run(dag).assert_green().xcoms()

    observe(is_enabled=False)
    assert [refpass.is_ref(each) for each in observe(is_enabled=True).values()] == [True] * 3
    assert_same(seen[1], seen[0])


def test_an_operator_with_output_is_no_nested_operator():
    with airflow.dag() as dag:
        refpass.output(BashOperator)(task_id="say", bash_command="echo 1", allow_nested_operators=False)
        refpass.enable()
    assert airflow.run(dag).assert_green().xcom("say") == "1"


@pytest.mark.parametrize("filler", [1, 3000])
def test_airflow_renders_what_expand_kwargs_passes_at_any_size(filler):
    with airflow.dag() as dag:
        made = task(task_id="make")(lambda: [{"text": "{{ ds }}" + "x" * filler}, {"text": "y" * filler}])()
        task(task_id="take")(lambda text: text[:10]).expand_kwargs(made)
        refpass.enable()
    run = airflow.run(dag).assert_green()
    assert (run.xcom("take[0]"), run.xcom("take[1]")) == ("2026-01-31", ("y" * filler)[:10])


def test_the_pointer_of_a_small_result_is_there_when_it_is_asked_for():
    with airflow.dag() as dag:
        task(task_id="read")(lambda path: Path(path).read_text())(task(task_id="make")(lambda: [{"n": 1}])()["path"])
        refpass.enable()
    assert airflow.run(dag).assert_green().xcom("read") == '[{"n":1}]'


def test_previous_is_served():
    with airflow.dag() as dag:

        def total(before: int | None):
            return (before or 0) + 1

        task(total)(refpass.previous("total"))
        refpass.enable()
    runs = [airflow.run(dag, airflow.DAY + timedelta(days=n)).assert_green() for n in range(2)]
    assert [run.xcom("total") for run in runs] == [1, 2]


def test_mistakes_are_refused():
    with pytest.raises(refpass.ConfigError, match="needs a DAG"):
        refpass.enable()
    with airflow.dag() as dag:
        dag.fileloc = __file__
        with pytest.raises(refpass.ConfigError, match="Call it last"):
            refpass.enable()
        task(records)()
        with pytest.raises(refpass.ConfigError, match=r"skip names \['recrods'\]"):
            refpass.enable(skip=["recrods"])


DAG_FILE = """
    from tests.rig import airflow
    from tests.rig.airflow import BashOperator, task

    with airflow.dag("unchanged") as dag:
        rows = task(task_id="rows", on_success_callback=lambda context: None)(lambda: [{"n": 1}])()
        task(task_id="count")(lambda rows, n: len(rows)).partial(rows=rows).expand(n=[1])
        rows >> BashOperator(task_id="say", bash_command="echo {{ ti.xcom_pull('rows') | length }}")
        task(task_id="stored")(lambda: [{"n": 1}] * 1000)()
"""
SERIALIZE = """
import json, sys, refpass
from airflow.serialization import serialized_objects as module
from tests.rig import airflow
dag = airflow.parse(sys.argv[1])["unchanged"]
serializer = getattr(module, "DagSerialization", None) or module.SerializedDAG
before = serializer.to_dict(dag)
refpass.enable(dag)
print(json.dumps([before, serializer.to_dict(dag)], default=str))
"""


def test_the_serialized_dag_does_not_change(tmp_path):
    (file := tmp_path / "dag.py").write_text(textwrap.dedent(DAG_FILE))
    before, after = json.loads(
        airflow.command("python", "-c", SERIALIZE, file, cwd=airflow.ROOT).stdout.splitlines()[-1]
    )
    assert before == after


def test_a_cluster_policy_can_enable_every_dag(home):
    (file := home / "dags/dag.py").write_text(textwrap.dedent(DAG_FILE))
    (home / "config").mkdir()
    policy = "import refpass\n\ndef dag_policy(dag):\n    refpass.enable(dag, skip=['of_another_dag'])\n"
    (home / "config/airflow_local_settings.py").write_text(policy)
    run = airflow.run_file(home, file)["unchanged"].assert_green()
    assert (run.xcom("count[0]"), run.xcom("say"), refpass.is_ref(run.xcom("stored"))) == (1, "1", True)


@pytest.mark.parametrize("rows", [1, 1000])
def test_nan_arrives_at_any_size(rows):
    with airflow.dag() as dag:
        records = task(task_id="make")(lambda: [{"x": float("nan")}] * rows)()
        task(task_id="last")(lambda given: repr(given[-1]))(records)
        refpass.enable()
    assert airflow.run(dag).assert_green().xcom("last") == "{'x': nan}"
