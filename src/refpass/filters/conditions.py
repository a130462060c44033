"""One `(column, operator, value)` of a filter, tested on Python values."""

from collections.abc import Callable, Hashable, Iterable
from itertools import pairwise
from typing import Any

from refpass.errors import ConfigError, brief
from refpass.filters import comparable
from refpass.filters.comparable import FLOAT, FLOAT32, Comparable, Domain
from refpass.filters.read import COMPARISONS, MEMBERSHIP, Term


class Condition:
    """`==` and `!=` are `in` and `not in` with one value, except that a missing cell fails them both.

    A condition remembers the domains that it has met, so that `check` can refuse a value that fits none of them.
    """

    def __init__(self, term: Term) -> None:
        self.label, self.op, wanted = term
        self.is_ordering = self.op[0] in "<>"
        self.is_negated = self.op in ("!=", "not in")
        given = list(wanted) if self.op in MEMBERSHIP else [wanted]
        comparables = list(map(comparable.of_wanted, given))
        self._wanted = [(value, each) for value, each in zip(given, comparables, strict=True) if each]
        self.matches_missing = self.op in MEMBERSHIP and (None in comparables) != self.is_negated
        self.matches_nothing = self.op not in MEMBERSHIP and not self._wanted
        self._keys: dict[Domain, list[Any]] = {}
        self._tests: dict[Domain, Callable[[Any], bool]] = {}

    @property
    def has_met_cells(self) -> bool:
        return bool(self._keys)

    def keys(self, domain: Domain) -> list[Any]:
        """The filter's values that can be compared with cells of this domain, as keys of that domain."""
        if domain not in self._keys:
            self._keys[domain] = [comparable.in_domain(each, domain) for _, each in self._wanted]
        keys = [key for key in self._keys[domain] if key is not None]
        if self.is_ordering and self._wanted and not keys:
            raise _incomparable(self.label, domain.name, self._wanted[0][0])
        return keys

    def check(self) -> None:
        """Refuse a value that no cell could be compared with. It would quietly match no row, or every row."""
        met = dict(self._keys)
        for (value, _), *keys in zip(self._wanted, *met.values(), strict=True):
            if keys and all(key is None for key in keys):
                raise _incomparable(self.label, " and ".join(sorted(domain.name for domain in met)), value)

    def match(self, cells: Iterable[Any], *, was_float32: bool = False) -> list[bool]:
        """Test each cell. `was_float32` says that the format has widened the column's floats."""
        found = map(comparable.of_cell, cells)
        if was_float32:
            found = map(_narrowed, found)
        try:
            return list(map(self._passes, found))
        except TypeError:  # such as two dicts, which have no order
            holds = " and ".join(sorted(domain.name for domain in self._keys))
            raise _incomparable(self.label, holds, self._wanted[0][0] if self._wanted else None) from None

    def _passes(self, cell: Comparable | None) -> bool:
        if cell is None:
            return self.matches_missing
        domain, key = cell
        test = self._tests.get(domain)
        if test is None:
            test = self._tests[domain] = self._test_for(domain)
        return test(key)

    def _test_for(self, domain: Domain) -> Callable[[Any], bool]:
        keys = self.keys(domain)
        if self.matches_nothing:
            return lambda key: False
        if self.is_ordering:
            compare = COMPARISONS[self.op]
            return lambda key: bool(compare(key, keys[0]))
        members = set(keys)
        return lambda key: (key in members) != self.is_negated

    def by_category_order(self, order: list[Any] | None) -> "Condition":
        """The same condition for a column whose categories have this order."""
        if not self.is_ordering or not self._wanted:
            return self
        if order is None or is_natural_order(order):
            return self
        value = self._wanted[0][0]
        is_wanted = Condition((self.label, "==", value)).match(order)
        if not any(is_wanted):
            raise _incomparable(self.label, f"the categories {brief(order)}", value)
        compare, rank = COMPARISONS[self.op], is_wanted.index(True)
        return Condition((self.label, "in", [each for n, each in enumerate(order) if compare(n, rank)]))


def is_natural_order(categories: list[Any]) -> bool:
    """Whether the categories would compare the same way as plain values."""
    found = list(map(comparable.of_cell, categories))
    try:
        return all(a and b and a[0] == b[0] and a[1] < b[1] for a, b in pairwise(found))
    except TypeError:
        return False


def _narrowed(cell: Comparable | None) -> Comparable | None:
    if cell is None or cell[0] != FLOAT:
        return cell
    number = cell[1]
    return (FLOAT32, number) if comparable.nearest_float32(number) == number else cell


def _incomparable(label: Hashable, holds: str, value: object) -> ConfigError:
    return ConfigError(
        f"the filter on {brief(label)} compares {holds} with {brief(value)}. Give it a value of the column's type."
    )
