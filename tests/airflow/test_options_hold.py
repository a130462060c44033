"""What an option or an annotation asks for is done, or the task fails. A warning is not enough."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

import refpass
from refpass.airflow.backend import legacy
from tests.rig import airflow

pytestmark = pytest.mark.usefixtures("base")
FRAME = pd.DataFrame({"id": [1, 2]})


@dataclass
class Order:
    id: int


def relay(ref: refpass.Ref):
    return ref


def test_a_returned_reference_is_written_to_the_tasks_uri(tmp_path):
    with airflow.dag() as dag:
        refpass.task(f"{tmp_path}/orders.parquet")(relay)(refpass.task(task_id="make")(lambda: FRAME)())
    assert airflow.run(dag).assert_green().xcom("relay")["path"] == f"{tmp_path}/orders.parquet"
    assert pd.read_parquet(tmp_path / "orders.parquet").equals(FRAME)


def test_a_returned_reference_is_written_in_the_tasks_format():
    with airflow.dag() as dag:
        refpass.task(format="jsonl")(relay)(refpass.task(task_id="make")(lambda: FRAME)())
    assert Path(airflow.run(dag).assert_green().xcom("relay")["path"]).read_text() == '{"id":1}\n{"id":2}\n'


def test_a_returned_reference_that_is_there_already_is_not_written_again(tmp_path):
    with airflow.dag() as dag:
        refpass.task(f"{tmp_path}/own/", task_id="own")(lambda: refpass.save(FRAME, tmp_path / "own/a.parquet"))()
    airflow.run(dag).assert_green()
    assert [path.name for path in (tmp_path / "own").iterdir()] == ["a.parquet"]


@pytest.mark.parametrize(("hint", "state"), [(Path, "failed"), (Order, "failed"), (dict, "success"), (list, "success")])
def test_only_a_loose_annotation_may_be_unmet(hint, state):
    def take(value: hint): ...

    with airflow.dag() as dag:
        refpass.task(take)(refpass.task(task_id="make")(lambda: 5)())
    assert airflow.run(dag).states["take"] == state


def test_a_row_of_another_backend_from_the_conf_cannot_choose_a_place(tmp_path):
    (tmp_path / "private.json").write_text("[1]")
    with airflow.dag() as dag:
        refpass.task(task_id="read")(lambda dag_run: legacy.of_other_backends(dag_run.conf["row"]))()
    run = airflow.run(dag, run_conf={"row": {"__xcom_s3__": f"{tmp_path}/private.json"}})
    assert "allowed_uris" in run.error("read")
