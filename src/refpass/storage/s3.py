"""What only S3 needs: an upload that starts while the bytes are still being made, and a faster start of its client."""

import inspect
import io
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from fsspec import AbstractFileSystem

from refpass.errors import RefpassError, StoreStalled
from refpass.formats.checksums import Buffer
from refpass.storage import threads
from refpass.storage.store import log

# Makes one request of the S3 API for the object, by the name of its method.
Request = Callable[..., Any]

_CHUNK = 8 * 2**20
_CHUNKS_AT_ONCE = 8
# A part of a table or of a stream is smaller than this, and is faster as one request.
_ONE_REQUEST = 20 * 2**20
_CONNECTIONS = 32

_trusted_certificates: dict[object, object] = {}


class _Upload:
    def __init__(self, request: Request, pool: threads.Pool) -> None:
        self._request, self._pool = request, pool
        self._held = io.BytesIO()  # its `getvalue` makes no copy
        self._sending: deque[Future[dict[str, Any]]] = deque()
        self._sent: list[dict[str, Any]] = []
        self.upload_id: str | None = None

    def write(self, data: Buffer) -> None:
        rest = memoryview(data).cast("B")
        if self.upload_id is None and self._held.tell() + len(rest) > _ONE_REQUEST:
            self.upload_id = self._request("create_multipart_upload")["UploadId"]
            earlier, self._held = self._held.getvalue(), io.BytesIO()
            self.write(earlier)
        while self.upload_id and len(rest) >= (room := self._chunk_size() - self._held.tell()):
            self._held.write(rest[:room])
            self._send_held()
            rest = rest[room:]
        self._held.write(rest)

    def _chunk_size(self) -> int:
        """S3 takes at most 10,000 chunks, so those of a huge file grow."""
        count = len(self._sent) + len(self._sending)
        if count < 5000:
            return _CHUNK
        return 8 * _CHUNK if count < 8000 else 64 * _CHUNK

    def _send_held(self) -> None:
        chunk, self._held = self._held.getvalue(), io.BytesIO()
        while self._sending and (len(self._sending) + 1) * len(chunk) > _CHUNKS_AT_ONCE * _CHUNK:
            self._sent.append(threads.result_of(self._sending.popleft()))
        number = len(self._sent) + len(self._sending) + 1
        self._sending.append(self._pool.submit(self._send_chunk, number, chunk))

    def _send_chunk(self, number: int, chunk: bytes) -> dict[str, Any]:
        answer = self._request("upload_part", UploadId=self.upload_id, PartNumber=number, Body=chunk)
        return {"PartNumber": number, "ETag": answer["ETag"]}

    def finish(self) -> None:
        if self.upload_id is None:
            self._request("put_object", Body=self._held.getvalue())
            return
        if self._held.tell():
            self._send_held()
        chunks = self._sent + [threads.result_of(each) for each in self._sending]
        self._request("complete_multipart_upload", UploadId=self.upload_id, MultipartUpload={"Parts": chunks})


@contextmanager
def writer(request: Request) -> Iterator[Callable[[Buffer], None]]:
    """It needs no temporary file. The object appears only with the last request."""
    upload = None
    try:
        with threads.Pool(_CHUNKS_AT_ONCE) as pool:
            upload = _Upload(request, pool)
            yield upload.write
            upload.finish()
    except StoreStalled:  # the request to abort would wait as long again
        raise
    except Exception:
        if upload and upload.upload_id:
            with suppress(RefpassError):  # the bucket's lifecycle rule removes what this leaves
                request("abort_multipart_upload", UploadId=upload.upload_id)
        raise


def share_setup(fs: AbstractFileSystem) -> None:
    """Share what each client would load again, which saves 0.2 s. It is plain data, so it survives a fork.

    This reaches into aiobotocore. Every step may fail without harm: the client is then set up in the usual way.
    """
    try:
        from aiobotocore.config import AioConfig
        from aiobotocore.session import AioSession

        session = fs.session or AioSession(**fs.kwargs)
        session.register_component("data_loader", _service_models())
        fs.session = session
        fs.config_kwargs = {"max_pool_connections": _CONNECTIONS, **fs.config_kwargs}
        if _is_plain_http(fs):
            of_s3 = {"payload_signing_enabled": False, **(fs.config_kwargs.get("s3") or {})}
            fs.config_kwargs = fs.config_kwargs | {"s3": of_s3}
        if "http_session_cls" in inspect.signature(AioConfig).parameters:
            fs.config_kwargs = {"http_session_cls": _http_session_class(), **fs.config_kwargs}
    except Exception as error:
        log.debug("S3 clients start more slowly with this aiobotocore: %r", error)


def _is_plain_http(fs: AbstractFileSystem) -> bool:
    """Only there does botocore hash each upload once more, to sign it. The reference's checksum covers accidents."""
    given = fs.endpoint_url or fs.client_kwargs.get("endpoint_url")
    return str(given or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")).startswith("http:")


@cache
def _service_models() -> object:
    from botocore.session import Session

    return Session().get_component("data_loader")


@cache
def _http_session_class() -> type:
    from aiobotocore.httpsession import AIOHTTPSession

    class Session(AIOHTTPSession):  # type: ignore[misc]
        def _build_ssl_contexts(self, *args: Any, **kwargs: Any) -> Any:
            """The same contexts for the same settings, so the trusted certificates are parsed once."""
            verify, has_own_certificate = getattr(self, "_verify", None), getattr(self, "_cert_file", True)
            # Any other call, such as one for a proxy or one from a changed aiobotocore, goes the usual way.
            if args != (None,) or kwargs or has_own_certificate or not isinstance(verify, bool | str):
                return super()._build_ssl_contexts(*args, **kwargs)
            if verify not in _trusted_certificates:
                contexts = super()._build_ssl_contexts(None)
                if not isinstance(contexts, tuple):
                    return contexts
                _trusted_certificates[verify] = contexts
            return _trusted_certificates[verify]

    return Session
