"""Each thing that refpass takes from Airflow's internals is there, on every version that the tests run on."""

import ast
import inspect
import re

import pytest

import refpass
from refpass.airflow.compat import internals, tasks
from tests.rig import airflow
from tests.rig.servers import ROOT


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


def test_the_type_of_the_options_lists_every_argument_of_an_operator():
    tree = ast.parse((ROOT / "src/refpass/airflow/task_types.py").read_text())
    listed = {node.target.id for node in ast.walk(tree) if isinstance(node, ast.AnnAssign)}
    assert set(inspect.signature(airflow.BaseOperator.__init__).parameters) - listed <= {"self", "kwargs"}


def test_only_compat_names_airflows_modules():
    exempt = re.compile(r"airflow/(compat/|task_types)")  # the types are never run
    sources = [path for path in (ROOT / "src").rglob("*.py") if not exempt.search(str(path))]
    assert [path.name for path in sources if re.search(r"(?m)^\s*(from|import) airflow\b", path.read_text())] == []
