"""The one way to walk a nested value.

One rule holds for every walk: a value that contains itself, is nested more than MAX_DEPTH levels deep, or repeats its
members beyond all measure, is a LossyValue. `Walker` goes depth first and can build a new value.
`levels` only looks, and is much faster.
"""

from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain
from math import isfinite
from typing import Any, NamedTuple, TypeVar

from refpass.errors import LossyValue, brief
from refpass.values.models import Opened, held_values, is_model

MAX_DEPTH = 100
CONTAINERS = (dict, list, tuple)
_WALKED = frozenset({*CONTAINERS, OrderedDict, defaultdict, deque, Opened})
JSON_SCALARS: frozenset[type] = frozenset({str, int, float, bool, type(None)})
JSON_TYPES = JSON_SCALARS | {dict, list}
_STEPS_SHOWN = 8
# A container that occurs twice is stored twice. A value may have this many more members than it has in memory.
_MAX_REPEATED = 10**9
# Only a value that is this deep, or has this many containers at one depth, is searched for repeats.
_DEEP, _WIDE = 10, 100_000
_Result = TypeVar("_Result")


def is_container(cls: type) -> bool:
    """Whether a walk enters values of this class. It can build each of them again with other members."""
    return cls in _WALKED or is_named_tuple(cls)


