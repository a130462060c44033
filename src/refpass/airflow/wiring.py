"""How the DAG uses a task's result: who takes it, who maps over it, and which of its keys they ask for."""

import inspect
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from refpass.airflow import compat
from refpass.airflow.plan import callable_of, layers, operator_class, plans_of
from refpass.handoff import wants
from refpass.handoff.shaping import SPREAD
from refpass.handoff.wants import Want
from refpass.values import hints

RETURN_KEY = "return_value"
_KEY_IN_TEMPLATE = re.compile(r"xcom_pull\(([^)]*?key\s*=\s*['\"](\w+)['\"][^)]*)\)")


class Use(NamedTuple):
    """One place where a consumer takes a result."""

    consumer: Any
    name: str | None
    key: str = RETURN_KEY
    mapped_over: bool = False  # Airflow takes it apart into its elements
    expands: bool = False  # and makes an instance for each
    spread: bool = False  # Airflow takes it, or each element, apart into arguments
    member: str | None = None  # the one of those arguments that the consumer takes
    transform: Any = None  # the function of a `.map()`, which sees the elements as they are in XCom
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


def has_unknown_arguments(operator: Any) -> bool:
    """Whether results supply arguments that `declared` does not show."""
    fields = declared(operator)
    return expansion(operator) is not None or any(compat.is_a(fields.get(name), "XComArg") for name in SPREAD)


def declared(operator: Any) -> dict[str, Any]:
    """A task's arguments as the DAG wrote them, by parameter or field name, without those that it maps over."""
    if hasattr(operator, "partial_kwargs"):
        fields = {name: operator.partial_kwargs.get(name) for name in operator_class(operator).template_fields}
    else:
        fields = {name: getattr(operator, name, None) for name in operator.template_fields}
    function = callable_of(operator)
    if function is None:
        return fields
    args = fields.pop("op_args") if isinstance(fields.get("op_args"), list | tuple) else ()
    kwargs = fields.pop("op_kwargs") if isinstance(fields.get("op_kwargs"), dict) else {}
    return fields | dict(zip(positional_names(function, len(args)), args, strict=True)) | kwargs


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
    found: list[Use] = []
    for consumer in dag.tasks:
        sources = [(Use(consumer, name), value) for name, value in declared(consumer).items()]
        sources += _expanded(Use(consumer, None), expansion(consumer))
        for group in consumer.iter_mapped_task_groups():  # it maps even if no task in it takes the argument
            sources += _expanded(Use(None, None), group._expand_input.value)
        for use, value in sources:
            spread = use.spread or (use.name in SPREAD and compat.is_a(value, "XComArg"))
            found += _find(value, use._replace(spread=spread), task_id)
    return found if single else [use._replace(mapped_over=False, expands=False) for use in found]


def _expanded(use: Use, value: Any) -> list[tuple[Use, Any]]:
    mapping = use._replace(mapped_over=True, expands=True)
    if isinstance(value, dict):
        return [((mapping if compat.is_a(v, "XComArg") else use)._replace(name=name), v) for name, v in value.items()]
    if isinstance(value, list | tuple):
        listed = (pair for kwargs in value if isinstance(kwargs, dict) for pair in kwargs.items())
        return [(use._replace(name=name), each) for name, each in listed]
    return [] if value is None else [(mapping._replace(spread=True), value)]


def _find(value: Any, use: Use, task_id: str) -> Iterator[Use]:
    if compat.is_a(value, "PlainXComArg"):
        if value.operator.task_id == task_id:
            yield use._replace(key=value.key)
    elif compat.is_a(value, "MapXComArg"):
        changes = {"transform": value.callables[0], "spread": False, "whole": False}
        yield from _find(value.arg, use._replace(mapped_over=True, **changes), task_id)
    elif compat.is_a(value, "XComArg"):  # zip and concat
        use = use._replace(spread=False, expands=False) if compat.is_a(value, "ZipXComArg") else use
        for inner in value.args:
            yield from _find(inner, use._replace(mapped_over=True, whole=False), task_id)
    elif compat.is_a(value, "MappedArgument"):  # an argument of a mapped group
        for inner, each in _expanded(use._replace(name=None), value._input.value):
            if inner.name in (None, value._key):
                yield from _find(each, inner._replace(name=use.name, member=value._key), task_id)
    elif isinstance(value, dict | list | tuple | set):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _find(member, use._replace(whole=False), task_id)
    elif isinstance(value, str) and task_id in value:
        # A template sees the reference, so it counts only for the keys that it asks for.
        yield from (Use(None, None, key) for call, key in _KEY_IN_TEMPLATE.findall(value) if task_id in call)
