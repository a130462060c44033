"""What an annotation asks for. This is the one place where annotations are taken apart."""

import collections.abc as abc
import enum
import typing
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from typing import Any

from refpass.errors import ConfigError
from refpass.filters.read import EVERYTHING, Read
from refpass.reference import Ref
from refpass.values import annotations, buffers, kinds, models, rebuilding, tables, walk
from refpass.values.type_names import type_name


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


class Scan(enum.Enum):
    """The lazy kinds of table that an annotation can ask for, by the names of their classes."""

    POLARS = "polars.LazyFrame"
    DUCKDB = "duckdb.DuckDBPyRelation"
    DATASET = "pyarrow.Dataset"
    READER = "pyarrow.RecordBatchReader"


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
    validates: bool = field(default=True, kw_only=True)  # False ignores pandera's models
    is_optional: bool = True
    says_optional: bool = True  # unlike `is_optional`, this is False for a plain class such as `int`
    alternatives: tuple["ArgumentSpec", ...] = ()  # the other members of a union

    @property
    def origin(self) -> Any:
        """The class without its parameters, such as `list` for `list[dict]`."""
        return typing.get_origin(self.hint) or self.hint

    @property
    def table_type(self) -> str | None:
        """The kind of table that the argument is, or is made from."""
        return kinds.table_name(self.origin) or (self.scan and "pyarrow.Table")

    @property
    def scan(self) -> Scan | None:
        return _scan_of(self.origin)

    @property
    def table_model(self) -> Any:
        """The `Orders` of pandera's `DataFrame[Orders]`."""
        return _table_model(self.hint) if self.validates else None

    @property
    def mentions_table_model(self) -> bool:
        return any(_mentions(option.hint, _table_model) for option in (self, *self.alternatives))

    @cached_property
    def needs_tables(self) -> bool:
        """Whether only a table meets it, or only a list or a stream of tables."""
        options = (self, *self.alternatives)
        return all(each.is_table or (each.takes_rows and each.member().needs_tables) for each in options)

    @property
    def is_loose(self) -> bool:
        """Whether it may be wrong and do no harm, as the `dict`, `list` and scalar types of real DAGs often are."""
        if self.is_table or self.needs_tables:
            return False
        options = (self, *self.alternatives)
        return not all(each.shape in (Shape.PATH, Shape.ITERATOR) or models.is_model(each.origin) for each in options)

    @property
    def is_data(self) -> bool:
        return self.shape is not Shape.OTHER or self.origin is tuple

    @property
    def is_row(self) -> bool:
        """Whether, as the item of a list, it stands for a whole row and not for one cell."""
        return self.is_data or (isinstance(self.origin, type) and issubclass(self.origin, tuple | abc.Mapping))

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

    @cached_property
    def selects_rows(self) -> bool:
        """Whether a `Read` narrows the value, or the records of which it is a list or a stream."""
        return self.read.narrows or (self.joins_rows and self.member().read.narrows)

    @property
    def joins_rows(self) -> bool:
        """Whether it gets the rows of several results as one table, list or stream."""
        return self.is_table or (self.takes_rows and self.member().is_record)

    @property
    def is_list_of_scalars(self) -> bool:
        return self.shape is Shape.LIST and self.member().hint in (str, int, float, bool)

    @property
    def mentions_reference(self) -> bool:
        """Whether `refpass.Ref` is anywhere in the annotation, as in `list[Ref]`."""
        return any(_mentions(option.hint, lambda hint: hint is Ref) for option in (self, *self.alternatives))

    @property
    def mentions_refpass(self) -> bool:
        """Whether the annotation was written for refpass, since it has `Ref` or `Read` somewhere in it."""
        has_read = any(_mentions(option.hint, Read.__instancecheck__) for option in (self, *self.alternatives))
        return self.read is not EVERYTHING or self.mentions_reference or has_read

    @cached_property
    def asks_for_rows(self) -> bool:
        """Whether it names a table or has a `Read`, for the value itself or for something inside it."""
        return self.read is not EVERYTHING or _is_table_class(self.origin) or self.asks_of_members

    @cached_property
    def asks_of_members(self) -> bool:
        """As `dict[str, pd.DataFrame]` does. A model keeps the types of its fields, so only `Read` counts there."""
        hints = [option.hint for option in (self, *self.alternatives) if not option.is_table]
        has_read = any(isinstance(each, Read) for hint in hints for each in rebuilding.hints_in(hint))
        outside_models = (each for hint in hints for each in rebuilding.hints_in(hint, through_models=False))
        return has_read or any(map(_is_table_class, outside_models))

    @property
    def mentions_stream(self) -> bool:
        return any(_mentions(option.hint, _is_stream) for option in (self, *self.alternatives))

    def is_met_by(self, value: object) -> bool:
        """Whether the value is an instance of the outermost class. Its elements are not looked at."""
        classes = [_class_to_test(option) for option in (self, *self.alternatives)]
        try:
            return any(isinstance(value, cls) for cls in classes)
        except TypeError:  # such as a Literal, or a protocol
            return True

    def as_iterator(self) -> "ArgumentSpec":
        """The same stream, but not an asynchronous one."""
        return parse(abc.Iterator[self.member().hint], self.read) if self.is_async_stream else self  # type: ignore[misc]

    def member(self, key: object = 0) -> "ArgumentSpec":
        """What is wanted of one item of this container. Read options reach down to it."""
        key = key if self._has_fields else 0
        if key not in self._members:
            self._members[key] = self._member(key)
        return self._members[key]

    @cached_property
    def _has_fields(self) -> bool:
        """Whether its members have an annotation each."""
        is_tuple = isinstance(self.origin, type) and issubclass(self.origin, tuple)
        return is_tuple or annotations.is_typed_dict(self.origin) or models.is_model(self.origin)

    @cached_property
    def _members(self) -> dict[object, "ArgumentSpec"]:
        """Each row of a long list asks for the same ones."""
        return {}

    def _member(self, key: object) -> "ArgumentSpec":
        arguments = () if self.is_table else typing.get_args(self.hint)
        if annotations.is_typed_dict(self.origin) or models.is_model(self.origin):
            hint = annotations.of_class(self.origin).get(str(key), Any)
        elif walk.is_named_tuple(self.origin):
            name = dict(enumerate(self.origin._fields)).get(key) if isinstance(key, int) else key
            hint = annotations.of_class(self.origin).get(str(name), Any)
        elif self.origin is tuple and ... not in arguments:
            hint = arguments[key] if type(key) is int and key < len(arguments) else Any
        else:
            hint = arguments[-1 if self.is_record else 0] if arguments else Any
        read = self.read if self.read.min_rows is None else replace(self.read, min_rows=None)  # that is for the whole
        return parse(hint, read) if self.validates else parse(hint, read).without_validation()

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

    @cached_property
    def without_read(self) -> "ArgumentSpec":
        return self.with_read(EVERYTHING)

    def without_validation(self) -> "ArgumentSpec":
        return replace(
            self, validates=False, alternatives=tuple(map(ArgumentSpec.without_validation, self.alternatives))
        )

    def as_optional(self) -> "ArgumentSpec":
        return replace(self, is_optional=True, says_optional=True)

    def as_rows(self) -> "ArgumentSpec":
        """A bare `list` as `list[dict]`, which joins the rows of several results."""
        is_bare_list = self.shape is Shape.LIST and self.member().is_open
        return replace(self, hint=list[dict[Any, Any]]) if is_bare_list else self


