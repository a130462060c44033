"""What a generator yields, as batches: each table or list of records as it comes, and single records gathered."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from itertools import accumulate, groupby
from typing import Any, NamedTuple, TypeVar

from refpass import formats
from refpass.errors import LossyValue, about
from refpass.formats.json import BATCH_BYTES, Lines, to_lines
from refpass.formats.protocol import Batch, WriteStats
from refpass.values import models, tables, tagged_json, walk

_FLAT_RECORDS_AT_ONCE = 256
_Item = TypeVar("_Item")


class TableBatch(NamedTuple):
    table: Any

    @property
    def rows(self) -> int:
        return tables.count_rows(self.table)

    def value(self) -> Any:
        return self.table


def type_of_batch(batch: Batch) -> str:
    return tables.type_of(batch.table if isinstance(batch, TableBatch) else [])


def from_items(items: Iterable[Any], *, exact: bool, format: str | None = None) -> Iterator[Batch]:
    """Tables of one kind, or else records. There is at least one batch. `format` is one that the user chose."""
    items = map(tables.with_plain_rows, items)
    leading = []
    for item in items:
        leading.append(item)
        if not _is_empty_page(item):
            break
    if leading and tables.is_table(leading[-1]):
        first_type = tables.type_of(leading[-1])
        return _tables(put_back(leading, items), first_type, exact)
    # An empty list is a page with no records, unless the records themselves are lists.
    lists_are_records = bool(leading) and type(leading[-1]) is list and not models.is_list_of_records(leading[-1])
    is_for_json = format in (None, formats.JSON, formats.JSON_LINES)
    encode = partial(to_lines, exact=exact) if exact or is_for_json else _lines_with_types
    return _lines(put_back(leading, items), lists_are_records, encode)


def _lines_with_types(records: list[Any], row_class: str | None) -> Lines:
    """With exact=False, dates and decimals must not become text on their way to a format that has such types."""
    try:
        return to_lines(records, exact=True, row_class="")
    except LossyValue:
        return to_lines(records, exact=False)


def put_back(taken: list[_Item], items: Iterator[_Item]) -> Iterator[_Item]:
    """Unlike `chain`, this lets go of what was taken."""
    while taken:
        yield taken.pop(0)
    yield from items


def _is_empty_page(item: Any) -> bool:
    return type(item) is list and not item


def _tables(items: Iterator[Any], first_type: str, exact: bool) -> Iterator[Batch]:
    for item in items:
        if not _is_empty_page(item):
            if tables.stored_type(item, exact=exact) != first_type:
                raise _mixed(first_type, item)
            yield TableBatch(tables.collect(item))
        del item


def _mixed(first_type: str, item: object) -> LossyValue:
    return LossyValue(
        f"the stream yields a {tables.type_of(item)} after {first_type}. Yield one kind of value throughout."
    )


def _lines(items: Iterator[Any], lists_are_records: bool, encode: Callable[..., Lines]) -> Iterator[Lines]:
    gathered: list[Lines] = []
    size, rows, has_yielded = 0, 0, False
    row_class = None
    for records, is_page in _runs(items, lists_are_records):
        with about(f"from record {rows:,} on"):
            lines = encode(records, row_class=row_class)
        rows += len(records)
        row_class = lines.stats.row_class if rows else None
        if gathered and (is_page or size >= BATCH_BYTES):
            yield _merge(gathered)
            gathered, size, has_yielded = [], 0, True
        if is_page:
            has_yielded = True
            yield lines
        else:
            gathered.append(lines)
            size += len(lines.data)
    if gathered or not has_yielded:
        yield _merge(gathered)


def _runs(items: Iterator[Any], lists_are_records: bool) -> Iterator[tuple[list[Any], bool]]:
    """Records to encode now, and whether they came as one page.

    A flat record is copied and waits for others, which is several times faster than encoding each alone.
    """
    flat: list[Any] = []
    size = 0
    for item in items:
        if type(item) is dict and walk.JSON_SCALARS.issuperset(map(type, item.values())):
            flat.append(item.copy())
            size = (size if len(flat) > 1 else 0) + sum(map(len, filter(str.__instancecheck__, item.values())))
            if len(flat) < _FLAT_RECORDS_AT_ONCE and size < BATCH_BYTES:
                continue
            yield flat, False
        elif tables.is_table(item):
            raise _mixed("records", item)
        elif lists_are_records or not models.is_list_of_records(item):
            yield [*flat, item], False
        else:
            if flat:
                yield flat, False
            yield item, True
        flat = []
    if flat:
        yield flat, False


def _merge(runs: list[Lines]) -> Lines:
    stats = reduce(WriteStats.plus, (run.stats for run in runs), WriteStats(0, []))
    return Lines(b"".join(run.data for run in runs), stats)


def holds_bytes(batch: Batch) -> bool:
    items = batch.value() if isinstance(batch, Lines) and batch.stats.has_tags else None
    return bool(items) and is_byte_chunks(items)


def is_byte_chunks(items: object) -> bool:
    return type(items) is list and set(map(type, items)) <= {bytes, bytearray}


def to_bytes(lists: Iterable[list[Any]]) -> Iterator[bytes]:
    for items in lists:
        if not is_byte_chunks(items):
            raise LossyValue("the stream has something else among its chunks of bytes. Yield only bytes.")
        yield b"".join(items)


def from_list(items: list[Any], count: int, least_bytes: int, *, exact: bool) -> Iterator[Batch]:
    """A list as about `count` batches, or fewer if they would be small."""
    row_class = tagged_json.row_class_of(items) if exact else ""
    lines = [to_lines([item], exact=exact, row_class=row_class) for item in items]
    room = max(least_bytes, sum(len(line.data) for line in lines) // count)
    ends = accumulate(len(line.data) for line in lines)
    for _, group in groupby(zip(ends, lines, strict=True), lambda pair: pair[0] // room):
        yield _merge([line for _, line in group])


def rechunk(batches: Iterable[Batch], rows: int) -> Iterator[Any]:
    """The same rows as values of this many rows each. Zero rows give one empty value."""
    held: list[Any] = []
    count, has_yielded = 0, False
    for batch in batches:
        held.append(batch.value())
        count += batch.rows
        if count >= rows:
            joined, whole = tables.join(held, tables.kind_of(held[0])), count - count % rows
            for start in range(0, whole, rows):
                yield tables.take(joined, start, start + rows)
            held = [tables.take(joined, whole, count)] if count > whole else []
            count, has_yielded = count - whole, True
        if held:  # the generator may change its table before it yields the next one
            held[-1] = tables.snapshot(held[-1])
    if count or not has_yielded:
        yield tables.join(held, tables.kind_of(held[0]))
