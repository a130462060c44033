"""The tags for values of the user's own classes. Each is a kind, a space, and the name of the class."""

from collections.abc import Callable
from enum import Enum, EnumMeta, Flag
from functools import reduce
from importlib import import_module
from operator import or_
from typing import Any

from refpass.errors import LossyValue, brief
from refpass.values import classes, models, walk
from refpass.values.classes import Mode, Name, cached
from refpass.values.tagged_json.codecs import TAG
from refpass.values.type_names import type_name

# Tags that begin with this are new in format version 3.
NEW = "3:"
MODEL, ENUM, NAMED_TUPLE, PYDANTIC_TYPE = (NEW + kind for kind in ("model", "enum", "namedtuple", "pydantic"))
_EQUALS_ITS_VALUE = "="

Decode = Callable[[Any], Any]


def model_tag(name: str) -> str:
    """It stands beside the fields. Without a name, it marks a dict among the models of a file."""
    return f"{MODEL} {name}"


def enum_tag(member: Enum) -> str:
    """It says which member this is, so a column is quick to read, and members may be numbered anew."""
    equality = [_EQUALS_ITS_VALUE] if (member == member.value) is True else []
    return _tag(ENUM, type(member), (_label(member), *equality))


def _label(member: Enum) -> str:
    """Combined flags have the names of their parts, unless a bit has none."""
    if not isinstance(member, Flag):
        return f"{member.name or member.value}"
    parts = {name: each.value for name, each in type(member).__members__.items() if each.value and each in member}
    return "|".join(parts) if parts and reduce(or_, parts.values()) == member.value else str(member.value)


def named_tuple_tag(cls: Any) -> str:
    return _tag(NAMED_TUPLE, cls, cls._fields)


@cached
def _tag(kind: str, cls: type, details: tuple[str, ...]) -> str:
    return f"{kind} {classes.name_of(cls, filter(walk.is_named_tuple, cls.__mro__[1:]), details).text}"


def of_pydantic_type(value: Any) -> dict[str, Any] | None:
    """A field such as a URL, a path or an IP address, which Pydantic reads back from its JSON form."""
    if hasattr(value, "get_secret_value"):
        return None
    try:
        adapter = _adapter(type(value))
        data = adapter.dump_python(value, mode="json")
        again = adapter.validate_python(data)
    except (TypeError, ValueError, RuntimeError):
        return None
    is_exact = type(data) in (str, int) and type(again) is type(value) and again == value
    return {TAG: _tag(PYDANTIC_TYPE, type(value), ()), "value": data} if is_exact else None


@cached
def _adapter(cls: type) -> Any:
    return import_module("pydantic").TypeAdapter(cls)


def build(data: dict[str, Any], decode: Decode) -> Any:
    kind, _, text = data[TAG].partition(" ")
    if kind == MODEL:
        return _build_model(text, data, decode)
    builders = {ENUM: _build_enum, NAMED_TUPLE: _build_named_tuple, PYDANTIC_TYPE: _build_pydantic_type}
    return builders[kind](classes.parse(text), data["value"], decode)


def _build_model(text: str, data: dict[str, Any], decode: Decode) -> Any:
    keys = [key for key in data if key != TAG]
    cls = models.class_to_restore(text, keys)
    if cls is None:
        return {key: decode(data[key]) for key in keys if key != models.STATE}
    with classes.exactly():
        record = {key: decode(data[key]) for key in keys}
    return models.restore(cls, record, models.unset_among(keys, text))


def _build_enum(name: Name, data: Any, decode: Decode) -> Any:
    if classes.wanted().mode is Mode.PLAIN:
        return decode(data)
    cls = classes.find(name, lambda cls: isinstance(cls, EnumMeta), lambda _: True)
    if cls is None and _EQUALS_ITS_VALUE not in name.details[1:]:
        raise classes.not_imported(name)
    if cls is not None and name.details[0] in cls.__members__:
        return cls[name.details[0]]
    if cls is not None and issubclass(cls, Flag) and set(parts := name.details[0].split("|")) <= set(cls.__members__):
        return reduce(or_, map(cls.__getitem__, parts))
    with classes.exactly():
        value = decode(data)
    return value if cls is None else _member_with(cls, value)


def _member_with(cls: Any, value: Any) -> Enum:
    """An enum's `_missing_` may answer with any other member."""
    try:
        if (member := cls(value)).value == value:
            return member  # type: ignore[no-any-return]
    except ValueError:
        pass
    raise LossyValue(f"{cls.__name__} has no member with the stored value {brief(value)}. Add that member.")


def _named_tuple_class(name: Name) -> Any:
    """Without the class, a named tuple of the same name and fields is equal to the one that was stored."""

    def has_its_fields(cls: Any) -> bool:
        return walk.is_named_tuple(cls) and cls._fields == name.details

    if classes.wanted().mode is not Mode.PLAIN:
        if cls := classes.find(name, has_its_fields, has_its_fields):
            return cls
        classes.refuse_lost_subclass(name)
    return walk.named_tuple(name.short, name.details)


def _build_named_tuple(name: Name, data: list[Any], decode: Decode) -> Any:
    if len(data) != len(name.details):
        raise ValueError("not as many values as fields")
    return tuple.__new__(_named_tuple_class(name), decode(data))


def _build_pydantic_type(name: Name, data: Any, _: Decode) -> Any:
    if classes.wanted().mode is not Mode.EXACT:  # the model around it became a dict
        return data
    cls = classes.find(name, lambda cls: isinstance(cls, type), lambda _: False)
    if cls is None:
        raise classes.not_imported(name)
    try:
        return _adapter(cls).validate_python(data)
    except ValueError:
        raise LossyValue(f"a stored {type_name(cls)} is not valid here. Use one version of its library.") from None
