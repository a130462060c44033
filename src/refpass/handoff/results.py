"""A result on its way out. It goes down once: it is classified, checked, and written, and its references are made."""

import tempfile
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any, cast

from refpass import formats
from refpass.errors import ConfigError, EmptyData, LossyValue, spooling
from refpass.formats.protocol import Batch
from refpass.handoff import outline, separating
from refpass.handoff.contracts import Contract, rows_text
from refpass.handoff.options import Output, Write
from refpass.handoff.outline import Container, Items, Part
from refpass.reference import Ref, is_ref
from refpass.storage import threads
from refpass.storage.store import log
from refpass.transfer import batches, files, places, private, unfinished, writing
from refpass.transfer.destination import Destination, WriteOptions
from refpass.values import buffers, tables, walk

# A list that a task maps over is cut into about this many pieces, of at least this size.
_LIST_PIECES = 64
_LIST_PIECE_BYTES = 16 * 2**10


def send(returned: Any, write: Write, open_destination: Callable[[], Destination]) -> Any:
    """Store what must be stored, and return what goes through XCom. No store is opened for a small value."""
    with ExitStack() as stack:

        @cache
        def destination() -> Destination:
            opened = open_destination()
            stack.enter_context(opened.undone_on_error())
            return opened

        value = _prepare(returned, destination, _options(write))
        if tables.is_lazy(value):
            return _send_lazy(value, write, destination)
        return _send(private.refuse_names(value), returned, write, destination)


def _prepare(value: Any, open_destination: Callable[[], Destination], options: WriteOptions) -> Any:
    def write_now(part: Part) -> None:
        if not open_destination().suffix:  # a fixed path takes one part, and only after the checks
            store(part, open_destination(), replace(options, format=None))

    return separating.prepare(value, write_now, exact=options.exact)


def _send_lazy(value: Any, write: Write, open_destination: Callable[[], Destination]) -> Any:
    contract = write.output.contract
    with tempfile.TemporaryDirectory(prefix="refpass-") as folder:
        if contract.has_checks:  # they see all rows at once, and the very rows that are stored
            with spooling():
                value = tables.kind_of(value).saved(value, Path(folder, "result"))
            contract.enforce_rows(tables.count_rows(value), write.subject, quiet=True)
            contract.enforce_check(value)
            write = write.without_checks()
        value = _computed(value, exact=write.output.exact)
        return _send(value, value, write, open_destination)


class _Pieces(Iterator[Any]):
    """The rows of a lazy table as they are computed. Unlike the pieces of a stream, they are one table."""

    def __init__(self, pieces: Iterator[Any]) -> None:
        self._pieces = pieces

    def __next__(self) -> Any:
        return next(self._pieces)


def _computed(lazy: Any, *, exact: bool) -> Any:
    """A small result is a table like any other."""
    tables.stored_type(lazy, exact=exact)
    pieces = tables.kind_of(lazy).compute(lazy)
    first = list(islice(pieces, 2))
    return _Pieces(batches.put_back(first, pieces)) if first[1:] else first[0]


def _send(value: Any, returned: Any, write: Write, open_destination: Callable[[], Destination]) -> Any:
    if value is None:
        _check_nothing(write)
        return None
    if is_ref(value) and not write.is_mapped_over:
        write.output.contract.enforce_rows(value.get("row_count", 1), write.subject)
        return value

    if isinstance(value, Iterator) and not isinstance(value, _Pieces):
        value = returned = _stream_or_files(value, write, open_destination)
        write = write.without_checks() if type(value) is list else write
    if not isinstance(value, Iterator):
        _check(value, returned, write)
        value = outline.of_result(value, write)
        if not outline.outermost(value):
            return value
    elif write.is_mapped_over and not write.output.chunk_rows:
        raise ConfigError(
            "another task maps over its result, a stream. Set chunk_rows=N to give each instance N rows, "
            "or return a list."
        )

    destination, started = open_destination(), time.monotonic()
    if destination.suffix and write.output.chunk_rows:
        raise destination.too_many("chunk_rows makes several")
    if isinstance(value, Iterator):
        sent = _store_stream(value, write, destination)
    else:
        enforce_rows = partial(write.output.contract.enforce_rows, subject=write.subject)
        sent = store(value, destination, replace(_options(write), enforce_rows=enforce_rows))
    log.info("Stored %s", summary(outline.refs(sent), started))
    return sent


