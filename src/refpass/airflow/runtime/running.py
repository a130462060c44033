"""The task that this process runs, and the copies of files that were made for its plain readers.

Airflow's own current context is not enough: it ends before the result is pushed and the callbacks are called.
"""

import atexit
from copy import copy
from dataclasses import dataclass, field
from multiprocessing.util import Finalize
from threading import Lock
from typing import TYPE_CHECKING, Any

from refpass.airflow.compat import Context
from refpass.airflow.dag.spec import output_of
from refpass.airflow.history.previous import Previous

if TYPE_CHECKING:
    from refpass.airflow.history.recording import Recorder
    from refpass.transfer.copies import Copies


@dataclass
class _Running:
    context: Context | None = None
    copies: "Copies | None" = None
    pushed_keys: set[str] = field(default_factory=set)
    sent_by_key: dict[str, Any] = field(default_factory=dict)


_running = _Running()
_lock = Lock()


def start(task_context: Context) -> None:
    _running.context = copy(task_context)  # a PythonOperator puts its arguments into the original
    _running.pushed_keys, _running.sent_by_key = set(), {}


def pushed_keys() -> set[str]:
    """Airflow cannot tell a key that was pushed with None from one that was not pushed."""
    return _running.pushed_keys


def sent_by_key() -> dict[str, Any]:
    """What `enable` or the backend has put into XCom for a task with multiple outputs."""
    return _running.sent_by_key


def context() -> Context | None:
    return _running.context


def context_of(dag_id: str, run_id: str, task_id: str) -> Context | None:
    """That of the running task, if it is this one."""
    if _running.context is None:
        return None
    ti = _running.context["ti"]
    return _running.context if (ti.dag_id, ti.run_id, ti.task_id) == (dag_id, run_id, task_id) else None


def recorder() -> "Recorder | None":
    """That of the running task, if it has a history. The code for one is loaded only where there may be one."""
    context = _running.context
    output = output_of(context["ti"].task) if context else None
    if context is None or not (Previous.is_used or (output and (output.keep or output.checks_drift))):
        return None
    from refpass.airflow.history import recording

    return recording.of(context)


def copies() -> "Copies":
    from refpass.transfer.copies import Copies

    with _lock:
        if _running.copies is None:
            _running.copies = Copies()
            # A DAG's own callback runs in no task. Its process is a fork, which Airflow 3 and 2 end in different ways.
            atexit.register(remove_copies)
            Finalize(None, remove_copies, exitpriority=0)
        return _running.copies


def copies_made() -> "Copies | None":
    return _running.copies


def end() -> None:
    _running.context = None
    remove_copies()


def remove_copies() -> None:
    if _running.copies:
        _running.copies.remove()
