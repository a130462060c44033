"""Reading a producer's files: what is there, and that it stays the same while it is read. Nothing is changed."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from refpass.errors import ConfigError, CorruptData, LossyValue, MissingData, StorageError
from refpass.reference import MAX_FILES

CHUNK = 2 * 2**20


class LocalFile(NamedTuple):
    path: str
    name: str  # within its folder
    size: int
    is_executable: bool
    version: tuple[int, ...]  # changes when the file does


class LocalFolder(NamedTuple):
    files: list[LocalFile]
    folders: list[str]


def is_folder(path: Path) -> bool:
    with _explained(path):
        return stat.S_ISDIR(os.lstat(path).st_mode)


def file(path: str, name: str = "") -> LocalFile:
    """A link to a file counts as that file."""
    with _explained(path):
        status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        raise LossyValue(f"{path} is a link to a folder. Return the folder itself, or copy it in place of the link.")
    if not stat.S_ISREG(status.st_mode):
        raise LossyValue(f"{path} is a socket, a pipe or a device, which has no contents to store. Leave it out.")
    version = (status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
    return LocalFile(path, name, status.st_size, bool(status.st_mode & stat.S_IXUSR), version)


def folder(path: Path) -> LocalFolder:
    found, pending = LocalFolder([], []), [""]
    while pending:
        within = pending.pop()
        with _explained(path / within), os.scandir(path / within) as entries:
            listed = sorted(entries, key=lambda entry: entry.name)
        for entry in listed:
            if entry.is_dir(follow_symlinks=False):
                found.folders.append(within + entry.name)
                pending.append(f"{within}{entry.name}/")
            else:
                found.files.append(file(entry.path, within + entry.name))
            if len(found.files) + len(found.folders) > MAX_FILES:
                raise ConfigError(f"{path} holds more than {MAX_FILES:,} files and folders. Return an archive of it.")
    return found


def chunks(source: LocalFile) -> Iterator[bytes]:
    size = 0
    with _explained(source.path):
        opened = open(source.path, "rb", buffering=0)  # noqa: SIM115
    with opened:
        while size <= source.size:  # a file that keeps growing would never end
            with _explained(source.path):
                chunk = opened.read(min(CHUNK, source.size - size + 1))
            if not chunk:
                break
            size += len(chunk)
            yield chunk
    if size != source.size or file(source.path, source.name) != source:
        raise changed(source.path)


def changed(path: object) -> CorruptData:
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
