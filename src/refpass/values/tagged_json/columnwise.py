"""Lists of like records or models, a column at a time. The JSON is the same as that of the general path.

A column's types are looked at once. Where they are usual, the loops run in C. Other cells take the general path.
"""

import datetime as dt
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import lru_cache, reduce
from itertools import islice, repeat
from json import JSONDecoder
from operator import attrgetter, itemgetter, methodcaller, or_
from types import GenericAlias
from typing import Any, Literal, NamedTuple
from uuid import UUID

import msgspec

from refpass.values import models, registry, walk
from refpass.values.tagged_json import own_classes
from refpass.values.tagged_json.codecs import NEW, TAG, tag_of
from refpass.values.type_names import type_name

# Fewer rows than this gain nothing.
LEAST_ROWS = 50
_NONE = type(None)

_PIECE_BYTES = 2**17

# The zones that are only an offset, as parsers make them.
_FIXED_ZONES = {"NoneType", "datetime.timezone", "pydantic_core.TzInfo", "dateutil.tzutc", "dateutil.tzoffset"}


@lru_cache(maxsize=64)
def _tagged_class(tag: str, held: Any) -> Any:
    return msgspec.defstruct("Tagged", [("value", held)], tag_field=TAG, tag=tag, gc=False)


# msgspec reads and writes a UUID, a Decimal and a date as their tags have them. It spells UTC in another way.
_TAGGED = {
    cls: _tagged_class(tag_of(cls), held)
    for cls, held in [(UUID, UUID), (Decimal, Decimal), (dt.date, dt.date), (dt.datetime, str)]
}
_PLAIN_CELL: Any = int | float | str | bool | list | None


def encode(rows: Any, encoder_class: Any, row_class: str) -> list[Any] | None:
    """Rows that msgspec can write, or None if these are not all of one class with the same keys."""
    if type(rows) is not list or len(rows) < LEAST_ROWS or len(set(map(type, rows))) > 1:
        return None
    cls = type(rows[0])
    if cls is not dict and cls is not tuple and (issubclass(cls, Enum) or registry.find(cls)):
        return None
    if cls is tuple or walk.is_named_tuple(cls):
        return _encode_tuples(rows, encoder_class().encode)
    is_model = models.is_model(cls)
    columns = models.columns(rows) if is_model else _columns(rows)
    if columns is None or not _are_field_names(columns):
        return None
    encode_cell = encoder_class(in_pydantic=models.is_pydantic(cls)).encode
    encoded = {key: _encode_column(cells, encode_cell) for key, cells in columns.items()}
    names = models.names_of(rows) if is_model else [""]
    if set(names) != {row_class}:
        encoded[TAG] = list(map(own_classes.model_tag, names)) * (1 if is_model else len(rows))
    return list(map(_row_class(tuple(encoded), (Any,) * len(encoded)), *encoded.values()))


def _encode_tuples(rows: list[Any], encode_cell: Callable[[Any], Any]) -> list[Any] | None:
    """A query's rows."""
    if len(set(map(len, rows))) > 1 or not rows[0] or any(map(getattr, rows, repeat("__dict__"), repeat(None))):
        return None
    first = encode_cell(rows[0])
    before_the_cells = map(repeat, first["value"][: -len(rows[0])])  # the name and the fields, in format version 2
    columns = [_encode_column(list(cells), encode_cell) for cells in zip(*rows, strict=True)]
    return list(map(_tagged_class(first[TAG], Any), zip(*before_the_cells, *columns, strict=False)))


def _encode_column(cells: list[Any], encode_cell: Callable[[Any], Any]) -> list[Any]:
    types = set(map(type, cells))
    if all(issubclass(cls, Enum) for cls in types - {_NONE}):
        members = dict(zip(map(id, cells), cells, strict=True))
        written = {key: msgspec.Raw(msgspec.json.encode(encode_cell(member))) for key, member in members.items()}
        return list(map(written.__getitem__, map(id, cells)))
    return _encode_usual(cells, types) or (cells if _needs_no_tags(cells, types) else list(map(encode_cell, cells)))