def is_named_tuple(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields") and hasattr(cls, "_make")


@lru_cache(maxsize=256)
def named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    """A class of this name and these fields. It can be pickled, as the arguments of a virtualenv task are."""
    cls = namedtuple(name, fields, rename=True)  # type: ignore[misc]
    setattr(cls, "__reduce__", lambda self: (_Maker(cls), tuple(self)))  # noqa: B010
    return cls


def is_stand_in(cls: type) -> bool:
    return cls.__module__ == __name__


class _Maker:
    """Stands for a named tuple's class in a pickle, where it becomes a call that needs no refpass."""

    def __init__(self, cls: Any) -> None:
        self._cls = cls

    def __call__(self, *members: Iterable[Any]) -> Any:
        return self._cls(*members)

    def __reduce__(self) -> tuple[Any, ...]:
        return namedtuple, (self._cls.__name__, self._cls._fields)


class Walker:
    """Visits the members of containers, and puts the position in front of any LossyValue that a visit raises."""

    def __init__(self) -> None:
        self._entered: set[int] = set()
        self._failed_at: list[object] = []
        self._unchecked_root: object = None

    def visit(
        self, owner: object, members: Iterable[tuple[object, Any]], visit: Callable[[Any], _Result]
    ) -> list[_Result]:
        """Call `visit` on each member of `owner`. `members` pairs each with its key or position."""
        if id(owner) in self._entered:
            raise LossyValue("the value contains itself. Remove the cycle.")
        if len(self._entered) >= MAX_DEPTH:
            raise LossyValue(f"the value is nested more than {MAX_DEPTH} levels deep. Flatten it.")
        if not self._entered:
            self._unchecked_root = owner
        elif len(self._entered) == _DEEP and self._unchecked_root is not None:
            refuse_repeats(self._unchecked_root)
            self._unchecked_root = None
        self._entered.add(id(owner))
        results = []
        step = None
        try:
            for step, member in members:  # noqa: B007
                results.append(visit(member))
        except LossyValue as error:
            self._failed_at.append(step)
            if len(self._entered) > 1:
                raise
            position = "".join(f"[{brief(each, 40)}]" for each in self._failed_at[::-1][:_STEPS_SHOWN])
            raise LossyValue(f"at {position}, {error}") from None
        finally:
            self._entered.remove(id(owner))
        return results

    def rebuild(self, container: Any, visit: Callable[[Any], Any]) -> Any:
        """A container of the same type and keys, with what `visit` gives for each member."""
        return with_members(container, self.visit(container, items(container), visit))


def items(container: Any) -> Iterable[tuple[Any, Any]]:
    """Each member with its key or position."""
    return container.items() if isinstance(container, dict) else enumerate(container)


def members(container: Any) -> Iterable[Any]:
    return container.values() if isinstance(container, dict) else iter(container)


def with_members(container: Any, new_members: Iterable[Any]) -> Any:
    """A container of the same type and keys, with other members."""
    cls = type(container)
    if isinstance(container, dict):
        pairs = zip(container, new_members, strict=True)
        if isinstance(container, Opened):
            return Opened(pairs, container.name, is_pydantic=container.is_pydantic)
        return cls(container.default_factory, pairs) if isinstance(container, defaultdict) else cls(pairs)
    if isinstance(container, deque):
        return cls(new_members, container.maxlen)
    return tuple.__new__(cls, new_members) if is_named_tuple(cls) else cls(new_members)


def replace(value: Any, is_target: Callable[[Any], bool], change: Callable[[Any], Any]) -> Any:
    """A copy of the value in which each target is changed. The walk does not enter a target."""
    walker = Walker()

    def visit(item: Any) -> Any:
        if is_target(item):
            return change(item)
        return walker.rebuild(item, visit) if is_container(type(item)) else item

    return visit(value)


def find(value: Any, is_target: Callable[[Any], bool]) -> list[Any]:
    """The targets in a value, in order."""
    found: list[Any] = []
    replace(value, is_target, found.append)
    return found


def leaves_if_all(value: Any, is_wanted: Callable[[Any], bool]) -> list[Any]:
    """All that is no container in a value, if each of these is wanted. The search ends at the first that is not."""
    found = []
    for level in levels(value, strict=False):
        for item in level.items:
            if not is_container(type(item)):
                if not is_wanted(item):
                    return []
                found.append(item)
    return found


Opener = Callable[[type], Callable[[Any], Iterable[Any]] | None]


class Level(NamedTuple):
    """Everything at one depth of a value."""

    items: list[Any]
    types: set[type]

    def only(self, *wanted: type) -> list[Any]:
        if self.types.isdisjoint(wanted):
            return []
        return self.items if self.types.issubset(wanted) else [item for item in self.items if type(item) in wanted]


def levels(value: Any, *, strict: bool = True, opener: Opener | None = None) -> Iterator[Level]:
    """Yield one level of nesting at a time, so that the loops run in C.

    Without `strict`, the walk stops where the rule is broken. That is for values that refpass only hands on.
    With `opener`, it also enters the values for whose class that gives a function.
    """
    level = Level([value], {type(value)})
    parents: list[Any] = []
    entered: set[int] = set()
    is_checked = may_repeat = False
    for depth in range(MAX_DEPTH + 1):
        yield level
        containers = set(filter(is_container, level.types))
        mappings = {cls for cls in containers if issubclass(cls, dict)}
        dicts, sequences = level.only(*mappings), level.only(*containers - mappings)
        openers = {cls: found for cls in level.types - containers if opener and (found := opener(cls))}
        others = level.only(*openers)
        if not dicts and not sequences and not others:
            return
        entered.update(map(id, parents))
        parents = dicts + sequences + others
        if depth > 1 and not may_repeat and len(parents) > _WIDE and len(set(map(id, parents[:1000]))) < 500:
            refuse_repeats(value)
            may_repeat = True
        if not is_checked and not entered.isdisjoint(map(id, parents)):  # a cycle, or one list used twice
            if strict:
                check(value)
                is_checked = True
            else:
                dicts = [each for each in dicts if id(each) not in entered]
                sequences = [each for each in sequences if id(each) not in entered]
                others = [each for each in others if id(each) not in entered]
        children: list[Any] = []
        for group in chain(map(dict.values, dicts), sequences, (openers[type(each)](each) for each in others)):
            children += group
        level = Level(children, set(map(type, children)))
    if strict:
        check(value)


def check(value: Any) -> None:
    """Raise LossyValue if the value contains itself or is too deep."""
    find(value, lambda item: False)


def refuse_repeats(value: Any) -> None:
    """Fifty lines of `x = [x, x]` take no memory, and no walk over them would end."""
    sizes: dict[int, int] = {}
    in_memory = 0

    def size(item: Any, depth: int) -> int:
        nonlocal in_memory
        if id(item) not in sizes and depth <= MAX_DEPTH:
            is_collection = isinstance(item, dict | list | tuple | set | frozenset | deque)
            inner = list(members(item) if is_collection else held_values(item) if is_model(type(item)) else ())
            in_memory += len(inner)
            sizes[id(item)] = 0  # a cycle is another walk's to refuse
            sizes[id(item)] = len(inner) + sum(size(m, depth + 1) for m in inner if type(m) not in JSON_SCALARS)
        return sizes.get(id(item), 0)

    if size(value, 0) > in_memory + _MAX_REPEATED:
        raise LossyValue(
            f"the value holds the same lists or dicts so often that it would be stored with over {_MAX_REPEATED:,} "
            "members. Return each of them once, and refer to it by a key."
        )


def is_plain_json(value: Any) -> bool:
    """Whether JSON holds the value exactly. Comparing after a round trip would let subclasses pass."""
    for level in levels(value):
        if not level.types <= JSON_TYPES:
            return False
        key_types = set(map(type, chain.from_iterable(level.only(dict))))
        if not key_types <= {str}:
            return False
        if not has_finite_floats(level):
            return False
    return True


def has_finite_floats(level: Level) -> bool:
    """JSON has no NaN or infinity, and either of them makes the sum so."""
    return float not in level.types or isfinite(sum(filter(float.__instancecheck__, level.items)))
