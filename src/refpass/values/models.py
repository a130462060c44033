"""Dataclasses, attrs classes and Pydantic models, taken apart and put together again without running their code.

A model is stored as the record of its fields, the name of its class, and whatever other attributes it has.
"""

import copy
import dataclasses
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import repeat
from operator import attrgetter, itemgetter
from types import MemberDescriptorType
from typing import Any, NamedTuple

from refpass.errors import ConfigError, LossyValue, brief
from refpass.values import classes
from refpass.values.classes import Mode, cached

# The key of a record under which its model's other attributes are kept.
STATE = "$refpass.state"
_GIVEN, _EXTRA, _PRIVATE = "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__"
_NOT_STATE = frozenset({_GIVEN, "__orig_class__"})
_CACHED_HASH = "_attrs_cached_hash"  # hashes differ between processes

Record = dict[str, Any]


def is_model(cls: object) -> bool:
    markers = ("__dataclass_fields__", "__attrs_attrs__", _GIVEN)
    return isinstance(cls, type) and any(hasattr(cls, marker) for marker in markers)


def is_record(value: object) -> bool:
    """Whether this can be one row of a table: a dict or a model."""
    return isinstance(value, dict) or is_model(type(value))


def is_list_of_records(value: object) -> bool:
    """An empty list is one too."""
    return type(value) is list and all(map(is_record, value))


def is_list_of_rows(value: object) -> bool:
    """Records, a query's tuples, or none of either. A list of names or ids is no table."""
    return type(value) is list and all(is_record(row) or isinstance(row, tuple) for row in value)


def is_pydantic(cls: type) -> bool:
    return hasattr(cls, _GIVEN)


class _Attributes(NamedTuple):
    """Where the objects of one class keep their state."""

    fields: tuple[str, ...]
    slots: dict[str, Any]
    computed: frozenset[str]  # fields behind a property, whose setter must not run again
    allows_extra: bool

    @property
    def own_slots(self) -> set[str]:
        """Without those in which Pydantic keeps its books."""
        return self.slots.keys() - {_GIVEN, _EXTRA, _PRIVATE}


@cached
def _attributes(cls: Any) -> _Attributes:
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    slots = {name: member for name, member in members.items() if type(member) is MemberDescriptorType}
    names = tuple(_declared(cls))
    computed = frozenset(name for name in names if name not in slots and hasattr(members.get(name), "__set__"))
    if is_pydantic(cls):  # its own descriptors only warn of deprecated fields
        return _Attributes(names, slots, frozenset(), cls.model_config.get("extra") == "allow")
    return _Attributes(names, slots, computed, allows_extra=False)


def _declared(cls: Any) -> dict[str, Any]:
    if is_pydantic(cls):
        return dict(cls.model_fields)
    return {field.name: field for field in getattr(cls, "__attrs_attrs__", None) or dataclasses.fields(cls)}


def fields(model: Any) -> Record:
    names, _, _, allows_extra = _attributes(type(model))
    if is_pydantic(type(model)):
        held = vars(model)
        return {name: held[name] for name in names if name in held} | ((allows_extra and model.model_extra) or {})
    return {name: getattr(model, name) for name in names if hasattr(model, name)}


def with_fields(model: Any, values: Record) -> Any:
    """A copy, for which none of the class's code runs again."""
    changed = copy.copy(model)
    for name, value in values.items():
        object.__setattr__(changed, name, value)
    return changed


def as_dict(record: Any) -> dict[Any, Any]:
    return record if isinstance(record, dict) else fields(record)


def as_record(model: Any) -> Record:
    """Its fields, and under STATE any other attributes that it has."""
    state = state_of(model)
    return fields(model) | ({STATE: state} if state else {})


def state_of(model: Any) -> Record:
    """Its attributes beside its fields."""
    attributes, held = _attributes(type(model)), _held(model)
    if held.get(_PRIVATE) is None:
        held.pop(_PRIVATE, None)
    if attributes.allows_extra or not held.get(_EXTRA):
        held.pop(_EXTRA, None)
    return {
        name: None if name == _CACHED_HASH else value
        for name, value in held.items()
        if name not in _NOT_STATE and (name not in attributes.fields or name in attributes.computed)
    }


