"""Writing a value that is in memory: as one file, or a large table as parts on threads."""

from collections.abc import Callable, Iterable
from typing import Any

from refpass import formats
from refpass.formats import Facts
from refpass.formats.checksums import Sink
from refpass.reference import Ref
from refpass.storage import layout, threads
from refpass.transfer import manifest
from refpass.transfer.destination import Destination, Manner
from refpass.values import kinds

Produce = Callable[[Sink], Facts]


def write(value: Any, destination: Destination, manner: Manner, name: str | None = None) -> Ref:
    """`name` is one that the caller claimed already."""
    kind = kinds.stored_kind(value, exact=manner.exact)
    format = formats.choose(kind, manner.format, destination.suffix)
    module, name = formats.module(format), name or destination.claim()
    if format != "parquet":
        return write_file(
            lambda sink: module.write(value, sink, exact=manner.exact), destination, manner, name, format, kind
        )
    encoded = module.encode(value, exact=manner.exact)
    rows = range(encoded.rows)

    def producer(run: range) -> Produce:
        return lambda sink: module.write_rows(encoded, run, sink)

    step = module.rows_per_part(encoded)
    if destination.suffix or manner.one_file or step >= len(rows):
        return write_file(producer(rows), destination, manner, name, format, kind)
    producers = [producer(rows[start : start + step]) for start in rows[::step]]
    return write_parts(producers, destination, manner, name, format, kind, split=True)


def write_file(produce: Produce, destination: Destination, manner: Manner, name: str, format: str, kind: str) -> Ref:
    uri = destination.file(name, format)
    facts, entry = _put(produce, destination, uri)
    return destination.reference(manner, facts.schema, path=uri, format=format, type=kind, **entry)


def write_parts(
    producers: Iterable[Produce],
    destination: Destination,
    manner: Manner,
    folder: str,
    format: str,
    kind: str,
    *,
    split: bool,
) -> Ref:
    def write_part(numbered: tuple[int, Produce]) -> tuple[Facts, manifest.Part]:
        manifest.check_count(numbered[0] + 1)
        name = layout.part_name(numbered[0], formats.EXTENSIONS[format])
        facts, entry = _put(numbered[1], destination, f"{folder}/{name}")
        return facts, {"name": name, **entry}

    # A stream's parts wait in memory, and those of a table do not exist until their turn.
    workers = destination.store.workers
    workers, ahead = (workers, 4 * workers) if split else (2, 0)
    total, parts = Facts(0, []), []
    for facts, part in threads.ordered(write_part, enumerate(producers), workers, ahead):
        total = total.plus(facts)
        parts.append(part)
    fields = manifest.write(destination, folder, parts, split=split)
    return destination.reference(manner, total.schema, **fields, format=format, type=kind)


def _put(produce: Produce, destination: Destination, uri: str) -> tuple[Facts, dict[str, Any]]:
    facts, entry = destination.put(uri, produce)
    return facts, {"row_count": facts.rows, **entry} | ({"tagged": True} if facts.tagged else {})
