"""Dataclasses, attrs and Pydantic models: stored as records, and rebuilt from the consumer's annotation."""

import dataclasses
import enum
import typing
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from itertools import starmap
from operator import attrgetter, itemgetter
from typing import Any

from refpass.errors import LossyValue, brief
from refpass.values import annotations, collector, walk
from refpass.values.type_names import type_name

_hints_of = lru_cache(maxsize=256)(annotations.of_class)


def is_model(cls: object) -> bool:
    markers = ("__dataclass_fields__", "__attrs_attrs__", "__pydantic_fields_set__")
    return isinstance(cls, type) and any(hasattr(cls, marker) for marker in markers)


def is_record(value: object) -> bool:
    """Whether this can be one row of a table: a dict or a model."""
    return isinstance(value, dict) or is_model(type(value))


def _is_pydantic(cls: type) -> bool:
    return hasattr(cls, "model_validate")


def _arguments(cls: Any) -> dict[str, str | None]:
    """For each field of a dataclass or an attrs class, its name in the constructor, if it has one."""
    if hasattr(cls, "__attrs_attrs__"):
        return {field.name: field.alias if field.init else None for field in cls.__attrs_attrs__}
    return {field.name: field.name if field.init else None for field in dataclasses.fields(cls)}


def field_values(model: Any) -> Iterable[Any]:
    """Quickly, for a walk that only looks at types. It may give attributes that are no fields."""
    state = getattr(model, "__dict__", None)
    return fields(model).values() if state is None else state.values()


def is_pydantic(model: object) -> bool:
    return _is_pydantic(type(model))


def fields(model: Any) -> dict[str, Any]:
    if _is_pydantic(type(model)):
        return dict(model)
    return {name: getattr(model, name) for name in _arguments(type(model)) if hasattr(model, name)}


def columns(rows: list[Any]) -> dict[str, list[Any]] | None:
    """The fields of models of one class, or None if they do not all have the same."""
    cls = type(rows[0])
    if _is_pydantic(cls) and (cls.__pydantic_root_model__ or any(map(attrgetter("__pydantic_extra__"), rows))):
        return None
    try:
        return {
            name: list(map(attrgetter(name), rows))
            for name in (cls.model_fields if _is_pydantic(cls) else _arguments(cls))
        }
    except AttributeError:
        return None


def survive_validation(rows: list[Any], fields: dict[str, list[Any]]) -> bool:
    """`check_round_trip` for all rows at once. Only a Pydantic model can change a field that holds no other model."""
    if not _is_pydantic(type(rows[0])):
        return True
    rebuilt = _validate_all(
        [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)], type(rows[0])
    )
    return rebuilt is not None and columns(rebuilt) == fields


def _validate_all(records: list[Any], cls: Any) -> list[Any] | None:
    try:
        validated: list[Any] = _list_adapter(cls).validate_python(records, by_name=True, strict=False)
    except (AttributeError, KeyError, TypeError, ValueError):  # one at a time, the error is explained
        return None
    return validated


@lru_cache(maxsize=64)
def _list_adapter(cls: Any) -> Any:
    return import_module("pydantic").TypeAdapter(list[cls])


def _build_all(records: list[Any], cls: Any) -> list[Any] | None:
    """Quickly, where building a model is only a call of its class. None if it is not, or if a record does not fit."""
    if not records or set(map(type, records)) != {dict}:
        return None
    if _is_pydantic(cls):
        return None if cls.__pydantic_root_model__ else _validate_all(records, cls)
    if not _only_sets_fields(cls):
        return None
    code = cls.__init__.__code__
    names = code.co_varnames[1 : code.co_argcount]
    try:
        if len(names) > 1 and set(map(len, records)) == {len(names)}:  # passing by position is twice as fast
            return list(starmap(cls, map(itemgetter(*names), records)))
        return [cls(**record) for record in records]
    except (KeyError, TypeError, ValueError):
        return None


