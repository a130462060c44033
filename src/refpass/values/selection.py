"""Which columns and rows a consumer asks for."""

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from refpass.errors import ConfigError, brief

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
    """Read options for an argument: `Annotated[pd.DataFrame, Read(columns=["id"], filters=[("n", ">", 0)])]`.

    `filters` is pyarrow's list of tuples, which must all hold, or a list of such lists, of which one must hold.
    """

    columns: Sequence[Hashable] | None = None
    filters: Sequence[Any] | None = None
    min_rows: int | None = None

    def __post_init__(self) -> None:
        if self.columns is not None:
            if isinstance(self.columns, str) or not hasattr(self.columns, "__iter__"):
                raise ConfigError(f"columns must be a list, such as columns=[{brief(self.columns)}].")
            object.__setattr__(self, "columns", list(dict.fromkeys(self.columns)))
        check_count("min_rows", self.min_rows, least=0)
        self.clauses()

    @property
    def narrows(self) -> bool:
        return self.columns is not None or bool(self.filters)

    def clauses(self) -> list[list[Term]]:
        """The filters as alternatives, each a list of terms that must all hold."""
        if self.filters is None or self.filters == []:
            return []
        try:
            clauses = [self.filters] if _is_term(self.filters[0]) else self.filters
            if all(clause and all(map(_is_term, clause)) for clause in clauses):
                return [list(map(_plain, clause)) for clause in clauses]
        except (TypeError, LookupError):
            pass
        raise ConfigError(
            f"filters must be a list of (column, operator, value), such as [('year', '>=', 2026)], "
            f"not {brief(self.filters)}. The operators are {', '.join(COMPARISONS)}, and 'in' or 'not in' with a list."
        )

    def labels(self) -> list[Hashable]:
        """Every column that the selection names."""
        return [*(self.columns or ()), *(term[0] for clause in self.clauses() for term in clause)]


def check_count(name: str, value: Any, *, least: int) -> None:
    if value is not None and (isinstance(value, bool) or not hasattr(value, "__index__") or value < least):
        raise ConfigError(f"{name} must be a whole number of at least {least}, not {brief(value)}.")


EVERYTHING = Read()


def _is_term(term: Any) -> bool:
    if not isinstance(term, tuple | list) or len(term) != 3 or not isinstance(term[1], str):
        return False
    if term[1] in MEMBERSHIP:
        return hasattr(term[2], "__len__") and not isinstance(term[2], str | bytes)
    return term[1] in COMPARISONS


def _plain(term: Any) -> Term:
    """With a list for a Series or an array, in which `in` means something else, and with None for any gap."""
    label, op, wanted = term
    if op in MEMBERSHIP:
        values = wanted.to_pylist() if hasattr(wanted, "to_pylist") else wanted
        wanted = [None if is_missing(value) else value for value in values]
    return label, op, wanted


def is_missing(cell: Any) -> bool:
    return cell is None or type(cell).__name__ in ("NAType", "NaTType") or (isinstance(cell, float) and cell != cell)


def check_labels(read: Read, present: Sequence[Hashable]) -> None:
    """A misspelt column must not pass for one that is empty."""
    known = set(present)
    if absent := [label for label in read.labels() if label not in known]:
        raise ConfigError(f"there is no column {brief(absent[0])}. Choose from {brief(list(present), 400)}.")
