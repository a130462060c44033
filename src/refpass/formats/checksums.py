"""Checksums of a whole file, and of its blocks, so that a read of some columns is verified too."""

import io
import tempfile
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import IO, Any, Protocol

from xxhash import xxh3_64, xxh3_64_digest, xxh3_64_hexdigest

from refpass.errors import RefpassError, spooling

Buffer = bytes | bytearray | memoryview
BLOCK = 16 * 1024
_DIGEST = 8
_BEGINNING = 256 * 1024


def checksum(data: Buffer) -> str:
    return f"xxh3:{xxh3_64_hexdigest(data)}"


def _digests(data: memoryview) -> bytes:
    return b"".join([xxh3_64_digest(data[at : at + BLOCK]) for at in range(0, len(data), BLOCK)])


class Source(Protocol):
    """One stored file, and the entry of a reference or manifest that describes it."""

    entry: Mapping[str, Any]

    def whole(self) -> Buffer:
        """All bytes, verified."""

    def spooled(self) -> AbstractContextManager[IO[bytes]]:
        """All bytes, verified, without holding them in memory."""

    def unverified(self, start: int, stop: int) -> Buffer:
        """These bytes as the store has them. The caller must verify them, or say that it did not."""

    def mismatch(self) -> RefpassError:
        """The error for bytes that fail a checksum."""

    def check_size(self) -> None:
        """Raise CorruptData unless the file has the size that its entry says."""

    def check_rows(self, found: int) -> None:
        """Raise CorruptData unless the entry says this many rows."""


def temporary_file() -> IO[bytes]:
    """For what is too large to hold in memory. It is deleted when it is closed."""
    with spooling():
        return tempfile.TemporaryFile()


def beginning(source: Source) -> tuple[bytes, bool]:
    """The start of a file, and whether that is all of it, and so verified."""
    if source.entry["size"] <= _BEGINNING:
        return bytes(source.whole()), True
    source.check_size()
    return bytes(source.unverified(0, _BEGINNING)), False


class Sink(io.RawIOBase):
    """Passes bytes on to a store and measures them on the way."""

    def __init__(self, write: Callable[[Buffer], object]) -> None:
        self._write, self._whole, self._size = write, xxh3_64(), 0
        self._blocks: bytearray | None = None
        self._open_block = xxh3_64()
        self._tail: tuple[int, xxh3_64] | None = None

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        self._write(data)
        view = memoryview(data)
        self._whole.update(view)
        if self._tail:
            self._tail[1].update(view)
        elif self._blocks is not None:
            self._hash_blocks(view, self._blocks)
        self._size += len(view)
        return len(view)

    def _hash_blocks(self, view: memoryview, blocks: bytearray) -> None:
        first_end = BLOCK - self._size % BLOCK
        self._open_block.update(view[:first_end])
        if first_end > len(view):
            return
        blocks += self._open_block.digest()
        last_start = len(view) - (len(view) - first_end) % BLOCK
        blocks += _digests(view[first_end:last_start])
        self._open_block = xxh3_64(view[last_start:])

    def start_blocks(self) -> None:
        self._blocks = bytearray()

    def end_blocks(self) -> str:
        """The checksum of each block so far. They go into the file's tail, which is hashed as one piece."""
        self._tail = self._size, xxh3_64()
        return b64encode(bytes(self._blocks or b"") + self._open_block.digest()).decode()

    def adopt(self, draft: "Sink", pieces: list[bytes]) -> None:
        """Write what another sink has measured already."""
        for piece in pieces:
            self._write(piece)
        self._whole, self._size, self._tail = draft._whole, draft._size, draft._tail

    def entry(self) -> dict[str, object]:
        """The fields that describe the finished file."""
        entry: dict[str, object] = {"size": self._size, "checksum": f"xxh3:{self._whole.hexdigest()}"}
        return entry | ({"footer": f"{self._tail[0]}:{self._tail[1].hexdigest()}"} if self._tail else {})


class BlockReader(io.RawIOBase):
    """A file that fetches whole blocks, and hands out no byte that it has not verified."""

    def __init__(self, source: Source) -> None:
        offset, expected = source.entry["footer"].split(":")
        self._source, self._size, self._tail_start, self._position = source, source.entry["size"], int(offset), 0
        self._start, self._blocks = 0, b""
        self.failures: list[RefpassError] = []
        # One byte past the end shows a file that has grown.
        self.tail = bytes(source.unverified(min(self._tail_start, self._size), self._size + 1))
        if xxh3_64_hexdigest(self.tail) != expected or self._tail_start + len(self.tail) != self._size:
            raise source.mismatch()

    def trust(self, blocks: bytes) -> None:
        self._blocks = b64decode(blocks)

    def window(self, start: int, stop: int) -> "BlockReader":
        """These bytes, as a file of their own."""
        window = BlockReader.__new__(BlockReader)
        vars(window).update(vars(self), _start=start, _size=stop, _position=start)
        return window

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position - self._start

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (self._start, self._position, self._size)[whence]
        return self.tell()

    def read(self, size: int = -1) -> bytes:
        start, edge = self._position, self._tail_start
        stop = self._position = self._size if size < 0 else min(start + size, self._size)
        try:
            body = self._verified(start, min(stop, edge)) if start < edge else b""
        except RefpassError as error:
            self.failures.append(error)  # Arrow may report it as an error of its own
            raise
        return body + self.tail[max(start - edge, 0) : max(stop - edge, 0)]

    def _verified(self, start: int, stop: int) -> bytes:
        first, end = start // BLOCK, min(-(-stop // BLOCK) * BLOCK, self._tail_start)
        data = memoryview(self._source.unverified(first * BLOCK, end))
        found = _digests(data)
        if len(data) != end - first * BLOCK or found != self._blocks[first * _DIGEST : first * _DIGEST + len(found)]:
            raise self._source.mismatch()
        return bytes(data[start - first * BLOCK : stop - first * BLOCK])
