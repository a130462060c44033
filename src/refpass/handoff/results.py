"""A task's result on its way out. `plan` checks it and decides what to store, and `write` stores that."""

import time
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from refpass import formats
from refpass.errors import ConfigError, EmptyData, LossyValue
from refpass.formats.protocol import Batch
from refpass.handoff import placeholders, separating
from refpass.handoff.contracts import Contract, rows_text
from refpass.handoff.drift import DriftCheck
from refpass.handoff.needs import Needs
from refpass.handoff.placeholders import Placeholder
from refpass.handoff.separating import Separate
from refpass.reference import Ref, is_ref
from refpass.storage import threads
from refpass.storage.store import log
from refpass.transfer import batches, files, writing
from refpass.transfer.destination import Destination, WriteOptions
from refpass.values import buffers, tables


@dataclass(frozen=True)
class Rules:
    """Everything that decides how one result is passed on. `subject` names it in messages."""

    subject: str
    options: WriteOptions = field(default_factory=WriteOptions)
    contract: Contract = field(default_factory=Contract)
    needs: Needs = field(default_factory=Needs)
    chunk_rows: int | None = None
    drift: DriftCheck | None = None


@dataclass(frozen=True)
class PlannedResult:
    outline: Any  # what will go through XCom, with a Placeholder where each reference will be
    stream: Iterator[Any] | None = None

    @property
    def needs_storage(self) -> bool:
        return bool(placeholders.outermost(self.outline))


def plan(value: Any, rules: Rules, returned: Any = None) -> PlannedResult:
    """`value` is what `separating.prepare` made of the `returned` one, which is what a `check` gets.

    A stream cannot be checked in advance, so its checks run while it is written.
    """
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
    outlined = _chunks(value, rules.chunk_rows, rules.needs) if rules.chunk_rows else _outline(value, rules)
    # The rules about rows apply to each table of a container, and else to the value itself.
    members = [] if rules.chunk_rows else [each.value for each in placeholders.innermost_first(outlined)]
    for each in list(filter(tables.is_table, members)) or [value]:
        rules.contract.enforce_rows(tables.count_entries(_counted(each, returned)), rules.subject)
    rules.contract.enforce_check(value if returned is None or tables.is_table(value) else returned)
    if rules.drift:
        rules.drift.enforce(value, rules.subject)
    return PlannedResult(outlined)


def _counted(value: Any, returned: Any) -> Any:
    if not isinstance(value, Separate):
        return value
    return returned if hasattr(returned, "shape") else value.value


def check_only(value: Any, rules: Rules, *, quiet: bool = False) -> None:
    """Hold a result that is not stored to its contract."""
    if value is None:
        _enforce_nothing(rules)
    elif isinstance(value, Generator):  # its code runs only while it is read
        has_rules = rules.contract != Contract() or rules.drift
        deque(_checked_stream(value, rules, exact=False) if has_rules else value, 0)
    else:
        rules.contract.enforce_rows(tables.count_rows(value), rules.subject, quiet=quiet)
        rules.contract.enforce_check(value)
        if rules.drift:
            rules.drift.enforce(value, rules.subject)


def _checked_stream(items: Iterator[Any], rules: Rules, *, exact: bool) -> Iterator[Batch]:
    """An error after the last batch still comes before anything is published."""
    for batch in rules.contract.enforce_stream(batches.from_items(items, exact=exact), rules.subject):
        if rules.drift:
            rules.drift.add(batch.value())
        yield batch
        del batch
    if rules.drift:
        rules.drift.finish(rules.subject)


def _enforce_nothing(rules: Rules) -> None:
    if rules.needs.data:
        raise EmptyData(
            "it returned None, and its return annotation promises data. "
            "Add the missing `return`, or annotate the result as Optional."
        )
    rules.contract.enforce_rows(0, rules.subject, quiet=True)


def _outline(value: Any, rules: Rules) -> Any:
    outlined = placeholders.Outliner(rules.needs, exact=rules.options.exact).outline(value)
    if rules.needs.mapped_over:
        _enforce_map_limit(len(outlined), 1, rules.needs)
    return outlined


def _chunks(value: Any, chunk_rows: int, needs: Needs) -> list[Placeholder]:
    if isinstance(value, Separate) and tables.is_table(value.value):  # such as a GeoDataFrame
        chunks = _chunks(value.value, chunk_rows, needs)
        return [replace(chunk, value=Separate(chunk.value, value.fields)) for chunk in chunks]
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
        options = replace(options, fields={**options.fields, "may_be_empty": True})
    with destination.undone_on_error():
        if planned.stream is None:
            sent = store(planned.outline, destination, options)
        else:
            stream = _checked_stream(planned.stream, rules, exact=options.exact)
            sent = _store_stream(stream, rules, destination, options)
    log.info("Stored %s", summary(placeholders.refs(sent), started))
    return sent


