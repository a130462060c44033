"""One XCom value on its way into Airflow. The decorators, `enable` and the backend all send it through here."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from refpass.airflow import connections, settings, stored
from refpass.airflow.compat import Context, TaskInstance, xcoms
from refpass.airflow.compat.runs import Runs
from refpass.airflow.compat.xcoms import Row
from refpass.airflow.dag import graph
from refpass.airflow.runtime import running
from refpass.airflow.runtime.pulling import POINTER_KEYS, pointer
from refpass.airflow.serializer import Trial
from refpass.airflow.stored import Stored
from refpass.handoff import key_order, outline, publishing, results, xcom
from refpass.handoff.options import Write
from refpass.handoff.publishing import OpenDestination, Sent
from refpass.reference import Ref, is_ref
from refpass.storage.uri import Location
from refpass.transfer.destination import Destination, Instance, WriteOptions


def instance(row: Row, try_number: int) -> Instance:
    return Instance(row.dag_id, row.run_id, row.task_id, row.map_index, try_number)


def destination(row: Row, try_number: int, location: Location, suffix: str = "") -> Destination:
    store = connections.open_store(location)
    return Destination.of_task(store, location.uri, suffix, instance(row, try_number), row.key)


def base_for(ti: TaskInstance | None) -> Location:
    return settings.base_for_writing(getattr(getattr(ti, "task", None), "executor", None))


def with_dag_facts(write: Write, context: Context | None, key: str) -> Write:
    """They are hints: without them a mapped instance would fetch more, and get the same."""
    write = replace(write, survives_xcom=lambda value: Trial(value).is_small_and_unchanged())
    if context is None:
        return write
    mapping = graph.mapping_of(context["dag"].get_task(context["ti"].task_id), key)
    return replace(
        write, map_limit=settings.map_limit() if mapping.is_mapped_over else None, is_unpacked=mapping.is_unpacked
    )


def send_through_airflow(trial: Trial, write: Write, open_destination: OpenDestination) -> Any:
    """For a value that only Airflow's serializer can pass. If it is large, what that writes is stored."""
    assert trial.row_bytes is not None
    if len(trial.row_bytes) <= xcom.INLINE_BYTES:
        return trial.value
    fields = {**write.fields, "serde": True}
    return results.store(outline.Part(trial.row_bytes), open_destination(), WriteOptions(fields=fields))


def for_xcom(sent: Sent) -> Any:
    """Each reference in its class. Airflow takes the length of that, to count the instances of a mapped task."""
    if is_ref(sent.value):
        return Stored(sent.value, sent.length)
    if outline.holds_tables(sent.value, or_refs=True):
        return stored.wrapped(key_order.noted(sent.value))
    return sent.value


def store_input(value: Any, ti: TaskInstance) -> Ref:
    return publishing.store_input(value, destination(xcoms.row_of(ti, "input"), ti.try_number, base_for(ti)))


def spare(refs: list[Ref], ti: TaskInstance) -> None:
    """Mark them for `cleanup` to leave. Most tasks have none, and so never load the code for history."""
    if refs:
        from refpass.airflow.history import cleaning

        cleaning.spare(refs, ti)


def asked_pointers(context: Context) -> list[str]:
    """Those of `path`, `bucket`, `key` and `row_count` that a task asks for, and that the producer has not pushed."""
    producer = context["dag"].get_task(context["ti"].task_id)
    asked = (graph.asked_keys(producer) | graph.keys_in_text(producer)) & POINTER_KEYS
    return [key for key in sorted(asked) if not has_pushed(context["ti"], key)]


def has_pushed(ti: TaskInstance, key: str) -> bool:
    with stored.references_kept():
        return key in running.pushed_keys() or Runs(ti.dag_id).xcom(*xcoms.row_of(ti, key)[1:]) is not None


def push_pointers(keys: list[str], sent: Any, push: Callable[[str, Any], Any]) -> None:
    """A generator may have pushed one of the keys itself since they were chosen."""
    pointers = {key: pointer(sent, key) for key in keys if key not in running.pushed_keys()}
    for key, value in pointers.items():
        push(key, value)
