"""Files and folders on their way to a store. A file is stored verbatim. A folder's files are packed into parts.

The producer's files are only read, and must stay the same while they are.
"""

import io
import os
import re
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from refpass import formats
from refpass.errors import ConfigError, CorruptData, LossyValue, MissingData, StorageError
from refpass.formats.protocol import WriteStats
from refpass.reference import MAX_FILES, Ref
from refpass.storage import names, threads
from refpass.transfer import manifest, unfinished
from refpass.transfer.destination import Destination, WriteOptions
from refpass.transfer.places import quoted
from refpass.values.type_names import is_a

FILE, FOLDER = "file", "folder"
# Small files share a part of about this size, since a request for each would take far longer than their bytes.
_PART_BYTES = 8 * 2**20
_PARTS_AT_ONCE = 4
_CHUNK = 2 * 2**20
PERMISSION_BITS = 0o777  # and so no set-id bit
# These read a file decompressed, so its name must lose this suffix.
_DECOMPRESSORS = {"gzip.GzipFile": ".gz", "bz2.BZ2File": ".bz2", "lzma.LZMAFile": ".xz", "compression.ZstdFile": ".zst"}


class Stamp(NamedTuple):
    mode: int
    modified: int  # in nanoseconds

    @property
    def fields(self) -> dict[str, object]:
        """The time is text, since JSON's readers round so large a number."""
        return {"mode": self.mode, "modified": str(self.modified)}


def _stamp(status: os.stat_result) -> Stamp:
    return Stamp(status.st_mode & PERMISSION_BITS, status.st_mtime_ns)


class LocalFile(NamedTuple):
    path: str
    name: str  # within its folder
    size: int
    stamp: Stamp
    version: tuple[int, ...]  # changes when the file does

    @property
    def is_executable(self) -> bool:
        return bool(self.stamp.mode & stat.S_IXUSR)


class LocalFolder(NamedTuple):
    files: list[LocalFile]
    folders: dict[str, Stamp]


def write_path(path: Path, destination: Destination, options: WriteOptions, name: str) -> Ref:
    own_name = os.path.basename(os.path.abspath(path))
    if _is_folder(path):
        return _write_folder(path, own_name, destination, options, name)
    source = _scan_file(str(path))
    unfinished.refuse_open_database(path)
    fields = {"file_name": quoted(own_name), "executable": source.is_executable or None, **source.stamp.fields}
    uri = _uri(own_name, destination, name)
    return write_chunks(read_chunks(source), destination, options, uri, FILE, source.size, **fields)


def write_file_object(file: Any, destination: Destination, options: WriteOptions, name: str) -> Ref:
    """One that was opened for writing is stored whole. Any other is read from its position to its end."""
    if isinstance(file, tempfile.SpooledTemporaryFile):
        file = file._file  # before Python 3.11, only this says what it was opened for
    binary, given = getattr(file, "buffer", file), getattr(file, "name", None)
    own_name = os.path.basename(given) if isinstance(given, str | Path) else ""
    if suffix := next((suffix for cls, suffix in _DECOMPRESSORS.items() if is_a(binary, cls)), None):
        own_name = (
            own_name[: -len(suffix)] if own_name.lower().endswith(suffix) else re.sub(r"\.tgz$", ".tar", own_name)
        )
    own_name = own_name.strip(".") or "file" + destination.suffix
    chunks = (
        _written_to(file, binary) if _answers(file, "writable") and _answers(file, "seekable") else _chunks_of(file)
    )
    first = list(islice(filter(None, chunks), 1))
    options.enforce_rows(len(first))
    uri = _uri(own_name, destination, name)
    return write_chunks(chain(first, chunks), destination, options, uri, FILE, file_name=quoted(own_name))


def _answers(file: Any, question: str) -> bool:
    with suppress(AttributeError, ValueError):  # it has no such method, or is closed
        return bool(getattr(file, question)())
    return False


def _written_to(file: Any, binary: Any) -> Iterator[bytes]:
    """All its bytes. One that cannot be read is opened again, if it is a plain file."""
    file.flush()
    is_plain = isinstance(getattr(binary, "file", binary), io.BufferedWriter | io.FileIO)
    if _answers(binary, "readable"):
        position = binary.tell()
        binary.seek(0)
        yield from _chunks_of(binary)
        binary.seek(position)
    elif is_plain and isinstance(file.name, str):
        yield from read_chunks(_scan_file(file.name))
    else:
        raise LossyValue(
            "the file object is only open for writing, and is not finished. Close it, and return its Path."
        )