def _store_stream(stream: Iterator[Batch], rules: Rules, destination: Destination, options: WriteOptions) -> Any:
    if not rules.chunk_rows:
        return _write_stream(stream, destination, options, destination.next_name())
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
        own = replace(options, slim=placeholder.slim, fields={**options.fields, **placeholder.fields})
        if found[1:] and not _can_be_cut(placeholder.value):  # a chosen format is for a container's tables
            own = replace(own, format=None)
        return _write_one(placeholder.value, destination, own, names[placeholder])

    values = [placeholder for placeholder in found if not placeholder.nested]
    written = dict(zip(values, threads.each(write_value, values, destination.store.workers), strict=True))
    for container in (placeholder for placeholder in found if placeholder.nested):
        as_json = WriteOptions(
            formats.JSON, slim=container.slim, fields={**options.fields, **container.fields, "nested": True}
        )
        filled = placeholders.fill(container.value, written)
        written[container] = writing.write(filled, destination, as_json, names[container])
    return placeholders.fill(outlined, written)


def _write_one(value: Any, destination: Destination, options: WriteOptions, name: str) -> Ref:
    if not isinstance(value, Separate):
        return writing.write(value, destination, options, name)
    inner, fields = value.value, {**options.fields, **value.fields}
    if isinstance(inner, Separate) and not inner.fields:  # such as the Path that a `dump` returned
        inner = inner.value
    if placeholders.holds_tables(inner, or_refs=True) or isinstance(inner, Separate):
        contents = store(placeholders.outline_as_one(inner).value, destination, replace(options, format=None))
        as_json = WriteOptions(formats.JSON, slim=options.slim, fields=fields | {"nested": True})
        return writing.write(contents, destination, as_json, name)
    # `load` must get exactly what `dump` returned.
    options = replace(options, fields=fields, exact=options.exact or "registered" in fields)
    if buffers.is_path(inner):
        return files.write_path(inner, destination, options, name)
    if buffers.is_file_class(type(inner)):
        return files.write_file_object(inner, destination, options, name)
    if isinstance(inner, Iterator):
        return _write_stream(batches.from_items(inner, exact=options.exact), destination, options, name)
    return writing.write(inner, destination, options, name)


def _write_stream(stream: Iterator[Batch], destination: Destination, options: WriteOptions, name: str) -> Ref:
    """Chunks of bytes become one plain file where one is asked for. Elsewhere each chunk comes back as it was."""
    first = [next(stream)]
    wants_one_file = (destination.suffix or options.one_file) and not formats.chosen_by_user(
        options.format, destination.suffix
    )
    is_bytes = bool(wants_one_file) and batches.holds_bytes(first[0])
    stream = batches.put_back(first, stream)
    if is_bytes:
        uri = destination.file_uri(name, formats.BYTES)
        return files.write_chunks(batches.to_bytes(each.value() for each in stream), destination, options, uri, "bytes")
    return writing.write_stream(stream, destination, options, name)


def store_as_one(value: Any, destination: Destination, options: WriteOptions) -> Ref:
    """Any value under one reference."""
    value, name = tables.collect(separating.prepare_root(value, exact=options.exact)), destination.next_name()
    if isinstance(value, Iterator):
        return _write_stream(batches.from_items(value, exact=options.exact), destination, options, name)
    # An exact write refuses a container of tables or files, so records are spared the search for them.
    if options.exact and not isinstance(value, Separate):
        try:
            return writing.write(value, destination, options, name)
        except LossyValue:
            if not placeholders.holds_tables(value := separating.prepare(value, exact=True)):
                raise
    elif not isinstance(value, Separate):
        value = separating.prepare(value, exact=False)
    return _write_one(Separate(value) if placeholders.holds_tables(value) else value, destination, options, name)


def summary(refs: list[Ref], started: float) -> str:
    """Rows or files, bytes, location and time, for the one line that each end logs."""
    size = sum(ref["size"] for ref in refs)
    more = f" and {len(refs) - 1:,} more" if refs[1:] else ""
    return f"{count_text(refs)}, {size:,} bytes, at {refs[0]['path']}{more} in {time.monotonic() - started:.2f} s"


def count_text(refs: list[Ref]) -> str:
    """Files are called files, because "1 row" would be taken for what is in them."""
    if any(ref["type"] not in (files.FILE, files.FOLDER) for ref in refs):
        return rows_text(sum(ref["row_count"] for ref in refs))
    count = sum(1 if ref["type"] == files.FILE else ref["row_count"] for ref in refs)
    return "1 file" if count == 1 else f"{count:,} files"
