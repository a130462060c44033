"""What `enable` and the backend do with a value that Airflow is about to push: move it out of the database.

A value that Airflow can pass is stored as Airflow would have delivered it. Tables, and all that it cannot pass, are
stored exactly.
"""

from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

from refpass.airflow import compat, settings, stored
from refpass.airflow.compat import Context, tasks, xcoms
from refpass.airflow.compat.internals import is_airflow_2
from refpass.airflow.compat.xcoms import RETURN_KEY, Row
from refpass.airflow.dag.spec import output_of
from refpass.airflow.runtime import generators, running, sending
from refpass.airflow.serializer import REFUSED, Trial
from refpass.errors import LossyValue, about
from refpass.handoff import outline, publishing, results, separating, xcom
from refpass.handoff.contracts import Contract
from refpass.handoff.options import Output, Write
from refpass.handoff.publishing import Sent
from refpass.values import kinds, tables, walk
from refpass.values.tagged_json import codecs

# The only kind of table that Airflow's serializer knows.
_AIRFLOWS_TABLE = "pandas.DataFrame"


def for_enable(value: Any, row: Row) -> Any:
    context = running.context()
    assert context is not None
    is_result = row.key == RETURN_KEY and not output_of(context["ti"].task)
    if is_result and type(value) is list and not value:
        Contract().enforce_rows(0, f"task {row.task_id!r}")
    pointers = publishing.pointer_keys(value, partial(sending.asked_pointers, context)) if is_result else []
    write = Write(_subject(row), needs_path=bool(pointers))

    sent = _offload(value, row, write, xcom.INLINE_BYTES, context)
    with about(write.subject):
        sending.push_pointers(pointers, stored.as_references(sent), context["ti"].xcom_push)
    return sent


def of_generator(generator: Any) -> Any:
    """The result of a generator task under `enable`."""
    context = running.context()
    assert context is not None
    return generators.under_enable(generator, context, partial(for_enable, row=xcoms.row_of(context["ti"], RETURN_KEY)))


def for_the_backend(value: Any, row: Row) -> Any:
    write = Write(_subject(row), Output(contract=Contract(on_empty="allow")), fields={"purge": True})
    return _offload(value, row, write, settings.threshold(), running.context_of(row.dag_id, row.run_id, row.task_id))


def _subject(row: Row) -> str:
    return f"task {row.task_id!r}" if row.key == RETURN_KEY else f"key {row.key!r} of task {row.task_id!r}"


def _offload(value: Any, row: Row, write: Write, limit: int, context: Context | None) -> Any:
    """What goes into the database in place of the value. Up to `limit` bytes, that is the value itself."""
    if context is None or not context["ti"].task.multiple_outputs:
        return _moved_out(value, row, write, limit, context)
    # Airflow pushes each key before the whole dict, which uses up the streams in it.
    sent, is_whole = running.sent_by_key(), row.key == RETURN_KEY and isinstance(value, dict)
    if is_whole and value.keys() <= sent.keys() and separating.holds_streams(value):
        return sending.for_xcom(Sent({key: stored.as_references(sent[key]) for key in value}))
    sent[row.key] = _moved_out(value, row, write, limit, context)
    return sent[row.key]


def _moved_out(value: Any, row: Row, write: Write, limit: int, context: Context | None) -> Any:
    value = xcoms.as_list_if_lazy(value)
    if value is None or xcoms.is_airflows_own_key(row.key) or stored.holds_stored(value):
        return value
    if not write.needs_path and xcom.travels(value, limit=limit):
        return value

    ti = context["ti"] if context else None
    is_dag_result = ti is not None and row.key == RETURN_KEY and tasks.is_dag_result(ti.task)
    delivered, trial = _as_airflow_delivers(value), Trial(value)
    can_stay = delivered is not REFUSED and not _table_types(value) and not write.needs_path
    if can_stay and (is_dag_result or _holds_references(value) or (_is_small(trial, limit) and not _has_nan(value))):
        return value

    with about(write.subject):
        write = sending.with_dag_facts(write, context, row.key)
        sent = _store(delivered, trial, write, row, context)
        if is_dag_result:
            sending.spare(outline.refs(sent), ti)
    return value if sent is value else sending.for_xcom(publishing.as_sent(sent, value, write))


def _store(delivered: Any, trial: Trial, write: Write, row: Row, context: Context | None) -> Any:
    ti = context["ti"] if context else None

    def open_destination() -> Any:
        return sending.destination(row, ti.try_number if ti else 0, sending.base_for(ti))

    is_passable = delivered is not REFUSED and _table_types(delivered) <= {_AIRFLOWS_TABLE}
    if is_passable:
        write = replace(write, fields={**write.fields, "keep_type": True})
    through_airflow = partial(sending.send_through_airflow, trial, write, open_destination)
    if is_passable and not _is_stored_exactly(delivered) and trial.row_bytes is not None:
        return through_airflow()
    try:
        return results.send(trial.value if delivered is REFUSED else delivered, write, open_destination)
    except LossyValue:
        if trial.row_bytes is not None:
            return through_airflow()
        if compat.has_another_backend():  # which may know what to do with it
            return trial.value
        raise


def _as_airflow_delivers(value: Any) -> Any:
    """What a consumer would get without refpass, but with the tables themselves in it. Or else REFUSED."""
    if _is_plain_json(value):
        return value
    hidden: dict[str, Any] = {}

    def hide(table: Any) -> str:
        hidden[name := f"table {uuid4()}"] = table
        return name

    if not _table_types(value):
        return Trial(value).received
    received = Trial(walk.replace(value, tables.is_table, hide)).received
    return walk.replace(received, lambda part: type(part) is str and part in hidden, hidden.__getitem__)


def _is_plain_json(value: Any) -> bool:
    try:
        return walk.is_plain_json(value) and not xcom.has_reserved_keys(value)
    except LossyValue:  # it is nested deeper than refpass goes
        return False


def _types(value: Any) -> set[type]:
    return {cls for level in walk.levels(value, strict=False) for cls in level.types}


def _table_types(value: Any) -> set[str]:
    return {name for cls in _types(value) if (name := kinds.table_name(cls))}


def _is_stored_exactly(value: Any) -> bool:
    """refpass would store a model as a record, while Airflow's serializer gives the object back."""
    return all(cls in walk.JSON_TYPES or codecs.tag_of(cls) or kinds.table_name(cls) for cls in _types(value))


def _holds_references(value: Any) -> bool:
    """`prune` must see them in the database."""
    return any(map(outline.has_refs, walk.levels(value, strict=False)))


def _has_nan(value: Any) -> bool:
    """Airflow 3 serializes NaN and infinity, and then cannot send them to its API."""
    return not is_airflow_2() and not all(map(walk.has_finite_floats, walk.levels(value, strict=False)))


def _is_small(trial: Trial, limit: int) -> bool:
    return not xcom.surely_exceeds(trial.value, limit) and len(trial.row_bytes or b"") <= limit
