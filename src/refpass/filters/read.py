"""`refpass.Read`: which columns and rows a consumer asks for. This is imported while a DAG is parsed."""

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from refpass.errors import ConfigError, brief, check_count

Term = tuple[Hashable, str, Any]
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
MEMBERSHIP = ("in", "not in")


@dataclass(frozen=True, eq=False)
class Read:
    """Read only some columns or rows of an argument.

    Args:
        columns: The columns to read, in this order.
        filters: A list of `(column, operator, value)`, which must all hold. Or a list of such lists, of which one
            must hold. The operators are `==`, `!=`, `<`, `<=`, `>`, `>=`, `in` and `not in`.
        min_rows: Fail the task if fewer rows than this are left.
        events: For an asset, if several of its events started the run: "latest" if each replaces the one before, or
            "all" if each adds to it.

    Example:
        @refpass.task
        def total(orders: Annotated[pd.DataFrame, refpass.Read(columns=["cents"], filters=[("year", "==", 2026)])]):
            return orders.cents.sum()
    """

    columns: Sequence[Hashable] | None = None
    filters: Sequence[Any] | None = None
    min_rows: int | None = None
    events: Literal["latest", "all"] | None = None

    def __post_init__(self) -> None:
        if self.columns is not None:
            if isinstance(self.columns, str) or not hasattr(self.columns, "__iter__"):
                raise ConfigError(f"columns must be a list, such as columns=[{brief(self.columns)}].")
            try:
                object.__setattr__(self, "columns", list(dict.fromkeys(self.columns)))
            except TypeError:
                raise ConfigError(f"columns must be a list of column names, not {brief(self.columns)}.") from None
        check_count("min_rows", self.min_rows, least=0)
        if self.events not in (None, "latest", "all"):
            raise ConfigError(f"events must be 'latest' or 'all', not {brief(self.events)}.")
        self.clauses()

    @property
    def narrows(self) -> bool:
        """Whether any column or row may be left out."""
        return self.columns is not None or bool(self.filters)

    def clauses(self) -> list[list[Term]]:
        """The filters as alternatives, each a list of terms that must all hold."""
        if self.filters is None:
            return []
        if isinstance(self.filters, list | tuple):  # not an expression of pyarrow or Polars
            clauses = [self.filters] if self.filters and _is_term(self.filters[0]) else self.filters
            if all(isinstance(clause, list | tuple) and clause and all(map(_is_term, clause)) for clause in clauses):
                return [list(map(tuple, clause)) for clause in clauses]
        raise ConfigError(
            f"filters must be a list of (column, operator, value), such as [('year', '>=', 2026)], "
            f"not {brief(self.filters)}. The operators are {', '.join(COMPARISONS)}, and 'in' or 'not in' with a list."
        )

    def labels(self) -> list[Hashable]:
        """Every column that `columns` or `filters` names."""
        return [*(self.columns or ()), *(term[0] for clause in self.clauses() for term in clause)]


def _is_term(term: object) -> bool:
    if not isinstance(term, tuple | list) or len(term) != 3:
        return False
    label, op, wanted = term
    if not isinstance(op, str) or not isinstance(label, Hashable) or type(label).__name__ in ("Expr", "Expression"):
        return False
    if op in MEMBERSHIP:
        return hasattr(wanted, "__len__") and not isinstance(wanted, str | bytes)
    return op in COMPARISONS


EVERYTHING = Read()
