"""Plain data as the models, enums and named tuples that an annotation names. What is one already stays as it is."""

import dataclasses
import enum
import typing
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from importlib import import_module
from itertools import starmap
from operator import itemgetter
from typing import Any

from refpass.errors import LossyValue, brief
from refpass.values import annotations, collector, walk
from refpass.values.models import fields, is_model, is_pydantic
from refpass.values.type_names import type_name

_hints_of = lru_cache(maxsize=256)(annotations.of_class)
_may_be_built_already = ContextVar("refpass_may_be_built_already", default=False)


@contextmanager
def records_of(*, an_early_release: bool) -> Iterator[None]:
    """Before 0.3, a model was stored as a plain record. Its converters and `__post_init__` must not count twice."""
    token = _may_be_built_already.set(an_early_release)
    try:
        yield
    finally:
        _may_be_built_already.reset(token)


def classes_in(hint: Any) -> list[type]:
    """The models, enums and named tuples that an annotation names, also through their own annotations."""
    classes = (type(each) if isinstance(each, enum.Enum) else each for each in hints_in(hint))
    return list(dict.fromkeys(filter(_is_rebuilt_class, classes)))


def hints_in(hint: Any, *, through_models: bool = True) -> list[Any]:
    """The annotation and all that is inside it, also in the annotations of the classes that it names."""
    found, entered = [hint], set()
    for each in found:
        found += [*typing.get_args(each), *filter(None, [typing.get_origin(each)])]
        has_fields = walk.is_named_tuple(each) or annotations.is_typed_dict(each) or (through_models and is_model(each))
        if has_fields and each not in entered:
            entered.add(each)
            found += [_generic_origin(each), *_field_hints(each)]
    return found


def _field_hints(cls: Any) -> Iterable[Any]:
    if is_pydantic(cls):
        return [each for field in cls.model_fields.values() for each in (field.annotation, *field.metadata)]
    return _hints_of(cls).values()


def _generic_origin(cls: Any) -> Any:
    """Pydantic makes a subclass for `Page[Order]`, and a plain `Page` meets that annotation too."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


def _arguments(cls: Any) -> dict[str, str | None]:
    """For each field of a dataclass or an attrs class, its name in the constructor, if it has one."""
    if hasattr(cls, "__attrs_attrs__"):
        return {field.name: field.alias if field.init else None for field in cls.__attrs_attrs__}
    return {field.name: field.name if field.init else None for field in dataclasses.fields(cls)}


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
    if is_pydantic(cls):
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
        if isinstance(value, _generic_origin(cls)):
            return value
        return _build(fields(value) if is_model(type(value)) else value, cls)
    if walk.is_named_tuple(hint):
        return _build_named_tuple(value, hint)
    if isinstance(hint, enum.EnumMeta):
        return _build_enum(value, hint)
    if annotations.is_typed_dict(hint) and type(value) is dict:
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
        if all(issubclass(cls, _generic_origin(arguments[0])) for cls in set(map(type, value))):
            return value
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
    if annotations.is_typed_dict(hint):
        return any(map(_is_rebuilt_directly, _hints_of(hint).values()))
    return any(map(_names_model, typing.get_args(hint)))


def _is_rebuilt_directly(hint: Any) -> bool:
    """Like `_names_model`, without entering a TypedDict, which may name itself."""
    return _is_rebuilt_class(hint) or any(map(_is_rebuilt_directly, typing.get_args(hint)))


def _is_rebuilt_class(hint: Any) -> bool:
    return is_model(hint) or isinstance(hint, enum.EnumMeta) or walk.is_named_tuple(hint)


def _build_enum(value: Any, cls: Any) -> Any:
    """A member of another enum counts by its name, since the same number may mean the opposite."""
    if isinstance(value, enum.Enum):
        return value if isinstance(value, cls) else cls.__members__.get(value.name, value)
    with suppress(ValueError):
        return cls(value)
    return value


def _build_named_tuple(value: Any, cls: Any) -> Any:
    """From a named tuple with the same fields, a row of that length, or a record with those keys."""
    if isinstance(value, dict) and value.keys() == set(cls._fields):
        value = tuple(value[name] for name in cls._fields)
    if not isinstance(value, tuple) or len(value) != len(cls._fields):
        return value
    if getattr(value, "_fields", cls._fields) != cls._fields:
        return value
    known = _hints_of(cls)
    members = [rebuild(item, known.get(name, Any)) for name, item in zip(cls._fields, value, strict=True)]
    return tuple.__new__(type(value) if isinstance(value, cls) else cls, members)


def _rebuild_one_of(value: Any, options: Iterable[Any]) -> Any:
    """A record does not say which member of a union it was, so exactly one model must fit."""
    plain = [option for option in options if not _names_model(option)]
    if any(type(value) is (typing.get_origin(option) or option) for option in plain):
        return value
    if isinstance(value, tuple(_generic_origin(option) for option in options if _is_rebuilt_class(option))):
        return value
    built, refusal = [], None
    for option in filter(_names_model, options):
        try:
            built.append(rebuild(value, option))
        except LossyValue as error:
            refusal = error
    changed = [each for each in built if each is not value]
    record = fields(value) if is_model(type(value)) else value
    whole = [each for each in changed if not is_model(type(each)) or fields(each).keys() == record.keys()] or changed
    if len(whole) > 1:
        raise LossyValue("a record fits several models of the annotation. Give each model a field of its own.")
    if refusal and not built:
        raise refusal
    return whole[0] if whole else value


def _build(record: Any, cls: Any) -> Any:
    try:
        if is_pydantic(cls):
            return cls.model_validate(
                record["root"] if cls.__pydantic_root_model__ else record, by_name=True, strict=False
            )
        names, known = _arguments(cls), _hints_of(cls)
        if extra := record.keys() - names.keys():
            raise TypeError(f"it has no field {brief(min(extra, key=str))}")
        values = {name: rebuild(item, known.get(name, Any)) for name, item in record.items()}
        model = cls(**{alias: item for name, item in values.items() if (alias := names[name])})
        for name, item in values.items():
            if not names[name] or _may_be_built_already.get():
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
