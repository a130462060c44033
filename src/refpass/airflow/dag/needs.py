"""What each reader gets of a result, and so what the result must be. docs/converting.md has this as a table."""

import enum
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from refpass.airflow import settings
from refpass.airflow.compat import tasks
from refpass.airflow.dag.readers import Reader, Via, wanted_by
from refpass.airflow.dag.templates import EACH, Lookups, Use
from refpass.airflow.serializer import AirflowSerializer
from refpass.errors import ConfigError
from refpass.handoff import placeholders
from refpass.handoff.annotations import ArgumentSpec
from refpass.handoff.needs import Needs, Path
from refpass.handoff.placeholders import UNPACKED_FIELDS
from refpass.reference import Ref, is_ref
from refpass.values import models, walk

POINTER_KEYS = frozenset({"path", "bucket", "key", "row_count"})
_REFERENCE_FIELDS = frozenset(Ref.__annotations__)


class Gets(enum.Enum):
    DATA = enum.auto()  # exactly, through `inputs`
    VALUE = enum.auto()  # through XCom, as without refpass
    POINTER = enum.auto()  # the reference, which it asks for or prints
    PRINTED_REFERENCE = enum.auto()  # for a list of records, which a template without refpass would have printed
    ERROR = enum.auto()


class Outcome(NamedTuple):
    reader: Reader
    path: Path
    gets: Gets
    problem: str = ""


@dataclass(frozen=True)
class Stored:
    """Stands for a value that is stored whatever it is, because an option says so."""

    value: Any = None


def as_readers_see_it(value: Any, readers: list[Reader], *, has_own_location: bool, is_chunked: bool) -> Any:
    if is_chunked:
        return [Stored()]
    stays_open = any(reader.mapped_over for reader in readers) or placeholders.holds_tables(value, or_refs=True)
    return Stored(value) if has_own_location and not stays_open and value is not None else value


def can_have_pointer(value: Any, reader: Reader) -> bool:
    """Whether `path`, `bucket`, `key` and `row_count` stand for the pointer to this result, for this reader."""
    if reader.pull is None or not reader.pull.is_certain:
        return False
    if _is_stored(value) or is_ref(value) or _holds_stored(value) or placeholders.is_records(value):
        return True
    # No rows and a query's tuples count as records. For other lists, `result["path"]` could only fail otherwise.
    return type(value) is list and (reader.via is not Via.TEMPLATE or all(isinstance(row, tuple) for row in value))


def outcomes(readers: list[Reader], value: Any, *, is_enabled: bool, is_member: bool = False) -> list[Outcome]:
    """`is_member` says that the value is one key of a result with multiple outputs."""
    is_taken_apart = is_member or any(reader.mapped_over or reader.unpacked for reader in readers)
    found: list[Outcome] = []
    for reader in readers:
        for path, name, part in _parts(reader, value):
            if is_ref(part) or (reader.consumer is None and reader.via is Via.ARGUMENT):
                continue
            if reader.via is Via.TEMPLATE:
                prints_reference = not is_enabled and not is_taken_apart
                found += _of_template(reader, path, part, reader.lookups, prints_reference)
            else:
                found.append(_of_argument(reader, path, name, part, is_whole=not path and not is_member))
    return found


def _parts(reader: Reader, value: Any) -> Iterator[tuple[Path, str | None, Any]]:
    """What Airflow hands to the reader, each with its path in the result and the name of its argument."""
    is_apart = reader.mapped_over and type(value) in walk.CONTAINERS and not is_ref(value)
    for path, item in [((key,), item) for key, item in walk.items(value)] if is_apart else [((), value)]:
        if reader.unpacked and reader.via is not Via.TEMPLATE:
            yield from _unpacked(reader, path, item)
        else:
            yield path, reader.name, item


def _unpacked(reader: Reader, path: Path, item: Any) -> Iterator[tuple[Path, str | None, Any]]:
    if type(item) not in walk.CONTAINERS or is_ref(item):
        yield path, None, item
        return
    for key, member in walk.items(item):
        if key in UNPACKED_FIELDS and type(member) in walk.CONTAINERS:
            yield from _unpacked(reader, (*path, key), member)
        elif reader.member in (None, key):
            yield (*path, key), reader.name if reader.member else str(key), member


def _is_stored(part: Any) -> bool:
    return isinstance(part, Stored) or placeholders.is_data(part)


def _holds_stored(part: Any) -> bool:
    is_container = type(part) in walk.CONTAINERS
    return (is_container and Stored in set(map(type, walk.members(part)))) or placeholders.holds_tables(part)


def _of_argument(reader: Reader, path: Path, name: str | None, part: Any, *, is_whole: bool) -> Outcome:
    if reader.unpacked and name is None and _is_stored(part):
        return Outcome(reader, path, Gets.ERROR, _UNPACKS_A_REFERENCE)
    wanted = wanted_by(reader, name)
    if wanted.mentions_reference:
        return Outcome(reader, path, Gets.POINTER)
    if reader.has_inputs:
        return Outcome(reader, path, Gets.DATA)
    is_records = reader.via is Via.ARGUMENT and is_whole and placeholders.is_records(part)
    if not (is_records or _is_stored(part) or _holds_stored(part)):
        return Outcome(reader, path, Gets.VALUE)
    if reader.via is Via.MAP:
        return Outcome(reader, path, Gets.ERROR, _MAPS_A_REFERENCE)
    if _means_the_reference(wanted, part):
        return Outcome(reader, path, Gets.POINTER)
    return Outcome(reader, path, Gets.ERROR, _lacks_inputs(reader, name))


