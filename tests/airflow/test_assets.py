import json
import sqlite3
import textwrap
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pytest

import refpass
from refpass.airflow import metadata_db
from tests.rig import airflow
from tests.rig.airflow import Asset
from tests.rig.same import assert_same

pytestmark = pytest.mark.usefixtures("base")


def frame(rows=3):
    return pd.DataFrame({"id": range(rows)})


def relay(ref: refpass.Ref):
    return ref


def test_an_event_carries_the_reference_and_cleanup_keeps_its_data():
    asset, seen = Asset("test://orders"), []
    with airflow.dag() as producer:
        refpass.output(airflow.task(task_id="relay", outlets=[asset])(relay))(refpass.task(frame)(2))
        refpass.cleanup()
    with airflow.dag() as consumer:

        @refpass.task
        def report(df: pd.DataFrame, as_it_is):
            seen.extend([df, as_it_is.uri])

        report(asset, asset)
    airflow.run(producer, airflow.DAY - timedelta(days=1)).assert_green()
    ref = airflow.run(producer).assert_green().xcom("relay")
    airflow.run(consumer).assert_green()
    assert_same(seen, [frame(2), asset.uri])
    with metadata_db.connect() as db:
        table = "asset_event" if "asset_event" in db.tables else "dataset_event"
        assert [json.loads(extra) for (extra,) in db.rows(f"SELECT extra FROM {table}")][-1] == {"refpass": ref}


def test_an_asset_with_no_data_fails_the_consumer():
    with airflow.dag() as dag:

        @refpass.task
        def report(df: pd.DataFrame): ...

        report(Asset("test://never-produced"))
    assert "carries data" in airflow.run(dag).error("report")


@pytest.mark.skipif(airflow.VERSION < (3, 0), reason="@asset is new in 3.0")
def test_asset_functions_pass_data(home):
    source = """
        import pandas as pd
        from airflow.sdk import asset

        import refpass

        @asset(schedule=None)
        @refpass.output
        def orders():
            return pd.DataFrame({"id": [1, 2]}), "north"

        @asset(schedule=orders)
        @refpass.inputs
        def report(orders: tuple[pd.DataFrame, str]):
            return [type(orders).__name__, len(orders[0]), orders[1]]
    """
    (file := home / "assets.py").write_text(textwrap.dedent(source))
    runs = airflow.run_file(home, f"{file}:orders", f"{file}:report")
    assert runs["report"].assert_green().xcom("report") == ["tuple", 2, "north"]


@pytest.mark.parametrize("is_from_a_task", [True, False])
def test_only_a_task_can_attach_data_outside_base_uri(is_from_a_task, tmp_path):
    asset = Asset(f"test://own-uri-{is_from_a_task}")
    with airflow.dag() as producer:
        refpass.task(f"{tmp_path}/own/orders.parquet", outlets=[asset])(frame)()
    with airflow.dag() as consumer:

        @refpass.task
        def count(df: pd.DataFrame):
            return len(df)

        count(asset)
    made = airflow.run(producer).assert_green()
    if not is_from_a_task:  # as an event that was posted over REST
        with closing(sqlite3.connect(f"{made.home}/airflow.db")) as db, db:
            table = "asset_event" if airflow.VERSION >= (3, 0) else "dataset_event"
            no_source = "source_dag_id = NULL, source_run_id = NULL, source_task_id = NULL"
            db.execute(f"UPDATE {table} SET {no_source} WHERE source_dag_id = ?", [made.dag_id])
    run = airflow.run(consumer)
    assert run.assert_green().xcom("count") == 3 if is_from_a_task else "allowed_uris" in run.error("count")


def test_a_task_cannot_attach_a_reference_from_its_conf_that_it_may_not_read(tmp_path):
    with airflow.dag() as dag:
        refpass.task(task_id="forward", outlets=[Asset("test://forwarded")])(lambda dag_run: dag_run.conf["ref"])()
    run = airflow.run(dag, run_conf={"ref": refpass.save(frame(), tmp_path / "private")})
    assert "allowed_uris" in run.error("forward")


def test_an_event_carries_a_list_of_files(tmp_path):
    asset = Asset("test://files")

    def export():
        return [path for name in "ab" if (path := tmp_path / name).write_text(name)]

    def names(files: list[Path]):
        return [file.read_text() for file in files]

    with airflow.dag() as dag:
        refpass.task(outlets=[asset])(export)() >> refpass.task(names)(asset)
    assert airflow.run(dag).assert_green().xcom("names") == ["a", "b"]


def test_an_event_that_a_generator_adds_after_its_data_carries_it():
    asset, alias = Asset("test://late"), airflow.AssetAlias("late")

    def pages():
        yield frame()
        yield airflow.Metadata(asset, {}, alias=alias)

    def count(rows: pd.DataFrame):
        return len(rows)

    with airflow.dag(schedule=[asset]) as consumer:
        refpass.task(count)(asset)
    with airflow.dag() as producer:
        refpass.task(outlets=[alias])(pages)()
    airflow.register(consumer)
    airflow.run(producer).assert_green()
    assert airflow.run(consumer).assert_green().xcom("count") == 3
