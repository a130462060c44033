"""A look at a stored value, for people: its first rows as text, and a check of all its bytes."""

import re
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from refpass.formats.protocol import Head
from refpass.storage import threads
from refpass.transfer import unpacking
from refpass.transfer.files import FILE, FOLDER
from refpass.transfer.reading import StoredValue
from refpass.values import registry

_CELL = 200
_COLUMNS = 50
_PARTS = 20
_LIKE_AN_ESCAPE = frozenset("\\nrtxuU")


class NoKey:
    """The cell of a record that lacks this key."""


class FirstRows(NamedTuple):
    columns: list[Any]
    rows: list[list[Any]]
    verified: bool
    column_count: int  # with those that are left out
    index_columns: Sequence[str] = ()
    shape: Sequence[int] | None = None


class Preview(NamedTuple):
    columns: list[str]
    rows: list[list[str]]
    verified: bool


def first_rows(stored: StoredValue, count: int) -> FirstRows:
    """For a folder, they are its files."""
    if stored.ref["type"] == FOLDER:
        members = [member for part in stored.files for member in unpacking.members_of(part)]
        members = sorted(members, key=lambda member: _natural_order(member.name))[:count]
        return FirstRows(["file", "bytes"], [[each.name, each.size] for each in members], True, 2)
    heads: list[Head] = []
    items: list[Any] = []
    files = [file for file in stored.files if file.entry["row_count"]] or stored.files[:1]
    with registry.without_loading():
        for file in files[:_PARTS]:
            if len(items) < count:
                heads.append(stored.format.head(file, stored.ref["type"], count - len(items)))
                items += heads[-1].rows
    records = [item if type(item) is dict else {"value": item} for item in items]
    keys, first = list(dict.fromkeys(key for record in records for key in record)), heads[0]
    columns = [key for number, key in enumerate(keys) if number < _COLUMNS or key in first.index_columns]
    rows = [[record.get(key, NoKey) for key in columns] for record in records]
    shape = first.shape and [stored.ref["row_count"], *first.shape[1:]]
    is_verified = all(head.verified for head in heads)
    return FirstRows(columns, rows, is_verified, max(len(keys), first.column_count), first.index_columns, shape)


def _natural_order(name: str) -> list[Any]:
    """As people count: part-2 comes before part-10."""
    return [int(piece) if number % 2 else piece for number, piece in enumerate(re.split("([0-9]+)", name))]


def preview(stored: StoredValue, count: int) -> Preview:
    """The first rows as text."""
    found = first_rows(stored, count)
    rows = [["" if cell is NoKey else as_text(cell) for cell in row] for row in found.rows]
    return Preview(list(map(as_text, found.columns)), rows, found.verified)


def as_text(cell: Any) -> str:
    """Short, and with nothing in it that a terminal would act on."""
    text = str(cell[:_CELL] if type(cell) is list else cell)
    text = text if len(text) <= _CELL else text[: _CELL - 3] + "..."
    return escaped(text) if isinstance(cell, str) else printable(text)


def bound(value: object) -> str | None:
    """A column's minimum or maximum, if it is known."""
    return None if value is None else as_text(value)


def escaped(text: str) -> str:
    """`printable`, with a backslash doubled where it would pass for the start of an escape."""

    def backslash(match: re.Match[str]) -> str:
        is_ambiguous = match[1] in _LIKE_AN_ESCAPE or not match[1].isprintable()
        return match[0] * 2 if is_ambiguous else match[0]

    return printable(re.sub(r"\\(?=(.))", backslash, text, flags=re.DOTALL))


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def verify(stored: StoredValue) -> None:
    """Check every byte and every row count, in constant memory where the format allows it."""
    threads.each(lambda file: deque(file.verified_at_the_end(), 0), stored.files, 2)
    if stored.ref["type"] == FOLDER:
        deque(map(unpacking.members_of, stored.files), 0)
    elif stored.ref["type"] != FILE:
        threads.each(lambda file: stored.format.check_rows(file, stored.ref["type"]), stored.files, 2)