def _stream_or_files(items: Iterator[Any], write: Write, open_destination: Callable[[], Destination]) -> Any:
    """A generator of paths is a list of files. Each is checked and stored at once, as the next may take its place."""
    first = list(islice(items, 1))
    if not first and write.is_mapped_over and not write.output.chunk_rows:
        return []
    is_of_paths = write.output.exact and any(map(buffers.is_path, first))
    items = batches.put_back(first, items)
    if not is_of_paths:
        return map(private.refuse_names, items)
    destination, parts = open_destination(), []
    if destination.suffix:
        raise destination.too_many("a generator of paths may make several")
    for path in items:
        if not buffers.is_path(path):
            raise LossyValue(f"the stream yields a {tables.type_of(path)} after a Path. Yield only paths.")
        parts.append(Part(path))
        store(parts[-1], destination, replace(_options(write), slim=True))
        write.output.contract.enforce_check([path])
    return parts


def _options(write: Write, **fields: object) -> WriteOptions:
    if write.output.contract.allows_empty:
        fields["may_be_empty"] = True
    return WriteOptions(write.output.format, write.output.exact, write.needs_path, fields={**write.fields, **fields})


def _check(value: Any, returned: Any, write: Write) -> None:
    contract = write.output.contract
    for rows in _row_counts(value, returned, write):
        contract.enforce_rows(rows, write.subject)
    if contract.has_checks:
        with buffers.positions_kept(part.value for part in outline.outermost(value)):
            contract.enforce_check(value if tables.is_table(value) else _with_streams_held_back(returned))
    if write.drift:
        write.drift.enforce(value, write.subject)


def _row_counts(value: Any, returned: Any, write: Write) -> Iterator[int]:
    """The rules about rows apply to each table of a container, to files together, and else to the value itself."""
    if not write.output.chunk_rows and (paths := walk.leaves_if_all(value, _is_a_returned_path)):
        unfinished.flush(part.value for part in paths)
        yield sum(part.written["row_count"] if part.written else buffers.count_files(part.value) for part in paths)
        return
    has_members = outline.holds_tables(value, or_refs=True) and not write.output.chunk_rows
    members = walk.find(value, _has_own_rows) if has_members else []
    for each in filterfalse(outline.is_stream, members or [value]):  # a stream's rows are known once it is stored
        if isinstance(each, Part):
            each = returned if hasattr(returned, "shape") else each.value
        yield each.get("row_count", 1) if is_ref(each) else tables.count_entries(each)


def _with_streams_held_back(returned: Any) -> Any:
    """A check that read a stream in a container would leave nothing of it to store."""

    def refusal() -> None:
        raise ConfigError("it reads a stream inside the result, which would use it up. Return the stream by itself.")

    def is_stream(item: object) -> bool:
        return isinstance(item, Iterator) and not buffers.is_file_class(type(item))

    if not separating.holds_streams(returned):
        return returned
    return walk.replace(returned, is_stream, lambda _: iter(refusal, None))


def _has_own_rows(member: object) -> bool:
    is_passed_on = is_ref(member) and tables.type_has_rows(member.get("type"))
    return tables.is_table(member) or outline.is_stream(member) or is_passed_on


def _check_nothing(write: Write) -> None:
    if write.promises_data:
        raise EmptyData(
            "it returned None, and its return annotation promises data. "
            "Add the missing `return`, or annotate the result as Optional."
        )
    write.output.contract.enforce_rows(0, write.subject, quiet=True)


