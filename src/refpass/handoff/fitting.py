"""Data that is in memory, as the container and the selection that an annotation asks for."""

from collections.abc import Iterator, Sequence
from typing import Any

from refpass import formats
from refpass.handoff import wants
from refpass.handoff.wants import Want
from refpass.values import kinds, models
from refpass.values.matching import select_records
from refpass.values.selection import Read


def has_rows(value: Any) -> bool:
    return kinds.kind_of(value) in kinds.TABLES or type(value) is list


def select(value: Any, want: Want) -> Any:
    """Read options hold for data that came as itself, too."""
    read: Read = want.read
    if not read.narrows or value is None:
        return value
    if kinds.kind_of(value) in kinds.TABLES:
        return formats.module("parquet").select(value, formats.Selection(read))
    selected = select_records(value, read)
    formats.Selection(read).meet(key for record in value for key in record)
    return selected


def join(pieces: list[Any], want: Want, labels: Sequence[str] = ()) -> Any:
    """`labels` are the columns of the table if there are no records."""
    rows = [[piece] if isinstance(piece, dict) else piece for piece in pieces]
    if not any(map(kinds.count_rows, rows)) and all(type(piece) is list for piece in rows):
        return kinds.restore([], str(want.kind), list(want.read.columns or labels))
    return kinds.join(rows, str(want.kind))


def split(value: Any, item: Want, whole: bool) -> Iterator[Any]:
    """One batch as the items of an Iterator."""
    is_table = kinds.kind_of(value) in kinds.TABLES
    if (
        whole
        or item.shape in (wants.TABLE, wants.REF)
        or not has_rows(value)
        or (is_table and item.is_open)
        or (item.shape == wants.LIST and (is_table or not any(type(each) is list for each in value)))
    ):
        yield fit(value, item)
    else:
        yield from fit(value, wants.parse(list[item.hint]))  # type: ignore[name-defined]


def _items(value: Any, item: Want) -> Any:
    """Records, unless the annotation or the value itself says that there is only one column."""
    rows, kind = kinds.convert(value, kinds.RECORDS), kinds.kind_of(value)
    if rows and kind in kinds.TABLES - {kinds.ARRAY} and not item.is_data:
        signs = [len(rows[0]) == 1, kind in kinds.ONE_COLUMN, not item.is_open]
        if sum(signs) >= 2:
            return [next(reversed(row.values())) for row in rows]
    return rows


def fit(value: Any, want: Want) -> Any:
    """Data as the container that is wanted. Its elements stay as they are, models aside."""
    kind = kinds.kind_of(value)
    if value is None:
        return None
    if want.shape == wants.TABLE:
        return join([value], want) if type(value) is list else kinds.convert(value, str(want.kind))
    if want.shape == wants.ITERATOR and has_rows(value):
        return split(value, want.member(), False)
    if want.shape == wants.LIST and want.member().shape == wants.TABLE:
        return (
            [fit(each, want.member()) for each in value]
            if type(value) is list and all(map(has_rows, value))
            else [fit(value, want.member())]
        )
    if want.shape == wants.LIST and (
        kind in kinds.TABLES or (want.origin is list and kind in ("tuple", "set", "frozenset"))
    ):
        value = _items(value, want.member())
    return models.rebuild(value, want.hint)