def _only_sets_fields(cls: Any) -> bool:
    """Whether calling the class runs none of the user's code, and takes each field as it was stored."""
    if hasattr(cls, "__post_init__") or hasattr(cls, "__attrs_post_init__"):
        return False
    if any(field.converter for field in getattr(cls, "__attrs_attrs__", ())):
        return False
    source_file = getattr(getattr(cls.__init__, "__code__", None), "co_filename", "")
    if not source_file.startswith("<"):  # the constructor is not a generated one
        return False
    if any(name != alias for name, alias in _arguments(cls).items()):
        return False
    return not any(map(_names_model, _hints_of(cls).values()))


def simplify(value: Any, model: Any) -> Any:
    """A storable form of a field that only the model's annotations can bring back, such as a URL or a path."""
    if _is_pydantic(type(model)) and not hasattr(value, "get_secret_value"):
        try:
            return import_module("pydantic_core").to_jsonable_python(value)
        except ValueError:
            pass
    raise LossyValue(f"a {type_name(type(value))} in a model cannot be stored exactly. Give the field a plain type.")


def needs_round_trip(model: object, *, has_converted_fields: bool) -> bool:
    """A Pydantic validator may change any field. In other models, only nested models and enums are at risk."""
    return has_converted_fields or _is_pydantic(type(model))


def check_round_trip(model: object, record: dict[str, Any]) -> None:
    """Refuse a model that its record would not give back."""
    cls: Any = type(model)
    if _is_pydantic(cls):
        rebuilt = rebuild(record, cls)
        if repr(rebuilt) != repr(model) and fields(rebuilt) != fields(model):  # NaN is equal only in a repr
            raise LossyValue(
                f"validating the fields of a {cls.__name__} again changes them. Return .model_dump() instead."
            )
        return
    for name, stored in record.items():
        hint = _hints_of(cls).get(name, Any)
        try:
            is_kept = _alike(getattr(model, name), rebuild(stored, hint), as_dicts=not _names_model(hint))
        except LossyValue:
            is_kept = False
        if not is_kept:
            raise LossyValue(
                f"the annotation of {cls.__name__}.{name} would not rebuild its value. "
                "Name there just the class that it holds, and define that class at the top of a module."
            )


def _alike(before: Any, after: Any, *, as_dicts: bool) -> bool:
    """Whether each model and enum is of its class again. With `as_dicts`, a model may be its record."""
    if is_model(type(before)):
        return type(after) is type(before) or as_dicts
    if isinstance(before, enum.Enum | set | frozenset):
        return type(after) is type(before) and bool(after == before)
    if isinstance(before, dict):
        before, after = list(before.items()), list(after.items())
    pairs = zip(before, after, strict=True) if type(before) in (list, tuple) else ()
    return all(_alike(one, other, as_dicts=as_dicts) for one, other in pairs)