def _means_the_reference(wanted: ArgumentSpec, part: Any) -> bool:
    """`dict` can only mean the reference if the data is no dict."""
    data = part.value if isinstance(part, Stored) else part
    return wanted.is_plain_dict and not (_holds_stored(part) or isinstance(data, Mapping) or models.is_record(data))


def _of_template(reader: Reader, path: Path, part: Any, lookups: Lookups, prints_reference: bool) -> Iterator[Outcome]:
    is_printed = not lookups and reader.use in (Use.PRINTED, Use.AS_JSON)
    data = part.value if isinstance(part, Stored) else part
    reads_field = bool(lookups) and lookups[0] in _REFERENCE_FIELDS
    if _holds_stored(part):
        yield from _of_template_in_container(reader, path, part, lookups)
    elif _is_stored(part):
        is_own_key = reads_field and isinstance(data, Mapping) and lookups[0] in data
        takes_pointer = is_printed or (reads_field and not is_own_key)
        yield Outcome(reader, path, Gets.POINTER) if takes_pointer else _misused(reader, path)
    elif reads_field and type(part) is list:
        yield Outcome(reader, path, Gets.POINTER)
    elif is_printed and reader.use is Use.PRINTED and prints_reference and placeholders.is_records(part):
        yield Outcome(reader, path, Gets.PRINTED_REFERENCE, _prints_a_reference(reader))
    else:
        yield Outcome(reader, path, Gets.VALUE)


def _of_template_in_container(reader: Reader, path: Path, container: Any, lookups: Lookups) -> Iterator[Outcome]:
    """The container stays open in XCom, with a reference for each table."""
    is_a_method = bool(lookups) and isinstance(lookups[0], str) and hasattr(container, lookups[0])
    is_numbered = not isinstance(container, dict)
    picked = [
        (key, member)
        for key, member in walk.items(container)
        if lookups and (lookups[0] in (EACH, key) or (is_numbered and isinstance(member, Stored)))
    ]
    if (is_a_method and not picked) or (not lookups and reader.use is Use.OTHER):
        yield _misused(reader, path)
    yield Outcome(reader, path, Gets.VALUE)
    for key, member in picked:
        yield from _of_template(reader, (*path, key), member, lookups[1:], prints_reference=False)


def of_outcomes(found: list[Outcome], readers: list[Reader], promised: ArgumentSpec, *, wants_pointer: bool) -> Needs:
    """What the result must be for all of them. `wants_pointer` says that a reader asks for a key such as `path`."""
    for outcome in found:
        if outcome.gets is Gets.ERROR:
            raise ConfigError(outcome.problem)
    plain = [each for each in found if each.gets is Gets.VALUE]
    takes_reference = wants_pointer or any(map(_takes_the_whole_reference, found))
    return Needs(
        data=not promised.is_optional,
        reference=takes_reference,
        # An empty list does not say whether it would have held records or file names.
        empty_inline=promised.is_list_of_scalars,
        mapped_over=any(reader.mapped_over for reader in readers),
        unpacked=any(reader.unpacked for reader in readers),
        plain_paths=frozenset(each.path for each in plain),
        map_limit=settings.map_limit() if any(reader.expands for reader in readers) else None,
        serializer=AirflowSerializer(),
    )


def _takes_the_whole_reference(outcome: Outcome) -> bool:
    reader = outcome.reader
    if outcome.gets is not Gets.POINTER or outcome.path:
        return False
    return reader.via is Via.TEMPLATE or (reader.whole and wanted_by(reader).is_reference)


_UNPACKS_A_REFERENCE = (
    "another task takes the result apart into its arguments, and would get the fields of a reference. "
    "Return a dict of arguments, and give this task no uri, format or chunk_rows."
)
_MAPS_A_REFERENCE = (
    "the function of a `.map()` would get a reference in place of the data. "
    "Do that step in this task or in the consumer, or annotate its argument as refpass.Ref."
)


def _misused(reader: Reader, path: Path) -> Outcome:
    problem = (
        f"{reader.label} would work on a reference in place of the data. Do that step in a task with @refpass.inputs "
        "and use its result in the template, or read a field of the reference, such as .row_count or .path."
    )
    return Outcome(reader, path, Gets.ERROR, problem)


def _prints_a_reference(reader: Reader) -> str:
    return (
        f"{reader.label} prints the reference to these records, and not the records. "
        "Call refpass.enable() in the DAG to print the records, or use .path for their location."
    )


def _lacks_inputs(reader: Reader, name: str | None) -> str:
    cls = tasks.operator_class(reader.consumer)
    if tasks.runs_on_another_machine(cls) and tasks.is_taskflow(cls):
        fix = "Annotate that argument as refpass.Ref, and call refpass.load in the function."
    elif tasks.starts_in_the_triggerer(reader.consumer):
        fix = "Set start_from_trigger=False on it, or pass it result['path']."
    elif tasks.callable_of(reader.consumer) and (tasks.is_taskflow(cls) or not tasks.runs_in_subprocess(cls)):
        fix = "Add @refpass.inputs to its function, or annotate that argument as refpass.Ref to take the reference."
    else:
        fix = f"Build it with refpass.inputs({cls.__name__}), or pass it result['path']."
    return f"{reader.label} would get a reference in place of the data for {name or reader.name!r}. {fix}"
