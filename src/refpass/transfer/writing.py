"""Writing a value that is in memory: as one file, or a large table as parts on threads."""

from collections.abc import Callable, Iterable
from typing import Any

from refpass import formats
from refpass.formats import WriteStats
from refpass.formats.checksums import Sink
from refpass.reference import Ref
from refpass.storage import names, threads
from refpass.transfer import manifest
from refpass.transfer.destination import Destination, WriteOptions
from refpass.values import kinds

Produce = Callable[[Sink], WriteStats]


def write(value: Any, destination: Destination, options: WriteOptions, name: str | None = None) -> Ref:
    """`name` is one that the caller claimed already."""
    kind = kinds.stored_kind(value, exact=options.exact)
    format = formats.choose(kind, options.format, destination.suffix)
    module, name = formats.module(format), name or destination.claim()
    if format != "parquet":
        return write_file(
            lambda sink: module.write(value, sink, exact=options.exact), destination, options, name, format, kind
        )
    encoded = module.encode(value, exact=options.exact)
    rows = range(encoded.rows)

    def producer(run: range) -> Produce:
        return lambda sink: module.write_rows(encoded, run, sink)

    step = module.rows_per_part(encoded)
    if destination.suffix or options.one_file or step >= len(rows):
        return write_file(producer(rows), destination, options, name, format, kind)
    producers = [producer(rows[start : start + step]) for start in rows[::step]]
    return write_parts(producers, destination, options, name, format, kind, split=True)


def write_file(
    produce: Produce, destination: Destination, options: WriteOptions, name: str, format: str, kind: str
) -> Ref:
    uri = destination.file(name, format)
    stats, entry = _put(produce, destination, uri)
    return destination.reference(options, stats.schema, path=uri, format=format, type=kind, **entry)


def write_parts(
    producers: Iterable[Produce],
    destination: Destination,
    options: WriteOptions,
    folder: str,
    format: str,
    kind: str,
    *,
    split: bool,
) -> Ref:
    def write_part(numbered: tuple[int, Produce]) -> tuple[WriteStats, manifest.Part]:
        manifest.check_count(numbered[0] + 1)
        name = names.part_name(numbered[0], formats.EXTENSIONS[format])
        stats, entry = _put(numbered[1], destination, f"{folder}/{name}")
        return stats, {"name": name, **entry}

    # A stream's parts wait in memory, and those of a table do not exist until their turn.
    workers = destination.store.workers
    workers, ahead = (workers, 4 * workers) if split else (2, 0)
    total, parts = WriteStats(0, []), []
    for stats, part in threads.ordered(write_part, enumerate(producers), workers, ahead):
        total = total.plus(stats)
        parts.append(part)
    fields = manifest.write(destination, folder, parts, split=split)
    return destination.reference(options, total.schema, **fields, format=format, type=kind)


def _put(produce: Produce, destination: Destination, uri: str) -> tuple[WriteStats, dict[str, Any]]:
    stats, entry = destination.put(uri, produce)
    return stats, {"row_count": stats.rows, **entry} | ({"tagged": True} if stats.tagged else {})
