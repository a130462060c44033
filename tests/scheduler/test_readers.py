"""Every reader gets the data, in whichever of Airflow's processes it runs. The DAGs are in dags/readers.py."""

from pathlib import Path

import psutil
import pytest

from tests.rig import airflow
from tests.scheduler.fixtures import note_of, runs_of

ORDERS = [{"id": number, "customer": f"customer {number}"} for number in range(300)]
PAGE_BYTES = 400_000


def assert_stored(run):
    """A reader's success proves nothing if the value was in the database all along."""
    row = run.xcom("produce")
    assert (row["__classname__"], row["__version__"]) == ("refpass.Stored", 3)
    assert row["__data__"]["path"].startswith("s3://")


@runs_of("success_callback")
def test_a_tasks_success_callback_gets_the_data(run):
    assert_stored(run.assert_green())
    assert note_of(run)["value"] == ORDERS


@runs_of("failure_callback")
def test_a_tasks_failure_callback_gets_the_data(run):
    assert run.states == {"produce": "success", "fail": "failed"}
    assert_stored(run)
    assert note_of(run)["value"] == ORDERS


@runs_of("dag_callback")
def test_the_dags_own_callback_gets_the_data(run):
    assert_stored(run.assert_green())
    assert note_of(run)["value"] == ORDERS


@runs_of("notifier")
def test_the_template_of_a_notifier_on_the_dag_gets_the_data(run):
    assert_stored(run.assert_green())
    assert note_of(run)["value"] == "300 orders"


@runs_of("trigger", "trigger_thread")
def test_a_trigger_gets_the_data(run, lake):
    assert_stored(run)
    note = note_of(run)
    assert note["value"] == ORDERS
    assert any(run.dag_id in path for _, path, _ in lake.requests(service="triggerer"))
    run.assert_green()


if airflow.VERSION >= (3, 3):

    @runs_of("triggerer_template")
    def test_a_template_that_the_triggerer_renders_gets_the_data(run, lake):
        assert_stored(run.assert_green())
        assert run.xcom("read") == "300 orders"
        assert any(run.dag_id in path for _, path, _ in lake.requests(service="triggerer"))


@runs_of("mapped")
def test_each_mapped_plain_task_gets_its_item(run):
    found = [run.assert_green().xcom(f"read[{index}]") for index in range(3)]
    assert [(each["number"], each["whole"]) for each in found] == [(0, True), (1, True), (2, True)]
    assert sorted(run.states) == ["produce", "read[0]", "read[1]", "read[2]"]


@runs_of("mapped")
@pytest.mark.parametrize("index", range(3))
def test_a_mapped_plain_task_fetches_only_its_own_item(run, lake, index):
    requests = lake.requests(pid=run.assert_green().xcom(f"read[{index}]")["pid"])
    assert PAGE_BYTES / 3 < sum(size for _, _, size in requests) < PAGE_BYTES * 1.5


@runs_of("deferred_producer")
def test_the_result_of_a_deferred_classic_operator_is_stored(run):
    assert_stored(run.assert_green())
    assert note_of(run)["value"] == ORDERS


@runs_of("macro")
def test_a_plugins_macro_that_takes_ti_gets_the_data(run):
    assert_stored(run.assert_green())
    assert run.xcom("echo") == "300 orders in a list"


@runs_of("unread")
@pytest.mark.parametrize("reader", ["task", "callback"])
def test_a_dag_file_that_never_imports_refpass_gets_the_data(run, deployment, reader):
    assert_stored(run.assert_green())
    stranger = deployment.trigger(run.dag_id.replace("unread", f"stranger_{reader}"), run.run_id)
    assert note_of(stranger.wait().assert_green())["value"] == ORDERS


@runs_of("file_copy", "file_copy_and_failure", "file_copy_in_task_callback", "file_copy_in_dag_callback")
def test_a_plain_readers_copy_of_a_file_ends_with_its_process(run, deployment):
    assert_stored(run)
    note = note_of(run)
    assert note["value"] == "id\n" * 1000
    deployment.wait_for(lambda: not psutil.pid_exists(note["pid"]), "the end of the reader")
    assert not Path(note["copy"]).parent.exists()


@runs_of("mapped")
def test_the_scheduler_downloads_nothing(run, deployment, lake):
    """It has counted the instances of a mapped task by now, and has served the runs of the tests above."""
    run.assert_green()
    assert lake.requests(pid=deployment.services["scheduler"].pid) == []
