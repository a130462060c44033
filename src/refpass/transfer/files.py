"""Files and folders on their way to a store. A file is stored verbatim. A folder's files are packed into parts."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import quote

from refpass import formats
from refpass.errors import ConfigError, LossyValue
from refpass.formats.protocol import WriteStats
from refpass.reference import Ref
from refpass.storage import names, threads
from refpass.transfer import manifest, scanning
from refpass.transfer.destination import Destination, WriteOptions
from refpass.transfer.scanning import LocalFile

FILE, FOLDER = "file", "folder"
# Small files share a part of about this size, since a request for each would take far longer than their bytes.
_PART_BYTES = 8 * 2**20
_PARTS_AT_ONCE = 4


def write_path(path: Path, destination: Destination, options: WriteOptions, name: str) -> Ref:
    own_name = os.path.basename(os.path.abspath(path))
    if scanning.is_folder(path):
        return _write_folder(path, own_name, destination, options, name)
    source = scanning.file(str(path))
    fields = {"file_name": _quoted(own_name)} | ({"executable": True} if source.is_executable else {})
    return write_chunks(
        scanning.chunks(source), destination, options, _uri(own_name, destination, name), FILE, **fields
    )


def write_file_object(file: Any, destination: Destination, options: WriteOptions, name: str) -> Ref:
    """From its position to its end. Text is stored as UTF-8."""
    given = getattr(file, "name", None)
    own_name = (os.path.basename(given) if isinstance(given, str) else "").strip(".") or "file" + destination.suffix
    uri = _uri(own_name, destination, name)
    return write_chunks(_chunks_of(file), destination, options, uri, FILE, file_name=_quoted(own_name))


def _chunks_of(file: Any) -> Iterator[bytes]:
    while True:
        try:
            chunk = file.read(scanning.CHUNK)
        except ValueError as error:  # it is closed, or only open for writing
            raise LossyValue(f"the file object cannot be read ({error}). Return its Path instead.") from None
        if not isinstance(chunk, bytes | bytearray | str):
            raise LossyValue(f"reading the file object gave a {type(chunk).__name__}. Return bytes or a Path instead.")
        if not chunk:
            return
        yield chunk.encode(errors="surrogateescape") if isinstance(chunk, str) else bytes(chunk)


def write_chunks(
    chunks: Iterable[bytes],
    destination: Destination,
    options: WriteOptions,
    uri: str,
    stored_type: str,
    **fields: object,
) -> Ref:
    if options.format:
        raise ConfigError(f"a file is stored as it is, so format={options.format!r} cannot apply. Remove it.")
    with destination.create(uri) as sink:
        for chunk in chunks:
            sink.write(chunk)
    fields |= {"path": uri, "row_count": int(sink.tell() > 0), "format": formats.BYTES, "type": stored_type}
    return destination.reference(options, WriteStats(0, []), **fields, **sink.entry())


def _uri(own_name: str, destination: Destination, name: str) -> str:
    return name if destination.suffix else f"{name}/{names.file_name(own_name)}"


def _quoted(name: str) -> str:
    """A name may hold any bytes, which JSON, databases and Jinja do not all take."""
    return quote(os.fsencode(name))


def _write_folder(path: Path, own_name: str, destination: Destination, options: WriteOptions, folder: str) -> Ref:
    if destination.suffix or options.one_file:
        raise ConfigError(f"{path} is a folder, which cannot be one file. Give a prefix, or return an archive of it.")
    if options.format:
        raise ConfigError(f"a folder is stored as it is, so format={options.format!r} cannot apply. Remove it.")
    contents = scanning.folder(path)

    def read_part(members: list[LocalFile]) -> Iterable[bytes]:
        """Small files are read on this thread, since several threads would spend their time taking turns."""
        chunks = chain.from_iterable(map(scanning.chunks, members))
        return [b"".join(chunks)] if members[1:] else chunks

    def write_part(part: tuple[int, list[LocalFile], Iterable[bytes]]) -> manifest.Entry:
        number, members, chunks = part
        name = names.part_name(number, formats.extension(formats.BYTES))
        with destination.create(f"{folder}/{name}") as sink:
            for chunk in chunks:
                sink.write(chunk)
        listed = [[_quoted(member.name), member.size, member.is_executable] for member in members]
        return {"name": name, "row_count": len(members), **sink.entry(), "files": listed}

    pending = ((number, members, read_part(members)) for number, members in enumerate(_packed(contents.files)))
    parts = list(threads.ordered(write_part, pending, _PARTS_AT_ONCE))
    parts[0]["folders"] = list(map(_quoted, contents.folders))
    if scanning.folder(path) != contents:
        raise scanning.changed(path)
    fields = manifest.write(destination, folder, parts, is_stream=False)
    fields |= {"format": formats.BYTES, "type": FOLDER, "file_name": _quoted(own_name or "folder")}
    return destination.reference(options, WriteStats(0, []), **fields)


def _packed(files: list[LocalFile]) -> list[list[LocalFile]]:
    parts: list[list[LocalFile]] = [[]]
    size = 0
    for file in files:
        if parts[-1] and size + file.size > _PART_BYTES:
            parts.append([])
            size = 0
        parts[-1].append(file)
        size += file.size
    return parts
