"""An upload to S3 that starts while its bytes are still being made. The object appears only with the last request."""

import io
import queue
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from threading import Event
from typing import Any

from refpass.errors import RefpassError, StoreStalled
from refpass.formats.checksums import Buffer
from refpass.storage import threads

# Makes one request of the S3 API for the object through s3fs, by the name of its method.
Request = Callable[..., Any]
# Calls a function with the native client, the object's key, and a function that reports progress.
Natively = Callable[[Callable[..., Any]], Any]

_CHUNK = 8 * 2**20
_CHUNKS_AT_ONCE = 8
_MAX_CHUNKS = 10_000
# A part of a table or of a stream is smaller than this, and is faster as one request.
_ONE_REQUEST = 20 * 2**20


class UseS3fs(Exception):
    """There is no native client, or its request has failed."""


class _NativeChunks:
    """obstore takes its chunks from an iterator, on a thread. An error from the iterator makes it abort the upload."""

    def __init__(self, natively: Natively, pool: threads.Pool, chunk_size: int) -> None:
        self._chunks: queue.Queue[bytes | None] = queue.Queue(1)
        self._has_begun, self._is_given_up, self._chunk_size = Event(), Event(), chunk_size
        self._upload = pool.submit(natively, self._put)
        try:
            while not self._has_begun.wait(threads.POLL_SECONDS / 10):  # until then, s3fs can still take over
                if self._upload.done():
                    self._upload.result()
        except BaseException:
            self.stop()
            raise

    def _put(self, client: Any, key: str, alive: Callable[[], None]) -> None:
        at_once = max(2, _CHUNKS_AT_ONCE * _CHUNK // self._chunk_size)
        client.put(key, self._taken(alive), chunk_size=self._chunk_size, max_concurrency=at_once, use_multipart=True)

    def _taken(self, alive: Callable[[], None]) -> Iterator[bytes]:
        self._has_begun.set()
        while not self._is_given_up.is_set():
            alive()  # waiting for the producer is no stall of the store
            with suppress(queue.Empty):
                if (chunk := self._chunks.get(timeout=threads.POLL_SECONDS)) is None:
                    return
                yield chunk
        raise InterruptedError

    def chunk_size(self) -> int:
        return self._chunk_size

    def send(self, chunk: bytes | None) -> None:
        while not self._upload.done():
            with suppress(queue.Full):
                self._chunks.put(chunk, timeout=threads.POLL_SECONDS)
                return
        self._wait()

    def finish(self) -> None:
        self.send(None)
        self._wait()

    def _wait(self) -> None:
        try:
            threads.result_of(self._upload)
        except UseS3fs as failure:  # too late for that, since the earlier chunks are gone
            raise failure.__cause__ or failure from None

    def stop(self) -> None:
        self._is_given_up.set()

    def abort(self) -> None:
        """obstore has done so when it was stopped."""


class _S3fsChunks:
    def __init__(self, request: Request, pool: threads.Pool, chunk_size: int | None) -> None:
        self._request, self._pool, self._chunk_size = request, pool, chunk_size
        self._sending: deque[Future[dict[str, Any]]] = deque()
        self._sent: list[dict[str, Any]] = []
        begun = request("create_multipart_upload")
        self._id, self._checksum = begun["UploadId"], f"Checksum{begun.get('ChecksumAlgorithm', '?')}"

    def chunk_size(self) -> int:
        """Without a known size, the chunks of a huge file must grow."""
        count = len(self._sent) + len(self._sending)
        return self._chunk_size or _CHUNK * (1 if count < 5000 else 8 if count < 8000 else 64)

    def send(self, chunk: bytes) -> None:
        while self._sending and (len(self._sending) + 1) * len(chunk) > _CHUNKS_AT_ONCE * _CHUNK:
            self._sent.append(threads.result_of(self._sending.popleft()))
        number = len(self._sent) + len(self._sending) + 1
        self._sending.append(self._pool.submit(self._send, number, chunk))

    def _send(self, number: int, chunk: bytes) -> dict[str, Any]:
        answer = self._request("upload_part", UploadId=self._id, PartNumber=number, Body=chunk)
        return {"PartNumber": number} | {name: answer[name] for name in ("ETag", self._checksum) if name in answer}

    def finish(self) -> None:
        chunks = self._sent + [threads.result_of(each) for each in self._sending]
        self._request("complete_multipart_upload", UploadId=self._id, MultipartUpload={"Parts": chunks})

    def stop(self) -> None:
        """The pool ends its requests."""

    def abort(self) -> None:
        with suppress(RefpassError):  # the bucket's lifecycle rule removes what this leaves
            self._request("abort_multipart_upload", UploadId=self._id)


class _Upload:
    def __init__(self, natively: Natively, request: Request, pool: threads.Pool, size: int | None) -> None:
        self._natively, self._request, self._pool, self._size = natively, request, pool, size
        # Until there is too much for one request, the pieces are kept as they come. obstore sends them without a copy.
        self._pieces: list[bytes] = []
        self._room, self._held = _ONE_REQUEST, io.BytesIO()
        self.chunks: _NativeChunks | _S3fsChunks | None = None

    def write(self, data: Buffer) -> None:
        rest = memoryview(data).cast("B")
        if self.chunks is None and len(rest) <= self._room:
            self._pieces.append(bytes(data))
            self._room -= len(rest)
            return
        if self.chunks is None:
            self.chunks = self._begin_chunks()
            earlier, self._pieces = self._pieces, []
            for piece in earlier:
                self.write(piece)
        while len(rest) >= (room := self.chunks.chunk_size() - self._held.tell()):
            self._held.write(rest[:room])
            chunk, self._held, rest = self._held.getvalue(), io.BytesIO(), rest[room:]
            self.chunks.send(chunk)
        self._held.write(rest)

    def _begin_chunks(self) -> _NativeChunks | _S3fsChunks:
        """R2 takes only chunks of one size, and obstore makes no others."""
        chunk_size = None if self._size is None else max(_CHUNK, -(-self._size // _MAX_CHUNKS))
        if chunk_size:
            with suppress(UseS3fs):
                return _NativeChunks(self._natively, self._pool, chunk_size)
        return _S3fsChunks(self._request, self._pool, chunk_size)

    def finish(self) -> None:
        if self.chunks:
            if self._held.tell():
                self.chunks.send(self._held.getvalue())
            self.chunks.finish()
            return
        try:
            self._natively(lambda client, key, _: client.put(key, iter(self._pieces), use_multipart=False))
        except UseS3fs:
            self._request("put_object", Body=b"".join(self._pieces))


@contextmanager
def writer(
    natively: Natively, request: Request, count: Callable[[int], None], size: int | None
) -> Iterator[Callable[[Buffer], None]]:
    """It needs no temporary file. `size` is as in `Store.writer`, and `count` is told of each write."""
    upload = None
    try:
        with threads.Pool(_CHUNKS_AT_ONCE) as pool:
            upload = _Upload(natively, request, pool, size)

            def write(data: Buffer) -> None:
                upload.write(data)
                count(len(data))

            try:
                yield write
                upload.finish()
            finally:
                if upload.chunks:
                    upload.chunks.stop()
    except StoreStalled:  # the request to abort would wait as long again
        raise
    except Exception:
        if upload and upload.chunks:
            upload.chunks.abort()
        raise
