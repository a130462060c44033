"""Which parts of a result are stored. The result's outline has a Placeholder for each, and nothing is written here."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import repeat
from operator import contains
from typing import Any

from refpass.errors import ConfigError, LossyValue
from refpass.handoff import xcom
from refpass.reference import Ref, is_ref
from refpass.values import kinds, tables, walk

# More arrays than this in one container are cells, such as embeddings, and not tables of their own.
_MAX_ARRAYS = 100
# The fields that a PythonOperator unpacks into its function's arguments.
UNPACKED_FIELDS = ("op_args", "op_kwargs")


@dataclass(eq=False)
class Placeholder:
    """Stands where a reference will."""

    value: Any
    slim: bool = False  # it is one of many, so its reference must be small
    nested: bool = False  # the value is a container with placeholders or references in it


def holds_tables(value: Any, *, or_refs: bool = False) -> bool:
    if type(value) not in walk.CONTAINERS:
        return False
    arrays = 0
    for level in walk.levels(value, strict=False):
        found = {cls: name for cls in level.types if (name := kinds.table_name(cls))}
        if not all(map(tables.is_array_type, found.values())) or (or_refs and has_refs(level)):
            return True
        arrays += len(level.only(*found))
    is_records = type(value) is list and bool(value) and type(value[0]) is dict
    return 0 < arrays <= _MAX_ARRAYS and not is_records


def has_refs(level: walk.Level) -> bool:
    dicts = level.only(dict)
    return any(map(contains, dicts, repeat("refpass"))) and any(map(is_ref, dicts))


def outline(value: Any, *, always_store: bool = False, empty_inline: bool = False) -> Any:
    """The result with a placeholder for each part that is stored."""
    if value is None or is_ref(value):
        return value
    if holds_tables(value, or_refs=True):
        inner = _change_members(value, lambda member: outline(member, empty_inline=True))
        return inner if _survives_xcom(inner) else Placeholder(inner, nested=True)
    is_data = type(value) is list and not (walk.JSON_SCALARS.issuperset(map(type, value)) and (value or empty_inline))
    return Placeholder(value) if is_data or always_store or not xcom.travels(value) else value


def outline_as_one(container: Any) -> Placeholder:
    """A container of tables under a single reference. Everything but the tables goes into its JSON."""
    inner = _change_members(container, lambda member: Placeholder(member) if tables.is_table(member) else member)
    return Placeholder(inner, nested=True)


def _change_members(container: Any, change: Callable[[Any], Any]) -> Any:
    """Change each largest part that has no table or reference inside it."""
    return walk.replace(container, lambda part: is_ref(part) or not holds_tables(part, or_refs=True), change)


def _survives_xcom(container: Any) -> bool:
    """Whether XCom keeps this container, and what is not a reference in it is small. Only an outer tuple stays one."""
    rest = walk.replace(container, _is_stored, lambda _: 0)
    room = xcom.INLINE_BYTES + 100 * len(walk.find(container, _is_stored))
    return xcom.travels(list(rest) if type(rest) is tuple else rest, limit=room)


def outline_for_mapping(value: Any, *, unpacked: bool, transformed: bool) -> Any:
    """Each element travels as itself or has a placeholder of its own, so that an instance reads only its own."""
    if type(value) not in walk.CONTAINERS or is_ref(value):
        raise ConfigError(
            f"another task maps over its result, a single {'reference' if is_ref(value) else tables.type_of(value)}. "
            "Set chunk_rows=N to give each instance N rows, or return a list."
        )
    if type(value) is dict and not all(map(xcom.is_safe_key, value)):
        raise LossyValue("another task maps over this dict, and XCom would change its keys. Return list(d.items()).")
    return walk.Walker().rebuild(value, lambda item: outline_element(item, unpacked=unpacked, transformed=transformed))


def outline_element(item: Any, *, unpacked: bool = False, transformed: bool = False, rendered: bool = False) -> Any:
    """What Airflow itself looks into stays open: arguments that it unpacks, and whatever `.map()` is given."""
    if is_ref(item) or (transformed and xcom.travels(item, limit=sys.maxsize)):
        return item
    if unpacked and type(item) is dict and all(map(xcom.is_safe_key, item)):
        return {
            name: outline_element(each, unpacked=name in UNPACKED_FIELDS, rendered=True) for name, each in item.items()
        }
    if unpacked and type(item) in (list, tuple):
        return [outline_element(each, rendered=True) for each in item]
    if xcom.travels(item, rendered=rendered):
        return item
    outlined = outline(item, always_store=True)
    outlined = Placeholder(outlined, nested=True) if type(outlined) is tuple else outlined
    for placeholder in outermost(outlined):
        placeholder.slim = True
    return outlined


def _is_placeholder(item: object) -> bool:
    return type(item) is Placeholder


def _is_stored(item: object) -> bool:
    return _is_placeholder(item) or is_ref(item)


def outermost(outlined: Any) -> list[Placeholder]:
    return walk.find(outlined, _is_placeholder)


def innermost_first(outlined: Any) -> list[Placeholder]:
    """Every placeholder, each after those that are nested in it."""
    return [
        found
        for placeholder in outermost(outlined)
        for found in [*(innermost_first(placeholder.value) if placeholder.nested else ()), placeholder]
    ]


def refs(value: Any) -> list[Ref]:
    return walk.find(value, is_ref)


def fill(outlined: Any, written: dict[Placeholder, Ref]) -> Any:
    return walk.replace(outlined, _is_placeholder, written.__getitem__)
