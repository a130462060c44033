"""An argument with its references replaced by their data, in the type that its annotation asks for."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from refpass.errors import EmptyData, about
from refpass.handoff import contracts, shaping, wants
from refpass.handoff.fitting import fit, has_rows, join, select, split
from refpass.handoff.results import summary
from refpass.handoff.wants import Want
from refpass.reference import Ref, is_ref
from refpass.storage import threads
from refpass.storage.store import log, usable_cpus
from refpass.transfer.batches import put_back
from refpass.transfer.reading import StoredValue
from refpass.values import kinds, survey
from refpass.values.selection import EVERYTHING

_MAX_WORKERS = 16


class FanIn(list[Any]):
    """The results of a mapped task's instances, in map order."""


@dataclass
class Receiver:
    """Resolves one argument. `locate` validates a reference and opens its place."""

    subject: str
    locate: Callable[[Any], StoredValue]
    _read: list[Ref] = field(default_factory=list)

    def receive(self, value: Any, want: Want, *, logged: bool = True) -> Any:
        started = time.monotonic()
        with about(self.subject):
            _hold_present(value, want)
            data = self._resolve(value, want)
            streamed = isinstance(data, Iterator) and data is not value
            if streamed:
                data = self._started(data, want)
            elif want.shape != wants.REF and data is not None:
                self._hold_rows(kinds.count_rows(data), want, counts=bool(self._read) or isinstance(value, FanIn))
        if self._read and logged:
            log.info("%s %s: %s", "Streaming" if streamed else "Read", self.subject, summary(self._read, started))
        return data

    def _hold_rows(self, rows: int, want: Want, *, counts: bool) -> None:
        allowed = bool(self._read) and all(ref.get("may_be_empty") for ref in self._read)
        contracts.hold_received(rows, want.read.min_rows, self.subject, quiet=allowed or not counts)

    def _open(self, ref: Any) -> StoredValue:
        stored = self.locate(ref)
        self._read.append(stored.ref)
        return stored

    def _resolve(self, value: Any, want: Want) -> Any:
        if isinstance(value, FanIn):
            return self._gather([item for item in value if item is not None], want.fitting("list"))
        if is_ref(value):
            want = want.fitting(str(value.get("type")))
            return value if want.shape == wants.REF else self._deliver(self._open(value), want)
        want = want.fitting(kinds.kind_of(value))
        if not _has_refs(value):
            return fit(select(value, want), want)
        if type(value) is not dict and want.shape in (wants.TABLE, wants.LIST, wants.ITERATOR):
            gathered = self._gather(list(value), want)
            return (
                tuple(gathered)
                if type(value) is tuple and want.shape == wants.LIST and want.origin is not list
                else gathered
            )
        keys = list(value) if type(value) is dict else range(len(value))
        found = self._each([(value[key], want.member(key)) for key in keys])
        return fit(dict(zip(keys, found, strict=True)) if type(value) is dict else type(value)(found), want)

    def _each(self, members: list[tuple[Any, Want]]) -> list[Any]:
        """Resolve these values, fetching concurrently."""
        remote = [n for n, (member, want) in enumerate(members) if is_ref(member) and want.shape != wants.REF]
        for n in remote:  # on this thread, where Airflow can be asked for a connection
            self.locate(members[n][0])
        fetched = threads.each(lambda n: self._resolve(*members[n]), remote, min(4 * usable_cpus(), _MAX_WORKERS))
        done = dict(zip(remote, fetched, strict=True))
        return [done[n] if n in done else self._member(*member) for n, member in enumerate(members)]

    def _member(self, value: Any, want: Want) -> Any:
        """Read options are for the tables in a container, not for the scalars beside them."""
        if want.shape == wants.TABLE:
            _hold_present(value, want)
        return self._resolve(value, want if _has_rows(value) or _has_refs(value) else want._replace(read=EVERYTHING))

    def _deliver(self, stored: StoredValue, want: Want) -> Any:
        if stored.ref.get("nested"):
            return self._resolve(stored.whole(), want)
        if want.shape == wants.ITERATOR:
            return self._items([stored], want.member(), whole_results=False)
        if want.shape == wants.LIST and want.member().shape == wants.TABLE:
            item = want.member()
            if stored.ref["type"] in kinds.TABLES:
                return [fit(piece, item) for piece in stored.pieces(item.read)]
        if want.shape == wants.TABLE and ("parts" in stored.ref or stored.ref["type"] == kinds.RECORDS):
            return join(stored.pieces(want.read), want, [name for name, _ in stored.ref.get("schema", ())])
        if want.shape == wants.LIST and "parts" in stored.ref and want.member().shape != wants.TABLE:
            return kinds.join([fit(piece, want) for piece in stored.pieces(want.read)], kinds.RECORDS)
        return fit(stored.whole(want.read), want)

    def _gather(self, results: list[Any], want: Want) -> Any:
        """Several results: joined where the annotation names their rows, and else an item for each."""
        item = want.member()
        if want.shape == wants.ITERATOR:
            results = _flattened(results) if item.shape in (wants.TABLE, wants.RECORD) else results
            sources = [
                self._open(r) if is_ref(r) and not r.get("nested") and item.shape != wants.REF else r for r in results
            ]
            return self._items(sources, item, whole_results=item.is_open)
        if want.shape == wants.TABLE:
            for result in results:
                _hold_present(result, want)
            present = [result for result in _flattened(results) if result is not None]
            return join(self._each([(result, Want(read=want.read)) for result in present]), want)
        if want.shape == wants.REF:
            return results
        if want.shape != wants.LIST or item.is_open or item.shape not in (wants.RECORD, wants.OTHER):
            return self._each(
                [(result, item if want.shape == wants.LIST else Want(read=want.read)) for result in results]
            )
        found = self._each([(r, want if _has_rows(r) else item) for r in results])
        return [row for r, rows in zip(results, found, strict=True) for row in (rows if _has_rows(r) else [rows])]

    def _items(self, sources: list[Any], item: Want, *, whole_results: bool) -> Iterator[Any]:
        for source in sources:
            if not isinstance(source, StoredValue):
                yield from split(
                    self._resolve(source, item if whole_results or item.shape == wants.REF else Want(read=item.read)),
                    item,
                    whole_results,
                )
            elif whole_results:
                yield source.whole(item.read)
            else:
                for batch in source.batches(item.read):
                    if kinds.count_rows(batch) or not item.read.filters:
                        yield from split(batch, item, False)
                    del batch

    def _started(self, items: Iterator[Any], want: Want) -> Any:
        """The first item is read now, so that data that is gone fails the task before its function is called."""
        first = []
        with suppress(StopIteration):
            first.append(next(items))
        if self._read and not want.read.filters:
            contracts.hold_received(sum(r["row_count"] for r in self._read), want.read.min_rows, "", quiet=True)
        if not first:
            self._hold_rows(0, want, counts=True)
            items = iter(())
        else:
            items = self._counted(put_back(first, items), want)
        return _asynchronous(items) if want.origin in (AsyncIterator, AsyncGenerator) else items

    def _counted(self, items: Iterator[Any], want: Want) -> Iterator[Any]:
        rows, batched = 0, want.member().shape in (wants.TABLE, wants.LIST) or want.member().is_open
        with about(self.subject):
            for item in items:
                rows += kinds.count_rows(item) if batched and _has_rows(item) else 1
                yield item
                del item
            self._hold_rows(rows, want, counts=True)


def _hold_present(value: Any, want: Want) -> None:
    if value is None and not want.optional:
        raise EmptyData(
            "it is None, or has a None in it, where its annotation asks for data. The producing task returned nothing "
            "or was skipped. Fix that task, or annotate the argument as Optional."
        )


async def _asynchronous(items: Iterator[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item


def _has_refs(value: Any) -> bool:
    return any(FanIn in level.types or shaping.has_refs(level) for level in survey.levels(value, distinct=True))


def _has_rows(value: Any) -> bool:
    """Now, or once it is resolved."""
    if is_ref(value):
        return value.get("type") in (kinds.RECORDS, *kinds.TABLES)
    return has_rows(value) or isinstance(value, FanIn)


def _flattened(results: list[Any]) -> list[Any]:
    """An instance's result may itself be a list of references, such as chunks."""
    nested = (type(r) is list and r and all(map(is_ref, r)) for r in results)
    return [each for result, inner in zip(results, nested, strict=True) for each in (result if inner else [result])]
