"""The profile of a stored table's columns, from the footers of its files."""

from contextlib import suppress
from typing import NamedTuple

from refpass.errors import CorruptData, MissingData
from refpass.formats.protocol import ColumnProfile
from refpass.storage import threads
from refpass.storage.objects import VerifiedFile
from refpass.transfer.reading import StoredValue
from refpass.values import registry

MAX_COLUMNS = 1000
MAX_PARTS = 1000


class Profile(NamedTuple):
    columns: list[ColumnProfile]
    notes: list[str]  # on what it leaves out


def profile(stored: StoredValue) -> Profile:
    """As much as can be said. Without statistics, it has the types from the reference."""
    ref, files = stored.ref, stored.files[:MAX_PARTS]
    columns = [ColumnProfile(name, type_name) for name, type_name in ref.get("schema", [])]
    try:
        found = of_files(stored, files)
    except (CorruptData, MissingData) as error:  # the first rows may still be there to see
        notes = [f"There are no statistics. {type(error).__name__}: {error}"]
    else:
        if found is None:
            notes = [f"Only Parquet has statistics, and this is {ref['format']}."] if columns else []
        else:
            columns, is_cut = found, len(files) < len(stored.files)
            notes = [f"From the first {len(files):,} of {len(stored.files):,} parts."] if is_cut else []
            if any(column.missing is None and column.type in ("float", "double") for column in columns):
                notes.append("Parquet's statistics do not count an array's NaN.")
    if len(columns) < ref.get("schema_cut", 0):
        notes.append(f"{len(columns):,} of {ref['schema_cut']:,} columns.")
    return Profile(columns, notes)


def of_files(like: StoredValue, files: list[VerifiedFile]) -> list[ColumnProfile] | None:
    """These files as one table. They have the format and the type of `like`. None if that format has no statistics."""

    def of_file(file: VerifiedFile) -> list[ColumnProfile] | None:
        return like.format.profile(file, like.ref["type"], MAX_COLUMNS)

    with registry.without_loading():
        profiles = threads.each(of_file, files, like.store.workers)
    if profiles[0] is None:
        return None
    return _merged([each or [] for each in profiles], [file.entry["row_count"] for file in files])


def _merged(profiles: list[list[ColumnProfile]], row_counts: list[int]) -> list[ColumnProfile]:
    """In a stream, a column that a piece lacks is missing in that piece's rows."""
    by_name: dict[str, list[tuple[ColumnProfile, int]]] = {}
    for columns, rows in zip(profiles, row_counts, strict=True):
        for column in columns:
            by_name.setdefault(column.name, []).append((column, rows))
    return [_merged_column(pieces, sum(row_counts)) for pieces in by_name.values()]


def _merged_column(pieces: list[tuple[ColumnProfile, int]], total_rows: int) -> ColumnProfile:
    with_values = [column for column, rows in pieces if column.missing != rows]
    types = dict.fromkeys(column.type for column in with_values or [pieces[0][0]])
    merged = ColumnProfile(pieces[0][0].name, " | ".join(types))
    if all(column.missing is not None for column, _ in pieces):
        merged = merged._replace(missing=total_rows - sum(rows - (column.missing or 0) for column, rows in pieces))
    if with_values and all(column.minimum is not None for column in with_values):
        with suppress(TypeError):  # the pieces have types that cannot be compared
            low, high = min(column.minimum for column in with_values), max(column.maximum for column in with_values)
            merged = merged._replace(minimum=low, maximum=high)
    return merged
