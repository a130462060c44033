"""What the decorators on one function ask for."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from refpass.airflow.compat import Dag, Operator, tasks
from refpass.errors import ConfigError, brief, check_count
from refpass.handoff.contracts import Contract

ATTRIBUTE = "__refpass__"
# On a DAG under `enable`: the ids of the tasks that it leaves alone.
SKIPPED_ATTRIBUTE = "_refpass_skipped"

Function = Callable[..., Any]
_MAX_WRAPPERS = 100


def layers(function: object) -> Iterator[Any]:
    """A callable, and each one that it wraps."""
    for _ in range(_MAX_WRAPPERS):
        yield function
        inner = (getattr(function, name) for name in ("__func__", "__wrapped__", "func") if hasattr(function, name))
        if (function := next(inner, None)) is None:
            return


@dataclass(frozen=True)
class Output:
    uri: str | None = None
    format: str | None = None
    conn_id: str | None = None
    exact: bool = True
    chunk_rows: int | None = None
    contract: Contract = field(default_factory=Contract)
    keep: int | None = None
    on_schema_change: str = "ignore"
    max_row_drop: float | None = None
    by_enable: bool = False  # nobody asked for it on this task, so Airflow's behavior wins where the two differ

    def __post_init__(self) -> None:
        check_count("chunk_rows", self.chunk_rows, least=1)
        check_count("keep", self.keep, least=1)
        if self.on_schema_change not in ("ignore", "warn", "fail"):
            raise ConfigError(
                f"on_schema_change must be 'ignore', 'warn' or 'fail', not {brief(self.on_schema_change)}."
            )
        drop = self.max_row_drop
        if drop is not None and (isinstance(drop, bool) or not isinstance(drop, int | float) or not 0 <= drop <= 1):
            raise ConfigError(f"max_row_drop must be a fraction from 0 to 1, such as 0.5 for half, not {brief(drop)}.")
        if type(self.exact) is not bool:
            raise ConfigError(f"exact must be True or False, not {brief(self.exact)}.")
        if self.conn_id is not None and not isinstance(self.conn_id, str):
            raise ConfigError(f"conn_id must be the name of a connection, not a {type(self.conn_id).__name__}.")
        if self.uri is not None or self.format is not None:
            self._check_location()

    @property
    def checks_drift(self) -> bool:
        return self.on_schema_change != "ignore" or self.max_row_drop is not None

    def _check_location(self) -> None:
        from refpass import formats  # most tasks need neither, and each import slows down the parsing of a DAG
        from refpass.storage import uri as uris

        suffix = "" if self.uri is None or is_template(self.uri) else uris.suffix(self.uri)
        formats.chosen_by_user(self.format, suffix)
        if suffix and self.chunk_rows:
            raise ConfigError(
                f"{self.uri} is one file, but chunk_rows makes several. Give a prefix, which ends in '/'."
            )


@dataclass(frozen=True)
class TaskSpec:
    function: Function | None  # None on an operator's class
    # For postponed annotations that name a class defined inside the DAG's function.
    local_names: Mapping[str, Any] = field(default_factory=dict)
    inputs: bool = False
    inputs_by_enable: bool = False  # the annotations were not written for refpass
    output: Output | None = None
    is_task: bool = False  # the function is that of a `@task`, so a direct call of it is on purpose
    all_keys: bool = False  # multiple_outputs was asked for, and not inferred


def is_template(text: object) -> bool:
    return isinstance(text, str) and ("{{" in text or "{%" in text)


def specs_of(task: Operator) -> list[TaskSpec]:
    """What refpass' decorators ask of a task: on its class, and on its function unless that runs in a subprocess."""
    cls = tasks.operator_class(task)
    found = [vars(base)[ATTRIBUTE] for base in cls.__mro__ if ATTRIBUTE in vars(base)]
    return found + ([] if tasks.runs_in_subprocess(cls) else specs_of_function(tasks.callable_of(task)))


def specs_of_function(function: object) -> list[TaskSpec]:
    return [spec for layer in layers(function) if isinstance(spec := getattr(layer, ATTRIBUTE, None), TaskSpec)]


def has_inputs(task: Operator) -> bool:
    return any(spec.inputs for spec in specs_of(task)) and not tasks.starts_in_the_triggerer(task)


def output_of(task: Operator) -> Output | None:
    return next((spec.output for spec in specs_of(task) if spec.output), None)


def is_enabled(dag: Dag) -> bool:
    return SKIPPED_ATTRIBUTE in vars(dag)
