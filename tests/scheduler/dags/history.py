"""DAGs that build on earlier runs. A row is a run's id, so a result shows which runs went into it."""

import json
import os
import time
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated

import probes

import refpass

if probes.IS_2:
    from airflow import DAG
    from airflow.datasets import Dataset as Asset
    from airflow.decorators import task_group
    from airflow.exceptions import AirflowSkipException
    from airflow.operators.python import get_current_context
    from airflow.timetables.interval import CronDataIntervalTimetable
else:
    from airflow import sdk
    from airflow.sdk import DAG, Asset, CronDataIntervalTimetable, get_current_context, task_group

    try:
        from airflow.sdk.exceptions import AirflowSkipException
    except ImportError:  # before 3.2
        from airflow.exceptions import AirflowSkipException

THREE_DAYS = {
    "schedule": CronDataIntervalTimetable("0 0 * * *", "UTC"),
    "start_date": datetime(2024, 1, 1, tzinfo=timezone.utc),
    "end_date": datetime(2024, 1, 3, 23, tzinfo=timezone.utc),
    "is_paused_upon_creation": True,
}


def row(text=None):
    """It is too long for an XCom, so it goes to the store, where `cleanup` can delete it."""
    return (text or get_current_context()["run_id"]).ljust(3000)


def shared_file(suffix):
    """A file through which the running task and the test talk."""
    ti = get_current_context()["ti"]
    return Path(os.environ["NOTES_FOLDER"], f"{ti.dag_id} {ti.run_id} {suffix}")


def is_told(order):
    return shared_file(order).exists()


def wait_at_the_gate():
    while is_told("wait"):
        time.sleep(0.1)


def noted(rows):
    task_id = get_current_context()["ti"].task_id
    shared_file(f"{task_id}.json").write_text(json.dumps(rows and [each.strip() for each in rows]))
    return rows


@refpass.task
def extract():
    wait_at_the_gate()
    if is_told("skip"):
        raise AirflowSkipException("as planned")
    return [row()]


@refpass.task
def merge(so_far: list | None, new: list | None = None):
    """Without `new` it makes the run's row itself, which saves a task."""
    if new is None:
        wait_at_the_gate()
    if is_told("fail"):
        raise RuntimeError("as planned")
    return noted([*(so_far or []), *(new or [row()])])


@refpass.task
def take(rows: list | None):
    noted(rows)


with DAG("history_daily", catchup=True, max_active_runs=1, **THREE_DAYS):
    merge(refpass.previous("merge"))
    refpass.cleanup()

# Its days are over and it does not catch up, so it has only the runs that a test asks for.
with DAG("history_backfill", catchup=False, **THREE_DAYS):
    merge(refpass.previous("merge"))

with DAG("history_overlap", schedule=None):
    merge(refpass.previous("merge"), extract())

with DAG("history_cleared", schedule=None, max_active_runs=1):
    merge(refpass.previous("merge"))
    refpass.cleanup()

for dag_id in ("history_marked", "history_deleted"):
    with DAG(dag_id, schedule=None):
        merge(refpass.previous("merge"))

with DAG("history_skipped", schedule=None):
    take.override(trigger_rule="none_failed")(extract())

with DAG("history_chunks", schedule=None):

    @refpass.task(chunk_rows=1)
    def split():
        return [row(name) for name in ("ab" if is_told("shrink") else "abc")]

    @refpass.task
    def shout(chunk: list):
        return [each.upper() for each in chunk]

    # Under the default rule, Airflow 2 never starts a task that follows a removed instance, and fails the run.
    @refpass.task(trigger_rule="all_done" if probes.IS_2 else "all_success")
    def gather(chunks: list[list]):
        noted([each for chunk in chunks for each in chunk])

    @task_group
    def group(chunk):
        return shout(chunk)

    chunks = split()
    gather.override(task_id="gather_task")(shout.expand(chunk=chunks))
    gather.override(task_id="gather_group")(group.expand(chunk=chunks))

with DAG("history_callback", schedule=None, on_success_callback=probes.pull_in_callback):
    extract.override(task_id="produce")()
    refpass.cleanup()

prices, opening = Asset("history_prices"), Asset("history_opening")

with DAG("history_prices", schedule=None):
    extract.override(outlets=[prices])()

# It waits for both assets, so the events of `prices` pile up until `opening` has one.
with DAG("history_shop", schedule=[prices, opening], start_date=THREE_DAYS["start_date"], is_paused_upon_creation=True):

    @refpass.task
    def take_latest(rows: Annotated[list, refpass.Read(events="latest")]):
        noted(rows)

    @refpass.task
    def take_all(rows: Annotated[list, refpass.Read(events="all")]):
        noted(rows)

    take(prices)
    take_latest(prices)
    take_all(prices)

if not probes.IS_2 and hasattr(sdk, "PartitionedAssetTimetable"):
    orders, rates = Asset("history_orders"), Asset("history_rates")
    for asset in (orders, rates):
        # From 3.3 on, a DAG must say that its runs may be given a partition key.
        with DAG(asset.name, schedule=sdk.PartitionedAtRuntime() if hasattr(sdk, "PartitionedAtRuntime") else None):
            extract.override(outlets=[asset])()

    with DAG("history_regions", schedule=sdk.PartitionedAssetTimetable(assets=orders), is_paused_upon_creation=True):
        merge(refpass.previous("merge"), orders)
        take(rates)