def check_only(value: Any, write: Write, *, quiet: bool = False) -> None:
    """Hold a result that is not stored to its contract."""
    contract = write.output.contract
    if value is None:
        _check_nothing(write)
    elif isinstance(value, Generator):  # its code runs only while it is read
        has_rules = contract != Contract() or write.drift
        deque(_checked_stream(batches.from_items(value, exact=False), write) if has_rules else value, 0)
    else:
        contract.enforce_rows(tables.count_rows(value), write.subject, quiet=quiet)
        contract.enforce_check(value)
        if write.drift:
            write.drift.enforce(value, write.subject)


def _checked_stream(stream: Iterator[Batch], write: Write) -> Iterator[Batch]:
    """A stream is checked while it is written. An error after the last batch still comes before it is published."""
    contract = write.output.contract
    for batch in _counted(stream, partial(contract.enforce_rows, subject=write.subject)):
        if contract.has_checks and batch.rows:
            contract.enforce_check(batch.value())
        if write.drift:
            write.drift.add(batch.value())
        yield batch
        del batch
    if write.drift:
        write.drift.finish(write.subject)


def _store_stream(items: Iterator[Any], write: Write, destination: Destination) -> Any:
    options, chunk_rows = _options(write), write.output.chunk_rows
    stream = _checked_stream(_batches(items, destination, options), write)
    if not chunk_rows:
        options = replace(options, is_one_table=True) if isinstance(items, _Pieces) else _options(write, stream=True)
        return _write_stream(stream, destination, options, destination.next_name())
    chunks = map(outline.of_chunk, batches.rechunk(stream, chunk_rows))
    refs = [store(chunk, destination, options) for chunk in chunks]
    outline.enforce_map_limit(sum(ref["row_count"] for ref in refs), chunk_rows, write)
    return refs


def store(outlined: Any, destination: Destination, options: WriteOptions) -> Any:
    """Write each part of an outline, and put its reference in its place."""
    parts = outline.innermost_first(outlined)
    if destination.suffix and parts[1:]:
        raise destination.too_many(f"the result has {len(parts)} values to store")
    names = {part: destination.next_name() for part in parts if not part.written}
    paths = [part for part in parts if _keeps_its_place(part, options)]
    unfinished.flush(part.value for part in names if buffers.is_path(part.value))

    def write_part(part: Part) -> Ref:
        own = replace(options, slim=options.slim or part.is_slim, fields={**options.fields, **part.fields})
        if parts[1:] and not outline.can_be_cut(part.value):  # a chosen format is for a container's tables
            own = replace(own, format=None)
        value = outline.fill(part.value) if outline.is_nested(part) else part.value
        if isinstance(part, Items):
            pieces = batches.from_list(value, _LIST_PIECES, _LIST_PIECE_BYTES, exact=own.exact)
            return writing.write_stream(pieces, destination, own, names[part])
        if isinstance(part, Container):
            return _write_container(value, destination, own, names[part])
        return _write_value(value, destination, own, names[part])

    # Streams may share a connection or a cursor, so they are read in turn, and on the task's own thread.
    for part in filter(outline.is_stream, names):
        part.written = write_part(part)
    leaves = [part for part in names if not part.written and not outline.is_nested(part)]
    for part, ref in zip(leaves, threads.each(write_part, leaves, destination.store.workers), strict=True):
        part.written = ref
    for part, place in zip(paths, places.for_paths([part.value for part in paths], destination.uri), strict=True):
        cast(Ref, part.written)["place"] = place
    for part in filter(outline.is_nested, names):
        part.written = write_part(part)
    return outline.fill(outlined)


def _is_a_returned_path(item: object) -> bool:
    """One that a `dump` made has fields, and is not."""
    return isinstance(item, Part) and buffers.is_path(item.value) and not item.fields


def _keeps_its_place(part: Part, options: WriteOptions) -> bool:
    return options.exact and _is_a_returned_path(part)


def _write_container(filled: Any, destination: Destination, options: WriteOptions, name: str) -> Ref:
    as_json = WriteOptions(formats.JSON, slim=options.slim, fields={**options.fields, "nested": True})
    return writing.write(filled, destination, as_json, name)


