"""One DAG with plain Airflow, with the decorators and with `enable`. No reader has a decorator, and none is excused.

Under `enable` every reader sees what it saw in plain Airflow. With the decorators it sees the exact value.
"""

import datetime as dt
import inspect
import sys
import uuid
from dataclasses import dataclass

import jinja2
import numpy as np
import pandas as pd
import pytest

import refpass
from refpass.airflow import extending
from refpass.airflow.compat import internals
from tests.rig import airflow
from tests.rig.airflow import BaseOperator, task, task_group
from tests.rig.same import picture

pytestmark = pytest.mark.usefixtures("base")
DAY = dt.date(2026, 3, 1)
VALUES = {
    "a count": np.int64(11),
    "no rows": [],
    "a few ids": [1, 2, 3],
    "ids around 2 KB": list(range(440)),
    "long text": "x" * 50_000,
    "a dict with dates": {f"key {n}": DAY for n in range(100)},
    "a few integer keys": {n: n for n in range(5)},
    "many integer keys": {n: n for n in range(5000)},
    "tuples": [(n, "a") for n in range(400)],
    "a few records": [{"n": 1, "day": DAY}],
    "many records": [{"n": n} for n in range(5000)],
    "a frame": pd.DataFrame({"n": [1, 2]}),
}
TEMPLATES = {
    "printed": "{{ it }}",
    "joined": "{{ 'it: ' ~ it }}",
    "measured": "{{ it | length if it is iterable else it + 1 }}",
    "tested": "{{ [it is mapping, it is string, it is sequence, it is none] }}",
    "looped": "{% if it is iterable %}{% for each in it %}{{ each }}{% endfor %}{% endif %}",
    "given to a macro": "{{ kind(it) }}",
    "given to a filter": "{{ [it] | first | kind }}",
}


def kind(value):
    return type(value).__name__


class Keep(BaseOperator):
    template_fields = ("given", "texts")

    def __init__(self, given, texts, keep, **options):
        super().__init__(**options)
        self.given, self.texts, self.keep = given, texts, keep

    def execute(self, context):
        self.keep(field=self.given, **self.texts)


def pulled_by_templates(dag_id):
    pull = f"{{% set it = ti.xcom_pull(task_ids='make', dag_id='{dag_id}') %}}"
    return {name: pull + text for name, text in TEMPLATES.items()}


def observe(value, mode):
    seen = {}
    jinja = {"user_defined_macros": {"kind": kind}, "user_defined_filters": {"kind": kind}}

    def read(argument, mapped, ti):
        ids = {"dag_id": ti.dag_id, "run_id": ti.run_id, "task_id": "make", "key": "return_value"}
        seen.update(argument=argument, pull=ti.xcom_pull(task_ids="make"), get_one=airflow.XCom.get_one(**ids))
        seen.update({"map": [mapped[n] for n in range(min(3, len(mapped)))]} if mapped is not None else {})

    def callback(context):
        seen["callback"] = context["ti"].xcom_pull(task_ids="make")

    with airflow.dag(**jinja) as dag:
        decorator = refpass.task if mode == "decorators" else task
        made = decorator(task_id="make", on_success_callback=callback)(lambda: value)()
        task(read)(made, made.map(repr) if type(value) is list else None)
        Keep(task_id="operator", given=made, texts=pulled_by_templates(dag.dag_id), keep=seen.update)
        if mode == "enable":
            refpass.enable()

    def read_from_afar(texts, ti):
        seen["other DAG: pull"] = ti.xcom_pull(task_ids="make", dag_id=dag.dag_id)  # both runs have one id
        seen.update({f"other DAG: {name}": text for name, text in texts.items()})

    with airflow.dag(**jinja) as other:
        task(read_from_afar)(pulled_by_templates(dag.dag_id))
    run = airflow.run(dag).assert_green()
    airflow.run(other).assert_green()
    return seen, len(str(run.rows()["make", "return_value"]))


def exactly(value, reader):
    name = reader.removeprefix("other DAG: ")
    if name in TEMPLATES:
        environment = jinja2.Environment()
        environment.filters["kind"] = kind
        return environment.from_string(TEMPLATES[name]).render(it=value, kind=kind)
    return list(map(repr, value[:3])) if name == "map" else value


