"""How each kind of fsspec file system is asked. `Dialect` itself is the cautious way, for one that is not known here.

Only calls for one file are used, since the others expand patterns in a path.
"""

import io
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any, TypeAlias

from refpass.storage import names, schemes
from refpass.storage.schemes import Scheme
from refpass.storage.store import ObjectInfo
from refpass.storage.uri import bucket_and_key, join

FileSystem: TypeAlias = Any
# Some objects, and the marker from which the listing goes on, if it does.
Page = tuple[list[ObjectInfo], str | None]
# Is told the number of bytes that were sent since its last call.
Sent = Callable[[int], None]

_CHUNK = 16 * 2**20
_SMALL_CHUNK = 2**20
_SFTP_CHUNK = 32 * 2**10
_TIMES = ("LastModified", "last_modified", "updated", "mtime", "modify", "modificationTime", "created")


class Dialect:
    is_serial = True  # one connection serves one request at a time
    in_memory = 2 * _CHUNK  # a larger upload waits in a temporary file

    def read(self, fs: FileSystem, uri: str, start: int, stop: int) -> bytes:
        with fs.open(uri, "rb") as file:
            file.seek(start)
            pieces = iter(lambda: file.read(stop - file.tell()) if file.tell() < stop else b"", b"")
            return b"".join(pieces)

    def upload(self, fs: FileSystem, uri: str, content: str | bytes, sent: Sent) -> None:
        """`content` is the bytes, or the name of a local file. Where an upload is not atomic, a rename is."""
        path, temporary = fs._strip_protocol(uri), fs._strip_protocol(names.temporary(uri))
        if folder := path.rpartition("/")[0]:
            self._make_folder(fs, folder)
        try:
            with io.BytesIO(content) if isinstance(content, bytes) else open(content, "rb") as source:
                self._put(fs, temporary, source, sent)
            self._rename(fs, temporary, path)
        except Exception:
            with suppress(Exception):
                self.remove(fs, temporary)
            raise

    def _make_folder(self, fs: FileSystem, folder: str) -> None:
        """Another task may be making the same folders, and few servers make several in one step."""
        for tries_left in reversed(range(folder.count("/") + 1)):
            try:
                fs.makedirs(folder, exist_ok=True)
                return
            except Exception:
                if not tries_left:
                    raise

    def _put(self, fs: FileSystem, path: str, source: Any, sent: Sent) -> None:
        with fs.open(path, "wb") as target:
            while chunk := source.read(_SMALL_CHUNK):
                target.write(chunk)
                sent(len(chunk))

    def _rename(self, fs: FileSystem, temporary: str, path: str) -> None:
        from fsspec import AbstractFileSystem

        if type(fs).mv is AbstractFileSystem.mv:  # it would copy and delete too, and take the paths for patterns
            fs.cp_file(temporary, path)
            fs.rm_file(temporary)
        else:
            fs.mv(temporary, path)
        if fs.exists(temporary):
            raise OSError("the file system did not rename the finished file")

    def remove(self, fs: FileSystem, uri: str) -> None:
        fs.rm_file(fs._strip_protocol(uri))

    def page(self, fs: FileSystem, folder: str, marker: str | None, alive: Callable[[], None]) -> Page:
        root, found = join(fs._strip_protocol(folder), ""), []
        pending = [root]
        while pending:
            with suppress(FileNotFoundError):
                listed = pending.pop()
                for info in fs.ls(listed.rstrip("/") or "/", detail=True):
                    path = info["name"].rstrip("/")
                    if path.startswith(listed) and info["type"] == "directory":
                        pending.append(path + "/")
                    elif path.startswith(listed) and info["type"] == "file":
                        found.append(object_info(folder + path[len(root) :], info))
            alive()
        return found, None


class _Sftp(Dialect):
    """By default paramiko waits for the answer to each 32 KiB."""

    def read(self, fs: FileSystem, uri: str, start: int, stop: int) -> bytes:
        with fs.open(uri, "rb") as file:
            stop = min(stop, file.stat().st_size)
            return b"".join(file.readv([(at, min(_SFTP_CHUNK, stop - at)) for at in range(start, stop, _SFTP_CHUNK)]))

    def _put(self, fs: FileSystem, path: str, source: Any, sent: Sent) -> None:
        fs.ftp.putfo(source, path, callback=_counting(sent))


class _Ftp(Dialect):
    """fsspec's own file makes a transfer for each 64 KiB that it writes, and loses its place after a partial read."""

    def read(self, fs: FileSystem, uri: str, start: int, stop: int) -> bytes:
        from ftplib import Error

        path = fs._strip_protocol(uri)
        self._wake(fs)
        try:
            connection = fs.ftp.transfercmd(f"RETR {path}", rest=start or None)
        except Error:
            fs.info(path)  # FTP has one reply for a file that is missing and for one that is forbidden
            raise
        with connection, connection.makefile("rb") as file:
            data: bytes = file.read(stop - start)
        if len(data) < stop - start:
            fs.ftp.voidresp()
        else:
            with suppress(Error):  # the server may complain that the rest was not taken
                fs.ftp.voidresp()
        return data

    def _wake(self, fs: FileSystem) -> None:
        """A server closes a connection that was idle while the task's function ran."""
        try:
            fs.ftp.voidcmd("TYPE I")
        except Exception:
            fs._connect()
            if getattr(fs, "tls", None) is True:
                fs.ftp.prot_p()
            fs.ftp.voidcmd("TYPE I")

    def upload(self, fs: FileSystem, uri: str, content: str | bytes, sent: Sent) -> None:
        self._wake(fs)
        super().upload(fs, uri, content, sent)

    def _put(self, fs: FileSystem, path: str, source: Any, sent: Sent) -> None:
        fs.ftp.storbinary(f"STOR {path}", source, _SMALL_CHUNK, lambda chunk: sent(len(chunk)))

    def remove(self, fs: FileSystem, uri: str) -> None:
        self._wake(fs)
        fs.info(uri)  # as in `read`
        super().remove(fs, uri)


