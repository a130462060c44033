"""What an annotation asks for. This is the one place where annotations are taken apart."""

import collections.abc as abc
import enum
import typing
from dataclasses import dataclass, replace
from typing import Any

from refpass.errors import ConfigError
from refpass.filters.read import EVERYTHING, Read
from refpass.reference import Ref
from refpass.values import annotations, buffers, kinds, models, tables, walk


class Shape(enum.Enum):
    """The container that an annotation asks for. `Receiver` has one method for each."""

    REFERENCE = enum.auto()
    TABLE = enum.auto()
    LIST = enum.auto()
    ITERATOR = enum.auto()
    RECORD = enum.auto()  # a dict or a model
    BYTES = enum.auto()
    PATH = enum.auto()
    OTHER = enum.auto()


_SHAPES: dict[object, Shape] = {
    **dict.fromkeys([list, abc.Sequence, abc.MutableSequence, abc.Iterable, abc.Collection], Shape.LIST),
    **dict.fromkeys([abc.Iterator, abc.Generator, abc.AsyncIterator, abc.AsyncGenerator], Shape.ITERATOR),
    **dict.fromkeys([dict, abc.Mapping, abc.MutableMapping], Shape.RECORD),
    bytes: Shape.BYTES,
    Ref: Shape.REFERENCE,
}
_SHAPE_OF_TYPE = {"dict": Shape.RECORD, "bytes": Shape.BYTES, "file": Shape.PATH, "folder": Shape.PATH}


@dataclass(frozen=True)
class ArgumentSpec:
    hint: Any = Any  # the annotation without Annotated and Optional
    shape: Shape = Shape.OTHER
    read: Read = EVERYTHING
    is_optional: bool = True
    says_optional: bool = True  # unlike `is_optional`, this is False for a plain class such as `int`
    alternatives: tuple["ArgumentSpec", ...] = ()  # the other members of a union

    @property
    def origin(self) -> Any:
        """The class without its parameters, such as `list` for `list[dict]`."""
        return typing.get_origin(self.hint) or self.hint

    @property
    def table_type(self) -> str | None:
        return kinds.table_name(self.origin)

    @property
    def is_data(self) -> bool:
        return self.shape is not Shape.OTHER or self.origin is tuple

    @property
    def is_open(self) -> bool:
        """Whether the annotation says nothing that refpass can use."""
        return self.hint in (Any, object, annotations.Unknown) or isinstance(self.hint, typing.TypeVar)

    @property
    def is_reference(self) -> bool:
        return self.shape is Shape.REFERENCE

    @property
    def is_table(self) -> bool:
        return self.shape is Shape.TABLE

    @property
    def is_stream(self) -> bool:
        return self.shape is Shape.ITERATOR

    @property
    def is_async_stream(self) -> bool:
        return self.origin in (abc.AsyncIterator, abc.AsyncGenerator)

    @property
    def is_record(self) -> bool:
        return self.shape is Shape.RECORD

    @property
    def takes_rows(self) -> bool:
        return self.shape in (Shape.TABLE, Shape.LIST, Shape.ITERATOR)

    @property
    def is_list_of_scalars(self) -> bool:
        return self.shape is Shape.LIST and self.member().hint in (str, int, float, bool)

    @property
    def mentions_reference(self) -> bool:
        """Whether `refpass.Ref` is anywhere in the annotation, as in `list[Ref]`."""
        return any(_mentions_reference(option.hint) for option in (self, *self.alternatives))

    @property
    def mentions_refpass(self) -> bool:
        """Whether the annotation was written for refpass, since it has `Ref` or `Read` somewhere in it."""
        hints = [option.hint for option in (self, *self.alternatives)]
        return self.read is not EVERYTHING or self.mentions_reference or any(map(_mentions_read, hints))

    def is_met_by(self, value: object) -> bool:
        """Whether the value is an instance of the outermost class. Its elements are not looked at."""
        classes = [_class_to_test(option) for option in (self, *self.alternatives)]
        try:
            return any(isinstance(value, cls) for cls in classes)
        except TypeError:  # such as a Literal, or a protocol
            return True

    def member(self, key: object = 0) -> "ArgumentSpec":
        """What is wanted of one item of this container. Read options reach down to it."""
        arguments = () if self.is_table else typing.get_args(self.hint)
        if typing.is_typeddict(self.origin) or models.is_model(self.origin):
            hint = annotations.of_class(self.origin).get(str(key), Any)
        elif walk.is_named_tuple(self.origin):
            name = dict(enumerate(self.origin._fields)).get(key) if isinstance(key, int) else key
            hint = annotations.of_class(self.origin).get(str(name), Any)
        elif self.origin is tuple and ... not in arguments:
            hint = arguments[key] if type(key) is int and key < len(arguments) else Any
        else:
            hint = arguments[-1 if self.is_record else 0] if arguments else Any
        return parse(hint, self.read)

    def for_type(self, stored_type: str) -> "ArgumentSpec":
        """Of a union, the member that a value of this type already is, or else the first that takes data."""
        if not self.alternatives:
            return self
        shape = Shape.LIST if tables.is_list_type(stored_type) else _SHAPE_OF_TYPE.get(stored_type)
        options = (self, *self.alternatives)
        for option in options:
            if option.shape is shape or stored_type in (option.table_type, getattr(option.origin, "__name__", "")):
                return option
        return next(
            (option for option in options if option.shape not in (Shape.REFERENCE, Shape.OTHER, Shape.PATH)), self
        )

    def with_read(self, read: Read) -> "ArgumentSpec":
        return replace(self, read=read, alternatives=tuple(option.with_read(read) for option in self.alternatives))

    def as_optional(self) -> "ArgumentSpec":
        return replace(self, is_optional=True, says_optional=True)

    def as_rows(self) -> "ArgumentSpec":
        """A bare `list` as `list[dict]`, which joins the rows of several results."""
        is_bare_list = self.shape is Shape.LIST and self.member().is_open
        return replace(self, hint=list[dict[Any, Any]]) if is_bare_list else self


