"""`pull_reference`, and the keys that stand for a part of a stored result."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from refpass.airflow import compat, stored
from refpass.airflow.compat import TaskInstance, xcoms
from refpass.airflow.compat.xcoms import RETURN_KEY
from refpass.airflow.dag.spec import is_enabled, output_of, specs_of
from refpass.airflow.runtime import running, stale
from refpass.errors import ConfigError
from refpass.reference import Ref, is_ref, is_stored
from refpass.values import walk

POINTER_KEYS = frozenset({"path", "bucket", "key", "row_count"})


def pull_reference(*args: Any, ti: TaskInstance = None, **kwargs: Any) -> Any:
    """`xcom_pull` that gives the reference in place of the data, and reads nothing.

    A value that was too small to be stored gets a file now, so that there is a reference at any size.

    Args:
        *args: The arguments of `xcom_pull`, such as the task's id.
        ti: The task instance that pulls. The default is the running task, which a DAG's own callback lacks.
        **kwargs: More arguments of `xcom_pull`, such as `key` or `map_indexes`.

    Example:
        path = refpass.pull_reference("extract")["path"]
    """
    from refpass.airflow.runtime.inputs import TaskInputs

    context = {"ti": ti} if ti else compat.current_context() or running.context()
    if context is None:
        raise ConfigError("refpass.pull_reference needs a running task. In a DAG's callback, pass ti=context['ti'].")
    with stored.references_kept(TaskInputs(context).reference_to):
        pulled = context["ti"].xcom_pull(*args, **kwargs)
        return xcoms.fetch_all(pulled) if xcoms.is_lazy_results(type(pulled)) else pulled


def xcom_pull(original: Callable[..., Any], ti: TaskInstance, *args: Any, **kwargs: Any) -> Any:
    """A task with `output` pushes some keys only if its DAG shows that they are asked for. They exist regardless."""
    asked = xcoms.arguments_of_pull(original, ti, args, kwargs)
    # Both the record and the pull go through these, and an iterator can be read only once.
    asked |= {name: list(each) for name, each in asked.items() if name != "default" and isinstance(each, Iterator)}
    _record(ti, asked)
    key = asked.get("key", RETURN_KEY)
    is_users_key = key not in (None, RETURN_KEY) and not xcoms.is_airflows_own_key(key)
    if is_users_key and (of_several := _of_several_tasks(original, ti, asked)):
        return of_several
    pulled = stale.pull(original, ti, asked)
    # On 2.x, no key means any key. The record of a task's inputs is not one of the user's.
    if key is None and type(pulled) is dict and pulled == original(ti, **asked | {"key": xcoms.INPUTS_KEY}):
        return original(ti, **asked | {"key": RETURN_KEY})
    is_found = pulled is not None and pulled is not asked.get("default")
    if is_found or not is_users_key or not (result := _stored_result(original, ti, asked)):
        return pulled
    if key in POINTER_KEYS and result.ref.get("type") != "dict" and "path" in result.ref:
        return pointer(result.ref, key)
    return stored.keys_without_rows(result).get(key, pulled)


def _of_several_tasks(original: Callable[..., Any], ti: TaskInstance, asked: dict[str, Any]) -> list[Any] | None:
    """None where Airflow's own answer is complete, since each key that is asked for has a row."""
    task_ids, key = asked.get("task_ids"), asked["key"]
    if task_ids is None or isinstance(task_ids, str):
        return None
    members = {
        each: stored.keys_without_rows(_stored_result(original, ti, asked | {"task_ids": each}))
        for each in task_ids
        if getattr(_task_of(ti, asked, each), "multiple_outputs", True)
    }
    having_it = {each for each in members if key in members[each]}
    if not having_it:
        return None
    pulled: list[Any] = []
    for each in task_ids:
        pulled += [members[each][key]] if each in having_it else stale.pull(original, ti, asked | {"task_ids": [each]})
    return pulled


def _stored_result(original: Callable[..., Any], ti: TaskInstance, asked: dict[str, Any]) -> stored.Stored | None:
    """The return value of the task that is asked, if `output` stored it."""
    if not _may_have_output(ti, asked):
        return None
    try:
        with stored.references_kept():
            result = stale.pull(original, ti, asked | {"key": RETURN_KEY})
    except (ImportError, TypeError, ValueError):  # a row that this process cannot deserialize is not one of ours
        return None
    return result if stored.is_stored(result) and not result.ref.get("keep_type") else None


def _record(ti: TaskInstance, asked: Mapping[str, Any]) -> None:
    """Before any data is read, and only for a task that uses refpass."""
    context = running.context_of(ti.dag_id, ti.run_id, ti.task_id)
    if context is not None and (specs_of(context["ti"].task) or is_enabled(context.get("dag"), ti.task_id)):
        from refpass.airflow.runtime import record

        record.add_pull(context["ti"], asked)


def _may_have_output(ti: TaskInstance, asked: Mapping[str, Any]) -> bool:
    if not isinstance(task_id := asked.get("task_ids"), str):
        return False
    task = _task_of(ti, asked, task_id)
    return task is None or output_of(task) is not None


def _task_of(ti: TaskInstance, asked: Mapping[str, Any], task_id: str) -> Any:
    """None for a task that this process does not know, such as one of another DAG."""
    dag = getattr(getattr(ti, "task", None), "dag", None)
    return getattr(dag, "task_dict", {}).get(task_id) if asked.get("dag_id") in (None, ti.dag_id) else None


def pointer(sent: Any, key: str) -> Any:
    """The value of `path`, `bucket`, `key` or `row_count` for a result, which has plain references."""
    from refpass.handoff import outline
    from refpass.storage import uri

    refs = outline.refs(sent)
    if key == "row_count" and refs:
        return sum(ref["row_count"] for ref in _tables_in(sent) or refs)
    if len(refs) != 1 or refs[0].get("nested"):
        raise ConfigError(f"a task asks for result[{key!r}], but the result is not one file. Return a single table.")
    if "parts" in refs[0] and refs[0]["type"] != "folder":
        raise ConfigError(
            f"the key {key!r} is pulled, but the result was stored in parts, since its producer did not know. "
            f"Pass result[{key!r}] to this task in the DAG, or give the producer a uri that ends in a file's suffix."
        )
    path = refs[0]["path"]
    return path if key == "path" else uri.bucket_and_key(path)[key == "key"]


def _tables_in(sent: Any) -> list[Ref]:
    """Its tables, records and files, without what is stored beside them only because it is large."""
    if is_ref(sent) and stored.is_container(sent):
        sent = stored.as_references(stored.opened(stored.Stored(sent)))
    found: list[Ref] = []
    for ref in walk.find(sent, is_stored):
        if stored.is_container(ref) and type(sent) is not list:  # in a list it is a chunk or an item
            found += _tables_in(ref)
        elif stored.is_beyond_json(ref) or (ref.get("type") == "list" and ref.get("schema")):
            found.append(ref)
    return found
