"""What an annotation asks for. This is the one place where annotations are unwrapped."""

import collections.abc as abc
import typing
from typing import Any, NamedTuple

from refpass.reference import Ref
from refpass.values import hints, kinds, models
from refpass.values.selection import EVERYTHING, Read

REF, TABLE, LIST, ITERATOR, RECORD, BYTES, OTHER = "ref", "table", "list", "iterator", "record", "bytes", "other"
_SHAPES: dict[Any, str] = {
    **dict.fromkeys([list, abc.Sequence, abc.MutableSequence, abc.Iterable, abc.Collection], LIST),
    **dict.fromkeys([abc.Iterator, abc.Generator, abc.AsyncIterator, abc.AsyncGenerator], ITERATOR),
    **dict.fromkeys([dict, abc.Mapping, abc.MutableMapping], RECORD),
    bytes: BYTES,
}


class Want(NamedTuple):
    """`hint` is the annotation without Annotated and Optional. `kind` is that of a table."""

    hint: Any = Any
    shape: str = OTHER
    kind: str | None = None
    read: Read = EVERYTHING
    optional: bool = True
    others: tuple["Want", ...] = ()

    @property
    def is_data(self) -> bool:
        return self.shape != OTHER or self.origin is tuple

    @property
    def is_open(self) -> bool:
        """Whether the annotation says nothing that refpass can use."""
        return self.hint in (Any, object, hints.Unknown) or isinstance(self.hint, typing.TypeVar)

    @property
    def origin(self) -> Any:
        return typing.get_origin(self.hint) or self.hint

    def member(self, key: Any = 0) -> "Want":
        """What is wanted of one item of this container. Read options reach down to it."""
        arguments = typing.get_args(self.hint) if self.shape != TABLE else ()
        if typing.is_typeddict(self.origin) or models.is_model(self.origin):
            hint = hints.of_class(self.origin).get(key, Any)
        elif self.origin is tuple and ... not in arguments:
            hint = arguments[key] if type(key) is int and key < len(arguments) else Any
        else:
            hint = arguments[-1 if self.shape == RECORD else 0] if arguments else Any
        return parse(hint, self.read)

    def fitting(self, kind: str) -> "Want":
        """Of a union, the member that a value of this kind already is, or else the first that takes data."""
        shape = {"list": LIST, "dict": RECORD, "bytes": BYTES}.get(kind)
        options = (self, *self.others)
        exact = (o for o in options if o.kind == kind or o.shape == shape or getattr(o.origin, "__name__", "") == kind)
        return next(exact, None) or next((o for o in options if o.shape not in (REF, OTHER)), self)


def parse(hint: Any, read: Read = EVERYTHING) -> Want:
    hint = getattr(hint, "__value__", getattr(hint, "__supertype__", hint))  # a `type` alias, or a NewType
    if typing.get_origin(hint) is typing.Annotated:
        inner, *extras = typing.get_args(hint)
        return parse(inner, next((extra for extra in reversed(extras) if isinstance(extra, Read)), read))
    if len(members := hints.alternatives(hint)) > 1:
        options = [parse(member, read) for member in members if member is not type(None)]
        optional = len(options) < len(members) or any(option.is_open for option in options)
        if sum(models.is_model(option.origin) for option in options) > 1:  # `models.rebuild` chooses among them
            return Want(hint, RECORD, None, read, optional)
        return options[0]._replace(optional=optional, others=tuple(options[1:]))
    origin = typing.get_origin(hint) or hint
    if hint is Ref:
        shape = REF
    elif kinds.table_kind(origin):
        shape = TABLE
    elif typing.is_typeddict(origin) or models.is_model(origin):
        shape = RECORD
    else:
        shape = _SHAPES.get(origin, OTHER) if isinstance(origin, type) else OTHER
    return Want(hint, shape, kinds.table_kind(origin), read, optional=shape == OTHER)
