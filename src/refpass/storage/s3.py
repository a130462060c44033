"""S3. A request goes through the native client where there is one. If that fails, s3fs makes it once more.

s3fs follows a bucket to its region, renews a connection, and gives the store's own code for an error. It also lists.
"""

import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any, TypeVar

from refpass.errors import MissingData, StoreStalled
from refpass.formats.checksums import Buffer
from refpass.storage import native, schemes, uploads
from refpass.storage.dialects import Page, object_info
from refpass.storage.remote import Alive, RemoteStore
from refpass.storage.store import ObjectInfo, log
from refpass.storage.uri import bucket_and_key

_CONNECTIONS = 32
_Result = TypeVar("_Result")


class Client:
    """The two clients for one set of s3fs' options. Each is made when it is first needed."""

    def __init__(
        self, options: Mapping[str, Any], get_session: native.GetSession | None = None, aio_session: Any = None
    ) -> None:
        """The sessions are the same one, for botocore and for aiobotocore."""
        import fsspec.config

        configured = {**fsspec.config.conf.get("s3", {}), **fsspec.config.conf.get("s3a", {})}
        self.storage_options = {**configured, **options}
        self._get_session, self._aio_session, self._lock = get_session, aio_session, threading.Lock()
        self._fs: Any = None
        self._by_bucket: dict[str, Any] = {}
        try:
            native.refuse_unknown(self.storage_options)
        except native.NotHonoured:
            self.fs()  # a wrong option is an error now

    def fs(self) -> Any:
        import fsspec

        options = self.storage_options
        config = {"max_pool_connections": _CONNECTIONS, **(options.get("config_kwargs") or {})}
        if native.is_plain_http(options):  # only there does botocore hash each upload once more, to sign it
            config["s3"] = {"payload_signing_enabled": False, **(config.get("s3") or {})}
        own = {"config_kwargs": config, **({"session": self._aio_session} if self._aio_session else {})}
        with self._lock:
            self._fs = self._fs or fsspec.get_filesystem_class("s3")(**options | own | schemes.FRESH)
        return self._fs

    def native(self, bucket: str, timeout: float) -> Any | None:
        with self._lock:
            if bucket not in self._by_bucket:
                self._by_bucket[bucket] = native.client(bucket, self.storage_options, self._get_session, timeout)
            return self._by_bucket[bucket]


class S3Store(RemoteStore):
    _native_has_worked = _native_has_failed = False

    @property
    def _fs(self) -> Any:
        """A provider may have made a file system itself."""
        return self._client.fs() if isinstance(self._client, Client) else self._client

    def read(self, uri: str, start: int, stop: int) -> Buffer:
        with suppress(uploads.UseS3fs):
            data = self._natively("read", uri, lambda client, key, _: client.get_range(key, start=start, end=stop))
            self._read.add(len(data), uri)
            return memoryview(data)
        return super().read(uri, start, stop)

    def stat(self, uri: str) -> ObjectInfo:
        with suppress(uploads.UseS3fs):
            return object_info(uri, self._natively("read", uri, lambda client, key, _: client.head(key)))
        return super().stat(uri)

    def writer(self, uri: str, size: int | None = None) -> AbstractContextManager[Callable[[Buffer], None]]:
        natively = partial(self._natively, "write", uri)
        return uploads.writer(natively, partial(self._request, uri), partial(self._written.add, uri=uri), size)

    def delete(self, uri: str) -> None:
        with suppress(uploads.UseS3fs):
            with suppress(MissingData):
                self._natively("delete", uri, lambda client, key, _: client.delete(key))
            return
        super().delete(uri)

    def _natively(self, verb: str, uri: str, request: Callable[[Any, str, Alive], _Result]) -> _Result:
        """Raises UseS3fs, with refpass' error as its cause if the request was made."""
        bucket, key = bucket_and_key(uri)
        # One that has only failed, as for a bucket in another region, is not tried for each further request.
        if not isinstance(self._client, Client) or (self._native_has_failed and not self._native_has_worked):
            raise uploads.UseS3fs

        def run(alive: Alive) -> _Result:
            if (client := self._client.native(bucket, self._timeout)) is None:
                raise uploads.UseS3fs
            return request(client, key, alive)

        outcome = self._wait_for(verb, uri, run)
        if (error := outcome.exception()) is None:
            self._native_has_worked = True
            return outcome.result()
        if isinstance(error, uploads.UseS3fs | StoreStalled | MemoryError):
            raise error
        explained = self._explain(verb, uri, error)
        if isinstance(explained, MissingData):
            raise explained
        self._native_has_failed = True
        log.debug("s3fs tries again: %s", explained)
        raise uploads.UseS3fs from explained

    def _request(self, uri: str, method: str, **parameters: Any) -> Any:
        bucket, key = bucket_and_key(uri)
        given = {"Bucket": bucket, "Key": key, **parameters}
        return self._call("write", uri, lambda _: self._fs.call_s3(method, **self._fs.req_kw, **given))

    def _page(self, folder: str, marker: str | None, alive: Alive) -> Page:
        bucket, key = bucket_and_key(folder)
        going_on = {"ContinuationToken": marker} if marker else {}
        answer = self._fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=key, **going_on, **self._fs.req_kw)
        found = [
            object_info(folder + item["Key"][len(key) :], item | {"size": item["Size"]})
            for item in answer.get("Contents", ())
        ]
        return found, answer["NextContinuationToken"] if answer.get("IsTruncated") else None