AS_STORED = ArgumentSpec()


def parse(hint: Any, read: Read = EVERYTHING) -> ArgumentSpec:
    hint = annotations.unwrapped(hint)
    if typing.get_origin(hint) is typing.Annotated:
        inner, *extras = typing.get_args(hint)
        reads = [extra for extra in extras if isinstance(extra, Read)]
        if any(extra is Read for extra in extras):
            raise ConfigError("the annotation has Read without its options. Write Read(columns=[...]), for example.")
        return parse(inner, reads[-1] if reads else read)
    if len(members := annotations.alternatives(hint)) > 1:
        options = [parse(member, read) for member in members if member is not type(None)]
        is_optional = len(options) < len(members) or any(option.is_open for option in options)
        if sum(models.is_model(option.origin) for option in options) > 1:  # `rebuilding.rebuild` chooses among them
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
    if kinds.table_name(origin) or _scan_of(origin):
        return Shape.TABLE
    return Shape.RECORD if annotations.is_typed_dict(origin) or models.is_model(origin) else Shape.OTHER


def _is_table_class(origin: object) -> bool:
    """An array inside a container is an element like any other, which is not converted."""
    return _shape_of(origin) is Shape.TABLE and not tables.is_array_type(kinds.table_name(origin))


def _class_to_test(spec: ArgumentSpec) -> Any:
    if spec.is_open or spec.is_reference:
        return object
    if spec.is_stream:
        return abc.Iterator
    if len(members := annotations.alternatives(spec.hint)) > 1:
        return tuple(typing.get_origin(member) or member for member in members)
    if annotations.is_typed_dict(spec.origin):
        return dict
    if _is_panderas(spec.origin):
        return next((base for base in spec.origin.__mro__ if type_name(base) == spec.table_type), object)
    return (int, float) if spec.origin is float else spec.origin


def _is_stream(hint: Any) -> bool:
    return _SHAPES.get(typing.get_origin(hint) or (hint if isinstance(hint, type) else None)) is Shape.ITERATOR


def _mentions(hint: object, test: abc.Callable[[Any], Any]) -> bool:
    return bool(test(hint)) or any(_mentions(each, test) for each in typing.get_args(hint))


def _scan_of(origin: object) -> Scan | None:
    if not isinstance(origin, type):
        return None
    name = kinds.table_name(origin) or type_name(origin).removeprefix("_")  # DuckDB's is in `_duckdb`
    return next((scan for scan in Scan if scan.value == name), None)


def _is_panderas(cls: object) -> bool:
    return isinstance(cls, type) and cls.__module__.startswith("pandera.")


def _table_model(hint: object) -> Any:
    origin = typing.get_origin(hint)
    if not _is_panderas(origin) or not str(kinds.table_name(origin)).endswith("Frame"):
        return None
    (model,) = typing.get_args(hint)
    if model is annotations.Unknown:
        raise ConfigError(
            "the model in pandera's annotation cannot be found. Define or import it at the top of the file."
        )
    return model if hasattr(model, "validate") else None


def lazy_frame(read: Read) -> ArgumentSpec:
    kinds.named(Scan.POLARS.value)  # its error says how to install Polars
    return parse(import_module("polars").LazyFrame, read)