def rebuild(value: Any, hint: Any) -> Any:
    """Build the models that `hint` names, at any depth of `value`. Everything else stays as it is."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return rebuild(value, arguments[0])
    if value is None or not _names_model(hint):
        return value
    if len(options := annotations.alternatives(hint)) > 1:
        return _rebuild_one_of(value, options)
    if origin is typing.Literal:
        return next((member for member in arguments if getattr(member, "value", member) == value), value)
    if is_model(cls := origin or hint):
        return value if isinstance(value, cls) else _build(value, cls)
    if walk.is_named_tuple(hint):
        return _build_named_tuple(value, hint)
    if isinstance(hint, enum.EnumMeta):
        with suppress(ValueError):
            return hint(value)
        return value
    if typing.is_typeddict(hint) and type(value) is dict:
        known = _hints_of(hint)
        return {key: rebuild(item, known.get(key, Any)) for key, item in value.items()}
    return _rebuild_members(value, origin, arguments) if arguments else value


def _rebuild_members(value: Any, origin: Any, arguments: tuple[Any, ...]) -> Any:
    if isinstance(value, Mapping) and len(arguments) == 2:
        pairs = {rebuild(key, arguments[0]): rebuild(item, arguments[1]) for key, item in value.items()}
        if isinstance(value, defaultdict):
            return defaultdict(value.default_factory, pairs)
        return type(value)(pairs) if isinstance(value, OrderedDict) else pairs
    names_each_member = origin is tuple and ... not in arguments
    if names_each_member and type(value) is tuple and len(value) == len(arguments):
        return tuple(map(rebuild, value, arguments))
    if type(value) is list and is_model(arguments[0]):
        with collector.paused():
            if (built := _build_all(value, arguments[0])) is not None:
                return built
    if type(value) in (list, tuple, set, frozenset, deque):
        return walk.with_members(value, (rebuild(item, arguments[0]) for item in value))
    return value


def _names_model(hint: Any) -> bool:
    if _is_rebuilt_class(hint) or is_model(typing.get_origin(hint)):
        return True
    if isinstance(hint, enum.Enum):  # in a Literal
        return True
    if typing.is_typeddict(hint):
        return any(map(_is_rebuilt_directly, _hints_of(hint).values()))
    return any(map(_names_model, typing.get_args(hint)))


def _is_rebuilt_directly(hint: Any) -> bool:
    """Like `_names_model`, without entering a TypedDict, which may name itself."""
    return _is_rebuilt_class(hint) or any(map(_is_rebuilt_directly, typing.get_args(hint)))


def _is_rebuilt_class(hint: Any) -> bool:
    return is_model(hint) or isinstance(hint, enum.EnumMeta) or walk.is_named_tuple(hint)


def _build_named_tuple(value: Any, cls: Any) -> Any:
    """From a named tuple with the same fields, a row of that length, or a record with those keys."""
    if isinstance(value, dict) and value.keys() == set(cls._fields):
        value = tuple(value[name] for name in cls._fields)
    if not isinstance(value, tuple) or len(value) != len(cls._fields):
        return value
    if getattr(value, "_fields", cls._fields) != cls._fields:
        return value
    known = _hints_of(cls)
    return cls._make(rebuild(item, known.get(name, Any)) for name, item in zip(cls._fields, value, strict=True))


def _rebuild_one_of(value: Any, options: Iterable[Any]) -> Any:
    """A record does not say which member of a union it was, so exactly one model must fit."""
    plain = [option for option in options if not _names_model(option)]
    if any(type(value) is (typing.get_origin(option) or option) for option in plain):
        return value
    built, refusal = [], None
    for option in filter(_names_model, options):
        try:
            built.append(rebuild(value, option))
        except LossyValue as error:
            refusal = error
    changed = [each for each in built if each is not value]
    whole = [each for each in changed if not is_model(type(each)) or fields(each).keys() == value.keys()] or changed
    if len(whole) > 1:
        raise LossyValue("a record fits several models of the annotation. Give each model a field of its own.")
    if refusal and not built:
        raise refusal
    return whole[0] if whole else value


def _build(record: Any, cls: Any) -> Any:
    try:
        if _is_pydantic(cls):
            return cls.model_validate(
                record["root"] if cls.__pydantic_root_model__ else record, by_name=True, strict=False
            )
        names, known = _arguments(cls), _hints_of(cls)
        if extra := record.keys() - names.keys():
            raise TypeError(f"it has no field {brief(min(extra, key=str))}")
        values = {name: rebuild(item, known.get(name, Any)) for name, item in record.items()}
        model = cls(**{alias: item for name, item in values.items() if (alias := names[name])})
        for name, item in values.items():  # converters and __post_init__ already ran in the producer
            object.__setattr__(model, name, item)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise LossyValue(
            f"a {type_name(type(record))} does not fit {cls.__name__} ({_reason(error)}). "
            "Change the model, or annotate the argument with dict."
        ) from None
    return model


def _reason(error: Any) -> str:
    """Pydantic's own message quotes the data, which does not belong in a log."""
    if hasattr(error, "error_count"):
        return "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:3])
    return str(error)
