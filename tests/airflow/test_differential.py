"""One DAG with plain Airflow, with the decorators and with `enable`. Every reader must see the same or the exact value,
or refpass must fail and name the fix.
"""

import datetime as dt
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import refpass
from tests.rig import airflow
from tests.rig.airflow import BaseOperator, PythonOperator, task
from tests.rig.same import picture

pytestmark = pytest.mark.usefixtures("base")

DAY = dt.date(2026, 3, 1)
VALUES = {
    "a count": np.int64(11),
    "a date": DAY,
    "no rows": [],
    "ids around 2 KB": list(range(440)),
    "long text": "x" * 50_000,
    "a dict with dates": {f"key {n}": DAY for n in range(100)},
    "integer keys": {n: n for n in range(5)},
    "tuples": [(n, "a") for n in range(400)],
    "a few records": [{"n": 1, "day": DAY}],
    "many records": [{"n": n} for n in range(5000)],
    "a frame": pd.DataFrame({"n": [1, 2]}),
}
PULL = "ti.xcom_pull(task_ids='{}')"
TEMPLATES = {
    "printed": "{{{{ PULL }}}}",
    "measured": "{{% set it = PULL %}}{{{{ it | string | length }}}}",
    "tested": "{{% if PULL is iterable and PULL is mapping %}}a dict{{% endif %}}",
}
PLAIN_READERS = {"plain_task", "mapping", *TEMPLATES}


class Keep(BaseOperator):
    template_fields = ("given",)

    def __init__(self, given, keep, **options):
        super().__init__(**options)
        self.given, self.keep = given, keep

    def execute(self, context):
        self.keep(self.given)


def build(value, mode, seen):
    """Each reader has a producer of its own, so that one error hides nothing else."""
    converted = mode == "decorators"
    make, inputs = (refpass.task, refpass.inputs) if converted else (task, lambda target: target)

    def producer(reader):
        return make(task_id=f"for_{reader}")(lambda: value)()

    def keep(reader):
        return lambda given: seen.__setitem__(reader, given)

    def pull(reader):
        return lambda ti: keep(reader)(ti.xcom_pull(task_ids=f"for_{reader}"))

    with airflow.dag() as dag:
        make(task_id="argument")(keep("argument"))(producer("argument"))
        task(task_id="plain_task")(keep("plain_task"))(producer("plain_task"))
        inputs(Keep)(task_id="field", given=producer("field"), keep=keep("field"))
        producer("pull") >> PythonOperator(task_id="pull", python_callable=inputs(pull("pull")))
        callback = inputs(lambda context: pull("callback")(context["ti"]))
        make(task_id="for_callback", on_success_callback=callback)(lambda: value)()
        for name, text in TEMPLATES.items():
            template = text.replace("PULL", PULL).format(*[f"for_{name}"] * 2)
            producer(name) >> inputs(Keep)(task_id=name, given=template, keep=keep(name))
        if type(value) is list:
            make(task_id="mapping")(keep("mapping"))(producer("mapping").map(repr) if len(value) < 500 else [])
        if mode == "enable":
            refpass.enable()
    return dag


def observe(value, mode):
    seen = {}
    run = airflow.run(build(value, mode, seen))
    return {name: list(given) if name == "mapping" else given for name, given in seen.items()}, run.errors


@pytest.mark.parametrize("name", VALUES)
def test_every_reader_sees_what_it_saw_before(name):
    value = VALUES[name]
    before, _ = observe(value, "plain")
    for mode in ("decorators", "enable"):
        after, errors = observe(value, mode)
        for reader in before.keys() - after.keys():
            assert re.match(r"ConfigError: .*refpass\.inputs", errors[f"for_{reader}"]), (mode, reader)
            assert name == "a frame" or ("records" in name and (mode, reader) == ("decorators", "plain_task"))
        for reader in before.keys() & after.keys():
            is_plain = reader in PLAIN_READERS and (reader, mode) != ("plain_task", "enable")
            prints_pointer = name == "a frame" or ("records" in name and mode == "decorators")
            if reader == "printed" and prints_pointer:
                assert "xxh3:" in after[reader]
            else:
                assert picture(after[reader]) == picture(before[reader] if is_plain else value), (mode, reader)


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
