"""What an argument holds before anything is read: one result, a reference to one, or several of them."""

from enum import Enum
from itertools import chain
from typing import Any

from refpass.errors import ConfigError
from refpass.handoff import from_files, outline
from refpass.handoff.annotations import ArgumentSpec, Shape
from refpass.reference import Ref, from_line, is_ref
from refpass.transfer.files import FILE
from refpass.values import kinds, tables, walk


class FanIn(list[Any]):
    """The results of a mapped task's instances, in map order."""


class Given(Enum):
    """What the DAG gave for an argument. Its value alone does not show that."""

    VALUE = "value"
    ASSET = "asset"
    LISTED_RESULTS = "listed results"  # as in `total([a(), b()])`


def fan_in(values: list[Any], wanted: ArgumentSpec) -> FanIn:
    """The results of several runs. A mapped task's instances stay together, unless all rows are wanted."""
    joins = wanted.joins_rows or wanted.is_stream
    return FanIn(chain.from_iterable(each if joins and isinstance(each, FanIn) else [each] for each in values))


def type_of(value: Any) -> str:
    """The type that the value has, or will have once it is read."""
    if is_ref(value) and "registered" in value and not kinds.is_table_name(value.get("type")):
        return "object"
    return str(value.get("type")) if is_ref(value) else tables.type_of([] if isinstance(value, FanIn) else value)


def has_rows(value: Any) -> bool:
    """Whether this is a table or a list, or a reference to one."""
    return tables.type_has_rows(type_of(value))


def is_one_value(value: Any) -> bool:
    """Whether this is a reference to data that is read as it is, and not to a container or a registered value."""
    return is_ref(value) and not value.get("nested") and "registered" not in value


def may_hold_rows(value: Any) -> bool:
    """Whether `Read` applies to this member of a container. A dict or a text does not get it by being stored."""
    if not is_ref(value):
        return has_rows(value) or (has_refs(value) and any(map(may_hold_rows, walk.members(value))))
    return has_rows(value) or not is_one_value(value) or from_files.is_file_or_folder(value)


def is_data_file(value: Any) -> bool:
    return is_one_value(value) and value.get("type") == FILE and bool(from_files.suffix_of(value))


def one_for_each_file(results: list[Any]) -> list[Any]:
    """Lists of files are joined. An empty list counts as one of them, unless it is among tables or records."""
    others = [each for each in results if has_rows(each) and not _is_files(each) and not _is_empty_list(each)]
    kept = results if others else [each for each in results if not _is_empty_list(each)]
    return [each for result in kept for each in (result if _is_files(result) else [result])]


def _is_files(value: Any) -> bool:
    """Whether this is a list of references to files or folders."""
    return type(value) is list and bool(value) and all(is_ref(r) and from_files.is_file_or_folder(r) for r in value)


def _is_empty_list(value: Any) -> bool:
    return tables.is_list_type(type_of(value)) and not (value["row_count"] if is_ref(value) else value)


def has_refs(value: Any) -> bool:
    return any(FanIn in level.types or outline.has_refs(level) for level in walk.levels(value, strict=False))


def references(value: Any) -> list[Ref]:
    """Those to stored data. FanIn is no plain list, so a walk does not enter it by itself."""
    found = walk.find(value, lambda item: type(item) is FanIn or is_ref(item)) if has_refs(value) else []
    return [ref for each in found for ref in (references(list(each)) if type(each) is FanIn else outline.refs(each))]


def is_several(value: Any) -> bool:
    """Whether this is a fan-in, or a list or a tuple of results."""
    return isinstance(value, FanIn) or (type(value) in (list, tuple) and has_refs(value))


def are_single_records(value: Any) -> bool:
    """Whether these are several results, and none has rows of its own."""
    return is_several(value) and isinstance(value, list) and bool(value) and not any(map(may_hold_rows, value))


def flattened(results: Any) -> list[Any]:
    """An instance's result may itself be a list of references, such as chunks."""
    return list(chain(*(r if type(r) is list and r and all(map(is_ref, r)) else [r] for r in results)))


def as_several(value: Any) -> list[Any]:
    return flattened(value) if is_several(value) else [value]


def as_given(value: Any, wanted: ArgumentSpec, given: Given) -> tuple[Any, ArgumentSpec]:
    """An argument and what is wanted of it, ready to be read."""
    if given is Given.ASSET:
        wanted = wanted.as_rows()  # however many events there are
    elif wanted.read.events:
        raise ConfigError("Read(events=...) is for an argument that is given an asset. Remove it here.")
    elif given is Given.LISTED_RESULTS and wanted.is_list_of_scalars and _are_lists(value):
        value = FanIn(value)  # so they are joined whether or not they were large enough to be stored
    return _with_lines_read(value, wanted), wanted


def _are_lists(results: Any) -> bool:
    return type(results) is list and bool(results) and all(map(has_rows, results))


def _with_lines_read(value: Any, wanted: ArgumentSpec) -> Any:
    """A reference may come as a line of text, from a Bash task or a pod that ran `refpass put`.

    That counts only for an argument that is annotated as data. The value may be from each instance of a mapped task.
    """
    if not wanted.is_data or any(option.origin is str for option in (wanted, *wanted.alternatives)):
        return value
    if not isinstance(value, list):
        return from_line(value) or value
    may_be_text = wanted.shape is Shape.LIST and not wanted.member().is_data
    if may_be_text or not value or not from_line(value[0]):
        return value
    refs = list(map(from_line, value))
    return type(value)(refs) if all(refs) else value
