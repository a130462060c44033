"""Reading a stored value, verified: whole, or a piece at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from refpass import formats
from refpass.formats import Selection
from refpass.reference import Ref
from refpass.storage import threads
from refpass.storage.objects import VerifiedFile
from refpass.storage.store import Store
from refpass.transfer import manifest
from refpass.values import kinds
from refpass.values.selection import EVERYTHING, Read


@dataclass
class StoredValue:
    """A reference that was validated, with its place open."""

    ref: Ref
    uri: str
    store: Store

    @cached_property
    def _files(self) -> tuple[list[VerifiedFile], bool]:
        return manifest.files(self.ref, self.uri, self.store)

    @property
    def files(self) -> list[VerifiedFile]:
        return self._files[0]

    @property
    def is_stream(self) -> bool:
        return self._files[1]

    def whole(self, read: Read = EVERYTHING) -> Any:
        return kinds.join(pieces, self.ref["type"]) if (pieces := self.pieces(read))[1:] else pieces[0]

    def pieces(self, read: Read = EVERYTHING) -> list[Any]:
        """Each piece of a stream as it was written. Any other value is one piece."""
        module, kind = formats.module(self.ref["format"]), self.ref["type"]
        selection = Selection(read, self.is_stream)
        if self.is_stream or len(self.files) == 1 or self.ref["format"] != "parquet":
            pieces = self._each(lambda file: next(module.read(file, kind, selection, batched=False)))
        else:
            pieces = [module.decode(self._each(lambda file: next(module.fetch(file, kind, selection))), kind)]
        selection.check()
        return pieces

    def _each(self, work: Any) -> list[Any]:
        return threads.each(work, self.files, self.store.workers)

    def batches(self, read: Read = EVERYTHING) -> Iterator[Any]:
        """The value in constant memory. The next part is fetched while the consumer works on this one."""
        module, kind = formats.module(self.ref["format"]), self.ref["type"]
        selection = Selection(read, self.is_stream)
        if "parts" in self.ref:
            yield from threads.ordered(
                lambda file: next(module.read(file, kind, selection, batched=False)), self.files, 2
            )
        else:
            yield from module.read(self.files[0], kind, selection, batched=True)
        selection.check()

    def item(self, position: int) -> Any:
        """One item of a stored list, for which only the part that holds it is fetched."""
        for file in self.files:
            if position < file.entry["row_count"]:
                return next(
                    formats.module(self.ref["format"]).read(file, self.ref["type"], Selection(), batched=False)
                )[position]
            position -= file.entry["row_count"]
        raise IndexError("the list has no such item")
