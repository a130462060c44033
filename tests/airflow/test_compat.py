"""Each thing that refpass takes from Airflow's internals is there, on every version that the tests run on."""

import ast
import inspect
import json
import os
import re
from urllib.parse import quote

import httpx
import pytest

import refpass
from refpass.airflow.compat import internals, tasks
from tests.rig import airflow, api
from tests.rig.servers import PASSWORD, ROOT


@pytest.mark.parametrize("name", internals.INTERNALS)
def test_an_internal_is_where_the_table_says(name):
    homes = internals.INTERNALS[name].homes
    assert (internals.find(name) is None) == (homes[max(v for v in homes if v <= airflow.VERSION)] is None)


@pytest.mark.parametrize(
    ("decorator", "facts"),
    [
        ("python", []),
        ("branch", ["decides_what_runs"]),
        ("short_circuit", ["decides_what_runs"]),
        ("virtualenv", ["runs_in_subprocess"]),
        ("branch_virtualenv", ["decides_what_runs", "runs_in_subprocess"]),
    ],
)
def test_each_kind_of_python_task_is_recognized(decorator, facts):
    def function(): ...

    cls = getattr(airflow.task, decorator)(function).operator_class
    assert tasks.is_python_operator(cls) and tasks.is_taskflow(cls)
    assert [fact for fact in ("decides_what_runs", "runs_in_subprocess") if getattr(tasks, fact)(cls)] == facts


def test_a_renamed_internal_fails_the_decorator_and_the_doctor(monkeypatch, cli, base):
    decorated = airflow.task(lambda: [1])
    monkeypatch.delattr(internals.find("_TaskDecorator"), "_infer_multiple_outputs")
    internals.find.cache_clear()
    internals.is_subclass.cache_clear()
    with pytest.raises(refpass.ConfigError, match=r"_infer_multiple_outputs.*Upgrade refpass"):
        refpass.output(decorated)
    assert cli("doctor", "--json", code=1)["failures"] == ["airflow"]


@pytest.fixture(scope="module")
def page_of_a_result(module_base, tmp_path_factory):
    """The page's address, and a user's header. The page's own tests need a browser, and run on one version only."""
    if airflow.VERSION < (3, 1):
        pytest.skip("the Data page needs Airflow 3.1")
    with airflow.dag() as dag:
        refpass.task(task_id="rows")(lambda: [{"name": f"customer_{n}"} for n in range(500)])()
    passwords = tmp_path_factory.mktemp("users") / "passwords.json"
    passwords.write_text(json.dumps({"reader": PASSWORD}))
    env = api.settings() | {
        "AIRFLOW_HOME": os.environ["AIRFLOW_HOME"],
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "reader:viewer",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(passwords),
    }
    with module_base():
        run = airflow.run(dag).assert_green()
        env["AIRFLOW__REFPASS__BASE_URI"] = os.environ["AIRFLOW__REFPASS__BASE_URI"]
    with api.server(env) as url:
        page = f"{url}/refpass/data/{dag.dag_id}/rows/-1/{quote(run.run_id)}"
        yield page, {"Authorization": api.authorization(url, "reader")}


def test_the_api_server_shows_the_data_page(page_of_a_result):
    url, headers = page_of_a_result
    assert "customer_0" in httpx.get(url, headers=headers, timeout=60, trust_env=False).text


def test_the_api_server_refuses_the_data_page_to_a_stranger(page_of_a_result):
    url, _ = page_of_a_result
    assert httpx.get(url, timeout=60, trust_env=False).status_code == 401


def test_the_type_of_the_options_lists_every_argument_of_an_operator():
    tree = ast.parse((ROOT / "src/refpass/airflow/task_types.py").read_text())
    listed = {node.target.id for node in ast.walk(tree) if isinstance(node, ast.AnnAssign)}
    assert set(inspect.signature(airflow.BaseOperator.__init__).parameters) - listed <= {"self", "kwargs"}


def test_only_compat_names_airflows_modules():
    exempt = re.compile(r"airflow/(compat/|task_types)")  # the types are never run
    sources = [path for path in (ROOT / "src").rglob("*.py") if not exempt.search(str(path))]
    assert [path.name for path in sources if re.search(r"(?m)^\s*(from|import) airflow\b", path.read_text())] == []