AS_STORED = ArgumentSpec()


def parse(hint: Any, read: Read = EVERYTHING) -> ArgumentSpec:
    hint = getattr(hint, "__value__", getattr(hint, "__supertype__", hint))  # a `type` alias, or a NewType
    if typing.get_origin(hint) is typing.Annotated:
        inner, *extras = typing.get_args(hint)
        reads = [extra for extra in extras if isinstance(extra, Read)]
        if any(extra is Read for extra in extras):
            raise ConfigError("the annotation has Read without its options. Write Read(columns=[...]), for example.")
        return parse(inner, reads[-1] if reads else read)
    if len(members := annotations.alternatives(hint)) > 1:
        options = [parse(member, read) for member in members if member is not type(None)]
        is_optional = len(options) < len(members) or any(option.is_open for option in options)
        if sum(models.is_model(option.origin) for option in options) > 1:  # `models.rebuild` chooses among them
            return ArgumentSpec(hint, Shape.RECORD, read, is_optional, is_optional)
        return replace(options[0], is_optional=is_optional, says_optional=is_optional, alternatives=tuple(options[1:]))
    shape = _shape_of(typing.get_origin(hint) or hint)
    spec = ArgumentSpec(hint, shape, read, is_optional=shape is Shape.OTHER)
    return replace(spec, says_optional=spec.is_open)


def _shape_of(origin: object) -> Shape:
    if isinstance(origin, type) and origin in _SHAPES:
        return _SHAPES[origin]
    if buffers.is_path_class(origin):
        return Shape.PATH
    if kinds.table_name(origin):
        return Shape.TABLE
    return Shape.RECORD if typing.is_typeddict(origin) or models.is_model(origin) else Shape.OTHER


def _class_to_test(spec: ArgumentSpec) -> Any:
    if spec.is_open or spec.is_reference:
        return object
    if spec.is_stream:
        return abc.Iterator
    if len(members := annotations.alternatives(spec.hint)) > 1:
        return tuple(typing.get_origin(member) or member for member in members)
    if typing.is_typeddict(spec.origin):
        return dict
    return (int, float) if spec.origin is float else spec.origin


def _mentions_read(hint: object) -> bool:
    return isinstance(hint, Read) or any(map(_mentions_read, typing.get_args(hint)))


def _mentions_reference(hint: object) -> bool:
    return hint is Ref or any(map(_mentions_reference, typing.get_args(hint)))
