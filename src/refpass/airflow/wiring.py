"""How the DAG uses a task's result: who takes it, who maps over it, and which of its keys they ask for."""

import inspect
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from refpass.airflow import compat
from refpass.airflow.plan import callable_of, layers, operator_class, plans_of
from refpass.handoff import wants
from refpass.handoff.wants import Want
from refpass.values import hints

RETURN_KEY = "return_value"
_KEY_IN_TEMPLATE = re.compile(r"xcom_pull\(([^)]*?key\s*=\s*['\"](\w+)['\"][^)]*)\)")


class Use(NamedTuple):
    """One place where a consumer takes a result. `name` is None where `expand_kwargs` supplies the names."""

    consumer: Any
    name: str | None
    key: str = RETURN_KEY
    mapped_over: bool = False
    transformed: bool = False  # by `.map()`, whose function sees the elements as they are in XCom
    whole: bool = True  # the argument is the result itself, and not a container with it inside


def hint_of(function: Any, name: str, local_names: Any = None) -> Any:
    """The annotation of a parameter, or of "return"."""
    inner = list(layers(function))[-1]
    signature = inspect.signature(function)
    parameter = signature.parameters.get(name)
    annotation = signature.return_annotation if name == "return" else getattr(parameter, "annotation", signature.empty)
    if annotation is signature.empty:
        return Any
    return hints.Scope(getattr(inner, "__globals__", {}), local_names).resolve(annotation)


def want_of(use: Use, name: str | None = None) -> Want:
    function, plans = callable_of(use.consumer), plans_of(use.consumer)
    if function is None:
        return Want()
    return wants.parse(hint_of(function, name or use.name or "", plans[-1].local_names if plans else None))


def has_inputs(operator: Any) -> bool:
    return any(plan.inputs for plan in plans_of(operator))


def declared(operator: Any) -> dict[str, Any]:
    """A task's arguments as the DAG wrote them, by parameter or field name, without those that it maps over."""
    if hasattr(operator, "partial_kwargs"):
        fields = {name: operator.partial_kwargs.get(name) for name in operator_class(operator).template_fields}
    else:
        fields = {name: getattr(operator, name, None) for name in operator.template_fields}
    function = callable_of(operator)
    if function is None or not isinstance(args := fields.get("op_args") or (), list | tuple):
        return fields
    kwargs = fields.get("op_kwargs") if isinstance(fields.get("op_kwargs"), dict) else {}
    rest = {name: value for name, value in fields.items() if value is not args and value is not kwargs}
    return rest | dict(zip(positional_names(function, len(args)), args, strict=True)) | (kwargs or {})


def positional_names(function: Any, count: int) -> list[str]:
    """A name for each positional argument. Those that `*args` takes are numbered."""
    parameters = inspect.signature(function).parameters.values()
    named = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][:count]
    star = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    return named + [f"{star}[{n}]" for n in range(count - len(named))]


def expansion(operator: Any) -> Any:
    """What a task maps over: a dict by name, a list of dicts, or an upstream result. None if it is not mapped."""
    return operator._get_specified_expand_input().value if hasattr(operator, "partial_kwargs") else None


def is_fan_in(producer: Any, consumer: Any) -> bool:
    """Whether the producer has instances that the consumer is not mapped along with."""
    shared = {group.group_id for group in consumer.iter_mapped_task_groups()}
    groups = {group.group_id for group in producer.iter_mapped_task_groups()}
    return hasattr(producer, "partial_kwargs") or not groups <= shared


def uses(dag: Any, task_id: str) -> list[Use]:
    producer = dag.get_task(task_id)
    # Mapping over a task that has instances takes their results one by one, each as a whole.
    single = not hasattr(producer, "partial_kwargs") and producer.get_closest_mapped_task_group() is None
    found = []
    for consumer in dag.tasks:
        sources = [(Use(consumer, name), value) for name, value in declared(consumer).items()]
        sources += _expanded(Use(consumer, None), expansion(consumer))
        for group in consumer.iter_mapped_task_groups():  # it maps even if no task in it takes the argument
            sources += _expanded(Use(None, None), group._expand_input.value)
        for use, value in sources:
            found += [each if single else each._replace(mapped_over=False) for each in _find(value, use, task_id)]
    return found


def _expanded(use: Use, value: Any) -> list[tuple[Use, Any]]:
    if isinstance(value, dict):
        return [
            (use._replace(name=name, mapped_over=compat.is_a(each, "XComArg")), each) for name, each in value.items()
        ]
    if isinstance(value, list | tuple):
        return [
            (use._replace(name=name), each)
            for kwargs in value
            if isinstance(kwargs, dict)
            for name, each in kwargs.items()
        ]
    return [] if value is None else [(use._replace(name=None, mapped_over=True), value)]


def _find(value: Any, use: Use, task_id: str) -> Iterator[Use]:
    if compat.is_a(value, "PlainXComArg"):
        if value.operator.task_id == task_id:
            yield use._replace(key=value.key)
    elif compat.is_a(value, "XComArg"):  # map, zip and concat all need a list
        is_map = hasattr(value, "callables")
        for inner in [value.arg] if is_map else value.args:
            yield from _find(
                inner, use._replace(mapped_over=True, transformed=use.transformed or is_map, whole=False), task_id
            )
    elif compat.is_a(value, "MappedArgument"):
        source = value._input.value
        for inner, each in _expanded(use, {use.name: source[value._key]} if isinstance(source, dict) else source):
            yield from _find(each, inner, task_id)
    elif isinstance(value, dict | list | tuple | set):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _find(member, use._replace(whole=False), task_id)
    elif isinstance(value, str) and task_id in value:
        # A template sees the reference, so it counts only for the keys that it asks for.
        yield from (Use(None, None, key) for call, key in _KEY_IN_TEMPLATE.findall(value) if task_id in call)
