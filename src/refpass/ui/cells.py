"""A cell as text that cannot be mistaken for another value."""

from numbers import Number
from typing import Any, NamedTuple

from refpass.transfer.inspecting import NoKey, escaped, printable
from refpass.values.type_names import is_missing

_SHORT = 60
_LONG = 10_000


class Cell(NamedTuple):
    text: str
    style: str = "other"  # a class in page.css
    whole: str = ""  # if `text` is only its start
    note: str = ""


def cell(value: Any) -> Cell:
    if value is NoKey or is_missing(value):
        return Cell("no key" if value is NoKey else "NaN" if isinstance(value, float) else "missing", "missing")
    text = str(value)
    style = "number" if isinstance(value, Number) else "other"
    if isinstance(value, str):
        style = "text" if text and text == text.strip() else "text quoted"
    shown = escaped if isinstance(value, str) else printable
    if len(text) <= _SHORT:
        return Cell(shown(text), style)
    note = f"{_LONG:,} of {len(text):,} characters" if len(text) > _LONG else ""
    return Cell(shown(text[:_SHORT]) + "…", style, lines(text[:_LONG]), note)


def lines(text: str) -> str:
    return "\n".join(map(printable, text.replace("\r\n", "\n").split("\n")))
