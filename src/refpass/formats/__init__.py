"""Values to bytes and back. A new format is one module with these functions, and its lines in the tables here.

write(value, sink, *, exact) -> WriteStats
read(source, kind, selection, *, batched) -> Iterator[value]
head(source, rows) -> Head
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple

from refpass.errors import ConfigError, brief
from refpass.reference import unknown
from refpass.values.selection import EVERYTHING, Read, check_labels

EXTENSIONS = {"parquet": ".parquet", "json": ".json", "jsonl": ".jsonl", "bytes": ".bin"}
BY_SUFFIX = {".parquet": "parquet", ".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl"}


class WriteStats(NamedTuple):
    """What a writer found out about the value."""

    rows: int
    schema: list[tuple[str, str]]
    tagged: bool = False

    def plus(self, later: "WriteStats") -> "WriteStats":
        """The facts of two pieces together. A column has the first type that is not null."""
        columns = dict(self.schema)
        columns |= {name: text for name, text in later.schema if columns.get(name, "null") == "null"}
        return WriteStats(self.rows + later.rows, list(columns.items()), self.tagged or later.tagged)


class Head(NamedTuple):
    """The first rows of a file, for people. Only Parquet can verify a piece of a large file."""

    rows: list[Any]
    verified: bool


@dataclass
class Selection:
    """What a consumer asks for, and the columns met so far. Where pieces may differ, only the last one settles that."""

    read: Read = EVERYTHING
    pieces_differ: bool = False
    _met: dict[Hashable, None] = field(default_factory=dict)

    def meet(self, labels: Any) -> None:
        self._met.update(dict.fromkeys(labels))
        if not self.pieces_differ:
            self.check()

    def check(self) -> None:
        if self._met:
            check_labels(self.read, list(self._met))


def module(name: str) -> Any:
    if name not in EXTENSIONS:
        raise unknown(f"the value has the format {brief(name)}")
    return import_module(f"refpass.formats.{name}")


def agree(format: str | None, suffix: str) -> str | None:
    """The format that the user chose, by name or by the suffix of an exact place."""
    if format is not None and format not in BY_SUFFIX.values():
        raise ConfigError(f"format must be 'parquet', 'json' or 'jsonl', not {brief(format)}.")
    if format and suffix and BY_SUFFIX.get(suffix) != format:
        raise ConfigError(f"format={format!r} conflicts with the suffix {suffix!r}. Remove one, or make them agree.")
    return format or BY_SUFFIX.get(suffix)


def choose(kind: str, format: str | None, suffix: str) -> str:
    from refpass.values import kinds  # not needed to parse a DAG

    chosen = agree(format, suffix)
    if kind == "bytes" and not format:
        return "bytes"
    if suffix and not chosen:
        raise ConfigError(
            f"refpass does not write {suffix!r} files. Use {', '.join(BY_SUFFIX)}, end a prefix with '/', "
            "or return the file's content as bytes."
        )
    return chosen or ("parquet" if kind in kinds.TABLES else "json")
