"""Any fsspec file system. Only the `*_file` calls are used, since the others expand patterns in a path."""

import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import IO, Any, TypeVar

from fsspec import AbstractFileSystem
from fsspec.asyn import sync
from fsspec.callbacks import Callback

from refpass.errors import CorruptData, MissingData, RefpassError, StorageError, StoreStalled, spooling
from refpass.formats.checksums import Buffer
from refpass.storage import names, s3, schemes, threads
from refpass.storage.schemes import Scheme
from refpass.storage.store import ObjectInfo, Progress, secrets_in
from refpass.storage.uri import bucket_and_key, join, redact
from refpass.values.type_names import is_a

_CHUNK = 16 * 2**20
_IN_MEMORY = 2 * _CHUNK
# Transfers wait for the network, so their number does not follow the CPUs. Each holds a part of about 8 MiB.
_WORKERS = 16
_Result = TypeVar("_Result")
# By default these clients hold hundreds of megabytes of a large file.
_UPLOAD_OPTIONS = {schemes.GCS: {"chunksize": _CHUNK}, schemes.AZURE: {"max_concurrency": 4}}
_DENIALS = ("forbidden", "denied", "authoriz", "authentic", "credentials", "expired", " 401", " 403")
# What a client raises when it compares a download with the store's own checksum. These libraries are optional.
_CHECKSUM_ERRORS = {"botocore.FlexibleChecksumError", "botocore.ChecksumError", "gcsfs.ChecksumError"}
_TIMES = ("LastModified", "last_modified", "updated", "mtime", "created")
# Some objects, and the marker from which the listing goes on, if it does.
Page = tuple[list[ObjectInfo], str | None]


class RemoteStore:
    def __init__(
        self,
        fs: AbstractFileSystem,
        scheme: Scheme,
        timeout: float,
        conn_id: str | None = None,
        *,
        reconnect: Callable[[], AbstractFileSystem] | None = None,
        stop: threading.Event | None = None,
    ) -> None:
        self._reconnect, self._reconnecting, self._stop = reconnect, threading.Lock(), stop
        self.conn_id, self.workers = conn_id, _WORKERS
        self._fs, self._scheme, self._timeout = fs, scheme, timeout
        self._read, self._written = Progress("Read"), Progress("Wrote")

    def read(self, uri: str, start: int, stop: int) -> bytes:
        # With a range, s3fs sends no HEAD first, and retries a body that is cut short.
        data: bytes = self._call("read", uri, lambda _: self._fs.cat_file(uri, start=start, end=stop))
        self._read.add(len(data), uri)
        return data

    def stat(self, uri: str) -> ObjectInfo:
        info = self._call("read", uri, lambda _: self._fs.info(uri))
        if info["type"] == "directory":
            raise MissingData(f"{uri} does not exist.")
        return _object_info(uri, info)

    def writer(self, uri: str) -> AbstractContextManager[Callable[[Buffer], None]]:
        return s3.writer(partial(self._s3_request, uri)) if self._scheme == schemes.S3 else self._collecting(uri)

    def _s3_request(self, uri: str, method: str, **parameters: Any) -> Any:
        bucket, key = bucket_and_key(uri)
        given = {"Bucket": bucket, "Key": key, **self._fs.req_kw, **parameters}
        answer = self._call("write", uri, lambda _: self._fs.call_s3(method, **given))
        self._written.add(len(parameters.get("Body", b"")), uri)
        return answer

    @contextmanager
    def _collecting(self, uri: str) -> Iterator[Callable[[Buffer], None]]:
        """The bytes are collected first, because an open fsspec file commits what it has when an error closes it."""
        # After an upload from memory, adlfs fails on a ':' or a '[' in the name of the first folder.
        room = -1 if self._scheme == schemes.AZURE else _IN_MEMORY
        held: list[bytes] = []
        with ExitStack() as stack:
            spool: IO[bytes] | None = None

            def write(data: Buffer) -> None:
                nonlocal room, spool
                held.append(bytes(data))
                if (room := room - len(data)) < 0:
                    with spooling():
                        spool = spool or stack.enter_context(tempfile.NamedTemporaryFile(prefix="refpass-"))
                        spool.writelines(held)
                        spool.flush()
                    held.clear()

            write(b"")
            yield write
            content = spool.name if spool else b"".join(held)
            held.clear()
            self._call("write", uri, lambda alive: self._upload(uri, content, alive))

    def _upload(self, uri: str, content: str | bytes, alive: Callable[[], None]) -> None:
        # Where an upload is not atomic, a rename is.
        target = uri if self._scheme.is_atomic else names.temporary(uri)
        if target != uri:
            self._fs.makedirs(uri.rpartition("/")[0], exist_ok=True)
        if isinstance(content, bytes):
            self._fs.pipe_file(target, content)
            self._written.add(len(content), uri)
        else:
            sent = 0

            def advanced(size: int | None, value: int, **_: object) -> None:
                nonlocal sent
                alive()
                self._written.add(value - sent, uri)
                sent = value

            self._fs.put_file(
                content, target, callback=Callback(hooks={"refpass": advanced}), **_UPLOAD_OPTIONS.get(self._scheme, {})
            )
        if target != uri:
            self._fs.mv(target, uri)

    def delete(self, uri: str) -> None:
        with suppress(MissingData):
            self._call("delete", uri, lambda _: self._remove(uri))

    def _remove(self, uri: str) -> None:
        # Only recent releases of adlfs have rm_file, and its rm fails on a ':' or a '['.
        if self._scheme == schemes.AZURE:
            sync(self._fs.loop, self._fs.service_client.get_blob_client(*self._fs.split_path(uri)[:2]).delete_blob)
        else:
            self._fs.rm_file(uri)

    def list(self, prefix: str) -> Iterator[ObjectInfo]:
        marker = None
        while True:
            page, marker = self._call("list", prefix, partial(self._page, prefix, marker))
            yield from page
            if marker is None:
                return

    def _page(self, prefix: str, marker: str | None, alive: Callable[[], None]) -> Page:
        """A page at a time where that is possible, since fsspec's `find` holds every object in memory."""
        get_page = {schemes.S3: _s3_page, schemes.GCS: _gcs_page}.get(self._scheme, _whole_listing)
        return get_page(self._fs, join(prefix, ""), marker)

    def _call(self, verb: str, uri: str, request: Callable[[Callable[[], None]], _Result]) -> _Result:
        """Credentials may expire during a task, so a request that is denied is made once more with fresh ones."""
        used, outcome = self._fs, self._wait_for(verb, uri, request)
        if (error := outcome.exception()) and self._reconnect and _is_denial(error, uri):
            with self._reconnecting:
                self._fs = self._reconnect() if self._fs is used else self._fs
            outcome = self._wait_for(verb, uri, request)
        if (error := outcome.exception()) is not None:
            raise error if isinstance(error, MemoryError) else self._explain(verb, uri, error) from None
        return outcome.result()

    def _wait_for(self, verb: str, uri: str, request: Callable[[Callable[[], None]], _Result]) -> Future[_Result]:
        """Run a request on a thread that can be abandoned, since no setting makes every store give up in time."""
        outcome: Future[_Result] = Future()
        deadline = 0.0

        def alive() -> None:
            nonlocal deadline
            deadline = time.monotonic() + self._timeout

        def run() -> None:
            try:
                outcome.set_result(request(alive))
            except BaseException as error:
                outcome.set_exception(error)

        threads.raise_if_stopped(self._stop)
        alive()
        threading.Thread(target=run, name="refpass-request", daemon=True).start()
        while not wait([outcome], threads.POLL_SECONDS).done:
            threads.raise_if_stopped(self._stop)
            if time.monotonic() >= deadline:
                raise StoreStalled(
                    f"cannot {verb} {uri}: no progress for {self._timeout:g} seconds. "
                    "Check that the store is up and reachable, or raise [refpass] timeout."
                )
        return outcome

    def _explain(self, verb: str, uri: str, error: BaseException) -> RefpassError:
        """The store's own error is not chained, since its text may hold a secret."""
        cause = redact(f"{type(error).__name__}: {error}", secrets_in(self._fs.storage_options))
        cause = " ".join(cause.split())[:400].rstrip(".")
        if verb == "read" and is_a(error, *_CHECKSUM_ERRORS):
            return CorruptData(
                f"{uri} does not match the checksum that the store sent with it. It was damaged on the way or in the "
                "store. Try again, and if that does not help, clear the producing task to write it again."
            )
        if isinstance(error, FileNotFoundError) or "NotFound" in cause:
            if verb in ("read", "delete"):
                return MissingData(f"{uri} does not exist.")
            return StorageError(f"cannot {verb} {uri}: the bucket does not exist. Create it, or fix the URI.")
        if _is_denial(error, uri):
            who = f"the connection {self.conn_id!r}" if self.conn_id else "this machine"
            return StorageError(
                f"no permission to {verb} {uri} ({cause}). Check the credentials of {who}, and their rights."
            )
        return StorageError(f"cannot {verb} {uri} ({cause}). Check that the store is up and reachable, and try again.")


