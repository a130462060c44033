"""What the decorators on one function ask for."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from refpass import formats
from refpass.airflow import compat
from refpass.errors import ConfigError, brief
from refpass.handoff.contracts import Contract
from refpass.storage import uri as uris
from refpass.values.selection import check_count

ATTRIBUTE = "__refpass__"


@dataclass(frozen=True)
class Output:
    uri: str | None = None
    format: str | None = None
    conn_id: str | None = None
    exact: bool = True
    chunk_rows: int | None = None
    contract: Contract = field(default_factory=Contract)

    def __post_init__(self) -> None:
        check_count("chunk_rows", self.chunk_rows, least=1)
        if type(self.exact) is not bool:
            raise ConfigError(f"exact must be True or False, not {brief(self.exact)}.")
        if self.conn_id is not None and not isinstance(self.conn_id, str):
            raise ConfigError(f"conn_id must be the name of a connection, not a {type(self.conn_id).__name__}.")
        suffix = "" if self.uri is None or is_template(self.uri) else uris.suffix(self.uri)
        formats.agree(self.format, suffix)
        if suffix and self.chunk_rows:
            raise ConfigError(
                f"{self.uri} is one file, but chunk_rows makes several. Give a prefix, which ends in '/'."
            )


@dataclass(frozen=True)
class Plan:
    function: Callable[..., Any]
    local_names: Mapping[str, Any]  # for postponed annotations that name a class defined inside the DAG's function
    inputs: bool = False
    output: Output | None = None
    all_keys: bool = False  # multiple_outputs was asked for, and not inferred


def is_template(text: Any) -> bool:
    return isinstance(text, str) and ("{{" in text or "{%" in text)


def layers(function: Any) -> Iterator[Any]:
    """A callable, and each one that it wraps."""
    for _ in range(100):
        yield function
        function = next(
            (getattr(function, n) for n in ("__func__", "__wrapped__", "func") if hasattr(function, n)), None
        )
        if function is None:
            return


def plans_of(operator: Any) -> list[Plan]:
    """The plans on a task: on its class, where the function runs in a subprocess, and else on its function."""
    holders = [operator_class(operator), *(() if ships_source(operator) else layers(callable_of(operator)))]
    return [plan for holder in holders if (plan := getattr(holder, ATTRIBUTE, None))]


def ships_source(operator: Any) -> bool:
    """Whether the task sends the text of its function to a subprocess, where no wrapper around it runs."""
    return compat.SUBPROCESS_BASE in compat.lineage(operator_class(operator))


def operator_class(operator: Any) -> Any:
    """A mapped task only stands in for its operator."""
    return cls if inspect.isclass(cls := getattr(operator, "operator_class", None)) else type(operator)


def callable_of(operator: Any) -> Any:
    return getattr(operator, "python_callable", None) or getattr(operator, "partial_kwargs", {}).get("python_callable")
