"""What a task instance was given and what it returned, as the database has it. No stored data is read here."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from refpass import reference
from refpass.airflow.compat.xcoms import INPUTS_KEY, RETURN_KEY
from refpass.client import serde
from refpass.client.lookup import Lookup, NotRecorded, Record, TaskRun
from refpass.errors import LossyValue, RefpassError
from refpass.handoff import inputs_record, outline, xcom
from refpass.handoff.incoming import FanIn
from refpass.handoff.inputs_record import Node
from refpass.handoff.resolver import Resolver
from refpass.reference import is_ref, is_stored
from refpass.transfer import inspecting
from refpass.values import registry, walk

# Airflow's own XComs, which are not results.
_INTERNAL_KEYS = (INPUTS_KEY, "skipmixin_key", "past_depends_met", "_link_")
_NO_PERMISSION = "It comes from the DAG {!r}, whose XComs you have no permission to read."


class TaskInstance(NamedTuple):
    where: TaskRun
    map_index: int = -1
    is_any: bool = False  # the task may be mapped, and the instance is not known


class Item(NamedTuple):
    """One stored value, or one value that is in XCom itself."""

    name: str  # of the argument, or the XCom key
    position: str  # inside that value, as Python would index it
    value: Any = None
    producer: TaskInstance | None = None
    problem: str = ""
    is_pulled: bool = False  # it was no argument


def parts_of(value: Any, position: str = "") -> Iterator[tuple[str, Any]]:
    """Each reference in a value, and each largest part without one, with its position."""
    value = list(value) if isinstance(value, FanIn) else value
    if is_ref(value) or not outline.holds_tables(value, or_refs=True):
        yield position, value
    else:
        for key, member in walk.items(value):
            yield from parts_of(member, f"{position}[{key!r}]")


def xcom_value(lookup: Lookup, instance: TaskInstance, key: str) -> Any:
    """Where only Airflow could build the value, it is the JSON that Airflow wrote."""
    row = lookup.source.xcom(*instance.where, key, instance.map_index)
    with suppress(LossyValue):
        return row and serde.decode(row.value)
    return row and xcom.bare(row.value)


def checked(value: Any) -> Any:
    """Raises if a reference in it is damaged."""
    for ref in walk.find(value, is_ref):
        reference.validate(ref)
    return value


def sound_value(lookup: Lookup, instance: TaskInstance, key: str) -> Any:
    return checked(xcom_value(lookup, instance, key))


def small_text(value: Any, resolver: Resolver) -> str:
    """For a value that is in XCom itself. Text is in quotes, so that it cannot pass for a number."""
    with registry.without_loading():
        value = resolver.resolve(value).whole() if is_ref(value) else value
    return f'"{inspecting.as_text(value)}"' if isinstance(value, str) else inspecting.as_text(value)


def state_of(lookup: Lookup, instance: TaskInstance) -> str | None:
    """None if Airflow has no such instance."""
    found = [each for each in lookup.source.instances(*instance.where) if each.map_index == instance.map_index]
    return (found[0].state or "not started") if found else None


def main_key(lookup: Lookup, instance: TaskInstance) -> str:
    """The key whose history is shown: that of the first stored result."""
    return next((item.name for item in outputs(lookup, instance) if is_stored(item.value)), RETURN_KEY)


def outputs(lookup: Lookup, instance: TaskInstance, of_task: list[tuple[str, int]] | None = None) -> Iterator[Item]:
    """`of_task` has the XCom keys of all the task's instances, if they are at hand."""
    keys = [key for key, index in of_task or lookup.source.xcom_keys(*instance.where) if index == instance.map_index]
    listed: set[str] = set()
    for key in sorted(keys, key=lambda key: (key != RETURN_KEY, key)):
        try:
            parts = [] if key.startswith(_INTERNAL_KEYS) else list(parts_of(xcom_value(lookup, instance, key)))
        except LossyValue as error:  # such as a pickle
            yield Item(key, "", problem=str(error))
            continue
        # With multiple_outputs, a member of the return value is under its own key too.
        yield from (
            Item(key, position, part) for position, part in parts if repr(part) not in listed or not is_stored(part)
        )
        listed.update(repr(part) for _, part in parts if is_stored(part))


