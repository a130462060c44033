"""What the decorators on one function ask for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from refpass import formats
from refpass.airflow.compat import Operator, tasks
from refpass.airflow.dag.signatures import Function, layers
from refpass.errors import ConfigError, brief, check_count
from refpass.handoff.contracts import Contract
from refpass.storage import uri as uris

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
        formats.chosen_by_user(self.format, suffix)
        if suffix and self.chunk_rows:
            raise ConfigError(
                f"{self.uri} is one file, but chunk_rows makes several. Give a prefix, which ends in '/'."
            )


@dataclass(frozen=True)
class TaskSpec:
    function: Function
    local_names: Mapping[str, Any]  # for postponed annotations that name a class defined inside the DAG's function
    inputs: bool = False
    output: Output | None = None
    all_keys: bool = False  # multiple_outputs was asked for, and not inferred


def is_template(text: object) -> bool:
    return isinstance(text, str) and ("{{" in text or "{%" in text)


def specs_of(task: Operator) -> list[TaskSpec]:
    """What refpass' decorators ask of a task: on its class, and on its function unless that runs in a subprocess."""
    cls = tasks.operator_class(task)
    holders = [cls, *(() if tasks.runs_in_subprocess(cls) else layers(tasks.callable_of(task)))]
    return [spec for holder in holders if (spec := getattr(holder, ATTRIBUTE, None))]


def has_inputs(task: Operator) -> bool:
    return any(spec.inputs for spec in specs_of(task))