def _held(model: Any) -> Record:
    held = dict(getattr(model, "__dict__", ()))
    for name, slot in _attributes(type(model)).slots.items():
        with suppress(AttributeError):
            held[name] = slot.__get__(model)
    return held


def held_values(model: Any) -> Iterable[Any]:
    """Quickly, for a walk that only looks at types."""
    cls = type(model)
    if not _attributes(cls).slots or (is_pydantic(cls) and not (model.__pydantic_private__ or model.model_extra)):
        return getattr(model, "__dict__", {}).values()
    return _held(model).values()


def name_of(model: Any) -> str:
    """Its class, with a bit for each field of a Pydantic model that was not given."""
    cls = type(model)
    if not is_pydantic(cls):
        return _name(cls, 0)
    given = model.model_fields_set
    return _name(cls, sum(1 << number for number, name in enumerate(fields(model)) if name not in given))


@cached
def _name(cls: type, unset: int) -> str:
    try:
        object.__new__(cls)
    except TypeError:
        raise LossyValue(
            f"a {cls.__name__} is a model and also a built-in type, so its fields are not all of it. "
            "Teach refpass its class with refpass.register, or convert it to a dict."
        ) from None
    bases = [base for base in cls.__mro__[1:] if is_model(base) and not base.__module__.startswith("pydantic.")]
    return classes.name_of(cls, bases, [f"{unset:x}"] if unset else []).text


def columns(rows: list[Any]) -> dict[str, list[Any]] | None:
    """The fields of models of one class. None if any lacks a field, or has more than its fields."""
    cls = type(rows[0])
    attributes = _attributes(cls)
    names, own_slots = attributes.fields, attributes.own_slots
    if attributes.computed or not own_slots.issubset(names):
        return None
    try:
        if hasattr(rows[0], "__dict__") and set(map(len, map(vars, rows))) != {len(names) - len(own_slots)}:
            return None
        if is_pydantic(cls) and (any(map(attrgetter(_EXTRA), rows)) or cls.__private_attributes__):
            return None
        if not own_slots:
            held = list(map(vars, rows))
            return {name: list(map(itemgetter(name), held)) for name in names}
        return {name: list(map(attrgetter(name), rows)) for name in names}
    except (AttributeError, KeyError):
        return None


def names_of(rows: list[Any]) -> list[str]:
    """`name_of` for each of the rows that `columns` takes."""
    if not is_pydantic(type(rows[0])):
        return [name_of(rows[0])] * len(rows)
    given = list(map(attrgetter(_GIVEN), rows))
    if given.count(given[0]) == len(given):
        return [name_of(rows[0])] * len(rows)
    frozen = list(map(frozenset, given))
    names = {each: name_of(row) for each, row in dict(zip(frozen, rows, strict=True)).items()}
    return list(map(names.__getitem__, frozen))


class Opened(dict[str, Any]):
    """The record of a model that holds tables or files, while those are replaced by references."""

    def __init__(self, record: Any, name: str, *, is_pydantic: bool) -> None:
        super().__init__(record)
        self.name, self.is_pydantic = name, is_pydantic


def opened(model: Any) -> Opened:
    return Opened(as_record(model), name_of(model), is_pydantic=is_pydantic(type(model)))


def class_to_restore(text: str, keys: Iterable[str] | None = None) -> Any:
    """The class that a stored record becomes for the present reader, or None if it stays a dict."""
    mode, name = classes.wanted().mode, classes.parse(text)
    if mode is Mode.PLAIN or not text:
        return None

    def has_the_same_fields(cls: type) -> bool:
        return keys is None or set(keys) - {STATE} == set(_attributes(cls).fields)

    cls = classes.find(name, is_model, has_the_same_fields, only_annotated=mode is Mode.ANNOTATED)
    if cls is None and mode is Mode.EXACT:
        raise classes.not_imported(name)
    if cls is None:
        classes.refuse_lost_subclass(name)
    return cls


def unset_among(keys: Iterable[str], text: str) -> set[str]:
    """Which of a stored record's keys, in their stored order, its Pydantic model was not given."""
    bits = int(next(iter(classes.parse(text).details), "0"), 16)
    return {key for number, key in enumerate(keys) if bits >> number & 1} if bits else set()


