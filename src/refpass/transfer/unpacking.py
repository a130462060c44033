"""Writing a verified local copy of a stored file or folder."""

import filecmp
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from refpass import reference
from refpass.errors import CorruptData, StorageError
from refpass.formats.checksums import Buffer
from refpass.storage import threads
from refpass.storage.objects import VerifiedFile
from refpass.transfer.files import PERMISSION_BITS
from refpass.transfer.places import safe_name
from refpass.transfer.reading import StoredValue

_PARTS_AT_ONCE = 4
_FETCHED_AHEAD_BYTES = 16 * 2**20
_publishing = threading.Lock()

Stamps = dict[str, tuple[int, int]]  # by name: the mode, and the time in nanoseconds


def download(stored: StoredValue, target: Path, root: Path) -> None:
    """The copy appears whole and verified, or not at all. It is put together in `root`, which is above it."""
    ref = stored.ref
    with _staged(target, root) as staged:
        if "parts" in ref:
            stamps = _unpack(stored.files, staged)
        else:
            _write(staged, stored.files[0].verified_at_the_end(), is_executable=ref.get("executable", False))
            stamps = {}
    if "mode" in ref and "modified" in ref:
        stamps[""] = (ref["mode"], int(ref["modified"]))
    with explained(target):  # last, since a folder may be read-only, and each new file changes its time
        for name, (mode, modified) in sorted(stamps.items(), reverse=True):
            os.utime(path := f"{target}/{name}" if name else target, ns=(modified, modified))
            os.chmod(path, mode & PERMISSION_BITS)


def made_by(target: Path, write: Callable[[BinaryIO], object]) -> Path:
    with _staged(target, target.parent) as staged, open(staged, "xb") as file:
        write(file)
    return target


@contextmanager
def _staged(target: Path, root: Path) -> Iterator[Path]:
    with explained(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        staging = tempfile.mkdtemp(prefix=".refpass-", dir=root)
        try:
            yield Path(staging, "copy")
            with _publishing:
                _publish(Path(staging, "copy"), target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _publish(staged: Path, target: Path) -> None:
    """A result may have a folder and also something in it. Then part of this copy may be there already."""
    if not target.exists():
        os.replace(staged, target)
    elif staged.is_dir() and target.is_dir():
        for member in staged.iterdir():
            _publish(member, target / member.name)
    elif not filecmp.cmp(staged, target, shallow=False):
        raise CorruptData(f"{target.name} changed while it was being stored. Return either it or its folder.")


def _write(path: Path | str, chunks: Iterable[Buffer], *, is_executable: bool = False) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o777 if is_executable else 0o666)) as file:
        file.writelines(chunks)


class Member(NamedTuple):
    name: str
    size: int
    is_executable: bool


def members_of(part: VerifiedFile) -> list[Member]:
    """The files that one part of a folder holds, in order."""
    try:
        members = [Member(safe_name(name), size, bool(flag)) for name, size, flag in part.entry["files"]]
        is_whole = all(type(m.size) is int and m.size >= 0 for m in members) and len(members) == part.entry["row_count"]
    except (KeyError, TypeError, ValueError):
        is_whole = False
    if not is_whole or sum(member.size for member in members) != part.entry["size"]:
        raise CorruptData(
            f"the manifest does not list what {part.uri} holds. Clear the producing task to write it again."
        )
    return members


def _unpack(parts: list[VerifiedFile], root: Path) -> Stamps:
    listed = list(map(members_of, parts))  # every name is checked before any file is made
    given = parts[0].entry.get("folders")
    if type(given) is not list or len(given) + sum(map(len, listed)) > reference.MAX_FILES:
        raise _damaged(parts[0])
    folders = list(map(safe_name, given))
    stamps = _stamps(parts[0], "folder_stamps", folders)
    for part, members in zip(parts, listed, strict=True):
        stamps |= _stamps(part, "stamps", [member.name for member in members])
    for folder in ["", *folders]:
        os.mkdir(root / folder)

    def fetch(part: VerifiedFile) -> Iterator[Buffer]:
        """A part of small files is fetched ahead. A large file is fetched in ranges when its turn has come."""
        chunks = part.verified_at_the_end()
        return iter(list(chunks)) if part.entry["size"] <= _FETCHED_AHEAD_BYTES else chunks

    for members, chunks in zip(listed, threads.ordered(fetch, parts, _PARTS_AT_ONCE), strict=True):
        data = _Splitter(chunks)
        for member in members:
            _write(f"{root}/{member.name}", data.take(member.size), is_executable=member.is_executable)
        data.finish()
    return stamps


def _stamps(part: VerifiedFile, key: str, names: list[str]) -> Stamps:
    """A folder that release 0.2 stored has none."""
    try:
        given = [(int(mode), int(modified)) for mode, modified in part.entry.get(key, ())]
        if all(abs(modified) < 2**63 for _, modified in given):
            return dict(zip(names, given, strict=key in part.entry))
    except (TypeError, ValueError):
        pass
    raise _damaged(part)


def _damaged(part: VerifiedFile) -> CorruptData:
    return CorruptData(f"the manifest beside {part.uri} is damaged. Clear the producing task to write it again.")


class _Splitter:
    """Hands out a stream of bytes in lengths of the caller's choice."""

    def __init__(self, chunks: Iterator[Buffer]) -> None:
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


@contextmanager
def explained(path: object) -> Iterator[None]:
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
