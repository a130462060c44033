"""The running task's record of inputs: its arguments, and what it pulls. Each addition writes the XCom again."""

from collections.abc import Iterable, Mapping
from threading import Lock
from typing import Any

from refpass.airflow import compat
from refpass.airflow.compat import TaskInstance, tasks, xcoms
from refpass.airflow.compat.runs import Runs
from refpass.airflow.compat.xcoms import INPUTS_KEY, RETURN_KEY
from refpass.handoff import inputs_record
from refpass.handoff.inputs_record import Inputs, Node

_ATTRIBUTE = "_refpass_record"
_lock = Lock()  # a task may pull on several threads


def add_arguments(ti: TaskInstance, arguments: dict[str, Node], overridden: list[str]) -> None:
    """Only the first call counts, since a sensor's function is called again and again."""
    if not arguments or compat.current_context() is None or tasks.is_resumed(ti):
        return
    with _lock:
        if not (record := _so_far(ti)).arguments:
            record.arguments, record.overridden = dict(arguments), overridden
            ti.xcom_push(INPUTS_KEY, inputs_record.pack(record))


def add_pull(ti: TaskInstance, asked: Mapping[str, Any]) -> None:
    """`asked` has the arguments of an `xcom_pull`. No value is recorded, and a repeated pull writes nothing."""
    if compat.current_context() is None or not (pulls := _pulls(ti, asked)):
        return
    with _lock:
        if (record := _so_far(ti)).add_pulls(pulls):
            ti.xcom_push(INPUTS_KEY, inputs_record.pack(record))


def _so_far(ti: TaskInstance) -> Inputs:
    """A task that was deferred goes on from what it recorded before."""
    if _ATTRIBUTE not in vars(ti.task):
        own = xcoms.row_of(ti, INPUTS_KEY)
        row = Runs(own.dag_id).xcom(own.run_id, own.task_id, own.key, own.map_index) if tasks.is_resumed(ti) else None
        vars(ti.task)[_ATTRIBUTE] = inputs_record.unpack(row) if row else Inputs()
    record: Inputs = vars(ti.task)[_ATTRIBUTE]
    return record


def _pulls(ti: TaskInstance, asked: Mapping[str, Any]) -> list[Node]:
    """One for each other task that is asked."""
    key, task_ids = asked.get("key", RETURN_KEY), asked.get("task_ids")
    # Airflow itself fetches an argument with this default.
    is_for_an_argument = type(asked.get("default")).__name__ == "ArgNotSet"
    if is_for_an_argument or not isinstance(key, str) or xcoms.is_airflows_own_key(key):
        return []

    details: Node = {} if key == RETURN_KEY else {"key": str(key)}
    for name, own in (("dag_id", ti.dag_id), ("run_id", ti.run_id)):
        if asked.get(name) not in (None, own):
            details[name] = str(asked[name])
    if asked.get("include_prior_dates"):
        details["include_prior_dates"] = True
    indexes = asked.get("map_indexes")
    if isinstance(indexes, int):
        details["map_indexes"] = int(indexes)
    elif isinstance(indexes, Iterable):
        details["map_indexes"] = list(map(int, indexes))

    is_of_this_run = details.keys() <= {"key", "map_indexes"}
    task_ids = [task_ids] if isinstance(task_ids, str) else task_ids or []
    return [{"task_ids": str(each), **details} for each in task_ids if each != ti.task_id or not is_of_this_run]
