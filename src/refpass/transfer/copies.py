"""A verified local copy of a stored value, and the folder in which a consumer's copies are kept."""

import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import unquote_to_bytes

from refpass import formats, reference
from refpass.errors import ConfigError, CorruptData, StorageError, brief
from refpass.reference import Ref
from refpass.storage import threads
from refpass.storage.objects import VerifiedFile
from refpass.transfer.reading import StoredValue

_PARTS_AT_ONCE = 4
_FETCHED_AHEAD_BYTES = 16 * 2**20


class Copies:
    """Gives each copy a location. Without `folder`, they are private to one task, and `remove` deletes them."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self._folder = None if folder is None else Path(folder).expanduser().absolute()
        self._temporary: tempfile.TemporaryDirectory[str] | None = None
        self._taken: dict[str, int] = {}
        self._lock = threading.Lock()
        self.is_scanned = False

    def location(self, name: str) -> Path:
        """A later copy of the same name goes into a numbered folder."""
        with self._lock, _explained(self._folder or tempfile.gettempdir()):
            number = self._taken[name] = self._taken.get(name, 0) + 1
            if self._folder is None:
                self._temporary = self._temporary or tempfile.TemporaryDirectory(prefix="refpass-")
                return Path(tempfile.mkdtemp(dir=self._temporary.name), name)
        target = self._folder / (str(number) if number > 1 else "") / name
        if os.path.lexists(target):
            raise ConfigError(f"{target} exists already, and is not overwritten. Remove it, or choose another folder.")
        return target

    def folder_for_a_scan(self) -> Path:
        """A lazy table reads its files for as long as it, or anything made from it, is in use."""
        self.is_scanned = True
        folder = self.location("table")
        with _explained(folder):
            folder.mkdir(parents=True)
        return folder

    def remove(self) -> None:
        if self._temporary:
            self._temporary.cleanup()
            self._temporary = None

    @property
    def is_used(self) -> bool:
        return self._temporary is not None


def name_of(ref: Ref) -> str:
    """That of the producer's file, or else of the stored one."""
    if "file_name" in ref:
        return _safe_name(ref["file_name"], is_nested=False)
    stored = ref.get("path", "").rpartition("/")[2]
    return stored if stored.strip(".") else "value" + formats.extension(ref["format"])


def download(stored: StoredValue, target: Path) -> Path:
    """The copy appears whole and verified, or not at all."""
    with _staged(target) as staged:
        if "parts" not in stored.ref:
            _write(staged, stored.files[0].verified_at_the_end(), is_executable=stored.ref.get("executable", False))
        else:
            _unpack(stored.files, staged)
    return target


def made_by(target: Path, write: Callable[[BinaryIO], object]) -> Path:
    with _staged(target) as staged, open(staged, "xb") as file:
        write(file)
    return target


@contextmanager
def _staged(target: Path) -> Iterator[Path]:
    with _explained(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        staging = tempfile.mkdtemp(prefix=".refpass-", dir=target.parent)
        try:
            yield Path(staging, "copy")
            os.replace(Path(staging, "copy"), target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _write(path: Path | str, chunks: Iterable[bytes | memoryview], *, is_executable: bool = False) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o777 if is_executable else 0o666)) as file:
        file.writelines(chunks)


class Member(NamedTuple):
    name: str
    size: int
    is_executable: bool


def members_of(part: VerifiedFile) -> list[Member]:
    """The files that one part of a folder holds, in order."""
    try:
        members = [Member(_safe_name(name), size, bool(flag)) for name, size, flag in part.entry["files"]]
        is_whole = all(type(m.size) is int and m.size >= 0 for m in members) and len(members) == part.entry["row_count"]
    except (KeyError, TypeError, ValueError):
        is_whole = False
    if not is_whole or sum(member.size for member in members) != part.entry["size"]:
        raise CorruptData(
            f"the manifest does not list what {part.uri} holds. Clear the producing task to write it again."
        )
    return members


def _unpack(parts: list[VerifiedFile], root: Path) -> None:
    listed = list(map(members_of, parts))  # every name is checked before any file is made
    given = parts[0].entry.get("folders")
    if type(given) is not list or len(given) + sum(map(len, listed)) > reference.MAX_FILES:
        raise CorruptData(f"the manifest beside {parts[0].uri} is damaged. Clear the producing task to write it again.")
    folders = list(map(_safe_name, given))
    for folder in ["", *folders]:
        os.mkdir(root / folder)

    def fetch(part: VerifiedFile) -> Iterator[bytes]:
        """A part of small files is fetched ahead. A large file is fetched in ranges when its turn has come."""
        chunks = part.verified_at_the_end()
        return iter(list(chunks)) if part.entry["size"] <= _FETCHED_AHEAD_BYTES else chunks

    for members, chunks in zip(listed, threads.ordered(fetch, parts, _PARTS_AT_ONCE), strict=True):
        data = _Splitter(chunks)
        for member in members:
            _write(f"{root}/{member.name}", data.take(member.size), is_executable=member.is_executable)
        data.finish()


class _Splitter:
    """Hands out a stream of bytes in lengths of the caller's choice."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def take(self, size: int) -> Iterator[memoryview]:
        while size:
            self._rest = self._rest or memoryview(next(self._chunks, b"")) or self._ended()
            piece, self._rest = self._rest[:size], self._rest[size:]
            size -= len(piece)
            yield piece

    def _ended(self) -> memoryview:
        raise CorruptData("a part of the folder was cut short while it was read. Clear the producing task.")

    def finish(self) -> None:
        """The checksum is compared after the last chunk."""
        for _ in self._chunks:
            pass


def _safe_name(quoted: Any, *, is_nested: bool = True) -> str:
    name = os.fsdecode(unquote_to_bytes(quoted)) if type(quoted) is str else ""
    segments = name.split("/")
    has_odd_segment = any(segment in ("", ".", "..") for segment in segments)
    is_too_deep = len(segments) > 1 and not is_nested
    if "\0" in name or has_odd_segment or is_too_deep:
        raise CorruptData(f"the stored name {brief(name)} would lead outside the copy. Clear the producing task.")
    return name


@contextmanager
def _explained(path: object) -> Iterator[None]:
    try:
        yield
    except FileExistsError as error:
        raise StorageError(
            f"cannot copy to {path}: two files are both named {os.path.basename(error.filename)!r} on this disk. "
            "If they differ only by case, rename one, or use a disk that tells them apart."
        ) from None
    except OSError as error:
        raise StorageError(
            f"cannot copy to {path}: {error.strerror}. Free some space there, or choose another disk with TMPDIR."
        ) from None