def restore(cls: Any, record: Record, unset: set[str]) -> Any:
    attributes = _attributes(cls)
    held = {name: value for name, value in record.items() if name in attributes.fields}
    extra = {name: value for name, value in record.items() if name not in held and name != STATE}
    if extra and not attributes.allows_extra:
        raise _changed(cls, f"it has no field {brief(min(extra))}")
    if is_pydantic(cls):
        kept = extra if attributes.allows_extra else None
        held |= _own_to(cls, {_GIVEN: {*held, *(kept or ())} - unset, _EXTRA: kept, _PRIVATE: None})
    for name in attributes.fields:
        if name not in held:
            held |= _default(cls, name)
    held = {name: value for name, value in held.items() if name not in attributes.computed} | record.get(STATE, {})

    model = object.__new__(cls)
    for name, value in held.items():
        if name in attributes.slots:
            attributes.slots[name].__set__(model, value)
        elif hasattr(model, "__dict__"):
            vars(model)[name] = value
        else:
            raise _changed(cls, f"it has no attribute {brief(name)}")
    return model


def _own_to(cls: type, bookkeeping: Record) -> Record:
    """A Pydantic root model has only some of these slots."""
    return {name: value for name, value in bookkeeping.items() if name in _attributes(cls).slots}


def _default(cls: Any, name: str) -> Record:
    """For a field that the class has gained since. One outside the constructor may be absent."""
    field = _declared(cls)[name]
    if is_pydantic(cls):
        makers = [] if field.is_required() else [lambda: field.get_default(call_default_factory=True)]
    elif field.init:
        factories = [getattr(field, "default_factory", dataclasses.MISSING), getattr(field.default, "factory", None)]
        has_default = field.default is not dataclasses.MISSING and repr(field.default) != "NOTHING"  # that of attrs
        makers = [*filter(callable, factories), *([lambda: field.default] if has_default else [])]
    else:
        return {}
    with suppress(IndexError, TypeError, ValueError):  # there is none, or it depends on other fields
        return {name: makers[0]()}
    raise _changed(cls, f"the field {name!r} is missing")


def _changed(cls: type, reason: str) -> LossyValue:
    return LossyValue(
        f"a stored record does not fit {cls.__name__} ({reason}). Change the model, or annotate the argument with dict."
    )


def restore_all(cls: Any, records: Sequence[Record], text: str) -> list[Any]:
    """`restore` for the records of one file. Where they have just the fields of the class, the loops run in C."""
    names, slots, computed, allows_extra = _attributes(cls)
    own_slots = _attributes(cls).own_slots
    if computed or own_slots not in (set(), set(names)) or not all(map(names.__eq__, map(tuple, records))):
        return [restore(cls, record, unset_among(record, text)) for record in records]

    models = list(map(object.__new__, repeat(cls, len(records))))
    values: dict[str, Iterable[Any]] = {name: map(itemgetter(name), records) for name in own_slots}
    if is_pydantic(cls):
        given = set(names) - unset_among(names, text)
        extra: Iterable[Any] = map(dict.copy, repeat({})) if allows_extra else repeat(None)
        values |= _own_to(cls, {_GIVEN: map(set.copy, repeat(given)), _EXTRA: extra, _PRIVATE: repeat(None)})
    if names and not own_slots:
        deque(map(object.__setattr__, models, repeat("__dict__"), records), 0)
    for name, each in values.items():
        deque(map(slots[name].__set__, models, each), 0)
    return models


def refuse_partial(selected: Collection[Any], stored: Collection[Any], annotated: Iterable[type]) -> None:
    """A stored field that is left out would get its default, which looks like data."""
    for cls in filter(is_model, classes.with_subclasses(annotated)):
        names = _attributes(cls).fields
        left_out = [name for name in names if name in stored and name not in selected]
        if left_out and all(name in names for name in selected):
            raise ConfigError(
                f"`columns` leaves out the field {left_out[0]!r} of {cls.__name__}. Add it, or annotate the argument "
                "with dict or with a class that has only those columns."
            )
