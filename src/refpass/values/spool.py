"""The pieces of a table on the local disk, so that they get one schema without being in memory together."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from refpass.errors import spooling
from refpass.values.kinds import arrow


class Spool:
    """Add every piece, at least one, before you read any. They are joined by the rule of `tables.join`."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.rows = folder, 0
        self._files: list[Path] = []
        self._outlines: list[arrow.Outline] = []

    def add(self, table: pa.Table) -> None:
        if (outline := arrow.outline_of(table)) not in self._outlines[-1:] or not _is_like(table, self._outlines[-1]):
            self._outlines.append(outline)
        self._files.append(self._folder / f"{len(self._files):06}.arrow")
        _write(table, self._files[-1])
        self.rows += table.num_rows

    @cached_property
    def schema(self) -> pa.Schema:
        return arrow.common_schema(self._outlines)

    def files(self) -> list[str]:
        """Arrow IPC files, which all have the common schema."""
        if not all(each.schema.equals(self.schema, check_metadata=True) for each in self._outlines):
            for path in self._files:
                _write(arrow.with_schema(_read(path), self.schema), path)
        return list(map(str, self._files))

    def drain(self) -> Iterator[pa.Table]:
        """Each piece with the common schema. Its file is deleted, so this works once."""
        for path in self._files:
            yield arrow.with_schema(_read(path), self.schema)
            path.unlink()


def _is_like(table: pa.Table, outline: arrow.Outline) -> bool:
    """Polars keeps an Enum's categories in the metadata, which `==` ignores."""
    return bool(table.schema.equals(outline.schema, check_metadata=True))


def _write(table: pa.Table, path: Path) -> None:
    options = pa.ipc.IpcWriteOptions(unify_dictionaries=True)
    with spooling(), pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, table.schema, options=options) as writer:
        writer.write_table(table)


def _read(path: Path) -> pa.Table:
    with pa.OSFile(str(path)) as file:
        return pa.ipc.open_file(file).read_all()
