"""A local or mounted disk. Writes go to a temporary file, which is synced and then renamed."""

import errno
import os
import socket
import stat
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import BinaryIO

from refpass.errors import MissingData, StorageError
from refpass.formats.checksums import Buffer
from refpass.storage import names, threads
from refpass.storage.store import ObjectInfo, Progress, usable_cpus

_MAX_WORKERS = 8
_SYNC_BYTES = 12 * 2**20
_REMEDIES = {
    errno.ENOSPC: "Free some space, for example with `refpass prune`, or use another disk.",
    errno.EDQUOT: "Free some space, for example with `refpass prune`, or raise the quota.",
    errno.EACCES: "Give the user that runs the task permission, or use another folder.",
    errno.EROFS: "Mount the disk for writing, or use another folder.",
}


class LocalStore:
    conn_id: str | None = None

    def __init__(self) -> None:
        # One more than the CPUs, since each thread also waits for its fsync.
        self.workers = min(usable_cpus() + 1, _MAX_WORKERS)
        self._read, self._written = Progress("Read"), Progress("Wrote")

    def read(self, uri: str, start: int, stop: int) -> bytes:
        stop = min(stop, self.stat(uri).size)
        with _explained("read", uri), open(uri, "rb") as file:
            file.seek(min(start, stop))
            data = file.read(max(stop - start, 0))
        self._read.add(len(data), uri)
        return data

    def stat(self, uri: str) -> ObjectInfo:
        with _explained("read", uri):
            status = os.stat(uri)
        if not stat.S_ISREG(status.st_mode):  # a pipe or a device would never end
            raise MissingData(f"{uri} is not a file.")
        return ObjectInfo(uri, status.st_size, status.st_mtime)

    @contextmanager
    def writer(self, uri: str, size: int | None = None) -> Iterator[Callable[[Buffer], None]]:
        temporary = names.temporary(uri)

        with _explained("write", uri):
            file = _create(temporary)
        try:
            with _EarlySync(file) as sync:

                def write(data: Buffer) -> None:
                    with _explained("write", uri):
                        size = file.write(data)
                        sync.add(size)
                    self._written.add(size, uri)

                yield write
                with _explained("write", uri):
                    sync.wait()
            with _explained("write", uri):
                file.flush()
                os.fsync(file.fileno())
                file.close()
                os.replace(temporary, uri)
        except BaseException:
            with suppress(OSError):
                file.close()
            with suppress(OSError):
                os.unlink(temporary)
            raise

    def delete(self, uri: str) -> None:
        with _explained("delete", uri), suppress(FileNotFoundError):
            os.unlink(uri)
        if name := names.recognize(uri):
            _remove_empty_folders(uri, name)

    def list(self, prefix: str) -> Iterator[ObjectInfo]:
        """Symbolic links are left out, so that nothing behind one is ever deleted."""
        with _explained("list", prefix), suppress(FileNotFoundError), os.scandir(prefix) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    yield from self.list(entry.path)
                elif entry.is_file(follow_symlinks=False):
                    with suppress(FileNotFoundError):
                        status = entry.stat()
                        yield ObjectInfo(entry.path, status.st_size, status.st_mtime)


class _EarlySync(threads.Pool):
    """A large file goes to the disk while more of it is encoded, so that the last fsync has little left to do."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(1)
        self._file, self._unsynced = file, 0
        self._running: Future[None] | None = None

    def add(self, size: int) -> None:
        self._unsynced += size
        if self._unsynced > _SYNC_BYTES and (self._running is None or self._running.done()):
            self.wait()
            self._running, self._unsynced = self.submit(os.fsync, self._file.fileno()), 0

    def wait(self) -> None:
        """The system reports a failed write to only one fsync."""
        if self._running:
            threads.result_of(self._running)


def _create(path: str) -> BinaryIO:
    for _ in range(2):  # a cleanup may remove the folder while it is still empty
        with suppress(FileNotFoundError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            return open(path, "xb")
    return open(path, "xb")


def _remove_empty_folders(uri: str, name: names.Name) -> None:
    """Those of the parts, the task and the run, which refpass made."""
    folders = [os.path.dirname(uri)] if os.path.dirname(uri).startswith(name.stem) else []
    if name.owner.task and not name.temporary:
        task = os.path.dirname(name.stem)
        folders += [task, os.path.dirname(task)]
    with suppress(OSError):
        for folder in folders:
            os.rmdir(folder)


@contextmanager
def _explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if verb == "read" and error.errno in (errno.ENOENT, errno.ENOTDIR):
            name = names.recognize(path)
            if name and name.owner.dag and os.path.isdir(name.stem.rsplit("/", 3)[0]):  # the DAG does write here
                raise MissingData(f"{path} does not exist on {socket.gethostname()}.") from None
            raise MissingData(
                f"{path} does not exist on {socket.gethostname()}. If it was written on another machine, the folder "
                "is not shared: set [refpass] base_uri to a bucket or a shared mount."
            ) from None
        remedy = _REMEDIES.get(error.errno or 0, "Check the path and the disk.")
        raise StorageError(f"cannot {verb} {path}: {error.strerror or error}. {remedy}") from None
