"""Which parts of a result are stored, and what goes through XCom around them. Nothing is written here."""

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import repeat
from operator import contains
from typing import Any

from refpass.errors import ConfigError, LossyValue
from refpass.handoff import xcom
from refpass.reference import is_ref
from refpass.values import kinds, survey, tagged

# More arrays than this in one container are cells, such as embeddings, and not tables of their own.
_MAX_ARRAYS = 100
# The fields that a PythonOperator takes apart into its function's arguments.
SPREAD = ("op_args", "op_kwargs")
_SCALARS = {str, int, float, bool, type(None)}


@dataclass(eq=False)
class Slot:
    """Stands where a reference will. A `nested` value is a container with slots or references in it."""

    value: Any
    slim: bool = False
    nested: bool = False


def holds_tables(value: Any, *, or_refs: bool = False) -> bool:
    if type(value) not in (dict, list, tuple):
        return False
    arrays = 0
    for level in survey.levels(value, distinct=True):
        found = {cls: kind for cls in level.types if (kind := kinds.table_kind(cls))}
        if set(found.values()) - {kinds.ARRAY} or (or_refs and has_refs(level)):
            return True
        arrays += len(level.only(*found))
    return 0 < arrays <= _MAX_ARRAYS and not (type(value) is list and type(value[0]) is dict)


def has_refs(level: survey.Level) -> bool:
    dicts = level.only(dict)
    return any(map(contains, dicts, repeat("refpass"))) and any(map(is_ref, dicts))


def members(container: Any) -> Any:
    return container.values() if type(container) is dict else container


def rebuilt(container: Any, change: Callable[[Any], Any]) -> Any:
    if type(container) is dict:
        return {key: change(member) for key, member in container.items()}
    return type(container)(map(change, container))


def shape(value: Any, *, store: bool = False, empty_inline: bool = False) -> Any:
    """The result with a slot for each part that is stored. `store` asks for a reference even to a small value."""
    if value is None or is_ref(value):
        return value
    if holds_tables(value, or_refs=True):
        inner = _shape_container(value, 0)
        return inner if _survives(inner, 0) else Slot(inner, nested=True)
    small = type(value) is not list or (all(type(item) in _SCALARS for item in value) and (value or empty_inline))
    return value if small and not store and xcom.travels(value) else Slot(value)


def _shape_container(container: Any, depth: int, *, keep_rest: bool = False) -> Any:
    if depth > survey.MAX_DEPTH:
        raise LossyValue(
            f"the value contains itself, or is nested more than {survey.MAX_DEPTH} levels deep. Flatten it."
        )

    def shape_member(member: Any) -> Any:
        if not is_ref(member) and holds_tables(member, or_refs=True):
            return _shape_container(member, depth + 1, keep_rest=keep_rest)
        if not keep_rest:
            return shape(member, empty_inline=True)
        if not survey.is_tree(member):
            tagged.Encoder().encode(member)  # refuses a cycle, or too deep a value, before it is walked
        return Slot(member) if kinds.kind_of(member) in kinds.TABLES else member

    return rebuilt(container, shape_member)


def shape_as_one(container: Any) -> Slot:
    """A container of tables under a single reference."""
    return Slot(_shape_container(container, 0, keep_rest=True), nested=True)


def _survives(shaped: Any, depth: int) -> bool:
    """Whether XCom keeps this container, and what is not a reference in it is small. Only an outer tuple stays one."""
    if type(shaped) not in (dict, list, tuple) or is_ref(shaped):
        return True
    if (type(shaped) is tuple and depth) or (type(shaped) is dict and not all(map(xcom.is_safe_key, shaped))):
        return False
    if not all(_survives(member, depth + 1) for member in members(shaped)):
        return False
    if depth:
        return True
    spots = list(_find(shaped))
    rest = json.dumps(fill(shaped, lambda _: 0, refs_too=True))
    return len(rest) <= xcom.INLINE_BYTES + 100 * len(spots)


def shape_for_mapping(value: Any, *, spread: bool, transformed: bool) -> Any:
    """Each element travels as itself or has a slot of its own, so that an instance reads only its own."""
    if type(value) not in (list, tuple, dict) or is_ref(value):
        raise ConfigError(
            f"another task maps over its result, a single {'reference' if is_ref(value) else kinds.kind_of(value)}. "
            "Set chunk_rows=N to give each instance N rows, or return a list."
        )
    if type(value) is dict and not all(map(xcom.is_safe_key, value)):
        raise LossyValue("another task maps over this dict, and XCom would change its keys. Return list(d.items()).")
    return rebuilt(value, lambda item: shape_element(item, spread=spread, transformed=transformed))


def shape_element(item: Any, *, spread: bool = False, transformed: bool = False, rendered: bool = False) -> Any:
    """What Airflow itself looks into stays open: arguments that it spreads, and whatever `.map()` is given."""
    if is_ref(item) or (transformed and xcom.travels(item, limit=sys.maxsize)):
        return item
    if spread and type(item) is dict and all(map(xcom.is_safe_key, item)):
        return {name: shape_element(each, spread=name in SPREAD, rendered=True) for name, each in item.items()}
    if spread and type(item) in (list, tuple):
        return [shape_element(each, rendered=True) for each in item]
    if xcom.travels(item, rendered=rendered):
        return item
    shaped = shape(item, store=True)
    shaped = Slot(shaped, nested=True) if type(shaped) is tuple else shaped
    for slot in slots(shaped):
        slot.slim = True
    return shaped


def _find(shaped: Any) -> Iterator[Any]:
    if type(shaped) is Slot or is_ref(shaped):
        yield shaped
    elif type(shaped) in (dict, list, tuple):
        for member in members(shaped):
            yield from _find(member)


def slots(shaped: Any) -> list[Slot]:
    """The outermost slots."""
    return [spot for spot in _find(shaped) if type(spot) is Slot]


def refs(value: Any) -> list[Any]:
    return [spot for spot in _find(value) if type(spot) is not Slot]


def fill(shaped: Any, reference_for: Callable[[Any], Any], *, refs_too: bool = False) -> Any:
    if type(shaped) is Slot or (refs_too and is_ref(shaped)):
        return reference_for(shaped)
    if type(shaped) in (dict, list, tuple):
        return rebuilt(shaped, lambda member: fill(member, reference_for, refs_too=refs_too))
    return shaped
