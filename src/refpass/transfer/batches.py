"""What a generator yields, as batches: each table or list of records as it comes, and single records gathered."""

from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from refpass.errors import LossyValue, about
from refpass.formats import WriteStats, jsonl
from refpass.values import kinds, models

_SCALARS = frozenset({str, int, float, bool, type(None)})
_FLAT_RUN = 256


class Lines(NamedTuple):
    """Records as JSON Lines. They are encoded as they come, since a generator may change one and yield it again."""

    data: bytes
    stats: WriteStats

    def records(self) -> list[Any]:
        return jsonl.parse(self.data, has_tags=self.stats.tagged)


def batches(items: Iterable[Any], *, exact: bool) -> Iterator[Any]:
    """Tables of one kind, or else Lines. There is at least one batch."""
    items = iter(items)
    leading = []
    for item in items:
        leading.append(item)
        if type(item) is not list or item:
            break
    if leading and kinds.kind_of(leading[-1]) in kinds.TABLES:
        return _tables(put_back(leading[-1:], items), kinds.kind_of(leading.pop()))
    # An empty list is a page with no records, unless the records themselves are lists.
    lists_are_records = bool(leading) and type(leading[-1]) is list and not _is_batch(leading[-1])
    return _lines(put_back(leading, items), lists_are_records, exact)


def put_back(taken: list[Any], items: Iterator[Any]) -> Iterator[Any]:
    """Unlike `chain`, this lets go of what was taken."""
    while taken:
        yield taken.pop(0)
    yield from items


def _is_batch(item: Any) -> bool:
    return type(item) is list and all(isinstance(each, dict) or models.is_model(type(each)) for each in item)


def _tables(items: Iterator[Any], kind: str) -> Iterator[Any]:
    for item in items:
        if kinds.kind_of(item) != kind:
            raise _mixed(kind, item)
        yield kinds.settled(item)
        del item


def _mixed(kind: str, item: Any) -> LossyValue:
    return LossyValue(f"the stream yields a {kinds.kind_of(item)} after {kind}. Yield one kind of value throughout.")


def _lines(items: Iterator[Any], lists_are_records: bool, exact: bool) -> Iterator[Lines]:
    gathered: list[Lines] = []
    size, rows, batches_out = 0, 0, 0
    for records, is_batch in _runs(items, lists_are_records):
        with about(f"from record {rows:,} on"):
            lines = Lines(*jsonl.serialize(records, exact=exact))
        rows += len(records)
        if gathered and (is_batch or size >= jsonl.BATCH_BYTES):
            yield _merge(gathered)
            gathered, size, batches_out = [], 0, batches_out + 1
        if is_batch:
            batches_out += 1
            yield lines
        else:
            gathered.append(lines)
            size += len(lines.data)
    if gathered or not batches_out:
        yield _merge(gathered)


def _runs(items: Iterator[Any], lists_are_records: bool) -> Iterator[tuple[list[Any], bool]]:
    """Records to encode now. A flat one is copied and waits for others, which is several times faster."""
    flat: list[Any] = []
    for item in items:
        if type(item) is dict and _SCALARS.issuperset(map(type, item.values())):
            flat.append(item.copy())
            if len(flat) >= _FLAT_RUN:
                yield flat, False
                flat = []
        elif kinds.kind_of(item) in kinds.TABLES:
            raise _mixed("records", item)
        elif lists_are_records or not _is_batch(item):
            yield [*flat, item], False
            flat = []
        else:
            yield from [(flat, False)] if flat else []
            yield item, True
            flat = []
    yield from [(flat, False)] if flat else []


def _merge(runs: list[Lines]) -> Lines:
    stats = reduce(WriteStats.plus, (run.stats for run in runs), WriteStats(0, []))
    return Lines(b"".join(run.data for run in runs), stats)


def slices(items: list[Any], count: int, least_bytes: int) -> Iterator[Lines]:
    """A list as about `count` batches, or fewer if they would be small."""
    lines = [Lines(*jsonl.serialize([item], exact=True)) for item in items]
    room = max(least_bytes, sum(len(line.data) for line in lines) // count)
    ends = accumulate(len(line.data) for line in lines)
    for _, group in groupby(zip(ends, lines, strict=True), lambda pair: pair[0] // room):
        yield _merge([line for _, line in group])


def as_value(batch: Any) -> Any:
    return batch.records() if isinstance(batch, Lines) else batch


def rows_of(batch: Any) -> int:
    return batch.stats.rows if isinstance(batch, Lines) else kinds.count_rows(batch)


def rechunk(values: Iterable[Any], rows: int) -> Iterator[Any]:
    """The same rows in pieces of this many. Zero rows give one empty piece."""
    held: list[Any] = []
    count, any_out = 0, False
    for value in values:
        kind = kinds.kind_of(value)
        held.append(value)
        count += kinds.count_rows(value)
        if count >= rows:
            joined, whole = kinds.join(held, kind), count - count % rows
            yield from (kinds.take(joined, start, start + rows) for start in range(0, whole, rows))
            held, count, any_out = [kinds.take(joined, whole, count)] if count > whole else [], count - whole, True
        if held:  # the generator may change its table before the next one
            held[-1] = kinds.snapshot(held[-1])
    if count or not any_out:
        yield kinds.join(held, kind)
