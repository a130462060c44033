"""A task whose function runs in another Python environment on the worker, as with `@task.virtualenv`."""

import inspect
import os
import subprocess
from pathlib import Path
from typing import Any

from refpass.airflow.compat import Operator
from refpass.airflow.runtime import arrow_bridge

# An environment may have pyarrow and be unable to import it, as with a NumPy of another major version.
_PROBE = "import pyarrow.ipc"
_SCRIPT = """
_bridge = __import__("sys").modules[{module!r}] = __import__("types").ModuleType({module!r})
exec(compile({source!r}, {module!r}, "exec"), vars(_bridge))
{name} = _bridge.serving({name})
"""


def pass_tables_as_arrow(task: Operator) -> None:
    """For the running task, in both directions. An environment without pyarrow gets Airflow's own pickles."""
    run, get_source = task._execute_python_callable_in_subprocess, task.get_python_source

    def with_bridge() -> str:
        source, name = inspect.getsource(arrow_bridge), task.python_callable.__name__
        return str(get_source()) + _SCRIPT.format(module=arrow_bridge.MODULE, source=source, name=name)

    def run_with_bridge(python_path: Path) -> Any:
        has_pyarrow = _has_pyarrow(python_path, task)
        task.__dict__["get_python_source"] = with_bridge if has_pyarrow else get_source
        with arrow_bridge.on_the_worker(sends_arrow=has_pyarrow):
            return run(python_path)

    task.__dict__["_execute_python_callable_in_subprocess"] = run_with_bridge


def _has_pyarrow(python: Path, task: Operator) -> bool:
    variables = (dict(os.environ) if task.inherit_env else {}) | (task.env_vars or {})
    return subprocess.run([python, "-c", _PROBE], env=variables, capture_output=True).returncode == 0
