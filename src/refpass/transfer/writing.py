"""Writing one value or one stream: as one file, or as parts on threads."""

import resource
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from threading import Semaphore

from refpass import formats
from refpass.filters.selection import LostTraits
from refpass.formats.checksums import Sink
from refpass.formats.protocol import Batch, Format, Part, WriteStats
from refpass.reference import Ref
from refpass.storage import names, threads
from refpass.storage.store import usable_cpus
from refpass.transfer import manifest
from refpass.transfer.batches import TableBatch, put_back, type_of_batch
from refpass.transfer.destination import Destination, WriteOptions
from refpass.values import tables


def write(value: object, destination: Destination, options: WriteOptions, name: str | None = None) -> Ref:
    """`name` is one that the caller has taken from the destination already."""
    stored_type = tables.stored_type(value, exact=options.exact)
    format = formats.choose(stored_type, options.format, destination.suffix)
    name = name or destination.next_name()
    parts = format.split(value, exact=options.exact, one_file=bool(destination.suffix) or options.one_file)
    if not format.keeps_dtypes(exact=options.exact):
        lost = LostTraits()
        lost.add(value)
        options = replace(options, fields={**options.fields, **lost.fields()})
    if len(parts) == 1:
        stats, fields = _write_file(parts[0], destination, destination.file_uri(name, format.name), _most_bytes())
    else:
        stats, fields = _write_parts(parts, destination, name, format)
    return destination.reference(options, stats, **fields, format=format.name, type=stored_type)


def write_stream(
    batches: Iterator[Batch], destination: Destination, options: WriteOptions, name: str | None = None
) -> Ref:
    """Write the batches as they come, in constant memory."""
    first = [next(batches)]
    stored_type = type_of_batch(first[0])
    format = formats.choose(stored_type, options.format, destination.suffix, streamed=True)
    name, batches, lost = name or destination.next_name(), put_back(first, batches), LostTraits()
    if not format.keeps_dtypes(exact=options.exact):
        batches = _noting_traits(batches, lost)
    if destination.suffix or options.one_file:
        whole = partial(format.write_stream, batches, exact=options.exact)
        stats, fields = _write_file(whole, destination, destination.file_uri(name, format.name))
    else:
        parts = (_encode_now(batch, format, options.exact) for batch in batches)
        stats, fields = _write_parts(parts, destination, name, format, are_pieces=not options.is_one_table)
    return destination.reference(options, stats, **fields, **lost.fields(), format=format.name, type=stored_type)


def _noting_traits(batches: Iterator[Batch], lost: LostTraits) -> Iterator[Batch]:
    for batch in batches:
        if isinstance(batch, TableBatch):
            lost.add(batch.value())
        yield batch
        del batch


def _encode_now(batch: Batch, format: Format, exact: bool) -> Part:
    """Encode before the generator goes on and can change the batch. Only the upload happens meanwhile."""
    pieces: list[bytes] = []
    draft = Sink(lambda data: pieces.append(bytes(data)))
    stats = format.write_batch(batch, draft, exact=exact)

    def upload(sink: Sink) -> WriteStats:
        sink.adopt(draft, pieces)
        return stats

    return upload


def _most_bytes() -> int:
    """Far more than the file of any value that this process holds in memory. Linux counts in KiB."""
    return 4 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _write_file(
    part: Part, destination: Destination, uri: str, size: int | None = None
) -> tuple[WriteStats, dict[str, object]]:
    """Returns the stats, and the fields that describe the file in a reference."""
    with destination.create(uri, size) as sink:
        stats = part(sink)
    of_json = {name: value for name, value in [("tagged", stats.has_tags), ("model", stats.row_class)] if value}
    return stats, {"path": uri, "row_count": stats.rows, **sink.entry(), **of_json}


def _write_parts(
    parts: Iterable[Part], destination: Destination, folder: str, format: Format, *, are_pieces: bool = False
) -> tuple[WriteStats, dict[str, object]]:
    cpus = Semaphore(usable_cpus())

    def encode(part: Part, sink: Sink) -> WriteStats:
        """Many parts are in transfer, but few are encoded at once. So the first are on their way early."""
        with cpus:
            return part(sink)

    def write_part(numbered: tuple[int, Part]) -> tuple[WriteStats, manifest.Entry]:
        number, part = numbered
        manifest.check_count(number + 1)
        name = names.part_name(number, formats.extension(format.name))
        stats, fields = _write_file(partial(encode, part), destination, f"{folder}/{name}", _most_bytes())
        del fields["path"]
        return stats, {"name": name, **fields}

    # A stream's parts wait in memory, while those of a table do not exist until their turn.
    workers, ahead = (
        (2, 0) if isinstance(parts, Iterator) else (destination.store.workers, 4 * destination.store.workers)
    )
    total, entries = WriteStats(0, []), []
    distinct_columns: dict[tuple[object, ...], None] = {}
    for stats, entry in threads.ordered(write_part, enumerate(parts), workers, ahead):
        total = total.plus(stats)
        entries.append(entry)
        distinct_columns[stats.file_columns] = None
    if header := format.header(list(distinct_columns)):
        _write_file(header, destination, f"{folder}/{names.header_name(formats.extension(format.name))}")
    return total, manifest.write(destination, folder, entries, is_stream=are_pieces)
