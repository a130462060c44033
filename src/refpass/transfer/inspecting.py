"""A look at a stored value, for people: its first rows as text, and a check of all its bytes."""

from collections import deque
from itertools import islice
from typing import Any, NamedTuple

from refpass.storage import threads
from refpass.transfer import copies
from refpass.transfer.files import FILE, FOLDER
from refpass.transfer.reading import StoredValue

_CELL = 200
_COLUMNS = 50
_PARTS = 20


class Preview(NamedTuple):
    columns: list[str]
    rows: list[list[str]]
    verified: bool


def preview(stored: StoredValue, count: int) -> Preview:
    if stored.ref["type"] == FOLDER:
        members = islice((member for part in stored.files for member in copies.members_of(part)), count)
        return Preview(["file", "bytes"], [[as_text(each.name), f"{each.size:,}"] for each in members], verified=True)
    items: list[Any] = []
    verified = True
    files = [file for file in stored.files if file.entry["row_count"]] or stored.files[:1]
    for file in files[:_PARTS]:
        if len(items) < count:
            head = stored.format.head(file, stored.ref["type"], count - len(items))
            items, verified = items + head.rows, verified and head.verified
    records = [item if type(item) is dict else {"value": item} for item in items]
    columns = list(dict.fromkeys(key for record in records for key in record))[:_COLUMNS]
    rows = [[as_text(record[key]) if key in record else "" for key in columns] for record in records]
    return Preview(list(map(as_text, columns)), rows, verified)


def as_text(cell: Any) -> str:
    """Short, and with nothing in it that a terminal would act on."""
    text = str(cell[:_CELL] if type(cell) is list else cell)
    return printable(text if len(text) <= _CELL else text[: _CELL - 3] + "...")


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def verify(stored: StoredValue) -> None:
    """Check every byte and every row count, in constant memory where the format allows it."""
    threads.each(lambda file: deque(file.verified_at_the_end(), 0), stored.files, 2)
    if stored.ref["type"] == FOLDER:
        deque(map(copies.members_of, stored.files), 0)
    elif stored.ref["type"] != FILE:
        threads.each(lambda file: stored.format.check_rows(file, stored.ref["type"]), stored.files, 2)
