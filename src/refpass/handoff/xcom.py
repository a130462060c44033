"""What may travel through XCom as itself: small, and unchanged by Airflow's serializer and by every database."""

import json
import re
from itertools import chain
from math import copysign
from typing import Any

from refpass import reference
from refpass.values import kinds, tables, walk

INLINE_BYTES = 2048
_RESERVED = frozenset(
    {
        "__classname__",
        "__version__",
        "__data__",
        "__id__",
        "__cache__",
        "__type",
        "__source",
        "__var",
        "__xcom_s3__",
        "refpass_xcom",
    }
)
_UNSAFE_TEXT = re.compile(r"[\0\ud800-\udfff]")
# Beside its own syntax, Jinja changes line ends and drops the last one.
_JINJA = re.compile(r"\{[{%#]|\r|\n\Z")
_MAX_DEPTH = 20


def bare(row: Any) -> Any:
    """The JSON of an XCom row, with each reference as a plain dict."""
    return walk.replace(row, lambda item: reference.of_row(item) is not None, reference.of_row)


def travels(value: Any, *, rendered: bool = False, limit: int = INLINE_BYTES) -> bool:
    """`rendered` says that Airflow will render Jinja in it on the way."""
    if surely_exceeds(value, limit) or not is_safe_json(value) or (rendered and changes_when_rendered(value)):
        return False
    return len(json.dumps(value)) <= limit


def is_safe_json(value: Any) -> bool:
    """Whether this is plain JSON that neither Airflow nor a database gives another meaning."""
    for depth, level in enumerate(walk.levels(value)):
        if depth > _MAX_DEPTH or not level.types <= walk.JSON_TYPES or not survives_databases(level):
            return False
        if not all(map(is_safe_key, chain.from_iterable(level.only(dict)))):
            return False
    return True


def survives_databases(level: walk.Level) -> bool:
    return all(map(_is_safe, level.only(*walk.JSON_SCALARS)))


def has_reserved_keys(value: Any) -> bool:
    """Whether Airflow's serializer would refuse a dict in it, or take one for an object."""
    return not all(_RESERVED.isdisjoint(chain.from_iterable(level.only(dict))) for level in walk.levels(value))


def changes_when_rendered(value: Any) -> bool:
    return any(any(map(_JINJA.search, level.only(str))) for level in walk.levels(value, strict=False))


def surely_exceeds(value: Any, limit: int) -> bool:
    """Whether a value is larger than `limit` bytes, judged without serializing it or looking at much of it."""
    size = 0
    for level in walk.levels(value, strict=False):
        size += sum(map(len, level.only(*filter(walk.is_container, level.types), str, bytes, set, frozenset)))
        for table in level.only(*filter(kinds.table_name, level.types)):
            cells = tables.count_rows(table) * max(1, len(tables.kind_of(table).labels(table)))
            size += max(cells, getattr(table, "nbytes", 0))
        if size > limit:
            return True
    return False


def is_safe_key(key: object) -> bool:
    return type(key) is str and key not in _RESERVED and not _UNSAFE_TEXT.search(key)


def _is_safe(item: Any) -> bool:
    if type(item) is float:  # PostgreSQL refuses NaN, reads 1e16 as an integer, and drops the sign of zero
        return abs(item) < 1e15 and (item != 0 or copysign(1, item) > 0)
    if type(item) is int:
        return -(2**63) <= item < 2**63
    return item is None or type(item) is bool or (type(item) is str and not _UNSAFE_TEXT.search(item))
