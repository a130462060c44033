"""A selection applied to a stored table: the columns to fetch, the row groups to skip, and the rows to keep."""

from collections.abc import Callable, Hashable
from decimal import Decimal
from functools import reduce
from numbers import Real
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from refpass.errors import ConfigError, brief
from refpass.values import cells, kinds
from refpass.values.matching import incomparable, matches
from refpass.values.selection import COMPARISONS, MEMBERSHIP, Read, Term, is_missing
from refpass.values.table import Layout, label_of

_KERNELS = {
    "=": "equal",
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
# The lowest and highest value of a column in each row group, or None without statistics.
Bounds = Callable[[str], tuple[Any, Any] | None]


class Plan:
    """A column that this table lacks counts as all missing, since another part of a stream may have it."""

    def __init__(self, read: Read, layout: Layout, kind: str) -> None:
        self._fields, self._kind = layout["fields"], kind
        self.names: dict[Hashable, list[str]] = {}
        for name in self._fields:
            self.names.setdefault(label_of(name, layout), []).append(name)
        self._clauses = [list(map(self._in_its_order, clause)) for clause in read.clauses()]
        if read.columns is None or kind in kinds.ONE_COLUMN:
            self.kept = list(self._fields)
        else:
            hidden = [name for name, spec in self._fields.items() if spec.get("hidden")]
            self.kept = list(
                dict.fromkeys([*(n for label in read.columns for n in self.names.get(label, ())), *hidden])
            )
        tested = [name for clause in self._clauses for term in clause if (name := self._name(term))]
        self.fetched = list(dict.fromkeys([*self.kept, *tested]))

    def _name(self, term: Term) -> str | None:
        names = self.names.get(term[0], [])
        own = [name for name in names if not self._fields[name].get("hidden")] or names
        if len(own) > 1:
            raise ConfigError(f"the filter on {brief(term[0])} fits {len(own)} columns. Give each its own name.")
        return own[0] if own else None

    def _in_its_order(self, term: Term) -> Term:
        """Ordered categories compare by their order, and not as text."""
        (label, op, wanted), name = term, self._name(term)
        if op[0] not in "<>" or name is None or (order := kinds.order_of(self._kind, self._fields[name])) is None:
            return term
        if wanted not in order:
            raise incomparable(label, f"the categories {brief(order)}", wanted)
        rank = order.index(wanted)
        return label, "in", [each for n, each in enumerate(order) if COMPARISONS[op](n, rank)]

    def row_groups(self, count: int, bounds: Bounds) -> list[int]:
        """The row groups that may hold a matching row."""
        if not self._clauses:
            return list(range(count))
        possible = self._combine(lambda term: self._may_match(term, count, bounds))
        return [number for number, keep in enumerate(possible.to_pylist()) if keep]

    def _may_match(self, term: Term, count: int, bounds: Bounds) -> Any:
        name, (label, op, wanted) = self._name(term), term
        everywhere = pa.repeat(True, count)
        # Statistics leave out NaN and null, which these can match.
        if name is None or self._fields[name].get("coded") or op in ("!=", "not in"):
            return everywhere
        values = wanted if op == "in" else [wanted]
        if (known := bounds(name)) is None or not values or any(map(is_missing, values)):
            return everywhere
        low, high = known
        if op == "in" and low.type == pa.float32():  # `in` rounds its values to the column's type
            return everywhere
        try:
            above = _test(high, (label, op if op[0] == ">" else ">=", min(values))) if op[0] != "<" else everywhere
            below = _test(low, (label, op if op[0] == "<" else "<=", max(values))) if op[0] != ">" else everywhere
        except (ConfigError, TypeError):
            return everywhere
        return pc.and_(above, below).fill_null(True)

    def matching_rows(self, table: Any) -> Any:
        """The positions of the rows to keep, or None for all."""
        if not self._clauses:
            return None
        mask = self._combine(lambda term: self._mask(table, term).fill_null(False))
        return pc.indices_nonzero(pa.chunked_array([mask]).combine_chunks()).to_numpy().astype("int64")

    def _mask(self, table: Any, term: Term) -> Any:
        name = self._name(term)
        if name is None or table[name].null_count == table.num_rows:
            return pa.repeat(matches([None], term)[0], table.num_rows)
        if self._fields[name].get("coded"):
            decode = getattr(kinds.module(self._kind), "decode_cells", cells.decode)
            return pa.array(matches(decode(table[name], self._fields[name]), term), pa.bool_())
        return _test(table[name].combine_chunks(), term)

    def _combine(self, test: Callable[[Term], Any]) -> Any:
        return reduce(pc.or_, (reduce(pc.and_, map(test, clause)) for clause in self._clauses))


def _test(column: Any, term: Term) -> Any:
    label, op, wanted = term
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    values = wanted if op in MEMBERSHIP else [wanted]
    present = [value for value in values if value is not None]
    try:
        given = pa.array(values)
        if pa.types.is_date(given.type) and getattr(column.type, "tz", None):
            raise TypeError("Arrow would take midnight in UTC, whatever the column's zone")
        if pa.types.is_temporal(column.type) and pa.types.is_string(given.type):
            given = given.cast(column.type)
        elif present and type(present[0]).__name__ == "Timestamp":  # inference would drop nanoseconds
            given = pa.array(values, pa.timestamp("ns", given.type.tz)) if any(v.nanosecond for v in present) else given
        if op in _KERNELS:
            return pc.call_function(_KERNELS[op], [column, given[0]])
        if present:
            pc.equal(column[:0], given[:0])  # is_in would quietly turn text into numbers
        found = pc.is_in(column, value_set=given.cast(column.type))
        if len(present) < len(values) and column.type in (pa.float32(), pa.float64()):
            found = pc.or_(found, pc.is_nan(column).fill_null(False))
        return found if op == "in" else pc.invert(found)
    except cells.REFUSALS:
        numeric = (
            pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_decimal(column.type)
        )
        if not numeric or not all(isinstance(value, Real | Decimal) for value in present):
            raise incomparable(label, column.type, wanted) from None
    # Arrow has no common type for some pairs of numbers, and Python compares any two exactly.
    return pa.array(matches(cells.to_python(column), term), pa.bool_())
