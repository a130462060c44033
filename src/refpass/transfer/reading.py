"""Reading a stored value, verified: whole, or a piece at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from refpass import formats
from refpass.filters.read import EVERYTHING, Read
from refpass.filters.selection import Selection
from refpass.formats.protocol import Format
from refpass.reference import Ref
from refpass.storage import threads
from refpass.storage.objects import VerifiedFile
from refpass.storage.store import Store
from refpass.transfer import manifest
from refpass.values import kinds, tables


@dataclass
class StoredValue:
    """A reference that was validated, with its store open."""

    ref: Ref
    uri: str
    store: Store

    @cached_property
    def _contents(self) -> manifest.Contents:
        return manifest.read(self.ref, self.uri, self.store)

    @property
    def files(self) -> list[VerifiedFile]:
        return self._contents.files

    @property
    def format(self) -> Format:
        return formats.named(self.ref["format"])

    def check_presence(self) -> None:
        """Raises MissingData. No more than a manifest is downloaded."""
        for file in self.files[:1]:
            self.store.stat(file.uri)

    def select(self, read: Read = EVERYTHING, joined: Selection | None = None) -> Selection:
        return Selection(read, self.ref, is_stream=self._contents.is_stream, joined=joined)

    def whole(self, read: Read = EVERYTHING) -> Any:
        pieces = self.pieces(self.select(read))
        return pieces[0] if len(pieces) == 1 else tables.join(pieces, kinds.named(self.ref["type"]))

    def pieces(self, selection: Selection) -> list[Any]:
        """Each piece of a stream as it was written. Any other value is one piece."""
        format, stored_type, workers = self.format, self.ref["type"], self.store.workers
        if self._contents.is_stream:
            pieces = threads.each(lambda file: self._read_file(file, selection), self.files, workers)
        else:
            fetched = threads.each(lambda file: format.fetch(file, stored_type, selection), self.files, workers)
            pieces = [format.assemble(fetched, stored_type)]
        selection.finish()
        return pieces

    def batches(self, selection: Selection) -> Iterator[Any]:
        """The value in constant memory. The next part is fetched while the consumer works on this one."""
        if "parts" in self.ref:
            yield from threads.ordered(lambda file: self._read_file(file, selection), self.files, 2)
        else:
            yield from self.format.read_batches(self.files[0], self.ref["type"], selection)
        selection.finish()

    def item(self, position: int) -> Any:
        """One item of a stored list, for which only the part that holds it is fetched."""
        for file in self.files:
            if position < file.entry["row_count"]:
                return self.format.read(file, self.ref["type"])[position]
            position -= file.entry["row_count"]
        raise IndexError("the list has no such item")

    def _read_file(self, file: VerifiedFile, selection: Selection) -> Any:
        return self.format.assemble([self.format.fetch(file, self.ref["type"], selection)], self.ref["type"])
