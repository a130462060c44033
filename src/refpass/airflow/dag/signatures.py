"""The parameters and annotations of a task's function."""

import inspect
from collections.abc import Mapping
from typing import Any

from refpass.airflow.dag.spec import Function, layers
from refpass.handoff import annotations
from refpass.handoff.annotations import AS_STORED, ArgumentSpec
from refpass.values.annotations import Scope


def _signature(function: Function) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # a built-in such as `str`, given to `.map()`
        return inspect.Signature()


def spec_of(function: Function, name: str, local_names: Mapping[str, Any] | None = None) -> ArgumentSpec:
    """What the annotation of a parameter, or of "return", asks for."""
    signature = _signature(function)
    if name == "return":
        annotation = signature.return_annotation
    else:
        annotation = getattr(signature.parameters.get(name), "annotation", signature.empty)
    if annotation is signature.empty:
        return AS_STORED
    *_, innermost = layers(function)
    return annotations.parse(Scope(getattr(innermost, "__globals__", {}), local_names).resolve(annotation))


def positional_names(function: Function, count: int) -> list[str]:
    """A name for each positional argument. Those that `*args` takes are numbered."""
    parameters = _signature(function).parameters.values()
    named = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][:count]
    star = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    return named + [f"{star}[{n}]" for n in range(count - len(named))]
