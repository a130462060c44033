"""Airflow leaves the XComs of cleared instances that are now skipped or removed. A task with `inputs` gets none."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from refpass.airflow import stored
from refpass.airflow.compat import Context, Operator, TaskInstance, runs, tasks, xcoms
from refpass.airflow.compat.runs import Runs
from refpass.airflow.compat.xcoms import RETURN_KEY
from refpass.airflow.dag import graph
from refpass.airflow.dag.spec import has_inputs
from refpass.airflow.runtime import running
from refpass.errors import MissingData


def _context_with_inputs(ti: TaskInstance) -> Context | None:
    context = running.context_of(ti.dag_id, ti.run_id, ti.task_id)
    return context if context is not None and has_inputs(context["ti"].task) else None


def _dropped(context: Context, task_id: str, key: str) -> tuple[list[int], list[int]]:
    """The map indexes of a task's instances that have a stale XCom, and those of the others."""
    dag, ti = context["dag"], context["ti"]
    if task_id not in dag.task_dict or tasks.is_in_a_loop(producer := dag.get_task(task_id)):
        return [], []
    consumer, of_dag = dag.get_task(ti.task_id), Runs(ti.dag_id)
    has_succeeded = consumer.trigger_rule == "all_success" and task_id in consumer.upstream_task_ids
    if has_succeeded and not graph.is_fan_in(producer, consumer):
        return [], []
    if not of_dag.count_instances([ti.run_id], [task_id], runs.DROPPED):
        return [], []
    states = of_dag.states(task_id, [ti.run_id]).get(ti.run_id, {})
    dropped = [index for index, state in states.items() if state in runs.DROPPED]
    with stored.references_kept():
        stale = [index for index in dropped if of_dag.xcom(ti.run_id, task_id, key, index) is not None]
    return stale, sorted(states.keys() - stale)


def pull(original: Callable[..., Any], ti: TaskInstance, asked: Mapping[str, Any]) -> Any:
    """`xcom_pull`. Where nothing is stale, which is nearly always, it gives what Airflow's own gives."""
    context, task_ids, key = _context_with_inputs(ti), asked.get("task_ids"), asked.get("key", RETURN_KEY)
    is_of_this_run = asked.get("dag_id") in (None, ti.dag_id) and asked.get("run_id") in (None, ti.run_id)
    if context is None or not is_of_this_run or asked.get("include_prior_dates") or not (task_ids and key):
        return original(ti, **asked)
    is_one_task, indexes = isinstance(task_ids, str), asked.get("map_indexes")
    task_ids = [task_ids] if is_one_task else list(task_ids)
    asked = {**asked, "task_ids": task_ids[0] if is_one_task else task_ids}
    # What a task pushed before it skipped itself is meant to be read. Its result, or a part of that, is not.
    results = [each for each in task_ids if _is_of_the_result(context, each, key)]
    found = {task_id: _dropped(context, task_id, key) for task_id in results}
    if not any(stale for stale, _ in found.values()):
        return original(ti, **asked)

    values: list[Any] = []
    for task_id in task_ids:
        stale, others = found.get(task_id, ([], []))
        wanted = [indexes] if type(indexes) is int else list(indexes) if isinstance(indexes, Iterable) else None
        fresh = [index for index in wanted or others or [-1] if index not in stale]
        pulled = [original(ti, task_ids=task_id, key=key, map_indexes=index) for index in fresh]
        values += [each for each in pulled if each is not None] or xcoms.for_a_missing_row(is_one_task=is_one_task)
    is_one_value = is_one_task and (type(indexes) is int or -1 in found[task_ids[0]][0])
    return next(iter(values), asked.get("default")) if is_one_value else values


def _is_of_the_result(context: Context, task_id: str, key: str) -> bool:
    return key == RETURN_KEY or bool(getattr(context["dag"].task_dict.get(task_id), "multiple_outputs", False))


def resolve_result(original: Callable[..., Any], argument: Any, context: Context, *args: Any, **kwargs: Any) -> Any:
    """A fan-in without its stale members. It is a FanIn, since a plain list would pass for one instance's result."""
    value, ti = original(argument, context, *args, **kwargs), context["ti"]
    is_lazy, task_id = xcoms.is_lazy_results(type(value)), argument.operator.task_id
    own = _context_with_inputs(ti) if is_lazy or type(value) is list else None
    if own is None or not graph.is_fan_in(argument.operator, own["dag"].get_task(ti.task_id)):
        return value
    if not _is_of_the_result(own, task_id, argument.key) or not _dropped(own, task_id, argument.key)[0]:
        return value
    from refpass.handoff.incoming import FanIn  # every Airflow process loads this module, and few need that one

    # A list has come through `pull`. On 3.x, a mapped task's lazy sequence has not.
    return FanIn(ti.xcom_pull(task_ids=task_id, key=argument.key) if is_lazy else value)


def refuse_mapping_over(mapped: Operator, context: Context) -> None:
    """Airflow has counted the stale XComs too, so there are instances that would have nothing else to work on."""
    sources = graph.mapped_sources(mapped) if has_inputs(mapped) else []
    for task_id, key in sources:
        if stale := _dropped(context, task_id, key)[0]:
            raise MissingData(
                f"this task is mapped over task {task_id!r}, whose instances {stale[:20]} are now skipped or removed, "
                "and Airflow still counts their XComs from before the clear. Delete those XComs, and clear this task."
            )
