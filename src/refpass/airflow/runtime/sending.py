"""One XCom value on its way into Airflow. The decorators, `enable` and the backend all send it through here."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from refpass import reference
from refpass.airflow import connections, settings, stored
from refpass.airflow.compat import Context, TaskInstance, xcoms
from refpass.airflow.compat.runs import Runs
from refpass.airflow.compat.xcoms import Row
from refpass.airflow.dag import graph
from refpass.airflow.runtime import running
from refpass.airflow.runtime.pulling import POINTER_KEYS, pointer
from refpass.airflow.serializer import Trial
from refpass.airflow.stored import Stored
from refpass.handoff import outline, results, separating, xcom
from refpass.handoff.options import Write
from refpass.reference import Ref, is_ref
from refpass.storage import names, uri
from refpass.storage.uri import Location
from refpass.transfer.destination import Destination, WriteOptions
from refpass.values import models, tables

OpenDestination = Callable[[], Destination]


def destination(row: Row, try_number: int, location: Location) -> Destination:
    stem = names.task_stem(names.owner(row.dag_id, row.run_id, row.task_id), row.key, row.map_index, try_number)
    return Destination(connections.open_store(location), uri.join(location.uri, stem), "", row.task_id)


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


def send(value: Any, write: Write, open_destination: OpenDestination) -> Any:
    """Store what must be stored. The result has plain references."""
    fields = {**reference.WRITTEN_BY_A_TASK, **write.fields}
    return results.send(value, replace(write, fields=fields), open_destination)


def send_through_airflow(trial: Trial, write: Write, open_destination: OpenDestination) -> Any:
    """For a value that only Airflow's serializer can pass. If it is large, what that writes is stored."""
    assert trial.row_bytes is not None
    if len(trial.row_bytes) <= xcom.INLINE_BYTES:
        return trial.value
    fields = {**reference.WRITTEN_BY_A_TASK, **write.fields, "serde": True}
    return results.store(outline.Part(trial.row_bytes), open_destination(), WriteOptions(fields=fields))


def for_xcom(sent: Any, value: Any, write: Write) -> Any:
    """Each reference in its class. Airflow takes the length of that, to count the instances of a mapped task."""
    if is_ref(sent):
        return Stored(sent, len(value) if write.is_mapped_over else None)
    return stored.wrapped(sent) if outline.holds_tables(sent, or_refs=True) else sent


def store_input(value: Any, ti: TaskInstance) -> Ref:
    """A file for a small value, made by the reader that asks for its reference."""
    own = destination(xcoms.row_of(ti, "input"), ti.try_number, base_for(ti))
    with own.undone_on_error():
        return results.store_as_one(value, own, WriteOptions(fields=reference.WRITTEN_BY_A_TASK))


def pointer_keys(value: Any, context: Context, *, has_pointer: bool = False) -> list[str]:
    """Those of `path`, `bucket`, `key` and `row_count` that a task asks for, and that are not the producer's own."""
    if value is None or not (has_pointer or _has_a_pointer(value)):
        return []
    producer = context["dag"].get_task(context["ti"].task_id)
    asked = (graph.asked_keys(producer) | graph.keys_in_text(producer)) & POINTER_KEYS
    own = set(value) if isinstance(value, Mapping) and not is_ref(value) else set()
    return [key for key in sorted(asked - own) if not has_pushed(context["ti"], key)]


def _has_a_pointer(value: Any) -> bool:
    if outline.is_data(value) or is_ref(value) or outline.holds_tables(value):
        return True
    rows = tables.with_plain_rows(value)
    is_records = type(rows) is list and all(models.is_record(row) or isinstance(row, tuple) for row in rows)
    return is_records or separating.needs_file(type(value))


def has_pushed(ti: TaskInstance, key: str) -> bool:
    with stored.references_kept():
        return key in running.pushed_keys() or Runs(ti.dag_id).xcom(*xcoms.row_of(ti, key)[1:]) is not None


def push_pointers(keys: list[str], sent: Any, push: Callable[[str, Any], Any]) -> None:
    for key, value in zip(keys, map(partial(pointer, outline.refs(sent)), keys), strict=True):
        push(key, value)
