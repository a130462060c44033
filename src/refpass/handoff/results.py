"""A task's result, checked and stored."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from refpass.errors import ConfigError, EmptyData, LossyValue
from refpass.handoff import fitting, shaping
from refpass.handoff.contracts import Contract, rows_text
from refpass.handoff.shaping import Slot
from refpass.reference import Ref, is_ref
from refpass.storage import threads
from refpass.storage.store import log
from refpass.transfer import batches, streaming, writing
from refpass.transfer.destination import Destination, WriteOptions
from refpass.values import kinds


@dataclass
class Demand:
    """What the DAG around a task asks of its result."""

    promised: bool = False  # the return annotation promises data
    stored: bool = False  # a reference is needed even to a small value
    empty_inline: bool = False
    mapped_over: bool = False
    spread: bool = False
    transformed: bool = False
    map_limit: int | None = None
    # Raises if a consumer cannot take the shaped result.
    approve: Callable[[Any], None] = lambda shaped: None


@dataclass
class Publisher:
    subject: str
    destination: Callable[[], Destination]  # opened only if something is stored
    options: WriteOptions = field(default_factory=WriteOptions)
    contract: Contract = field(default_factory=Contract)
    demand: Demand = field(default_factory=Demand)
    chunk_rows: int | None = None

    def publish(self, value: Any) -> Any:
        """What goes through XCom."""
        if value is None:
            return self._nothing()
        if is_ref(value) and not self.demand.mapped_over:
            self.contract.hold_rows(value.get("row_count", 1), self.subject)
            return value
        if isinstance(value, Iterator):
            return self._stream(value)
        value = kinds.settled(value)
        shaped = self._shape(value)
        self._hold(value, shaped)
        self.demand.approve(shaped)
        return self._logged(lambda to: store(shaped, to, self._manner())) if shaping.slots(shaped) else shaped

    def _nothing(self) -> None:
        if self.demand.promised:
            raise EmptyData(
                "it returned None, and its return annotation promises data. "
                "Add the missing `return`, or annotate the result as Optional."
            )
        self.contract.hold_rows(0, self.subject, quiet=True)

    def _manner(self) -> WriteOptions:
        return replace(self.options, fields={"may_be_empty": True}) if self.contract.allows_empty else self.options

    def _shape(self, value: Any) -> Any:
        if self.chunk_rows:
            if not _has_rows(value):
                raise ConfigError(f"chunk_rows needs a table or a list, not a {kinds.kind_of(value)}. Remove it.")
            rows = kinds.count_rows(value)
            self._hold_map_limit(rows, self.chunk_rows)
            starts = range(0, rows or 1, self.chunk_rows)
            return [_chunk(kinds.take(value, start, min(start + self.chunk_rows, rows))) for start in starts]
        opened = {"spread": self.demand.spread, "transformed": self.demand.transformed}
        if self.demand.mapped_over:
            shaped = shaping.shape_for_mapping(value, **opened)
            self._hold_map_limit(len(shaped), 1)
            return shaped
        if any(opened.values()) and not self.demand.stored:
            return shaping.shape_element(value, **opened)
        return shaping.shape(value, store=self.demand.stored, empty_inline=self.demand.empty_inline)

    def _hold_map_limit(self, rows: int, chunk_rows: int) -> None:
        limit, instances = self.demand.map_limit, -(-rows // chunk_rows)
        if limit and instances > limit:
            raise ConfigError(
                f"{rows:,} rows would map to {instances:,} instances, and [core] max_map_length is {limit:,}. "
                f"Set chunk_rows={-(-rows // limit)} or more."
            )

    def _hold(self, value: Any, shaped: Any) -> None:
        """The rules about rows apply to each table of a container, and else to the value itself."""
        tables = [s.value for s in _all_slots(shaped) if kinds.kind_of(s.value) in kinds.TABLES and not self.chunk_rows]
        for each in tables or [value]:
            rows = kinds.count_rows(each)
            self.contract.hold_rows(rows, self.subject)
        self.contract.hold_check(value)

    def _stream(self, items: Iterator[Any]) -> Any:
        if self.demand.mapped_over and not self.chunk_rows:
            raise ConfigError(
                "another task maps over its result, a stream. Set chunk_rows=N to give each instance N rows, "
                "or return a list."
            )
        self.demand.approve([Slot([])] if self.chunk_rows else Slot([]))
        found = batches.batches(items, exact=self.options.exact)
        held = self.contract.hold_stream(found, batches.rows_of, batches.as_value, self.subject)
        if self.chunk_rows:
            return self._logged(lambda to: self._write_chunks(held, self.chunk_rows or 1, to))
        return self._logged(lambda to: streaming.write(held, to, self._manner()))

    def _write_chunks(self, held: Iterator[Any], rows: int, destination: Destination) -> list[Ref]:
        chunks = batches.rechunk(map(batches.as_value, held), rows)
        refs = [store(_chunk(chunk), destination, self._manner()) for chunk in chunks]
        self._hold_map_limit(sum(ref["row_count"] for ref in refs), rows)
        return refs

    def _logged(self, write: Callable[[Destination], Any]) -> Any:
        destination, started = self.destination(), time.monotonic()
        if destination.suffix and (self.chunk_rows or self.demand.mapped_over):
            raise destination.too_many("chunk_rows makes several" if self.chunk_rows else "a task maps over the result")
        with destination.undone_on_error():
            result = write(destination)
        log.info("Stored %s", summary(shaping.refs(result), started))
        return result


def _has_rows(value: Any) -> bool:
    return fitting.has_rows(value) or type(value) is tuple


def _chunk(value: Any) -> Slot:
    slot = shaping.shape_as_one(value) if shaping.holds_tables(value, or_refs=True) else Slot(value)
    slot.slim = True
    return slot


def _all_slots(shaped: Any) -> list[Slot]:
    return [
        found
        for slot in shaping.slots(shaped)
        for found in ([*_all_slots(slot.value), slot] if slot.nested else [slot])
    ]


def store(shaped: Any, destination: Destination, options: WriteOptions) -> Any:
    """Write each slot's value, and put its reference in its place."""
    slots = _all_slots(shaped)
    if destination.suffix and slots[1:]:
        raise destination.too_many(f"the result has {len(slots)} values to store")
    names = {slot: destination.claim() for slot in slots}
    written: dict[Slot, Ref] = {}

    def write(slot: Slot) -> Ref:
        if slot.nested:
            skeleton = shaping.fill(slot.value, written.__getitem__)
            how = WriteOptions("json", slim=slot.slim, fields={"nested": True})
            return writing.write(skeleton, destination, how, names[slot])
        how = replace(options, slim=slot.slim)
        if slots[1:] and not _has_rows(slot.value):  # a chosen format is for a container's tables
            how = replace(how, format=None)
        return writing.write(slot.value, destination, how, names[slot])

    flat = [slot for slot in slots if not slot.nested]
    written.update(zip(flat, threads.each(write, flat, destination.store.workers), strict=True))
    written.update((slot, write(slot)) for slot in slots if slot.nested)
    return shaping.fill(shaped, written.__getitem__)


def store_as_one(value: Any, destination: Destination, options: WriteOptions) -> Ref:
    """Any value under one reference. Tables inside it are looked for only on a refusal, which spares records a pass."""
    if options.exact or not shaping.holds_tables(value):
        try:
            return writing.write(value, destination, options, destination.uri)
        except LossyValue:
            if not shaping.holds_tables(value):
                raise
    ref: Ref = store(shaping.shape_as_one(value), destination, options)
    return ref


def summary(refs: list[Any], started: float) -> str:
    """Rows, bytes, place and time, for the one line that each end logs."""
    rows, size = (sum(ref[name] for ref in refs) for name in ("row_count", "size"))
    more = f" and {len(refs) - 1:,} more" if refs[1:] else ""
    return f"{rows_text(rows)}, {size:,} bytes, at {refs[0]['path']}{more} in {time.monotonic() - started:.2f} s"
