"""Each reader notes the keys in the order in which it gets them."""

from collections import OrderedDict

import pandas as pd

import refpass
from tests.rig.airflow import DAG, task

SPLITS = {"train": pd.DataFrame({"n": [1]}), "rows": {"total": 3, "bad": 0}, "test": pd.DataFrame({"n": [2]})}


def keys(given):
    return [*given, *given["rows"]]


with DAG("decorated", schedule=None):
    splits = refpass.task(task_id="splits")(lambda: SPLITS)()
    refpass.task(task_id="with_inputs")(keys)(splits)
    task(task_id="plain")(keys)(splits)
    task(task_id="pulled")(lambda ti: keys(ti.xcom_pull("splits")))() << splits
    task(task_id="of_ordered")(keys)(refpass.task(task_id="ordered")(lambda: OrderedDict(SPLITS, train=1, test=2))())
    mapped = refpass.task(task_id="mapped_over")(lambda: SPLITS)()
    task(task_id="gathered")(lambda names: list(names))(task(task_id="name")(lambda item: item[0]).expand(item=mapped))

with DAG("enabled", schedule=None):
    task(task_id="plain")(keys)(task(task_id="splits")(lambda: SPLITS)())
    refpass.enable()
