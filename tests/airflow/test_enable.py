import json
import sys
import textwrap

import pandas as pd
import pytest

import refpass
from tests.rig import airflow
from tests.rig.airflow import BaseOperator, PokeReturnValue, PythonOperator, task, task_group

pytestmark = pytest.mark.usefixtures("base")

RECORDS = [{"n": 1}, {"n": 2}]


def records():
    return RECORDS


def nothing():
    return []


def count(rows):
    return len(rows)


def doubled(rows):
    return rows + rows


class Pulling(BaseOperator):
    def execute(self, context):
        return len(context["ti"].xcom_pull(task_ids="records"))


class Counting(PythonOperator):
    def execute(self, context):
        return [{"rows": len(super().execute(context))}]


def test_every_kind_of_task_gets_data():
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
    run = airflow.run(dag).assert_green()
    names = "teardown operator macro subclass classic[0] group.inner[0] sensed chosen outside bash".split()  # noqa: SIM905
    assert {name: run.xcom(name) for name in names} == dict.fromkeys(names, 2)
    assert all(refpass.is_ref(run.xcom(name)) for name in ("records", "own", "sensor", "doubled"))


@pytest.mark.parametrize("is_enabled", [False, True])
def test_callbacks_conditions_and_hooks_get_data(is_enabled):
    seen = {}
    make, inputs = (task, lambda function: function) if is_enabled else (refpass.task, refpass.inputs)

    def counting(name):
        return inputs(lambda context: seen.update({name: len(context["ti"].xcom_pull(task_ids="records"))}))

    with airflow.dag() as dag:
        after = inputs(lambda context, result: seen.update(post_execute=len(result)))
        rows = make(on_success_callback=[counting("success")], post_execute=after)(records)()
        rows >> make(task_id="fails", on_failure_callback=counting("failure"))(lambda n: 1 / n).expand(n=[0])
        condition = inputs(lambda context: bool(context["ti"].xcom_pull(task_ids="nothing")))
        make(task_id="nothing")(nothing)() >> task.run_if(condition)(task(task_id="guarded")(lambda: 1))()
        if is_enabled:
            refpass.enable()
    assert airflow.run(dag).states["guarded"] == "skipped"
    assert seen == {"success": 2, "failure": 2, "post_execute": 2}


def test_decorated_tasks_keep_their_options_and_skipped_ones_are_plain_readers():
    with airflow.dag() as dag:
        refpass.task(task_id="strict", min_rows=3)(records)()
        task(task_id="left_alone")(count)(task(task_id="frame")(lambda: pd.DataFrame(RECORDS))())
        task(task_id="also_left_alone")(records)()
        refpass.enable(skip=["left_alone", "also_left_alone"])
        before = [(type(each), each.python_callable) for each in dag.tasks]
        refpass.enable()
    assert [(type(each), each.python_callable) for each in dag.tasks] == before
    run = airflow.run(dag)
    assert run.error("strict").startswith("EmptyData") and "task 'left_alone' would get a reference" in run.error(
        "frame"
    )
    assert run.xcom("also_left_alone") == RECORDS


def test_a_container_task_is_left_alone():
    pytest.importorskip("airflow.providers.docker")
    with airflow.dag() as dag:
        task.docker(image="python")(count)(task(records)())
        before = type(dag.get_task("count"))
        refpass.enable()
    assert type(dag.get_task("count")) is before
    assert "call refpass.load in the function" in airflow.run(dag).error("records")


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
        task(task_id="stored")(lambda: [{"n": 1}])()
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
