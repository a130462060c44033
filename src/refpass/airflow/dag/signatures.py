"""The parameters and annotations of a task's function."""

import inspect
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from refpass.airflow.dag.spec import Function, layers

if TYPE_CHECKING:
    from refpass.handoff.annotations import ArgumentSpec


def _signature(function: Function) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # a built-in such as `str`, given to `.map()`
        return inspect.Signature()


def spec_of(function: Function, name: str, local_names: Mapping[str, Any] | None = None) -> "ArgumentSpec":
    """What the annotation of a parameter, or of "return", asks for."""
    from refpass.handoff import annotations  # every task's process imports this module, and few need these
    from refpass.values.annotations import Scope

    signature = _signature(function)
    if name == "return":
        annotation = signature.return_annotation
    else:
        annotation = getattr(signature.parameters.get(name), "annotation", signature.empty)
    if annotation is signature.empty:
        return annotations.AS_STORED
    module, line = _home(function)
    return annotations.parse(Scope(module, local_names, line).resolve(annotation))


def _home(function: Function) -> tuple[Mapping[str, Any], int]:
    """The names of its module, and its first line."""
    *_, innermost = layers(function)
    return getattr(innermost, "__globals__", {}), getattr(getattr(innermost, "__code__", None), "co_firstlineno", 0)


def names_for_container(function: Function, local_names: Mapping[str, Any]) -> dict[str, Any]:
    """Local names with which the worker can read annotations that name a library which only the image has."""
    from refpass.values.annotations import stand_ins

    return stand_ins(*_home(function)) | dict(local_names)


def wanted_for(function: Function, name: str, local_names: Mapping[str, Any] | None = None) -> "ArgumentSpec":
    """What is wanted of an argument, which `*args` or `**kwargs` may take."""
    parameters = _signature(function).parameters
    spare = next((each for each in parameters.values() if each.kind is each.VAR_KEYWORD), None)
    parameter = parameters.get(name.partition("[")[0], spare)
    wanted = spec_of(function, parameter.name if parameter else "", local_names)
    return wanted.as_optional() if parameter and parameter.default is None else wanted


def may_mention_refpass(function: Function) -> bool:
    """Judged by the annotations' text, since evaluating those of a plain task may import libraries."""
    texts = [str(each.annotation) for each in _signature(function).parameters.values()]
    return any(word in text for text in texts for word in ("Ref", "Read", "refpass"))


def positional_names(function: Function, count: int) -> list[str]:
    """A name for each positional argument. Those that `*args` takes are numbered."""
    parameters = _signature(function).parameters.values()
    named = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][:count]
    star = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    return named + [f"{star}[{n}]" for n in range(count - len(named))]


def split(named: dict[str, Any], positional: int) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The first arguments by position, and the rest by name."""
    pairs = list(named.items())
    return tuple(value for _, value in pairs[:positional]), dict(pairs[positional:])


def by_name(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    named = dict(zip(positional_names(function, len(args)), args, strict=True))
    if twice := named.keys() & kwargs.keys():
        inspect.signature(function).bind_partial(*args, **dict.fromkeys(twice))  # Python's own error
    return named | dict(kwargs)


def defaults(function: Function) -> dict[str, Any]:
    return {
        each.name: each.default for each in _signature(function).parameters.values() if each.default is not each.empty
    }
