"""The reference fields that tell a filter what a format forgot: which columns were ordered, or 32-bit floats."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

from refpass.filters.conditions import is_natural_order
from refpass.values import tables

ORDERED, FLOAT32 = "ordered", "float32"
_LISTABLE = re.compile(r"[\w .,-]{1,40}", re.ASCII)


class LostTraits:
    """Collects the traits of a table, or of each piece of a stream."""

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


def had(ref: Mapping[str, Any], trait: str, label: Hashable) -> bool:
    labels = ref.get(trait, False)
    return labels if isinstance(labels, bool) else str(label) in labels
