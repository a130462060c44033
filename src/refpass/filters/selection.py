"""One `Read` applied to one value, which may come in several pieces."""

import operator
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import reduce
from itertools import chain, compress
from typing import TYPE_CHECKING, Any

from refpass.errors import ConfigError, brief
from refpass.filters.conditions import Condition, is_natural_order
from refpass.filters.read import EVERYTHING, Read
from refpass.values import classes, models, tables, walk

if TYPE_CHECKING:
    from refpass.filters.arrow import Mask

ORDERED, FLOAT32 = "ordered", "float32"
_LISTABLE = re.compile(r"[\w .,-]{1,40}", re.ASCII)


class Selection:
    """Holds what has been met so far. Call `finish` after the last piece, to refuse what fitted none of them.

    Every condition is tested on every row, so neither the format nor the order of the terms changes an error.
    If the value is joined with others, `joined` is their selection, and it alone misses a column.
    """

    def __init__(
        self,
        read: Read = EVERYTHING,
        ref: Mapping[str, Any] | None = None,
        *,
        is_stream: bool = False,
        joined: "Selection | None" = None,
    ):
        self.read = read
        self._joined = joined if joined and joined.read.labels() == read.labels() else None  # not a field's own Read
        self.pieces_differ = is_stream or self._joined is not None
        self._ref = ref or {}
        self._clauses = [list(map(Condition, clause)) for clause in read.clauses()]
        self.conditions = list(chain.from_iterable(self._clauses))
        self._annotated = classes.wanted().annotated
        self._met: dict[Hashable, None] = {}
        for condition in self.conditions:
            if condition.is_ordering and _had(self._ref, ORDERED, condition.label):
                raise ConfigError(
                    f"the filter on {brief(condition.label)} needs the order of its categories, which JSON and "
                    "exact=False do not store. Use 'in' with the categories that you want, or store it as Parquet."
                )

    @property
    def labels(self) -> list[Hashable]:
        """The columns of the result as a table, however few rows are left."""
        return list(self._met if self.read.columns is None else self.read.columns)

    def meet(self, labels: Iterable[Hashable]) -> None:
        """Note the columns of one piece."""
        self._met.update(dict.fromkeys(labels))
        if self._joined:
            self._joined.meet(self._met)
        if not self.pieces_differ:
            self._check_labels()

    def mask(self, test: Callable[[Condition], "Mask"]) -> "Mask":
        """Which rows to keep, given the rows that pass each condition."""
        return reduce(operator.or_, (reduce(operator.and_, map(test, clause)) for clause in self._clauses))

    def of_records(self, value: Any) -> list[Any]:
        if type(value) is not list or not all(models.is_record(row) or _is_named_tuple(row) for row in value):
            raise nothing_to_select()
        records = list(map(_as_dict, value))
        self.meet(chain.from_iterable(records))
        kept = list(compress(value, self._matching(records))) if self.conditions else value
        if (labels := self.read.columns) is None:
            return kept
        return [_with_only(each, labels) for each in kept]

    def _matching(self, records: list[dict[Any, Any]]) -> list[bool]:
        import numpy as np

        def test(condition: Condition) -> "Mask":
            was_float32 = _had(self._ref, FLOAT32, condition.label)
            cells = (record.get(condition.label) for record in records)
            return np.array(condition.match(cells, was_float32=was_float32), bool)

        return list(self.mask(test).tolist())

    def finish(self) -> None:
        if not self._joined:
            self._check_labels()
        for condition in self.conditions:
            condition.check()

    def _check_labels(self) -> None:
        """A misspelt column must not pass for one that is empty."""
        if self._met and (absent := [label for label in self.read.labels() if label not in self._met]):
            raise ConfigError(f"there is no column {brief(absent[0])}. Choose from {brief(list(self._met), 400)}.")
        if self.read.columns is not None:
            models.refuse_partial(self.read.columns, self._met, self._annotated)


def nothing_to_select() -> ConfigError:
    return ConfigError("columns and filters need a table or a list of records. Remove them for this value.")


def _is_named_tuple(row: object) -> bool:
    return walk.is_named_tuple(type(row))


def _as_dict(row: Any) -> dict[Any, Any]:
    return dict(zip(row._fields, row, strict=True)) if _is_named_tuple(row) else models.as_dict(row)


def _with_only(row: Any, labels: Sequence[Hashable]) -> Any:
    """A model stays one if it keeps all its fields. A named tuple stays one with these fields."""
    record = _as_dict(row)
    selected = {label: record[label] for label in labels if label in record}
    if _is_named_tuple(row) and tuple(selected) != tuple(record):
        return walk.named_tuple(type(row).__name__, tuple(map(str, selected)))._make(selected.values())
    return row if record is not row and len(selected) == len(record) else selected


def select_in_memory(value: Any, selection: Selection) -> Any:
    """Some columns and rows of a table or of records that are not stored, by the same rules as for stored ones."""
    if not selection.read.narrows:
        return value
    if not tables.is_table(value):
        return selection.of_records(value)
    from refpass.filters import scan

    return scan.select(value, selection)


class LostTraits:
    """The reference fields that tell a filter what a format forgot: which columns were ordered, or 32-bit floats."""

    def __init__(self) -> None:
        self._labels: dict[str, dict[str, None]] = {ORDERED: {}, FLOAT32: {}}

    def add(self, value: object) -> None:
        for traits in tables.kind_of(value).traits(value) if tables.is_table(value) else ():
            if traits.is_float32:
                self._labels[FLOAT32][str(traits.label)] = None
            elif not is_natural_order(traits.category_order or []):
                self._labels[ORDERED][str(traits.label)] = None

    def fields(self) -> dict[str, list[str] | bool]:
        """A list of columns for each trait. A list that would not fit a small reference is `true`: any column."""
        return {
            trait: list(labels) if _LISTABLE.fullmatch(",".join(labels)) else True
            for trait, labels in self._labels.items()
            if labels
        }


def _had(ref: Mapping[str, Any], trait: str, label: Hashable) -> bool:
    labels = ref.get(trait, False)
    return labels if isinstance(labels, bool) else str(label) in labels
