"""Lists of records, which have rows as tables do. pyarrow is imported only when they become columns."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from refpass.values.kinds.protocol import Kind

if TYPE_CHECKING:
    import pyarrow as pa

    from refpass.values.columns.encoded import EncodedTable, Layout, Positions
    from refpass.values.columns.records import Record


class Records(Kind):
    name = "list"

    def encode(self, value: Any) -> EncodedTable:
        from refpass.values.columns import records

        return records.encode(value)

    def decode(self, table: pa.Table, layout: Layout, positions: Positions) -> list[Record]:
        from refpass.values.columns import records

        return records.decode(table, layout, positions)

    def to_arrow(self, value: Any, *, exact: bool = True) -> pa.Table:
        from refpass.values.columns import records

        return records.to_arrow(value, exact=exact)

    def from_arrow(self, table: pa.Table) -> list[Record]:
        from refpass.values.columns import records

        return records.from_arrow(table)

    def take(self, value: Any, start: int, stop: int) -> Any:
        return value[start:stop]

    def join(self, pieces: list[Any]) -> list[Any]:
        return list(chain.from_iterable(pieces))

    def labels(self, value: Any) -> list[Hashable]:
        from refpass.values.columns import records

        return list(dict.fromkeys(chain.from_iterable(records.as_dicts(value))))

    def to_records(self, value: Any, *, for_json: bool = False) -> list[Any]:
        return list(value)

    def from_records(self, rows: list[Record], labels: Sequence[Hashable] = ()) -> list[Record]:
        return rows

    def from_table(self, value: Any, source: Kind) -> list[Any]:
        return source.to_records(value)


KINDS = [Records()]
