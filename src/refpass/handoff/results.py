"""A task's result on its way out. `plan` checks it and decides what to store, and `write` stores that."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from refpass import formats
from refpass.errors import ConfigError, EmptyData, LossyValue
from refpass.formats.protocol import Batch
from refpass.handoff import placeholders
from refpass.handoff.contracts import Contract, rows_text
from refpass.handoff.placeholders import Placeholder
from refpass.reference import Ref, is_ref
from refpass.storage import threads
from refpass.storage.store import log
from refpass.transfer import batches, writing
from refpass.transfer.destination import Destination, WriteOptions
from refpass.values import tables


@dataclass(frozen=True)
class Needs:
    """What the DAG around a task needs of its result."""

    data: bool = False  # the return annotation promises data, so None is an error
    reference: bool = False  # even a small value must be stored
    empty_inline: bool = False  # an empty list must travel as itself
    mapped_over: bool = False  # Airflow takes it apart into its elements
    unpacked: bool = False  # Airflow takes it, or each element, apart into arguments
    transformed: bool = False  # a `.map()` sees its elements
    map_limit: int | None = None


@dataclass(frozen=True)
class Rules:
    """Everything that decides how one result is passed on. `subject` names it in messages."""

    subject: str
    options: WriteOptions = field(default_factory=WriteOptions)
    contract: Contract = field(default_factory=Contract)
    needs: Needs = field(default_factory=Needs)
    chunk_rows: int | None = None


@dataclass(frozen=True)
class PlannedResult:
    outline: Any  # what will go through XCom, with a Placeholder where each reference will be
    stream: Iterator[Any] | None = None

    @property
    def needs_storage(self) -> bool:
        return bool(placeholders.outermost(self.outline))


def plan(value: Any, rules: Rules) -> PlannedResult:
    """A stream cannot be checked in advance, so its checks run while it is written."""
    if value is None:
        _enforce_nothing(rules)
        return PlannedResult(None)
    if is_ref(value) and not rules.needs.mapped_over:
        rules.contract.enforce_rows(value.get("row_count", 1), rules.subject)
        return PlannedResult(value)
    if isinstance(value, Iterator):
        if rules.needs.mapped_over and not rules.chunk_rows:
            raise ConfigError(
                "another task maps over its result, a stream. Set chunk_rows=N to give each instance N rows, "
                "or return a list."
            )
        return PlannedResult([Placeholder([])] if rules.chunk_rows else Placeholder([]), stream=value)
    value = tables.collect(value)
    outlined = _chunks(value, rules.chunk_rows, rules.needs) if rules.chunk_rows else _outline(value, rules.needs)
    # The rules about rows apply to each table of a container, and else to the value itself.
    members = [] if rules.chunk_rows else [each.value for each in placeholders.innermost_first(outlined)]
    for each in list(filter(tables.is_table, members)) or [value]:
        rules.contract.enforce_rows(tables.count_rows(each), rules.subject)
    rules.contract.enforce_check(value)
    return PlannedResult(outlined)


def _enforce_nothing(rules: Rules) -> None:
    if rules.needs.data:
        raise EmptyData(
            "it returned None, and its return annotation promises data. "
            "Add the missing `return`, or annotate the result as Optional."
        )
    rules.contract.enforce_rows(0, rules.subject, quiet=True)


def _outline(value: Any, needs: Needs) -> Any:
    if needs.mapped_over:
        outlined = placeholders.outline_for_mapping(value, unpacked=needs.unpacked, transformed=needs.transformed)
        _enforce_map_limit(len(outlined), 1, needs)
        return outlined
    if (needs.unpacked or needs.transformed) and not needs.reference:
        return placeholders.outline_element(value, unpacked=needs.unpacked, transformed=needs.transformed)
    return placeholders.outline(value, always_store=needs.reference, empty_inline=needs.empty_inline)


def _chunks(value: Any, chunk_rows: int, needs: Needs) -> list[Placeholder]:
    if not _can_be_cut(value):
        raise ConfigError(f"chunk_rows needs a table or a list, not a {tables.type_of(value)}. Remove it.")
    rows = tables.count_rows(value)
    _enforce_map_limit(rows, chunk_rows, needs)
    starts = range(0, rows or 1, chunk_rows)
    return [_chunk(tables.take(value, start, min(start + chunk_rows, rows))) for start in starts]


def _can_be_cut(value: object) -> bool:
    return tables.has_rows(value) or type(value) is tuple


def _chunk(value: Any) -> Placeholder:
    is_container = placeholders.holds_tables(value, or_refs=True)
    return replace(placeholders.outline_as_one(value) if is_container else Placeholder(value), slim=True)


def _enforce_map_limit(rows: int, chunk_rows: int, needs: Needs) -> None:
    limit, instances = needs.map_limit, -(-rows // chunk_rows)
    if limit and instances > limit:
        raise ConfigError(
            f"{rows:,} rows would map to {instances:,} instances, and [core] max_map_length is {limit:,}. "
            f"Set chunk_rows={-(-rows // limit)} or more."
        )


def write(planned: PlannedResult, rules: Rules, destination: Destination) -> Any:
    """Store what was planned, and return what goes through XCom."""
    if destination.suffix and (rules.chunk_rows or rules.needs.mapped_over):
        raise destination.too_many("chunk_rows makes several" if rules.chunk_rows else "a task maps over the result")
    options, started = rules.options, time.monotonic()
    if rules.contract.allows_empty:
        options = replace(options, fields={"may_be_empty": True})
    with destination.undone_on_error():
        if planned.stream is None:
            sent = store(planned.outline, destination, options)
        else:
            stream = rules.contract.enforce_stream(
                batches.from_items(planned.stream, exact=options.exact), rules.subject
            )
            sent = _store_stream(stream, rules, destination, options)
    log.info("Stored %s", summary(placeholders.refs(sent), started))
    return sent


def _store_stream(stream: Iterator[Batch], rules: Rules, destination: Destination, options: WriteOptions) -> Any:
    if not rules.chunk_rows:
        return writing.write_stream(stream, destination, options)
    refs = [store(_chunk(chunk), destination, options) for chunk in batches.rechunk(stream, rules.chunk_rows)]
    _enforce_map_limit(sum(ref["row_count"] for ref in refs), rules.chunk_rows, rules.needs)
    return refs


def store(outlined: Any, destination: Destination, options: WriteOptions) -> Any:
    """Write each placeholder's value, and put its reference in its place."""
    found = placeholders.innermost_first(outlined)
    if destination.suffix and found[1:]:
        raise destination.too_many(f"the result has {len(found)} values to store")
    names = {placeholder: destination.next_name() for placeholder in found}

    def write_value(placeholder: Placeholder) -> Ref:
        own = replace(options, slim=placeholder.slim)
        if found[1:] and not _can_be_cut(placeholder.value):  # a chosen format is for a container's tables
            own = replace(own, format=None)
        return writing.write(placeholder.value, destination, own, names[placeholder])

    values = [placeholder for placeholder in found if not placeholder.nested]
    written = dict(zip(values, threads.each(write_value, values, destination.store.workers), strict=True))
    for container in (placeholder for placeholder in found if placeholder.nested):
        as_json = WriteOptions(formats.JSON, slim=container.slim, fields={"nested": True})
        filled = placeholders.fill(container.value, written)
        written[container] = writing.write(filled, destination, as_json, names[container])
    return placeholders.fill(outlined, written)


def store_as_one(value: Any, destination: Destination, options: WriteOptions) -> Ref:
    """Any value under one reference."""
    if isinstance(value, Iterator):
        return writing.write_stream(batches.from_items(value, exact=options.exact), destination, options)
    value = tables.collect(value)
    # An exact write refuses a container of tables, so records are spared the search for them.
    if options.exact or not placeholders.holds_tables(value):
        try:
            return writing.write(value, destination, options, destination.uri)
        except LossyValue:
            if not placeholders.holds_tables(value):
                raise
    ref: Ref = store(placeholders.outline_as_one(value), destination, options)
    return ref


def summary(refs: list[Ref], started: float) -> str:
    """Rows, bytes, location and time, for the one line that each end logs."""
    rows, size = sum(ref["row_count"] for ref in refs), sum(ref["size"] for ref in refs)
    more = f" and {len(refs) - 1:,} more" if refs[1:] else ""
    return f"{rows_text(rows)}, {size:,} bytes, at {refs[0]['path']}{more} in {time.monotonic() - started:.2f} s"
