"""One stored file, read only through checks against the entry that describes it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from xxhash import xxh3_64

from refpass.errors import CorruptData, MissingData, RefpassError, StorageError, StoreStalled, spooling
from refpass.formats.checksums import Buffer, checksum, temporary_file
from refpass.storage import threads
from refpass.storage.local import LocalStore
from refpass.storage.store import Store

_RANGE = 8 * 2**20
_RANGES_AHEAD = 6
# A part of a table is read in one request, beside the other parts.
_ONE_REQUEST = 20 * 2**20
# No more memory than this is set aside before the store has confirmed the size.
_TRUSTED_SIZE = 256 * 2**20


@dataclass
class VerifiedFile:
    store: Store
    uri: str
    entry: Mapping[str, Any]
    producer: str | None = None

    def whole(self) -> Buffer:
        size = self.entry["size"]
        if size > _TRUSTED_SIZE:
            self.check_size()
        if size <= _ONE_REQUEST or isinstance(self.store, LocalStore):
            data: Buffer = self.unverified(0, size + 1)  # one byte past the end shows a file that has grown
        else:
            data = self._in_ranges()
        if len(data) != size or checksum(data) != self.entry["checksum"]:
            raise self.mismatch()
        return data

    def _in_ranges(self) -> Buffer:
        """A store limits the speed of each connection, and not of all together."""
        data = memoryview(bytearray(self.entry["size"]))

        def fetch(start: int) -> None:
            data[start : start + _RANGE] = self._range(start)

        threads.each(fetch, range(0, len(data), _RANGE), self.store.workers)
        return data

    def _range(self, start: int) -> Buffer:
        size = self.entry["size"]
        data = self.unverified(start, start + _RANGE if start + _RANGE < size else size + 1)
        if len(data) != min(_RANGE, size - start):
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

    def verified_at_the_end(self) -> Iterator[Buffer]:
        if self.entry["size"] <= _RANGE:
            yield self.whole()
            return
        found = xxh3_64()
        for piece in threads.ordered(self._range, range(0, self.entry["size"], _RANGE), _RANGES_AHEAD):
            found.update(piece)
            yield piece
        if f"xxh3:{found.hexdigest()}" != self.entry["checksum"]:
            raise self.mismatch()

    def unverified(self, start: int, stop: int) -> Buffer:
        try:
            with self._explained():
                return self.store.read(self.uri, start, stop)
        except StoreStalled:  # another request would wait as long again
            raise
        except StorageError:
            # Stores refuse a range that starts past the end, as any range of an empty file does.
            with suppress(StorageError):  # the first error has the store's code, which a HEAD lacks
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
            raise MissingData(
                f"{error} refpass.cleanup() or prune may have deleted it: to read an earlier run, "
                f"give its task keep=N. {self._remedy()} If it was moved, set [refpass] former_base_uris."
            ) from None

    def _remedy(self) -> str:
        return f"Clear the producing task{f' {self.producer!r}' if self.producer else ''} to write it again."
