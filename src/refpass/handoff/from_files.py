"""An argument that is a local copy, or that comes from a stored file."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from refpass import formats
from refpass.errors import LossyValue, NotATable
from refpass.filters.selection import Selection, select_in_memory
from refpass.formats.checksums import Sink
from refpass.reference import Ref
from refpass.transfer import batches, copies, unpacking
from refpass.transfer.copies import Copies
from refpass.transfer.files import FILE, FOLDER
from refpass.transfer.reading import StoredValue
from refpass.values import classes, tables


def is_file_or_folder(ref: Ref) -> bool:
    return ref.get("type") in (FILE, FOLDER)


def has_file_form(ref: Ref) -> bool:
    """Whether `Path` can stand for the stored value. The JSON of a text or a dict is not what anyone means by it."""
    return is_file_or_folder(ref) or ref.get("type") == "bytes" or tables.type_has_rows(ref.get("type"))


@classes.wanting(classes.Mode.PLAIN)
def plain_copy(results: list[StoredValue], locations: Copies) -> Path:
    """The rows of tables or lists as one file that any tool can read, in the format in which they were stored."""
    format = next((stored for stored in results if stored.ref["row_count"]), results[0]).ref["format"]
    results = [stored for stored in results if stored.ref["row_count"] or stored.ref["format"] == format]
    first, files = results[0], [file for stored in results for file in stored.files]
    if len(found := {stored.ref["format"] for stored in results}) > 1:
        raise LossyValue(f"one file cannot hold results in {sorted(found)}. Give their tasks one format.")
    stem = copies.name_of(first.ref).partition(".")[0]
    if _is_byte_stream(first):
        chunks = batches.to_bytes(each for stored in results for each in stored.batches(stored.select()))
        return unpacking.made_by(
            locations.location(stem + formats.extension(formats.BYTES)), lambda f: f.writelines(chunks)
        )
    is_one_file = len(results) == 1 and "parts" not in first.ref
    if is_one_file and first.format.is_plain(files[0]):
        return locations.of(first)
    name = copies.name_of(first.ref) if is_one_file else stem + formats.extension(first.format.name)
    return unpacking.made_by(
        locations.location(name),
        lambda file: first.format.write_plain(list(files), first.ref["type"], Sink(file.write)),
    )


def _is_byte_stream(stored: StoredValue) -> bool:
    first = stored.files[0]
    if not tables.is_list_type(stored.ref["type"]) or not first.entry.get("tagged") or stored.ref.get("schema"):
        return False
    items = next(stored.format.read_batches(first, stored.ref["type"], Selection()))
    return bool(items) and batches.is_byte_chunks(items)


def suffix_of(ref: Ref) -> str:
    """The suffix that tells a file's format: that of its own name, or else of its URI."""
    suffixes = [PurePosixPath(name).suffix.lower() for name in (copies.name_of(ref), ref["path"])]
    return next((suffix for suffix in suffixes if suffix in formats.by_suffix()), "")


def pieces(stored: StoredValue, selection: Selection) -> Iterator[Any]:
    """The data in a file that another tool wrote."""
    if stored.ref["type"] != FILE or not (suffix := suffix_of(stored.ref)):
        raise NotATable(
            f"{copies.name_of(stored.ref)} is not a file of {', '.join(formats.by_suffix())}, "
            "so it cannot become data. Take it as a Path, and read it yourself."
        )
    return _pieces(stored, suffix, selection)


def _pieces(stored: StoredValue, suffix: str, selection: Selection) -> Iterator[Any]:
    locations = Copies()
    selection.pieces_differ = True
    try:
        for piece in formats.named(formats.by_suffix()[suffix]).read_foreign(str(locations.of(stored)), selection):
            yield select_in_memory(piece, selection)
        selection.finish()
    finally:
        locations.remove()


def byte_chunks(stored: StoredValue) -> Iterator[bytes]:
    """A file's contents in constant memory, verified before the first of them is handed out."""
    with stored.files[0].spooled() as file:
        yield from iter(lambda: file.read(2**20), b"")
