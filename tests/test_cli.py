import json

import pytest

from refpass.airflow import compat
from tests.rig import airflow

COMMANDS = ["audit", "doctor", "ls", "show", "prune"]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_and_the_exit_codes(name):
    printed = airflow.command("refpass", name, "--help").stdout
    assert f"example:\n  refpass {name} " in printed and "exit codes" in printed


@pytest.mark.parametrize("arguments", [["audit"], ["doctor"], ["ls"], ["prune", "--orphans"]], ids=lambda each: each[0])
def test_json_is_alone_on_standard_output_even_when_airflow_logs(arguments, home):
    env = {"AIRFLOW_HOME": home, "AIRFLOW__LOGGING__LOGGING_LEVEL": "DEBUG"}
    assert json.loads(airflow.command("refpass", *arguments, "--json", env=env).stdout)


@pytest.mark.parametrize(
    "arguments", [[], ["audit", "--limit", "0"], ["show", "{"], ["prune", "s3:/typo", "--orphans"]]
)
def test_a_mistake_exits_with_2_and_no_traceback(arguments):
    done = airflow.command("refpass", *arguments, check=False)
    assert (done.returncode, done.stdout) == (2, "") and "Traceback" not in done.stderr


@pytest.fixture
def in_a_task(tmp_path):
    """Runs the command with the variables that a Bash task on an Airflow 3 worker has."""
    if compat.is_airflow_2():
        pytest.skip("Airflow 2 lets tasks use the database")
    (tmp_path / "rows.jsonl").write_text('{"n": 1}\n')

    def run(*arguments, **env):
        env["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"] = "airflow-db-not-allowed:///"
        return airflow.command("refpass", *arguments, env=env, check=False, cwd=tmp_path)

    return run


def test_put_finds_base_uri_in_a_task_that_has_no_database(in_a_task, tmp_path):
    done = in_a_task("put", "rows.jsonl", AIRFLOW__REFPASS__BASE_URI=tmp_path / "store")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["path"].startswith(str(tmp_path / "store"))


def test_a_task_that_has_no_database_takes_the_connection_from_a_variable(in_a_task, s3, tmp_path):
    uri = s3.uri.replace("s3://", "s3://lake@") + "/"
    refused = in_a_task("put", "rows.jsonl", uri)
    assert refused.returncode == 2 and "AIRFLOW_CONN_LAKE" in refused.stderr
    line = in_a_task("put", "rows.jsonl", uri, AIRFLOW_CONN_LAKE=s3.connection()).stdout
    assert in_a_task("get", line, "-o", "copy.jsonl", AIRFLOW_CONN_LAKE=s3.connection()).returncode == 0
    assert (tmp_path / "copy.jsonl").read_text() == '{"n": 1}\n'


def test_a_task_that_has_no_database_must_name_one_for_an_audit(in_a_task, home):
    refused = in_a_task("audit")
    assert refused.returncode == 2 and "does not let a task use the metadata database" in refused.stderr
    assert in_a_task("audit", "--db", f"sqlite:///{home}/airflow.db").returncode == 0
