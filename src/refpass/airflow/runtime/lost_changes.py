"""A task's copy of a file or a folder is its own. A change to it must not pass for one that later tasks will see."""

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

from refpass.airflow.compat import Context, Operator
from refpass.airflow.dag import graph
from refpass.airflow.dag.spec import is_enabled, output_of
from refpass.airflow.runtime import running
from refpass.errors import LossyValue
from refpass.reference import Ref


def refuse(changed: Callable[[], list[Ref]], context: Context) -> None:
    """`changed` lists every copy again, so it is called only if there is a task downstream."""
    task = context["dag"].get_task(context["ti"].task_id)
    for ref in changed() if task.downstream_task_ids else ():
        from refpass.transfer.copies import name_of

        producers = [each for each in task.get_flat_relatives(upstream=True) if each.task_id == ref.get("task")]
        for producer in producers if "task" in ref else task.upstream_list:
            if later := graph.later_reader(task, producer):
                raise LossyValue(
                    f"task {task.task_id!r} changed its private copy of {name_of(ref)!r}. Task {later.task_id!r} takes "
                    f"the original from task {producer.task_id!r}, and would not see the change. Return the Path, and "
                    "give that result to the later task. If the change is not meant for it, work in another folder."
                )


def refuse_after_execute(task: Operator, context: Context) -> None:
    """For the copies of plain readers. Airflow 3 would only log an error of `post_execute`."""
    defined = context["dag"].task_dict.get(task.task_id)
    upstream = defined.upstream_list if defined is not None and defined.downstream_task_ids else ()
    may_take_files = any(output_of(each) or is_enabled(context["dag"], each.task_id) for each in upstream)
    if may_take_files and "execute" not in vars(task):
        task.__dict__["execute"] = update_wrapper(partial(_execute, task, task.execute), task.execute)


def _execute(task: Operator, execute: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    task.__dict__.pop("execute", None)
    result = execute(*args, **kwargs)
    context, copies = running.context(), running.copies_made()
    if context is not None and copies is not None:
        refuse(copies.changed, context)
    return result
