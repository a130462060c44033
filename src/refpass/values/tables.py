"""What the layers above do with tables and lists of rows, whatever their kind."""

from collections import deque
from collections.abc import Hashable, Sequence
from contextlib import suppress
from enum import Enum
from itertools import chain
from typing import TYPE_CHECKING, Any

from refpass.errors import LossyValue, NotATable
from refpass.values import buffers, kinds, models, plain, registry, walk
from refpass.values.tagged_json import codecs
from refpass.values.type_names import type_name

if TYPE_CHECKING:
    from refpass.values.columns.encoded import EncodedRows
    from refpass.values.kinds.protocol import Kind


def is_table(value: object) -> bool:
    return kinds.table_name(type(value)) is not None


def has_rows(value: object) -> bool:
    """Whether this is a table or a list."""
    return type(value) is list or is_table(value)


def type_has_rows(stored_type: object) -> bool:
    """Whether a reference's `type` is that of a table or a list."""
    return is_list_type(stored_type) or kinds.is_table_name(stored_type)


def is_list_type(stored_type: object) -> bool:
    return stored_type == kinds.RECORDS


def is_array_type(stored_type: object) -> bool:
    return stored_type == kinds.ARRAY


def type_of(value: object) -> str:
    """The name of the value's kind, or else of its class."""
    return kinds.table_name(type(value)) or type_name(type(value))


def kind_of(value: object) -> "Kind":
    """The kind of a table. Any other value is treated as a list of records, which refuses what is not one."""
    return kinds.named(kinds.table_name(type(value)) or kinds.RECORDS)


def with_plain_rows(value: Any) -> Any:
    """The value and a list's items as plain types, which decide how it is stored. A driver's rows become records."""
    if not _is_stored_as_it_is(type(value)) or not codecs.has_codec(value):
        value = plain.as_plain(value)
    if type(value) is not list:
        return value
    others = {cls for cls in set(map(type, value)) if not _is_stored_as_it_is(cls)}
    if not others:
        return value
    return [plain.as_plain(item) if type(item) in others else item for item in value]


def _is_stored_as_it_is(cls: type) -> bool:
    if cls in walk.JSON_TYPES or issubclass(cls, Enum):
        return True
    # The registry comes last, since its first use searches all packages for entry points.
    tests = (codecs.tag_of, kinds.table_name, models.is_model, buffers.is_file_class, registry.find)
    return any(test(cls) for test in tests)


def stored_type(value: object, *, exact: bool) -> str:
    """The `type` for the value's reference."""
    name = type_of(value)
    if is_table(value):
        # pandera's classes are only for annotations, and add nothing to a table.
        if exact and type_name(type(value)) not in (name, "pandera." + name.partition(".")[2]):
            raise LossyValue(
                f"a {type_name(type(value))} would come back as a plain {name}. Convert it to one, or pass exact=False."
            )
        return name
    if type(value).__module__ == "builtins":
        return name
    return "dict" if models.is_model(type(value)) or type(value) is models.Opened else "object"


def count_rows(value: object) -> int:
    """The length of a table or a collection. Any other value is one row, unless it is empty."""
    if is_table(value):
        return kind_of(value).count_rows(value)
    if isinstance(value, list | tuple | set | frozenset | deque):
        return len(value)
    if buffers.is_path(value):
        return buffers.count_files(value)
    if isinstance(value, dict | bytes):
        return 1 if value else 0
    return 0 if value is None else 1


def count_entries(value: object) -> int:
    """The rows that `min_rows` means. Unlike in a reference, those of a sparse matrix or the like count too.

    A container of nothing but lists of records, such as pages, has their rows.
    """
    if walk.is_container(type(value)) and all(map(models.is_list_of_records, walk.members(value))):
        return sum(map(len, walk.members(value)))
    shape = None if is_table(value) else getattr(value, "shape", None)
    return shape[0] if isinstance(shape, tuple) and shape else count_rows(value)


def take(value: Any, start: int, stop: int) -> Any:
    return kind_of(value).take(value, start, stop) if is_table(value) else value[start:stop]


def is_lazy(value: object) -> bool:
    return is_table(value) and kind_of(value).is_lazy


def collect(value: Any) -> Any:
    """The value, with the query of a lazy frame run once."""
    return kind_of(value).collect(value) if is_table(value) else value


def snapshot(value: Any) -> Any:
    """A table that shares no memory with this one, so that a generator may refill its buffers."""
    if is_table(value):
        from refpass.values.dtypes.arrow import copied

        with suppress(LossyValue):  # only exact=False gets this far with such a table
            kind = kind_of(value)
            encoded = kind.encode(value)
            return kind.decode(copied(encoded.take(0, encoded.rows)), encoded.stored_layout(), range(encoded.rows))
    return value.copy() if hasattr(value, "copy") else value


def decode_rows(pieces: "list[EncodedRows]", kind: "Kind") -> Any:
    """One value from the rows of files that share a layout."""
    from refpass.values.columns.encoded import join_rows

    table, layout, positions, wanted_labels = join_rows(pieces)
    value = kind.from_plain_arrow(table) if layout.get("plain") else kind.decode(table, layout, positions)
    return value if wanted_labels is None else kind.with_columns(value, wanted_labels, len(positions))


def convert(value: Any, target: "Kind", labels: Sequence[Hashable] = ()) -> Any:
    """The value as another kind, with every cell unchanged. Records get a column for each of `labels`."""
    if isinstance(value, tuple | set | frozenset):
        value = list(value)
    if type(value) is list:
        return target.from_records(value, labels)
    if not is_table(value):
        raise NotATable(
            f"a {type_of(value)} cannot become a {target.name}. Change the annotation, or what the producer returns."
        )
    source = kind_of(value)
    return value if source is target else target.from_table(value, source)


def to_list(value: Any) -> list[Any]:
    rows: list[Any] = convert(value, kinds.named(kinds.RECORDS))
    return rows


def join(pieces: list[Any], target: "Kind", labels: Sequence[Hashable] = ()) -> Any:
    """One value from the rows of all pieces, in order. This is the rule for every join:

    Columns and index levels are matched by name, and a column that a piece lacks is missing in its rows. Each column
    gets a type that holds every value unchanged. If the target has no such type, the result is a LossyValue.
    """
    if all(type(piece) is list for piece in pieces):
        return target.from_records(list(chain.from_iterable(pieces)), labels)
    converted = [convert(piece, target) for piece in pieces]
    return converted[0] if len(converted) == 1 else target.join(converted)