def _are_field_names(keys: Collection[Any]) -> bool:
    """Whether a struct can have these keys, and JSON spells each as it is."""
    if not keys or TAG in keys or set(map(type, keys)) != {str}:
        return False
    text = "".join(keys)
    return text.isprintable() and '"' not in text and "\\" not in text


def _needs_no_tags(cells: list[Any], types: set[type]) -> bool:
    """A user's own key that looks like a tag must be escaped, since other columns may have real ones."""
    if types <= walk.JSON_SCALARS:
        return walk.has_finite_floats(walk.Level(cells, types))
    return walk.is_plain_json(cells) and not any(
        TAG in each for level in walk.levels(cells) for each in level.only(dict)
    )


def _columns(rows: list[Any]) -> dict[Any, list[Any]] | None:
    if type(rows[0]) is not dict:
        return None
    keys = tuple(rows[0])
    if not all(map(keys.__eq__, map(tuple, rows))):
        return None
    return {key: list(map(itemgetter(key), rows)) for key in keys}


@lru_cache(maxsize=64)
def _row_class(keys: tuple[str, ...], types: tuple[Any, ...]) -> Any:
    names = {f"field_{number}": key for number, key in enumerate(keys)}
    return msgspec.defstruct("Row", list(zip(names, types, strict=True)), rename=names, gc=False)


def _encode_usual(cells: list[Any], types: set[type]) -> list[Any] | None:
    """None unless the cells are of one class that has a struct, or are missing."""
    cls, *others = types - {_NONE} or types
    if others or cls not in _TAGGED:
        return None
    present = [cell for cell in cells if cell is not None] if _NONE in types else cells
    held = _iso_times(present) if cls is dt.datetime else present
    return held and _with_missing(map(_TAGGED[cls], held), cells, _NONE in types)


def _iso_times(times: list[dt.datetime]) -> list[str] | None:
    """What `isoformat` gives, but faster. None if a time has more to it than an offset in minutes."""
    zones = list(map(attrgetter("tzinfo"), times))
    if not _FIXED_ZONES.issuperset(map(type_name, set(map(type, zones)))) or any(map(attrgetter("fold"), times)):
        return None
    distinct = dict(zip(map(id, zones), zones, strict=True)).values()  # those of dateutil have no hash
    offsets = set(map(methodcaller("utcoffset", None), filter(None, distinct)))
    if any(offset % dt.timedelta(minutes=1) for offset in offsets):
        return None
    return msgspec.json.decode(msgspec.json.encode(times).replace(b"Z", b"+00:00"), type=list[str])


def _with_missing(present: Iterator[Any], cells: list[Any], has_missing: bool) -> list[Any]:
    if not has_missing:
        return list(present)
    return [None if cell is None else next(present) for cell in cells]


def first_record(data: bytes | bytearray | memoryview, *, is_lines: bool) -> dict[str, Any] | None:
    """As it is stored. None if the JSON begins with anything else, or with a very large record."""
    text = bytes(data[:_PIECE_BYTES]).decode(errors="ignore")
    with suppress(ValueError, RecursionError):
        first, _ = JSONDecoder().raw_decode(text, int(text.startswith("[") and not is_lines))
        return first if type(first) is dict else None
    return None


def parse(data: bytes, first: Any, decode_cell: Callable[[Any], Any], *, is_lines: bool) -> list[Any] | None:
    """The rows in a JSON array or in JSON Lines, or None unless all have the same keys or the same length."""
    found: list[Any] = []
    try:
        is_list = is_lines or data.startswith(b"[")
        if not is_list or first is None or len(data) < len(msgspec.json.encode(first)) * LEAST_ROWS // 2:
            return None
        if (layout := _record_layout(first) or _tuple_layout(first, decode_cell)) is None:
            return None
        for piece in _pieces(data, layout.start, is_lines=is_lines):
            rows = msgspec.json.decode(piece, type=GenericAlias(list, layout.struct))
            # A struct forgets the order of its keys, and any other key. Writing it again shows that nothing was lost.
            if msgspec.json.encode(rows) != piece:
                return None
            columns = [_decode_column(list(cells), decode_cell) for cells in layout.columns(rows)]
            found += layout.rows(zip(*columns, strict=True))
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
    return found


