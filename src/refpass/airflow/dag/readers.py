"""How the DAG uses a task's result: who takes it, who maps over it, and which of its keys they ask for."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from refpass.airflow.compat import Dag, Operator, tasks, xcoms
from refpass.airflow.compat.xcoms import RETURN_KEY
from refpass.airflow.dag.signatures import positional_names, spec_of
from refpass.airflow.dag.spec import specs_of
from refpass.handoff.annotations import AS_STORED, ArgumentSpec
from refpass.handoff.placeholders import UNPACKED_FIELDS

_KEY_IN_TEMPLATE = re.compile(r"xcom_pull\(([^)]*?key\s*=\s*['\"](\w+)['\"][^)]*)\)")


class Reader(NamedTuple):
    """One place where a consumer takes a result."""

    consumer: Operator
    name: str | None
    key: str = RETURN_KEY
    mapped_over: bool = False  # Airflow takes it apart into its elements
    expands: bool = False  # and makes an instance for each
    unpacked: bool = False  # Airflow takes it, or each element, apart into arguments
    member: str | None = None  # the one of those arguments that the consumer takes
    transform: Any = None  # the function of a `.map()`, which sees the elements as they are in XCom
    whole: bool = True  # the argument is the result itself, and not a container with it inside


def wanted_by(reader: Reader, name: str | None = None) -> ArgumentSpec:
    """What the annotation of the reader's parameter asks for."""
    function, specs = tasks.callable_of(reader.consumer), specs_of(reader.consumer)
    if function is None:
        return AS_STORED
    return spec_of(function, name or reader.name or "", specs[-1].local_names if specs else None)


def has_unknown_arguments(operator: Operator) -> bool:
    """Whether results supply arguments that `declared` does not show."""
    fields = declared(operator)
    return tasks.expansion(operator) is not None or any(xcoms.is_xcom_arg(fields.get(name)) for name in UNPACKED_FIELDS)


def declared(operator: Operator) -> dict[str, Any]:
    """A task's arguments as the DAG wrote them, by parameter or field name, without those that it maps over."""
    fields = {name: tasks.argument(operator, name) for name in tasks.operator_class(operator).template_fields}
    function = tasks.callable_of(operator)
    if function is None:
        return fields
    args = fields.pop("op_args") if isinstance(fields.get("op_args"), list | tuple) else ()
    kwargs = fields.pop("op_kwargs") if isinstance(fields.get("op_kwargs"), dict) else {}
    return fields | dict(zip(positional_names(function, len(args)), args, strict=True)) | kwargs


def is_fan_in(producer: Operator, consumer: Operator) -> bool:
    """Whether the producer has instances that the consumer is not mapped along with."""
    shared = {group.group_id for group in consumer.iter_mapped_task_groups()}
    groups = {group.group_id for group in producer.iter_mapped_task_groups()}
    return tasks.is_mapped(producer) or not groups <= shared


def of_task(dag: Dag, task_id: str) -> list[Reader]:
    producer = dag.get_task(task_id)
    # Mapping over a task that has instances takes their results one by one, each as a whole.
    single = not tasks.is_mapped(producer) and producer.get_closest_mapped_task_group() is None
    found: list[Reader] = []
    for consumer in dag.tasks:
        sources = [(Reader(consumer, name), value) for name, value in declared(consumer).items()]
        sources += _expanded(Reader(consumer, None), tasks.expansion(consumer))
        for group in consumer.iter_mapped_task_groups():  # it maps even if no task in it takes the argument
            sources += _expanded(Reader(None, None), tasks.group_expansion(group))
        for reader, value in sources:
            unpacked = reader.unpacked or (reader.name in UNPACKED_FIELDS and xcoms.is_xcom_arg(value))
            found += _find(value, reader._replace(unpacked=unpacked), task_id)
    return found if single else [reader._replace(mapped_over=False, expands=False) for reader in found]


def _expanded(reader: Reader, value: Any) -> list[tuple[Reader, Any]]:
    mapping = reader._replace(mapped_over=True, expands=True)
    if isinstance(value, dict):
        return [((mapping if xcoms.is_xcom_arg(v) else reader)._replace(name=name), v) for name, v in value.items()]
    if isinstance(value, list | tuple):
        listed = (pair for kwargs in value if isinstance(kwargs, dict) for pair in kwargs.items())
        return [(reader._replace(name=name), each) for name, each in listed]
    return [] if value is None else [(mapping._replace(unpacked=True), value)]


def _find(value: Any, reader: Reader, task_id: str) -> Iterator[Reader]:
    if xcoms.is_plain_arg(value):
        if value.operator.task_id == task_id:
            yield reader._replace(key=value.key)
    elif xcoms.is_map_arg(value):
        changes = {"transform": value.callables[0], "unpacked": False, "whole": False}
        yield from _find(value.arg, reader._replace(mapped_over=True, **changes), task_id)
    elif xcoms.is_xcom_arg(value):  # zip and concat
        reader = reader._replace(unpacked=False, expands=False) if xcoms.is_zip_arg(value) else reader
        for inner in value.args:
            yield from _find(inner, reader._replace(mapped_over=True, whole=False), task_id)
    elif group_argument := xcoms.group_argument(value):
        expansion, member = group_argument
        for inner, each in _expanded(reader._replace(name=None), expansion):
            if inner.name in (None, member):
                yield from _find(each, inner._replace(name=reader.name, member=member), task_id)
    elif isinstance(value, dict | list | tuple | set):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _find(each, reader._replace(whole=False), task_id)
    elif isinstance(value, str) and task_id in value:
        # A template sees the reference, so it counts only for the keys that it asks for.
        yield from (Reader(None, None, key) for call, key in _KEY_IN_TEMPLATE.findall(value) if task_id in call)