def _chunks_of(file: Any) -> Iterator[bytes]:
    while True:
        try:
            chunk = file.read(_CHUNK)
        except (KeyError, TypeError, ValueError) as error:  # it is closed, only open for writing, or an archive
            raise LossyValue(f"the file object cannot be read ({error}). Close it, and return its Path.") from None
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
    most_bytes: int | None = None,
    **fields: object,
) -> Ref:
    if options.format:
        raise ConfigError(f"a file is stored as it is, so format={options.format!r} cannot apply. Remove it.")
    with destination.create(uri, most_bytes) as sink:
        for chunk in chunks:
            sink.write(chunk)
    fields |= {"path": uri, "row_count": int(sink.tell() > 0), "format": formats.BYTES, "type": stored_type}
    return destination.reference(options, WriteStats(0, []), **fields, **sink.entry())


def _uri(own_name: str, destination: Destination, name: str) -> str:
    return name if destination.suffix else f"{name}/{names.file_name(own_name)}"


def _write_folder(path: Path, own_name: str, destination: Destination, options: WriteOptions, folder: str) -> Ref:
    if destination.suffix or options.one_file:
        raise ConfigError(f"{path} is a folder, which cannot be one file. Give a prefix, or return an archive of it.")
    if options.format:
        raise ConfigError(f"a folder is stored as it is, so format={options.format!r} cannot apply. Remove it.")
    with _explained(path):
        own_stamp, contents = _stamp(path.stat()), _scan_folder(path)

    def read_part(members: list[LocalFile]) -> Iterable[bytes]:
        """Small files are read on this thread, since several threads would spend their time taking turns."""
        chunks = chain.from_iterable(map(read_chunks, members))
        return [b"".join(chunks)] if members[1:] else chunks

    def write_part(part: tuple[int, list[LocalFile], Iterable[bytes]]) -> manifest.Entry:
        number, members, chunks = part
        name = names.part_name(number, formats.extension(formats.BYTES))
        with destination.create(f"{folder}/{name}") as sink:
            for chunk in chunks:
                sink.write(chunk)
        listed = [[quoted(member.name), member.size, member.is_executable] for member in members]
        stamps = [list(member.stamp) for member in members]
        return {"name": name, "row_count": len(members), **sink.entry(), "files": listed, "stamps": stamps}

    pending = ((number, members, read_part(members)) for number, members in enumerate(_packed(contents.files)))
    parts = list(threads.ordered(write_part, pending, _PARTS_AT_ONCE))
    parts[0]["folders"] = list(map(quoted, contents.folders))
    parts[0]["folder_stamps"] = list(map(list, contents.folders.values()))
    if _scan_folder(path) != contents:
        raise _changed(path)
    fields = manifest.write(destination, folder, parts, is_stream=False)
    fields |= {"format": formats.BYTES, "type": FOLDER, "file_name": quoted(own_name or "folder"), **own_stamp.fields}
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


def _is_folder(path: Path) -> bool:
    with _explained(path):
        return stat.S_ISDIR(os.stat(path).st_mode)


def _scan_file(path: str, name: str = "") -> LocalFile:
    """A link to a file counts as that file."""
    with _explained(path):
        status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        raise LossyValue(f"{path} is a link to a folder, inside a folder. Copy that folder in place of the link.")
    if not stat.S_ISREG(status.st_mode):
        raise LossyValue(f"{path} is a socket, a pipe or a device, which has no contents to store. Leave it out.")
    version = (status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
    return LocalFile(path, name, status.st_size, _stamp(status), version)


def _scan_folder(path: Path) -> LocalFolder:
    found, pending = LocalFolder([], {}), [""]
    while pending:
        within = pending.pop()
        with _explained(path / within), os.scandir(path / within) as entries:
            listed = sorted(entries, key=lambda entry: entry.name)
        for entry in listed:
            if entry.is_dir(follow_symlinks=False):
                found.folders[within + entry.name] = _stamp(entry.stat())
                pending.append(f"{within}{entry.name}/")
            else:
                found.files.append(_scan_file(entry.path, within + entry.name))
            if len(found.files) + len(found.folders) > MAX_FILES:
                raise ConfigError(f"{path} holds more than {MAX_FILES:,} files and folders. Return an archive of it.")
    return found


def read_chunks(source: LocalFile) -> Iterator[bytes]:
    size = 0
    with _explained(source.path):
        opened = open(source.path, "rb", buffering=0)  # noqa: SIM115
    with opened:
        while size <= source.size:  # a file that keeps growing would never end
            with _explained(source.path):
                chunk = opened.read(min(_CHUNK, source.size - size + 1))
            if not chunk:
                break
            size += len(chunk)
            yield chunk
    if size != source.size or _scan_file(source.path, source.name) != source:
        raise _changed(source.path)


def _changed(path: object) -> CorruptData:
    return CorruptData(
        f"{path} changed while it was being stored. Finish writing it, and close it, before you return it."
    )


@contextmanager
def _explained(path: object) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise MissingData(
            f"{path} does not exist, or is a link to nothing. A Path stands for its contents, so it must exist "
            "when the task returns: a `with TemporaryDirectory()` has ended by then. To pass only a name, return str."
        ) from None
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}. Check its permissions and links.") from None
