"""Cheap facts about a nested value, found one level of nesting at a time so that the loops run in C."""

from collections.abc import Iterator
from itertools import chain
from math import isfinite
from typing import Any, NamedTuple

MAX_DEPTH = 100
_JSON_TYPES = {dict, list, str, int, float, bool, type(None)}


class Tangled(Exception):
    """The value is too deep, or has a container at two depths and so may contain itself."""


class Level(NamedTuple):
    items: list[Any]
    types: set[type]

    def only(self, *wanted: type) -> list[Any]:
        if self.types.isdisjoint(wanted):
            return []
        return self.items if self.types.issubset(wanted) else [item for item in self.items if type(item) in wanted]


def levels(value: Any, *, distinct: bool = False) -> Iterator[Level]:
    """Yield everything at each depth of the dicts, lists and tuples in `value`.

    With `distinct`, a container that was met before is not entered again, so no value is Tangled.
    """
    level = Level([value], {type(value)})
    parents: list[Any] = []
    above: set[int] = set()
    for _ in range(MAX_DEPTH + 1):
        yield level
        dicts, sequences = level.only(dict), level.only(list, tuple)
        if not dicts and not sequences:
            return
        above.update(map(id, parents))
        parents = dicts + sequences
        if not above.isdisjoint(map(id, parents)):
            if not distinct:
                raise Tangled
            dicts, sequences = ([each for each in group if id(each) not in above] for group in (dicts, sequences))
        items: list[Any] = []
        for children in chain(map(dict.values, dicts), sequences):
            items += children
        level = Level(items, set(map(type, items)))
    if not distinct:
        raise Tangled


def is_plain(value: Any) -> bool:
    """Prove that JSON holds `value` exactly. Comparing after a round trip would pass subclasses."""
    try:
        return all(
            level.types <= _JSON_TYPES
            and set(map(type, chain.from_iterable(level.only(dict)))) <= {str}
            and (float not in level.types or isfinite(sum(filter(float.__instancecheck__, level.items))))
            for level in levels(value)
        )
    except Tangled:
        return False


def is_tree(value: Any) -> bool:
    try:
        return all(levels(value))
    except Tangled:
        return False
