"""What decides how a result is passed on. This is imported while a DAG is parsed, so it loads little."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from refpass.errors import ConfigError, brief, check_count, check_duration
from refpass.handoff.contracts import Contract

if TYPE_CHECKING:
    from refpass.handoff.drift import DriftCheck

RETURN_KEY = "return_value"
# The fields that a PythonOperator unpacks into its function's arguments.
UNPACKED_FIELDS = ("op_args", "op_kwargs")


@dataclass(frozen=True)
class Output:
    """The options of `refpass.output`."""

    uri: str | None = None
    format: str | None = None
    conn_id: str | None = None
    exact: bool = True
    chunk_rows: int | None = None
    contract: Contract = field(default_factory=Contract)
    keep: int | timedelta | None = None
    on_schema_change: str = "ignore"
    max_row_drop: float | None = None

    def __post_init__(self) -> None:
        check_count("chunk_rows", self.chunk_rows, least=1)
        if isinstance(self.keep, timedelta):
            check_duration("keep", self.keep)
        else:
            check_count("keep", self.keep, least=1)
        if self.on_schema_change not in ("ignore", "warn", "fail"):
            raise ConfigError(
                f"on_schema_change must be 'ignore', 'warn' or 'fail', not {brief(self.on_schema_change)}."
            )
        if self.max_row_drop is not None and not _is_fraction(self.max_row_drop):
            raise ConfigError(
                f"max_row_drop must be a fraction from 0 to 1, such as 0.5 for half, not {brief(self.max_row_drop)}."
            )
        if type(self.exact) is not bool:
            raise ConfigError(f"exact must be True or False, not {brief(self.exact)}.")
        if self.conn_id is not None and not isinstance(self.conn_id, str):
            raise ConfigError(f"conn_id must be the name of a connection, not a {type(self.conn_id).__name__}.")
        if self.asks_for_a_file:
            self._check_location()

    @property
    def asks_for_a_file(self) -> bool:
        return self.uri is not None or self.format is not None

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
class Write:
    """One XCom value on its way out: the task's options, and the few facts that its DAG adds."""

    subject: str  # its name in messages
    output: Output = field(default_factory=Output)
    drift: "DriftCheck | None" = None
    fields: Mapping[str, object] = field(default_factory=dict)  # added to each reference

    promises_data: bool = False  # by its return annotation, so None is an error
    promises_scalars: bool = False  # so an empty list is no empty table, and needs no file
    needs_path: bool = False  # a task asks for result["path"] or the like
    map_limit: int | None = None  # set if Airflow makes a task instance for each element
    is_unpacked: bool = False  # Airflow takes it, or each element, apart into arguments, and renders Jinja in those
    # Whether Airflow's serializer gives a value that is not plain JSON back unchanged.
    survives_xcom: Callable[[Any], bool] = lambda value: False

    @property
    def is_mapped_over(self) -> bool:
        return self.map_limit is not None

    def without_checks(self) -> "Write":
        """For a value that has passed them already."""
        contract = replace(self.output.contract, check=None, promise=None)
        return replace(self, output=replace(self.output, contract=contract))

    @property
    def needs_file(self) -> bool:
        """Whether even a small value is stored."""
        return self.needs_path or self.output.asks_for_a_file


def is_template(text: object) -> bool:
    return isinstance(text, str) and ("{{" in text or "{%" in text)


def _is_fraction(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= 1
