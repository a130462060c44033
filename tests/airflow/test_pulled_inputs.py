"""What a task pulls with `xcom_pull` is in its record of inputs."""

import json

import pandas as pd
import pendulum
import pytest

import refpass
from refpass.handoff import inputs_record
from tests.rig import airflow

FRAME = pd.DataFrame({"id": [11, 22]})


def run_consumer(function, *, decorator=refpass.task, enable=False, takes_argument=False):
    with airflow.dag() as dag:
        frame = refpass.task(task_id="frame")(lambda: FRAME)()
        token = airflow.task(task_id="token")(lambda: "hunter2")()
        mapped = refpass.task(task_id="mapped")(lambda n: n).expand(n=[7, 8])
        [frame, token, mapped] >> decorator(task_id="use")(function)(*[frame] * takes_argument)
    if enable:
        refpass.enable(dag)
    return airflow.run(dag)


def pulls(run):
    return run.xcom("use", "refpass_inputs").get("pulls")


def test_a_pull_is_recorded_without_its_value(base):
    run = run_consumer(lambda ti=None: len(ti.xcom_pull("token"))).assert_green()
    assert run.xcom("use", "refpass_inputs") == {"arguments": {}, "pulls": [{"task_ids": "token"}]}


def test_a_pull_under_enable_is_recorded(base):
    run = run_consumer(lambda ti=None: len(ti.xcom_pull("frame")), decorator=airflow.task, enable=True)
    assert pulls(run.assert_green()) == [{"task_ids": "frame"}]


def test_a_templates_pull_is_recorded(base):
    with airflow.dag() as dag:
        airflow.task(task_id="n")(lambda: 1)() >> airflow.task(task_id="use")(lambda n: n)("{{ ti.xcom_pull('n') }}")
    refpass.enable(dag)
    assert pulls(airflow.run(dag).assert_green()) == [{"task_ids": "n"}]


def test_a_task_that_does_not_use_refpass_gets_no_record(base):
    run = run_consumer(lambda ti=None: len(ti.xcom_pull("frame")), decorator=airflow.task).assert_green()
    assert ("use", "refpass_inputs") not in run.xcoms(with_inputs=True)


def test_an_argument_is_no_pull(base):
    assert pulls(run_consumer(lambda frame: len(frame), takes_argument=True).assert_green()) is None


def test_the_client_still_gives_and_replays_the_arguments(base):
    def use(frame, ti=None):
        return len(frame) if ti is None else len(ti.xcom_pull("token"))

    run = run_consumer(use, takes_argument=True).assert_green()
    client = refpass.Client(db=f"sqlite:///{run.home}/airflow.db")
    assert pulls(run) and list(client.inputs(run.dag_id, "use")) == ["frame"]
    assert client.replay(use, run.dag_id, "use") == 2


def test_show_prints_what_a_failed_task_pulled(base, cli):
    run = run_consumer(lambda ti=None: [ti.xcom_pull("frame"), ti.xcom_pull("mapped", map_indexes=1), 1 / 0])
    printed = cli("show", run.dag_id, "use", "--inputs")
    assert all(text in printed for text in ("xcom_pull('frame'):", "22", "xcom_pull('mapped')[1]: 8"))
    assert "[0]" not in printed


def test_a_pull_of_several_tasks_names_each(base):
    run = run_consumer(lambda ti=None: len(ti.xcom_pull(iter(["frame", "token"])))).assert_green()
    assert (run.xcom("use"), pulls(run)) == (2, [{"task_ids": "frame"}, {"task_ids": "token"}])


def test_a_deferred_task_keeps_what_it_recorded_before(base):
    class Defers(airflow.BaseOperator):
        def execute(self, context):
            context["ti"].xcom_pull("first")
            self.defer(trigger=airflow.DateTimeTrigger(pendulum.instance(airflow.DAY)), method_name="go_on")

        def go_on(self, context, event=None):
            context["ti"].xcom_pull("second")

    with airflow.dag() as dag:
        [airflow.task(task_id=name)(lambda: 1)() for name in ("first", "second")] >> Defers(task_id="use")
    refpass.enable(dag)
    assert pulls(airflow.run(dag).assert_green()) == [{"task_ids": "first"}, {"task_ids": "second"}]


@pytest.mark.parametrize("arguments", [0, 30])
def test_the_record_stays_small_and_is_soon_left_alone(arguments):
    record = inputs_record.Inputs({f"a{n}": {"task": "t", "key": "k", "value": "x" * 99} for n in range(arguments)})
    writes = sum(record.add_pulls([{"task_ids": "mapped", "map_indexes": n // 2}]) for n in range(2000))
    packed = inputs_record.pack(record)
    assert writes <= 21 and len(json.dumps(packed)) <= inputs_record.LIMIT
    assert inputs_record.unpack(packed).has_more_pulls and len(inputs_record.unpack(packed).arguments) == arguments
