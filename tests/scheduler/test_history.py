"""Earlier runs on a real scheduler, through what operators do to a DAG.

Each history is a function that drives its own DAGs, and returns what it saw on the way. They all proceed at once, since
most of their time is spent waiting. The tests then check what they saw.
"""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from tests.rig import airflow
from tests.rig.deployment import IS_2, Run
from tests.scheduler.fixtures import note_of

HISTORIES = {}


def history(function):
    """Makes it a fixture of the same name, which gives what it returned."""
    HISTORIES[function.__name__] = function

    @pytest.fixture(name=function.__name__)
    def outcome(under_way):
        return under_way[function.__name__].result()

    return outcome


@pytest.fixture(scope="module")
def under_way(request, deployment):
    """Starts the histories of the chosen tests."""
    tests = [test for test in request.session.items if request.node in test.listchain()]
    chosen = [name for name in HISTORIES if any(name in test.fixturenames for test in tests)]
    with ThreadPoolExecutor(len(chosen)) as threads:
        yield {name: threads.submit(HISTORIES[name], deployment) for name in chosen}


def shared_file(run, suffix):
    return run.deployment.folder / "notes" / f"{run.dag_id} {run.run_id} {suffix}"


@contextmanager
def told(run, order):
    """Inside this block, the run's tasks do as they are told: "wait", "fail", "skip" or "shrink"."""
    shared_file(run, order).touch()
    try:
        yield run
    finally:
        shared_file(run, order).unlink()


def rows(run, task_id="merge"):
    """Those that the task had. Each is the id of the run that made it."""
    assert run.wait().states[task_id] == "success", f"{run}: {run.states}\n{run.log(task_id)[-5000:]}"
    return json.loads(shared_file(run, f"{task_id}.json").read_text())


def error(run, task_id="merge"):
    """The message with which refpass failed the task. None if the task succeeded."""
    if run.wait().states[task_id] == "success":
        return None
    messages = re.findall(r"^\S*(?:MissingData|ConfigError): (.*)", run.log(task_id), re.MULTILINE)
    assert messages, run.log(task_id)[-5000:]
    return messages[-1]


def run_in_turn(deployment, dag_id, *run_ids, **options):
    return [deployment.trigger(dag_id, run_id, **options).wait().assert_green() for run_id in run_ids]


def scheduled(day):
    """The id of the run whose data interval is this day. From 3.0 on, it names the interval's end."""
    return f"scheduled__2024-01-0{day if IS_2 else day + 1}T00:00:00+00:00"


@history
def daily(deployment):
    with told(Run(deployment, "history_daily", scheduled(1)), "wait") as first:
        deployment.set_paused("history_daily", False)
        first.wait_for_task("merge", "running")
        deployment.trigger("history_daily", "in_between", "2024-01-02T12:00")
        # This one starts before the run of the second day, and falls due after it.
        ahead = deployment.trigger("history_daily", "ahead", "2024-01-03T12:00")
    if IS_2:  # after a manual run, it plans the next scheduled one only when it parses the file
        ahead.wait()
        deployment.rest("PUT", f"/parseDagFile/{deployment.rest('GET', '/dags/history_daily')['file_token']}")
    return {run.run_id: rows(run.wait().assert_green()) for run in deployment.runs("history_daily", at_least=5)}


def test_manual_runs_among_scheduled_ones_leave_every_row_once(daily):
    assert sorted(daily[scheduled(3)]) == ["ahead", "in_between", scheduled(1), scheduled(2), scheduled(3)]


