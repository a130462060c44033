"""What may travel through XCom as itself: small, and unchanged by Airflow's serializer and by every database."""

import json
import re
from math import copysign
from typing import Any

from refpass.values import kinds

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
_JINJA = re.compile(r"\{[{%#]")
_MAX_DEPTH = 20


def travels(value: Any, *, rendered: bool = False, limit: int = INLINE_BYTES) -> bool:
    """`rendered` says that Airflow will render Jinja in it on the way."""
    pending, room = [(value, 0)], limit
    while pending:
        item, depth = pending.pop()
        room -= len(item) if type(item) in (dict, list, str) else 1
        if room < 0 or depth > _MAX_DEPTH:
            return False
        if type(item) is dict and all(map(is_safe_key, item)):
            pending += ((member, depth + 1) for member in item.values())
        elif type(item) is list:
            pending += ((member, depth + 1) for member in item)
        elif not _is_safe(item) or (rendered and type(item) is str and _JINJA.search(item)):
            return False
    return len(json.dumps(value)) <= limit


def surely_exceeds(value: Any, limit: int) -> bool:
    """Whether a value is larger than `limit` bytes, judged without serializing it or looking at much of it."""
    pending = [value]
    while pending and limit >= 0:
        item = pending.pop()
        if type(item) in (dict, list, tuple, str, bytes):
            limit -= len(item)
            if limit >= 0 and type(item) not in (str, bytes):
                pending += [*item, *item.values()] if type(item) is dict else item
        elif kinds.kind_of(item) in kinds.TABLES:
            limit -= kinds.count_rows(item) * max(1, len(kinds.labels_of(item)))
    return limit < 0


def is_airflows_own(key: str) -> bool:
    """The scheduler and the API server read these straight from the database."""
    return key in ("skipmixin_key", "past_depends_met") or key.startswith("_link_")


def is_safe_key(key: Any) -> bool:
    return type(key) is str and key not in _RESERVED and not _UNSAFE_TEXT.search(key)


def _is_safe(item: Any) -> bool:
    if type(item) is float:  # PostgreSQL refuses NaN, reads 1e16 as an integer, and drops the sign of zero
        return abs(item) < 1e15 and (item != 0 or copysign(1, item) > 0)
    if type(item) is int:
        return -(2**63) <= item < 2**63
    return item is None or type(item) is bool or (type(item) is str and not _UNSAFE_TEXT.search(item))
