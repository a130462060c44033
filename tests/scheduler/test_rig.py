"""The rig's controls do the same on each version of Airflow."""

import pytest


@pytest.fixture(scope="module")
def steps(deployment):
    return deployment.trigger("steps", "by hand: a+b", "2026-01-31", {"region": "eu"}).wait().assert_green()


def test_a_run_has_its_id_its_date_and_its_conf(steps, deployment):
    assert deployment.runs("steps") == [steps]
    assert steps.run_id == "by hand: a+b"
    assert steps.xcom("first")["date"] == "2026-01-31 00:00:00+00:00"
    assert steps.xcom("first")["conf"] == {"region": "eu"}


def test_a_cleared_task_runs_again_and_so_does_what_follows_it(steps):
    steps.clear("first", downstream=True).wait().assert_green()
    assert steps.xcom("first")["try"] == 2
    assert steps.log("second[0]").count("This is item 7") == 2


@pytest.mark.parametrize("name", ["second[0]", "first"])
def test_a_task_can_be_marked(steps, name):
    assert steps.mark("failed", name).states[name] == "failed"


def test_a_dag_can_be_paused(steps, deployment):
    deployment.set_paused("steps", True)
    assert deployment.rest("GET", "/dags/steps")["is_paused"]


def test_a_run_can_be_marked(steps):
    assert steps.mark("failed").state == "failed"


def test_a_file_can_be_parsed_again(deployment):
    def parsed():
        return deployment.sql("SELECT last_parsed_time FROM dag WHERE dag_id = 'unread_enabled'")

    before = parsed()
    deployment.parse_again("unread_enabled")
    assert deployment.wait_for(lambda: parsed() > before, "another parse", 120)