@history
def backfill(deployment):
    dag_id = "history_backfill"
    deployment.set_paused(dag_id, False)
    run_in_turn(deployment, dag_id, "r1", date="2024-01-01T12:00")
    run_in_turn(deployment, dag_id, "r2", date="2024-01-03T12:00")
    day = "2024-01-01T00:00:00+00:00"  # its run falls due between those two
    if IS_2:
        deployment.run_command("backfill", "dags", "backfill", dag_id, "-s", day, "-e", day)
    else:
        deployment.rest("POST", "/backfills", {"dag_id": dag_id, "from_date": day, "to_date": day})
    older = deployment.runs(dag_id, at_least=3)[2].wait()
    return SimpleNamespace(older=older, later=deployment.trigger(dag_id, "r3", "2024-01-03T18:00").wait())


def test_a_backfill_sees_its_own_past(backfill):
    assert rows(backfill.older) == ["r1", backfill.older.run_id]


def test_a_backfill_changes_no_later_run(backfill):
    assert rows(backfill.later) == ["r1", "r2", "r3"]


def test_a_backfill_names_the_runs_that_it_does_not_change(backfill):
    assert "does not change the later runs ['r2']" in backfill.older.log("merge")


@history
def overlap(deployment):
    dag_id = "history_overlap"
    run_in_turn(deployment, dag_id, "r1")
    with told(Run(deployment, dag_id, "r2"), "wait") as second:
        deployment.trigger(dag_id, "r2").wait_for_task("extract", "running")
        third = deployment.trigger(dag_id, "r3")
        message = error(third)
    second.wait().assert_green()
    return SimpleNamespace(error=message, third=third.clear("merge").wait())


def test_a_run_that_would_overtake_another_fails(overlap):
    assert "has not finished in the earlier run 'r2'" in overlap.error
    assert "Run this task again when it has" in overlap.error


def test_a_run_that_came_too_early_has_every_row_when_it_runs_again(overlap):
    assert rows(overlap.third) == ["r1", "r2", "r3"]


@history
def cleared(deployment):
    dag_id = "history_cleared"
    _, second, third = run_in_turn(deployment, dag_id, "r1", "r2", "r3")
    for run in (second, third):
        shared_file(run, "merge.json").unlink()
        run.clear()
    return SimpleNamespace(second=second.wait(), third=third.wait(), next=deployment.trigger(dag_id, "r4").wait())


def test_the_last_two_runs_can_be_cleared_after_their_cleanup(cleared):
    assert [rows(cleared.second), rows(cleared.third)] == [["r1", "r2"], ["r1", "r2", "r3"]]


def test_the_next_run_builds_on_cleared_runs(cleared):
    assert rows(cleared.next) == ["r1", "r2", "r3", "r4"]


@history
def marked(deployment):
    dag_id = "history_marked"
    run_in_turn(deployment, dag_id, "r1")
    # Marking a run leaves its failed task as it is, so the task is marked in another run.
    for run_id, task_id in (("r2", None), ("r3", "merge")):
        with told(Run(deployment, dag_id, run_id), "fail") as run:
            deployment.trigger(dag_id, run_id).wait()
        assert "RuntimeError: as planned" in run.log("merge")
        run.mark("success", task_id).wait()
    return deployment.trigger(dag_id, "r4").wait()


def test_runs_go_on_after_failed_ones_are_marked_as_a_success(marked):
    assert rows(marked) == ["r1", "r4"]


@history
def deleted(deployment):
    dag_id = "history_deleted"
    _, second = run_in_turn(deployment, dag_id, "r1", "r2")
    deployment.rest("DELETE", second.path)
    message = error(deployment.trigger(dag_id, "r3"))
    chooser = deployment.trigger(dag_id, "r4", conf={"refpass_previous": {"merge": "r2"}}).wait()
    return SimpleNamespace(error=message, chooser=chooser, next=deployment.trigger(dag_id, "r5").wait())


def test_the_run_after_a_deleted_one_fails_and_names_the_way_out(deleted):
    assert 'trigger a run with the conf {"refpass_previous": {"merge": "r2"}}' in deleted.error


def test_the_conf_brings_back_the_result_of_a_deleted_run(deleted):
    assert rows(deleted.chooser) == ["r1", "r2", "r4"]


