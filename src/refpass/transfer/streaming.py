"""Writing batches as they come, in constant memory: as parts, or as one file."""

from collections.abc import Iterator
from typing import Any

from refpass import formats
from refpass.errors import LossyValue
from refpass.formats import WriteStats, jsonl
from refpass.formats.checksums import Sink
from refpass.reference import Ref
from refpass.transfer import writing
from refpass.transfer.batches import Lines, as_value, put_back
from refpass.transfer.destination import Destination, WriteOptions
from refpass.values import kinds


def write(batches: Iterator[Any], destination: Destination, options: WriteOptions) -> Ref:
    first = [next(batches)]
    kind = kinds.RECORDS if isinstance(first[0], Lines) else kinds.stored_kind(first[0], exact=options.exact)
    default = "jsonl" if kind == kinds.RECORDS and not destination.suffix else None
    format = formats.choose(kind, options.format or default, destination.suffix)
    batches, name = put_back(first, batches), destination.claim()
    if not destination.suffix and not options.one_file:
        producers = (_encode_now(batch, format, options.exact) for batch in batches)
        return writing.write_parts(producers, destination, options, name, format, kind, split=False)

    def produce(sink: Sink) -> WriteStats:
        if format == "parquet":
            stats: WriteStats = formats.module(format).write_pieces(
                map(as_value, batches), sink, kind, exact=options.exact
            )
            return stats
        return _one_json_file(batches, sink, as_list=format == "json", exact=options.exact)

    return writing.write_file(produce, destination, options, name, format, kind)


def _encode_now(batch: Any, format: str, exact: bool) -> writing.Produce:
    """Encoded before the generator goes on and can change the batch. Only the upload happens meanwhile."""
    pieces: list[bytes] = []
    draft = Sink(lambda data: pieces.append(bytes(data)))
    if isinstance(batch, Lines) and format == "jsonl":
        draft.write(batch.data)
        stats = batch.stats
    else:
        stats = formats.module(format).write(as_value(batch), draft, exact=exact)

    def produce(sink: Sink) -> WriteStats:
        sink.adopt(draft, pieces)
        return stats

    return produce


def _one_json_file(batches: Iterator[Any], sink: Sink, *, as_list: bool, exact: bool) -> WriteStats:
    total = WriteStats(0, [])
    sink.write(b"[" if as_list else b"")
    for batch in batches:
        data, stats = batch if isinstance(batch, Lines) else jsonl.serialize(batch, exact=exact)
        if kinds.kind_of(batch) in kinds.ONE_COLUMN and total.rows and dict(stats.schema).keys() - dict(total.schema):
            raise LossyValue("one JSON file cannot hold Series of different names. Give them one name.")
        if as_list and data:  # JSON text has no line break of its own
            data = (b"," if total.rows else b"") + data[:-1].replace(b"\n", b",")
        sink.write(data)
        total = total.plus(stats)
    sink.write(b"]" if as_list else b"")
    return total