class _Layout(NamedTuple):
    struct: Any  # as which each row is parsed
    start: str  # of each row's JSON
    columns: Callable[[list[Any]], Iterable[Iterable[Any]]]
    rows: Callable[[Iterator[tuple[Any, ...]]], Iterable[Any]]


def _record_layout(first: dict[str, Any]) -> _Layout | None:
    if not _are_field_names(first):
        return None
    struct = _row_class(keys := tuple(first), tuple(map(_type_of_column, first.values())))
    return _Layout(
        struct,
        f'{{"{keys[0]}":',
        lambda rows: (map(attrgetter(name), rows) for name in struct.__struct_fields__),
        lambda cells: map(dict, map(zip, repeat(keys), cells)),
    )


def _tuple_layout(first: dict[str, Any], decode_cell: Callable[[Any], Any]) -> _Layout | None:
    is_tuple = str(first.get(TAG)).partition(" ")[0] in ("tuple", NEW + "namedtuple", own_classes.NAMED_TUPLE)
    if not is_tuple or not (sample := decode_cell(first)):
        return None
    stored = first["value"]
    start = len(stored) - len(sample)  # a driver's row begins with its name and its fields
    types = (*(Literal[text] for text in stored[:start]), *map(_type_of_column, stored[start:]))
    return _Layout(
        _tagged_class(first[TAG], GenericAlias(tuple, types)),
        f'{{"{TAG}":"{first[TAG]}",',
        lambda rows: islice(zip(*map(attrgetter("value"), rows), strict=True), start, None),
        lambda cells: map(tuple.__new__, repeat(type(sample)), cells),
    )


def _pieces(data: bytes, row_start: str, *, is_lines: bool) -> Iterator[bytes]:
    """Short JSON arrays, which stay in the processor's cache. A cut inside a record gives one that does not parse."""
    if is_lines:
        start, boundary, closing = 0, b"}\n", b"\n"
    else:
        start, boundary, closing = 1, f"}},{row_start}".encode(), b"]"
    end = len(data) - data.endswith(closing)
    while start < end:
        stop = data.find(boundary, start + _PIECE_BYTES) + 1 or end
        yield b"[%b]" % data[start:stop].replace(b"\n", b",")
        start = stop + 1


def _type_of_column(first_cell: Any) -> Any:
    if type(first_cell) is not dict:
        return reduce(or_, _TAGGED.values(), _PLAIN_CELL)
    return next((struct | _PLAIN_CELL for cls, struct in _TAGGED.items() if tag_of(cls) == first_cell.get(TAG)), Any)


def _decode_column(cells: list[Any], decode_cell: Callable[[Any], Any]) -> list[Any]:
    types = set(map(type, cells))
    if types <= walk.JSON_SCALARS:
        return cells
    cls, *others = types - {_NONE}
    if cls is dict and not others and (members := _decode_enums(cells, decode_cell)) is not None:
        return members
    if others or cls not in _TAGGED.values():
        return [decode_cell(msgspec.to_builtins(cell) if isinstance(cell, msgspec.Struct) else cell) for cell in cells]
    values = map(attrgetter("value"), filter(None, cells))
    return _with_missing(
        map(dt.datetime.fromisoformat, values) if cls is _TAGGED[dt.datetime] else values, cells, _NONE in types
    )


def _decode_enums(cells: list[Any], decode_cell: Callable[[Any], Any]) -> list[Any] | None:
    """A tag says which member it is, so each is decoded once. None for a column of other dicts."""
    present = list(filter(None, cells))
    tags = list(map(methodcaller("get", TAG), present))
    if set(map(type, tags)) != {str} or len(present) + cells.count(None) != len(cells):
        return None
    distinct = dict(zip(tags, present, strict=True))
    if not all(tag.startswith(own_classes.ENUM) for tag in distinct):
        return None
    members = {tag: decode_cell(cell) for tag, cell in distinct.items()}
    return _with_missing(map(members.__getitem__, tags), cells, len(present) < len(cells))
