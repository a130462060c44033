"""An upload to S3 that starts while the bytes are still being made, and needs no temporary file."""

import io
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

from refpass.errors import RefpassError, StoreStalled
from refpass.formats.checksums import Buffer
from refpass.storage import threads

# Makes one request of the S3 API for the object, by the name of its method.
Request = Callable[..., Any]

_CHUNK = 8 * 2**20
_CHUNKS_AT_ONCE = 8
# A part of a table or of a stream is smaller than this, and is faster as one request.
_ONE_REQUEST = 20 * 2**20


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
        return _CHUNK if count < 5000 else 8 * _CHUNK if count < 8000 else 64 * _CHUNK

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
    """The object appears only with the last request."""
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
