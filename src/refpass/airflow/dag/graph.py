"""The few facts that are read from a DAG's structure. No source code is looked at, and no template is parsed."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from refpass.airflow.compat import Dag, Operator, tasks, xcoms
from refpass.airflow.compat.xcoms import RETURN_KEY
from refpass.airflow.dag.signatures import positional_names
from refpass.airflow.history.previous import Previous
from refpass.handoff.options import UNPACKED_FIELDS

# What an f-string makes of a result, and what a template is likely to say.
_PULL = re.compile(r"xcom_pull\([^)]*")
_KEY = re.compile(r"\bkey=['\"](\w+)['\"]")


class Mapping(NamedTuple):
    """What Airflow does with a result to make a mapped task's instances."""

    is_mapped_over: bool = False
    is_unpacked: bool = False  # it, or each of its elements, is taken apart into arguments


def mapping_of(producer: Operator, key: str) -> Mapping:
    found = [each for expansion in _expansions_after(producer) for each in _mappings(expansion, producer, key)]
    # Mapping over a task that has instances takes their results one by one, each as a whole.
    is_single = not tasks.is_mapped(producer) and producer.get_closest_mapped_task_group() is None
    return Mapping(
        is_mapped_over=is_single and any(each.is_mapped_over for each in found),
        is_unpacked=any(each.is_unpacked for each in found),
    )


def _expansions_after(producer: Operator) -> Iterator[Any]:
    for consumer in producer.downstream_list:
        yield tasks.expansion(consumer)
        yield from map(tasks.group_expansion, consumer.iter_mapped_task_groups())


def _mappings(expansion: Any, producer: Operator, key: str) -> Iterator[Mapping]:
    if isinstance(expansion, dict):  # of `expand`
        sources = [(each, Mapping(True, name in UNPACKED_FIELDS)) for name, each in expansion.items()]
    elif isinstance(expansion, list | tuple):  # of `expand_kwargs`, with a result for each instance
        sources = [(each, Mapping(False, True)) for each in expansion]
    else:
        sources = [(expansion, Mapping(True, True))]
    for source, mapping in sources:
        if xcoms.is_xcom_arg(source) and key in _keys_in(source, producer):
            is_changed_on_the_way = xcoms.is_map_arg(source) or xcoms.is_zip_arg(source)
            yield mapping._replace(is_unpacked=False) if is_changed_on_the_way else mapping


def _keys_in(result: Any, producer: Operator) -> set[str]:
    return {key for task, key in result.iter_references() if task.task_id == producer.task_id}


def asked_keys(producer: Operator) -> set[str]:
    """Those that a task downstream takes as `result["key"]`."""
    results = (leaf for task in producer.downstream_list for leaf in _leaves_of(task) if xcoms.is_xcom_arg(leaf))
    return {key for result in results for key in _keys_in(result, producer)} - {RETURN_KEY}


def keys_in_text(producer: Operator) -> set[str]:
    """Those that a task has in an f-string, which adds no dependency."""
    pulls = (pull for task in producer.dag.tasks for pull in _pulls_in_text(task, producer))
    return {key for pull in pulls for key in _KEY.findall(pull)}


def _pulls_in_text(reader: Operator, producer: Operator) -> Iterator[str]:
    for text in _leaves_of(reader):
        for pull in _PULL.findall(text) if type(text) is str else ():
            if f"'{producer.task_id}'" in pull or f'"{producer.task_id}"' in pull:
                yield pull


def later_reader(task: Operator, producer: Operator) -> Operator | None:
    """A task after `task` that takes what `task` takes from the producer."""

    def keys_taken_by(reader: Operator) -> set[str]:
        keys = {key for leaf in _leaves_of(reader) if xcoms.is_xcom_arg(leaf) for key in _keys_in(leaf, producer)}
        return keys | {RETURN_KEY for _ in _pulls_in_text(reader, producer)}

    own = keys_taken_by(task) or {RETURN_KEY}
    for reader in task.get_flat_relatives(upstream=False):
        keys = keys_taken_by(reader)
        if keys & own or (keys and RETURN_KEY in keys | own):
            return reader
    return None


def _leaves_of(task: Operator) -> Iterator[Any]:
    pending = [tasks.argument(task, name) for name in task.template_fields] + [tasks.expansion(task)]
    seen: set[int] = set()
    while pending:
        value = pending.pop()
        if not isinstance(value, dict | list | tuple):
            yield value
        elif id(value) not in seen:
            seen.add(id(value))
            pending += value.values() if isinstance(value, dict) else value


def declared(task: Operator) -> dict[str, Any]:
    """A task's arguments as the DAG wrote them, by parameter or field name, without those that it maps over."""
    fields = {name: tasks.argument(task, name) for name in tasks.operator_class(task).template_fields}
    function = tasks.callable_of(task)
    if function is None:
        return fields
    args = fields.pop("op_args") if isinstance(fields.get("op_args"), list | tuple) else ()
    kwargs = fields.pop("op_kwargs") if isinstance(fields.get("op_kwargs"), dict) else {}
    return fields | dict(zip(positional_names(function, len(args)), args, strict=True)) | kwargs


def has_unknown_arguments(task: Operator) -> bool:
    """Whether results supply arguments that `declared` does not show."""
    fields = declared(task)
    return tasks.expansion(task) is not None or any(xcoms.is_xcom_arg(fields.get(name)) for name in UNPACKED_FIELDS)


def previous_of(task: Operator) -> list[Previous]:
    """Each `refpass.previous` among a task's arguments."""
    return [leaf for leaf in _leaves_of(task) if isinstance(leaf, Previous)]


def previous_in(dag: Dag) -> list[Previous]:
    return [each for task in dag.tasks for each in previous_of(task)] if Previous.is_used else []


def previous_reading(dag: Dag, task_id: str) -> list[Previous]:
    return [each for each in previous_in(dag) if each.task_in(dag) == task_id]


def mapped_sources(task: Operator) -> list[tuple[str, str]]:
    """The id and the key of each result that a task is mapped over."""
    expansion = tasks.expansion(task)
    results = filter(xcoms.is_xcom_arg, expansion.values() if isinstance(expansion, dict) else [expansion])
    return [(producer.task_id, key) for result in results for producer, key in result.iter_references()]


def is_fan_in(producer: Operator, consumer: Operator) -> bool:
    """Whether the producer has instances that the consumer is not mapped along with."""
    shared = {group.group_id for group in consumer.iter_mapped_task_groups()}
    groups = {group.group_id for group in producer.iter_mapped_task_groups()}
    return tasks.is_mapped(producer) or not groups <= shared
