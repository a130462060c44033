"""A run whose tasks are shared between this release and 0.2, which is taken from git history."""

from pathlib import Path

import pytest

import refpass
from tests.rig import airflow, releases

DAGS = Path(__file__).with_name("dags") / "upgrade.py"
BACKEND = {"AIRFLOW__CORE__XCOM_BACKEND": "refpass.XComBackend"}


@pytest.fixture
def on_0_2(tmp_path):
    return {"PYTHONPATH": releases.source("0.2", tmp_path)}


def test_every_reader_gets_what_the_earlier_release_wrote(home, on_0_2):
    writers = airflow.run_file(home, f"{DAGS}:decorated", f"{DAGS}:enabled", f"{DAGS}:plain", env=on_0_2 | BACKEND)
    rows = [run.assert_green().rows()["records", "return_value"] for run in writers.values()]
    assert [next(iter(row)) for row in rows] == ["refpass", "refpass", "refpass_xcom"]
    assert airflow.run_file(home, f"{DAGS}:reader")["reader"].assert_green().xcom("read") == 3


@pytest.mark.slow
def test_a_worker_of_the_earlier_release_fails_on_a_new_row(home, on_0_2):
    airflow.run_file(home, f"{DAGS}:decorated")["decorated"].assert_green()
    run = airflow.run_file(home, f"{DAGS}:reader", env=on_0_2)["reader"]
    assert run.error("read").startswith("ImportError: refpass.Stored")


@pytest.mark.slow
def test_an_incremental_load_carries_on_from_the_earlier_release(home, on_0_2, base):
    merging = f"{DAGS}:merging"
    airflow.run_file(home, f"{merging}:2026-01-01", f"{merging}:2026-01-02", env=on_0_2)
    days = (f"{merging}:2026-01-{day:02}" for day in (2, 3, 4, 5, 6))
    last = airflow.run_file(home, *days)["merging"].assert_green()
    assert refpass.load(last.xcom("merge")).day.tolist() == [1, 2, 3, 4, 5, 6]
    assert len(list(base.rglob("*.parquet"))) == 4
