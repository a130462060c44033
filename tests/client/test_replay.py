"""`replay` calls a function with what the task got, or says what it lacks."""

import pandas as pd
import pytest

import refpass
from tests.airflow.test_keys import watermarks
from tests.airflow.test_previous import run
from tests.rig import airflow

PRICES = airflow.Asset("test://replayed")


def at_least(ids: list[int], least=0, label="ids"):
    return [label, *(each for each in ids if each >= least)]


def of_runs(earlier: list):
    return repr(earlier)


def of_asset(tables: dict[str, pd.DataFrame] | None):
    return list(tables)


@pytest.fixture(scope="module")
def client(module_base):
    with airflow.dag("replayed") as dag:
        lists = [refpass.task(task_id=name)(lambda: [1, 9])() for name in "ab"]
        refpass.task(at_least)(lists, least=5, label="ids")
        refpass.task(task_id="each")(lambda n: n).expand(n=[1, 2])
        refpass.task(of_runs)(refpass.previous("each", runs=2, min_runs=0))
        publish = refpass.task(task_id="publish", outlets=[PRICES], do_xcom_push=False)(lambda: {"a": pd.DataFrame()})
        publish() >> refpass.task(of_asset)(PRICES)
        refpass.task(watermarks)()
    with module_base():
        run(dag, 1).assert_green(), run(dag, 2).assert_green()
        yield refpass.Client()


def test_a_default_does_not_stand_in_for_what_the_dag_gave(client):
    with pytest.raises(refpass.ConfigError, match="default of 'least'"):
        client.replay(at_least, "replayed", "at_least")


def test_a_list_of_results_is_joined_as_it_was(client):
    assert client.replay(at_least, "replayed", "at_least", least=5) == ["ids", 9, 9]


def test_one_earlier_run_of_a_mapped_task_is_one_member(client):
    assert client.replay(of_runs, "replayed", "of_runs") == client.result("replayed", "of_runs") == "[[1, 2]]"


def test_data_that_was_only_in_an_event_does_not_become_none(client):
    with pytest.raises(refpass.MissingData, match="pushes no XCom"):
        client.replay(of_asset, "replayed", "of_asset")


def test_a_key_without_a_row_is_found(client):
    assert client.result("replayed", "watermarks", key="table_7").startswith("day 2")