class _WebHdfs(Dialect):
    def _rename(self, fs: FileSystem, temporary: str, path: str) -> None:
        """Without this option, Hadoop keeps a file that is there already."""
        fs._call("RENAME", method="put", path=temporary, destination=path, renameoptions="OVERWRITE")


class _Objects(Dialect):
    """An object appears only once its upload is complete, and many requests can run at once."""

    is_serial = False

    def __init__(self, **upload_options: object) -> None:
        """By default these clients hold hundreds of megabytes of a large file."""
        self._upload_options = upload_options

    def read(self, fs: FileSystem, uri: str, start: int, stop: int) -> bytes:
        data: bytes = fs.cat_file(uri, start=start, end=stop)  # with a range, no HEAD is sent first
        return data

    def upload(self, fs: FileSystem, uri: str, content: str | bytes, sent: Sent) -> None:
        from fsspec.callbacks import Callback

        if isinstance(content, bytes):
            fs.pipe_file(uri, content)
            sent(len(content))
            return
        count = _counting(sent)
        callback = Callback(hooks={"refpass": lambda size, value, **_: count(value)})
        fs.put_file(content, uri, callback=callback, **self._upload_options)

    def remove(self, fs: FileSystem, uri: str) -> None:
        fs.rm_file(uri)


class _Gcs(_Objects):
    def upload(self, fs: FileSystem, uri: str, content: str | bytes, sent: Sent) -> None:
        """In a zonal bucket, an object replaces the previous one as soon as its upload begins."""
        from fsspec.asyn import sync

        is_zonal = hasattr(fs, "_is_zonal_bucket") and sync(fs.loop, fs._is_zonal_bucket, bucket_and_key(uri)[0])
        target = names.temporary(uri) if is_zonal else uri
        super().upload(fs, target, content, sent)
        if is_zonal:
            fs.mv_file(target, uri)

    def page(self, fs: FileSystem, folder: str, marker: str | None, alive: Callable[[], None]) -> Page:
        bucket, key = bucket_and_key(folder)
        answer = fs.call("GET", "b/{}/o", bucket, prefix=key or None, pageToken=marker, json_out=True)
        found = [object_info(folder + item["name"][len(key) :], item) for item in answer.get("items", ())]
        return found, answer.get("nextPageToken") or None


class _Azure(_Objects):
    in_memory = -1  # after an upload from memory, adlfs fails on a ':' or a '[' in the name of the first folder

    def remove(self, fs: FileSystem, uri: str) -> None:
        """Only recent releases of adlfs have rm_file, and its rm fails on a ':' or a '['."""
        from fsspec.asyn import sync

        sync(fs.loop, fs.service_client.get_blob_client(*fs.split_path(uri)[:2]).delete_blob)

    def page(self, fs: FileSystem, folder: str, marker: str | None, alive: Callable[[], None]) -> Page:
        from fsspec.asyn import sync

        container, key = fs.split_path(folder)[:2]
        key = join(key, "") if key else ""

        async def fetch() -> tuple[list[Any], str | None]:
            client = fs.service_client.get_container_client(container)
            pages = client.list_blobs(key or None, include=["metadata"]).by_page(marker)
            return [blob async for blob in await anext(pages)], pages.continuation_token

        blobs, going_on = sync(fs.loop, fetch)
        files = [blob for blob in blobs if not _is_azure_folder(blob)]
        found = [
            ObjectInfo(folder + blob.name[len(key) :], blob.size, blob.last_modified.timestamp()) for blob in files
        ]
        return found, going_on or None


def _counting(sent: Sent) -> Callable[..., None]:
    """For a client that reports the total so far."""
    done = 0

    def count(total: int, *_: object) -> None:
        nonlocal done
        sent(total - done)
        done = total

    return count


def _is_azure_folder(blob: Any) -> bool:
    marks = {name.lower(): value for name, value in (blob.metadata or {}).items()}
    return blob.name.endswith("/") or "true" in (marks.get("hdi_isfolder"), marks.get("is_directory"))


_BY_NAME = {
    schemes.MEMORY.name: _Objects(),
    schemes.S3.name: _Objects(),
    schemes.GCS.name: _Gcs(chunksize=_CHUNK),
    schemes.AZURE.name: _Azure(max_concurrency=4),
    "sftp": _Sftp(),
    "ftp": _Ftp(),
    "webhdfs": _WebHdfs(),
}


def of(scheme: Scheme) -> Dialect:
    return _BY_NAME.get(scheme.name, Dialect())


def object_info(uri: str, info: dict[str, Any]) -> ObjectInfo:
    """Each store has its own name for the time. An object without one counts as new, so it is never pruned."""
    name = next((name for name in _TIMES if info.get(name)), None)
    moment: Any = info[name] if name else time.time()
    if name == "modify":  # of FTP. An old server gives a local time in another form.
        is_exact = moment[:14].isdecimal()
        moment = (
            datetime.strptime(moment[:14], "%Y%m%d%H%M%S").replace(tzinfo=timezone.utc) if is_exact else time.time()
        )
    elif name == "modificationTime":  # of WebHDFS
        moment /= 1000
    elif isinstance(moment, str):
        moment = datetime.fromisoformat(moment[:19] + "+00:00")
    return ObjectInfo(uri, int(info["size"]), moment.timestamp() if isinstance(moment, datetime) else float(moment))