def _is_denial(error: BaseException, uri: str) -> bool:
    text = f"{type(error).__name__} {error}".replace(uri, "").replace(uri.partition("://")[2], "").lower()
    return isinstance(error, PermissionError) or any(word in text for word in _DENIALS)


def _s3_page(fs: AbstractFileSystem, folder: str, marker: str | None) -> Page:
    bucket, key = bucket_and_key(folder)
    going_on = {"ContinuationToken": marker} if marker else {}
    answer = fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=key, **going_on, **fs.req_kw)
    found = [
        _object_info(folder + item["Key"][len(key) :], item | {"size": item["Size"]})
        for item in answer.get("Contents", ())
    ]
    return found, answer["NextContinuationToken"] if answer.get("IsTruncated") else None


def _gcs_page(fs: AbstractFileSystem, folder: str, marker: str | None) -> Page:
    bucket, key = bucket_and_key(folder)
    answer = fs.call("GET", "b/{}/o", bucket, prefix=key or None, pageToken=marker, json_out=True)
    found = [_object_info(folder + item["name"][len(key) :], item) for item in answer.get("items", ())]
    return found, answer.get("nextPageToken") or None


def _whole_listing(fs: AbstractFileSystem, folder: str, marker: str | None) -> Page:
    root = join(fs._strip_protocol(folder), "")
    fs.invalidate_cache()
    listed = fs.find(folder, detail=True).items()
    files = [(path, info) for path, info in listed if path.startswith(root) and info["type"] == "file"]
    return [_object_info(folder + path[len(root) :], info) for path, info in files], None


def _object_info(uri: str, info: dict[str, Any]) -> ObjectInfo:
    """Each store has its own name for the time. An object without one counts as new, so it is never pruned."""
    moment = next((info[key] for key in _TIMES if info.get(key)), time.time())
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment[:19] + "+00:00")
    return ObjectInfo(uri, int(info["size"]), moment.timestamp() if isinstance(moment, datetime) else float(moment))