def test_later_runs_go_on_from_the_chosen_result(deleted):
    assert rows(deleted.next) == ["r1", "r2", "r4", "r5"]


@history
def chunks(deployment):
    run = deployment.trigger("history_chunks")
    assert rows(run, "gather_task") == rows(run, "gather_group") == ["A", "B", "C"]
    with told(run, "shrink"):
        return run.clear().wait()


@pytest.mark.parametrize("mapped", ["task", "group"])
def test_a_fan_in_has_no_chunk_from_before_a_clear(chunks, mapped):
    assert rows(chunks, f"gather_{mapped}") == ["A", "B"]


@history
def skipped(deployment):
    run = deployment.trigger("history_skipped", "r1")
    before = rows(run, "take")
    with told(run, "skip"):
        return before, rows(run.clear(), "take")


def test_a_producer_that_skips_after_a_clear_gives_none(skipped):
    assert skipped == (["r1"], None)


@history
def callback(deployment):
    return note_of(deployment.trigger("history_callback", "r1").wait().assert_green())["value"]


def test_the_dags_callback_gets_a_result_in_spite_of_cleanup(callback):
    assert [each.strip() for each in callback] == ["r1"]


def make_event_by_hand(deployment, name):
    if IS_2:
        deployment.rest("POST", "/datasets/events", {"dataset_uri": name})
    else:
        [(asset_id,)] = deployment.sql("SELECT id FROM asset WHERE name = :name", name=name)
        deployment.rest("POST", "/assets/events", {"asset_id": asset_id})


@history
def shop(deployment):
    deployment.set_paused("history_shop", False)
    run_in_turn(deployment, "history_prices", "old", "new")
    make_event_by_hand(deployment, "history_opening")
    after_two_events = deployment.runs("history_shop", at_least=1)[0].wait()
    make_event_by_hand(deployment, "history_prices")
    make_event_by_hand(deployment, "history_opening")
    by_hand = deployment.runs("history_shop", at_least=2)[1].wait()
    return SimpleNamespace(after_two_events=after_two_events, by_hand=by_hand)


def test_two_events_fail_an_argument_that_does_not_say_which_it_wants(shop):
    assert re.search(r"2 events .*events='latest'.*events='all'", error(shop.after_two_events, "take"))


def test_an_argument_takes_the_latest_of_two_events(shop):
    assert rows(shop.after_two_events, "take_latest") == ["new"]


def test_an_argument_takes_both_of_two_events(shop):
    assert rows(shop.after_two_events, "take_all") == ["old", "new"]


@pytest.mark.parametrize("task_id", ["take", "take_latest", "take_all"])
def test_an_event_made_by_hand_stands_for_the_latest_with_data(shop, task_id):
    assert rows(shop.by_hand, task_id) == ["new"]
    assert "stands for the latest one that has, from the run 'new'" in shop.by_hand.log(task_id)


@history
def regions(deployment):
    if airflow.VERSION < (3, 2):
        pytest.skip("partitions came with Airflow 3.2")
    deployment.set_paused("history_regions", False)
    for region in ("eu", "us"):
        run_in_turn(deployment, "history_rates", f"{region}_rates", partition_key=region)
    found = {}
    for number, name in enumerate(["us_1", "eu_1", "us_2"]):
        run_in_turn(deployment, "history_orders", name, partition_key=name[:2])
        found[name] = deployment.runs("history_regions", at_least=number + 1)[number].wait()
    return found


def test_the_first_run_of_a_partition_takes_nothing_from_another(regions):
    assert rows(regions["eu_1"]) == ["eu_1"]


def test_a_partition_builds_on_its_own_result(regions):
    assert rows(regions["us_2"]) == ["us_1", "us_2"]


def test_an_asset_that_did_not_start_the_run_gives_the_runs_partition(regions):
    assert [rows(regions[name], "take") for name in ("us_1", "eu_1")] == [["us_rates"], ["eu_rates"]]
