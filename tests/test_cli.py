import json

import pytest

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