def _write_value(value: Any, destination: Destination, options: WriteOptions, name: str) -> Ref:
    if "registered" in options.fields:
        return _write_dumped(value, destination, options, name)
    return _write_plain(value, destination, options, name)


def _write_dumped(dumped: Any, destination: Destination, options: WriteOptions, name: str) -> Ref:
    """What the `dump` of a registered type returned. Its `load` must get exactly that."""
    options = replace(options, exact=True, enforce_rows=lambda rows: None)
    if isinstance(dumped, Part) and not dumped.fields:  # such as a Path
        dumped = dumped.value
    if not isinstance(dumped, Part) and not outline.holds_tables(dumped, or_refs=True):
        return _write_plain(dumped, destination, options, name)
    fields = {key: each for key, each in options.fields.items() if key not in ("registered", "class_name")}
    contents = store(outline.as_one(dumped).value, destination, replace(options, format=None, fields=fields))
    return _write_container(contents, destination, options, name)


def _write_plain(value: Any, destination: Destination, options: WriteOptions, name: str) -> Ref:
    if buffers.is_path(value) and options.exact:  # or else it is only a name
        return files.write_path(value, destination, options, name)
    if buffers.is_file_class(type(value)):
        with buffers.positions_kept([value]):  # the task may push it under another key too
            return files.write_file_object(value, destination, options, name)
    if tables.is_lazy(value):
        value, options = _computed(value, exact=options.exact), replace(options, is_one_table=True)
    if isinstance(value, Iterator):
        stream = _counted(_batches(value, destination, options), options.enforce_rows)
        return _write_stream(stream, destination, options, name)
    return writing.write(value, destination, options, name)


def _batches(items: Iterator[Any], destination: Destination, options: WriteOptions) -> Iterator[Batch]:
    format = formats.chosen_by_user(options.format, destination.suffix)
    return batches.from_items(items, exact=options.exact, format=format)


def _counted(stream: Iterator[Batch], at_the_end: Callable[[int], None]) -> Iterator[Batch]:
    rows = 0
    for batch in stream:
        rows += batch.rows
        yield batch
        del batch
    at_the_end(rows)


def _write_stream(stream: Iterator[Batch], destination: Destination, options: WriteOptions, name: str) -> Ref:
    """Chunks of bytes become one plain file where one is asked for. Elsewhere each chunk comes back as it was."""
    first = [next(stream)]
    wants_one_file = bool(destination.suffix) or options.one_file
    has_no_format = not formats.chosen_by_user(options.format, destination.suffix)
    is_plain_file = wants_one_file and has_no_format and batches.holds_bytes(first[0])
    stream = batches.put_back(first, stream)
    if is_plain_file:
        uri = destination.file_uri(name, formats.BYTES)
        return files.write_chunks(batches.to_bytes(each.value() for each in stream), destination, options, uri, "bytes")
    return writing.write_stream(stream, destination, options, name)


def store_as_one(value: Any, destination: Destination, options: WriteOptions) -> Ref:
    """Any value under one reference."""
    prepare = partial(_prepare, open_destination=lambda: destination, options=options)
    name, value = destination.next_name(), value if isinstance(value, Part) else tables.with_plain_rows(value)
    if options.exact and walk.is_container(type(value)):
        try:  # an exact write refuses a container of tables or files, so records are spared the search for them
            return writing.write(value, destination, options, name)
        except LossyValue:
            value = prepare(value)
            if not outline.holds_tables(value):
                raise
    elif not isinstance(value, Part):
        value = prepare(value)
    if isinstance(value, Iterator):
        value = _stream_or_files(
            value, Write("", Output(format=options.format, exact=options.exact)), lambda: destination
        )

    if outline.holds_tables(value):
        contents = store(outline.as_one(value).value, destination, replace(options, format=None))
        return _write_container(contents, destination, options, name)
    part = outline.as_part(value)
    if _keeps_its_place(part, options):
        unfinished.flush([part.value])
        part.fields = {"place": places.for_paths([part.value], destination.uri)[0]}
    return _write_value(part.value, destination, replace(options, fields={**options.fields, **part.fields}), name)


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