def inputs(lookup: Lookup, instance: TaskInstance, may_read: Callable[[str], bool]) -> Iterator[Item]:
    if (record := lookup.record(instance.where, instance.map_index)) is None:
        return
    for name, argument in record.arguments.items():
        if not (leaves := inputs_record.leaves(argument)):
            yield Item(name, "", problem="It was not recorded, since Airflow computed it, as it does for .map().")
        for position, leaf in leaves:
            yield from _of_result(record, leaf, Item(name, position), may_read)
    yield from pulled(record, may_read)


def pulled(record: Record, may_read: Callable[[str], bool]) -> Iterator[Item]:
    for pull in record.inputs.pulls:
        source = record.source_of(pull)
        key = f", key={pull['key']!r}" if "key" in pull else ""
        item = Item(f"xcom_pull({source.task_id!r}{key})", "", is_pulled=True)
        if not may_read(source.dag_id):
            yield item._replace(name="xcom_pull", problem=_NO_PERMISSION.format(source.dag_id))
            continue
        try:
            values = record.pulled(pull)
        except RefpassError as error:
            yield item._replace(producer=TaskInstance(source, is_any=True), problem=str(error))
            continue
        for index, value in values.items():
            for position, part in parts_of(value, "" if index < 0 else f"[{index}]"):
                yield item._replace(position=position, value=part, producer=TaskInstance(source, index))
    if record.inputs.has_more_pulls:
        yield Item("xcom_pull", "", problem="The task pulled more than its record has room for.", is_pulled=True)


def _of_result(record: Record, leaf: Node, item: Item, may_read: Callable[[str], bool]) -> Iterator[Item]:
    sources = (
        [TaskRun(*run[:3]) for run in leaf["runs"]] if "runs" in leaf else [record.where._replace(task_id=leaf["task"])]
    )
    if hidden := [source.dag_id for source in sources if source.dag_id and not may_read(source.dag_id)]:
        yield item._replace(problem=_NO_PERMISSION.format(hidden[0]))
        return
    try:
        value = record.value(leaf)
    except (NotRecorded, RefpassError) as error:
        producer = TaskInstance(sources[0], is_any=True) if sources else None
        yield item._replace(producer=producer, problem=str(error) or "The result that it came from has changed since.")
        return
    for step, member, producer in _with_producers(record, value, sources):
        for position, part in parts_of(member, item.position + step):
            yield item._replace(position=position, value=part, producer=producer)


def _with_producers(
    record: Record, value: Any, sources: list[TaskRun]
) -> Iterator[tuple[str, Any, TaskInstance | None]]:
    """The members of a fan-in, each with its position and the task instance that made it, if that is known."""
    members = list(value) if isinstance(value, FanIn) and value else [value]
    producers: list[TaskInstance | None] = [None] * len(members)
    if len(sources) == 1 and sources[0].task_id:
        instances = record.lookup.source.instances(*sources[0])
        indexes = [each.map_index for each in instances if each.state == "success"]
        if not isinstance(value, FanIn) and record.map_index in indexes:  # both are in one mapped group
            indexes = [record.map_index]
        producers = [TaskInstance(sources[0], each) for each in indexes]
        producers = (
            producers if len(producers) == len(members) else [TaskInstance(sources[0], is_any=True)] * len(members)
        )
    elif len(sources) == len(members):
        producers = [TaskInstance(source, is_any=True) if source.task_id else None for source in sources]
    for number, (member, producer) in enumerate(zip(members, producers, strict=True)):
        yield f"[{number}]" if isinstance(value, FanIn) and value else "", member, producer
