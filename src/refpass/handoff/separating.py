"""What gets a file of its own beside a result's tables: paths, buffers, queries and registered values."""

import io
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from typing import Any

from refpass.errors import LossyValue
from refpass.handoff import queries, xcom
from refpass.handoff.outline import Part
from refpass.values import buffers, kinds, models, registry, tables, walk
from refpass.values.plain import as_plain
from refpass.values.tagged_json import codecs
from refpass.values.type_names import type_name

# A registered value that dumps to less than this stays inside the JSON of the value around it.
_INLINE_DUMP_BYTES = 64 * 2**10


def prepare(value: Any, write_now: Callable[[Part], object], *, exact: bool) -> Any:
    """The value with a Part for each of these. A value without any is given back as it is.

    `write_now` gets what a `dump` returned, since the next call may use the same file or buffer again.
    """
    value = tables.with_plain_rows(value)
    if not _may_have_parts(value):
        return value
    prepared = _Preparer(exact, write_now).visit(value, is_root=True)
    is_stream = isinstance(prepared, Part) and queries.is_query(type(value))
    return prepared.value if is_stream else prepared


def _registration(cls: Any) -> registry.Registration | None:
    """What refpass stores by itself needs none, which spares most tasks the search for entry points."""
    is_own = (codecs.tag_of(cls) and not walk.is_named_tuple(cls)) or kinds.is_table_name(type_name(cls))
    return None if is_own else registry.find(cls)


def needs_file(cls: type) -> bool:
    return buffers.is_path_class(cls) or buffers.is_file_class(cls) or queries.is_query(cls) or bool(_registration(cls))


def holds_streams(value: Any) -> bool:
    """Whether the value is or holds something that storing may use up."""
    found = {cls for level in walk.levels(value, strict=False, opener=_opener) for cls in level.types}
    return any(issubclass(cls, Iterator) or buffers.is_file_class(cls) or queries.is_query(cls) for cls in found)


def _opener(cls: type) -> Callable[[Any], Iterable[Any]] | None:
    if issubclass(cls, Enum):
        return None
    if models.is_model(cls):
        return models.held_values
    return dict.values if issubclass(cls, dict) else iter if issubclass(cls, list) else None


def _may_have_parts(value: Any) -> bool:
    has_opened = False
    for level in walk.levels(value, strict=False, opener=_opener):
        types = level.types - walk.JSON_TYPES
        if any(map(needs_file, types)) or (has_opened and any(map(kinds.table_name, types))):
            return True
        has_opened = has_opened or any(_opener(cls) and not walk.is_container(cls) for cls in types)
    return False


def _holds_parts(value: Any, *, or_arrays: bool) -> bool:
    """Whether the value is or holds a table or a Part."""
    for level in walk.levels(value, strict=False):
        names = [name for cls in level.types if (name := kinds.table_name(cls))]
        if Part in level.types or (names and (or_arrays or not all(map(tables.is_array_type, names)))):
            return True
    return False


class _Preparer:
    def __init__(self, exact: bool, write_now: Callable[[Part], object]) -> None:
        self._write_now, self._walker = write_now, walk.Walker()
        self._paths_are_names = not exact
        self._read_once: dict[int, object] = {}

    def visit(self, item: Any, *, is_root: bool = False) -> Any:
        cls = type(item)
        if cls in walk.JSON_SCALARS:
            return item
        if registration := _registration(cls):
            return self._dumped(item, registration, is_root=is_root)
        if buffers.is_path_class(cls):
            return item if self._paths_are_names else Part(item)
        if isinstance(item, io.BytesIO | io.StringIO):
            return Part(*buffers.split_buffer(item))
        if buffers.is_file_class(cls) or isinstance(item, Iterator):
            self._refuse_twice(item)
        if queries.is_query(cls):
            return Part(queries.tables_of(item))
        if buffers.is_file_class(cls):
            return Part(item)
        if walk.is_container(cls) and codecs.has_codec(item):
            return self._walker.rebuild(item, self.visit)
        return self._opened(item, is_root=is_root) if _opener(cls) else item

    def _refuse_twice(self, stream: object) -> None:
        if id(stream) in self._read_once:
            raise LossyValue("it holds one open file or stream twice, and that can be read only once. Return it once.")
        self._read_once[id(stream)] = stream

    def _opened(self, item: Any, *, is_root: bool) -> Any:
        """A model or a subclass of dict becomes a plain container, but only if something in it needs a file."""
        plain = models.opened(item) if models.is_model(type(item)) else as_plain(item)
        if plain is item:
            return item
        outer = self._paths_are_names
        self._paths_are_names = outer or models.is_pydantic(type(item))
        members = self._walker.visit(item, walk.items(plain), self.visit)
        self._paths_are_names = outer
        return walk.with_members(plain, members) if _holds_parts(members, or_arrays=is_root) else item

    def _dumped(self, item: Any, registration: registry.Registration, *, is_root: bool) -> Any:
        name, class_name, data = registry.dump(item, registration)
        outer, self._paths_are_names = self._paths_are_names, False
        (data,) = self._walker.visit(item, [(name, tables.with_plain_rows(data))], self.visit)
        self._paths_are_names = outer
        is_large = _holds_parts(data, or_arrays=is_root) or xcom.surely_exceeds(data, _INLINE_DUMP_BYTES)
        if not is_large and not (is_root and isinstance(data, bytes)):
            return item
        part = Part(data, {"registered": name, "class_name": class_name})
        if not is_root:
            self._write_now(part)
        return part