@pytest.mark.parametrize("name", VALUES)
def test_every_reader_gets_the_data_and_the_database_stays_small(name, monkeypatch):
    value = VALUES[name]
    (enabled, size), (decorated, decorated_size) = (observe(value, mode) for mode in ("enable", "decorators"))
    without_refpass(monkeypatch)
    plain, _ = observe(value, "plain")
    assert len(plain) >= 2 * len(TEMPLATES) + 6
    assert {reader: picture(each) for reader, each in enabled.items()} == {
        reader: picture(each) for reader, each in plain.items()
    }
    assert {reader: picture(each) for reader, each in decorated.items()} == {
        reader: picture(exactly(value, reader)) for reader in plain
    }
    assert max(size, decorated_size) < 2300


PAD = "x" * 3000


def source(task_id, value):
    return task(task_id=task_id)(lambda: value)()


def mapped_items_beside_a_result(take):
    items = source("items", [{"body": "Hi {{ ds }}\r\n"}, ["Dear {{ name }}", PAD]])
    take.partial(other=source("other", 1)).expand(value=items)


def zipped_items_beside_a_result(take):
    take.partial(other=source("other", 1)).expand(value=source("a", ["{{ 6 * 7 }}"]).zip(source("b", [PAD])))


def concatenated_dicts(take):
    take.expand(value=source("a", {"a": PAD, "b": PAD}).concat(source("b", [1])))


def concatenated_dicts_for_a_group(take):
    @task_group
    def group(value):
        take(value)

    group.expand(value=source("a", {"a": PAD}).concat(source("b", [1])))


def arguments_that_only_airflow_can_pass(take):
    make = task(task_id="make")(lambda n: {"value": PAD, "other": airflow.ObjectStoragePath("memory://a/b")})
    take.expand_kwargs(make.expand(n=[1]))


def tuples_that_are_also_arguments(take):
    pairs = source("pairs", [(1, PAD), (2, "b")])
    airflow.PythonOperator.partial(task_id="each", python_callable=take.function).expand(op_args=pairs)
    take(pairs)


def a_generator_that_yields_metadata(take):
    asset = airflow.Asset("memory://differential")

    @task(outlets=[asset])
    def make():
        yield airflow.Metadata(asset, {"n": 1})
        return {1: 250, 2: PAD}

    take(make())


def a_generator_that_also_returns(take):
    @task
    def make(progress):
        yield {"half": "done"} if progress else object()
        return 5

    take(make(True), make(False))


def an_optional_key_named_path(take):
    source("scan", ["a", "b"]) >> take("{{ ti.xcom_pull(task_ids='scan', key='path') or 'nothing' }}")


def a_key_named_path_that_is_none(take):
    @task
    def scan(ti=None):
        ti.xcom_push("path", None)
        return [{"a": 1}]

    scan() >> take("{{ ti.xcom_pull(task_ids='scan', key='path') }}")


def fields_that_a_list_of_numbers_lacks(take):
    pull = "ti.xcom_pull(task_ids='ids')"
    source("ids", list(range(1000))) >> take(f"{{{{ {pull}.size | default('none') }}}} {{{{ [{pull}] | pprint }}}}")


def an_absent_key_of_another_dag(take):
    other = airflow.DAG(f"other_{uuid.uuid4().hex}", schedule=None, start_date=airflow.DAY)
    task(task_id="unreadable", dag=other)(lambda: Order(1, "not in allowed_deserialization_classes"))()
    take(task(task_id="pull")(lambda ti: ti.xcom_pull(dag_id=other.dag_id, task_ids="unreadable", key="mark"))())
    return other


def any_key(take):
    silent = task(task_id="silent")(lambda value: None)(source("one", 1))
    silent >> task(task_id="pull")(lambda ti: take.function(ti.xcom_pull(task_ids="silent", key=None)))()


def objects_of_the_orm(take):
    @task
    def read(ti=None):
        for row in airflow.XCom.get_many(run_id=ti.run_id, dag_ids=ti.dag_id, task_ids="ids").all():
            take.function(isinstance(row.value, list), str(row.value))

    source("ids", list(range(1000))) >> read()


def a_fan_in_for_another_python(take):
    @task.external_python(python=sys.executable, expect_airflow=False)
    def lengths(texts):
        return [len(each) for each in texts]

    take(lengths(task(task_id="make")(lambda n: PAD).expand(n=[1])))


