"""A container of tables keeps the order of its keys in a database that sorts them."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import refpass
from refpass.client import serde
from refpass.handoff import key_order
from tests.rig import airflow, database

KEYS = ["train", "rows", "test", "total", "bad"]
REF = {"refpass": 1, "path": "/data/a.parquet"}


@pytest.fixture(scope="module")
def client(postgres_server, tmp_path_factory):
    pytest.importorskip("asyncpg")
    home = tmp_path_factory.mktemp("home")
    dags = Path(__file__).parent / "dags/key_order.py"
    env = database.migrated(postgres_server, home) | {"AIRFLOW__CORE__DAGS_FOLDER": dags}
    for run in airflow.run_file(home, dags, env=env).values():
        run.assert_green()
    return refpass.Client(db=env["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"])


@pytest.mark.parametrize("task_id", ["with_inputs", "plain", "pulled", "of_ordered"])
def test_every_reader_gets_the_producers_order(client, task_id):
    assert client.result("decorated", task_id) == KEYS


def test_so_does_a_reader_under_enable(client):
    assert client.result("enabled", "plain") == KEYS


def test_mapped_instances_are_in_that_order(client):
    assert client.result("decorated", "gathered") == ["train", "rows", "test"]


def test_the_client_gets_it_too(client):
    assert list(client.result("decorated", "splits")) == ["train", "rows", "test"]


def containers(members):
    return st.lists(members, max_size=3) | st.dictionaries(st.text("abé", max_size=3), members, max_size=4)


def as_a_database_holds_it(value):
    def sort(pairs):
        return dict(sorted(pairs, key=lambda pair: (len(pair[0].encode()), pair[0].encode())))

    return json.loads(json.dumps(value), object_pairs_hook=sort)


@given(st.recursive(st.just(as_a_database_holds_it(REF)) | st.integers(0, 9), containers, max_leaves=12))
def test_any_nesting_is_restored(inner):
    value = {"tables": inner, "a": as_a_database_holds_it(REF)}
    assert json.dumps(serde.decode(as_a_database_holds_it(key_order.noted(value)))) == json.dumps(value)


def test_load_restores_the_order_of_a_row_from_the_database(tmp_path):
    refs = {key: refpass.save([{"n": 1}], tmp_path) for key in KEYS}
    assert list(refpass.load(as_a_database_holds_it(key_order.noted(refs)))) == KEYS
