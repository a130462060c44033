"""One stored file, read only through checks against the entry that describes it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

from xxhash import xxh3_64

from refpass.errors import CorruptData, MissingData, RefpassError, StorageError, spooling
from refpass.formats.checksums import Buffer, checksum
from refpass.formats.spool import temporary_file
from refpass.storage import threads
from refpass.storage.local import LocalStore
from refpass.storage.store import Store

_REQUEST = 16 * 2**20


@dataclass
class VerifiedFile:
    store: Store
    uri: str
    entry: Mapping[str, Any]
    producer: str | None = None

    def whole(self) -> Buffer:
        size = self.entry["size"]
        if size > 2 * _REQUEST:
            self.check_size()
        if size <= 2 * _REQUEST or isinstance(self.store, LocalStore):
            data: bytes | bytearray = self.unverified(0, size + 1)  # one byte past the end shows a file that has grown
        else:
            data = bytearray()
            for piece in self._pieces():
                data += piece
        if len(data) != size or checksum(data) != self.entry["checksum"]:
            raise self.mismatch()
        return data

    @contextmanager
    def spooled(self) -> Iterator[IO[bytes]]:
        with temporary_file() as file:
            for piece in self.verified_at_the_end():
                with spooling():
                    file.write(piece)
                    file.flush()
            file.seek(0)
            yield file

    def verified_at_the_end(self) -> Iterator[bytes]:
        self.check_size()
        found = xxh3_64()
        for piece in self._pieces():
            found.update(piece)
            yield piece
        if f"xxh3:{found.hexdigest()}" != self.entry["checksum"]:
            raise self.mismatch()

    def _pieces(self) -> Iterator[bytes]:
        size = self.entry["size"]
        return threads.ordered(
            lambda start: self.unverified(start, min(start + _REQUEST, size)), range(0, size, _REQUEST), 3
        )

    def unverified(self, start: int, stop: int) -> bytes:
        try:
            with self._explained():
                return self.store.read(self.uri, start, stop)
        except StorageError as error:
            if isinstance(error.__cause__, TimeoutError):  # another request would wait as long again
                raise
            # Stores refuse a range that starts past the end, as any range of an empty file does.
            self.check_size()
            if start >= self.entry["size"]:
                return b""
            raise

    def check_size(self) -> None:
        with self._explained():
            size = self.store.stat(self.uri).size
        if size != self.entry["size"]:
            raise CorruptData(
                f"{self.uri} is {size:,} bytes, and its reference says {self.entry['size']:,}. "
                f"It was overwritten or cut short after it was written. {self._remedy()}"
            )

    def mismatch(self) -> RefpassError:
        try:
            self.check_size()
        except RefpassError as error:
            return error
        return CorruptData(
            f"{self.uri} does not match the checksum in its reference. "
            f"It was overwritten or damaged after it was written. {self._remedy()}"
        )

    def check_rows(self, found: int) -> None:
        if found != self.entry["row_count"]:
            raise CorruptData(
                f"{self.uri} has {found:,} rows, and its reference says {self.entry['row_count']:,}. {self._remedy()}"
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except MissingData as error:
            raise MissingData(f"{error} It may have been cleaned up or pruned. {self._remedy()}") from None

    def _remedy(self) -> str:
        return f"Clear the producing task{f' {self.producer!r}' if self.producer else ''} to write it again."