WIRINGS = [
    mapped_items_beside_a_result,
    zipped_items_beside_a_result,
    concatenated_dicts,
    concatenated_dicts_for_a_group,
    arguments_that_only_airflow_can_pass,
    tuples_that_are_also_arguments,
    a_generator_that_yields_metadata,
    a_generator_that_also_returns,
    an_optional_key_named_path,
    *([a_key_named_path_that_is_none] if airflow.VERSION != (3, 0) else []),  # which cannot push None
    fields_that_a_list_of_numbers_lacks,
    an_absent_key_of_another_dag,
    *([any_key, objects_of_the_orm, a_fan_in_for_another_python] if airflow.VERSION < (3, 0) else []),
]


def without_refpass(monkeypatch):
    """The plugin has wrapped some of Airflow's methods, also for DAGs that do not use refpass."""
    extending.install()
    for purpose in internals.purposes():
        owner, name = internals.wrapped_method(purpose)
        method = inspect.getattr_static(owner, name)
        is_of_the_class = isinstance(method, staticmethod | classmethod)
        monkeypatch.setattr(
            owner, name, type(method)(method.__func__.__wrapped__) if is_of_the_class else method.__wrapped__
        )


@pytest.mark.parametrize("wire", WIRINGS)
def test_enable_changes_nothing_in(wire, monkeypatch):
    def taken(is_enabled):
        seen = []
        with airflow.dag() as dag:
            runs_first = wire(task(task_id="take")(lambda value, other=None: seen.append(repr((value, other)))))
            if is_enabled:
                refpass.enable()
        if isinstance(runs_first, airflow.DAG):
            airflow.run(runs_first).assert_green()
        airflow.run(dag).assert_green()
        return sorted(seen)

    enabled = taken(is_enabled=True)
    without_refpass(monkeypatch)
    assert enabled == taken(is_enabled=False) != []


@dataclass
class Order:
    id: int
    note: str


@pytest.mark.parametrize("count", [1, 500])
def test_under_enable_airflows_result_wins_over_annotations(count, monkeypatch):
    monkeypatch.setattr(airflow.serde(), "_match", lambda name: True)  # allowed_deserialization_classes is read once
    orders, seen = [Order(n, "x" * 20) for n in range(count)], {}
    with airflow.dag() as dag:

        @task
        def batch(n) -> list[dict]:
            return [{"n": n}] * count

        @task
        def forgets() -> pd.DataFrame: ...

        @task
        def take(models, batches: list[dict], loose: pd.DataFrame, nothing: list):
            seen.update(models=models, batches=list(batches), loose=loose, nothing=nothing)

        made = task(task_id="orders")(lambda: orders)()
        take(made, batch.expand(n=[1, 2]), batch.override(task_id="one")(3), forgets())
        refpass.enable()
    run = airflow.run(dag).assert_green()
    batches = [[{"n": n}] * count for n in (1, 2, 3)]
    assert seen == {"models": orders, "batches": batches[:2], "loose": batches[2], "nothing": None}
    assert max(len(str(value)) for value in run.xcoms().values()) < 2048


# Those that need no other service, by module name and DAG id.
EXAMPLES = {
    "tutorial_taskflow_api": "tutorial_taskflow_api",
    "tutorial_dag": "tutorial_dag",
    "example_xcom": "example_xcom",
    "example_xcomargs": "example_xcom_args",
    "example_dynamic_task_mapping": "example_dynamic_task_mapping",
    "example_task_group_decorator": "example_task_group_decorator",
    "example_setup_teardown_taskflow": "example_setup_teardown_taskflow",
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_airflows_own_examples_run_the_same_under_enable(name):
    from airflow import example_dags

    outcomes = []
    for is_enabled in (False, True):
        dag = airflow.parse(f"{example_dags.__path__[0]}/{name}.py")[EXAMPLES[name]]
        if is_enabled:
            refpass.enable(dag)
        run = airflow.run(dag, airflow.DAY + dt.timedelta(days=is_enabled))
        xcoms = {key: refpass.load(v) if refpass.is_ref(v) else v for key, v in run.xcoms().items()}
        outcomes.append((run.state, run.states, xcoms))
    assert outcomes[0] == outcomes[1] and outcomes[0][0] == "success"
