"""What Airflow's own serializer makes of a value. It is tried, since that differs between versions and settings."""

import datetime as dt
import json
from functools import cached_property
from typing import Any

from refpass.airflow import stored
from refpass.airflow.compat import xcoms
from refpass.errors import LossyValue
from refpass.handoff import xcom
from refpass.values import tables, walk, zones

REFUSED = object()


class Trial:
    """One value, sent through the serializer and back."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @cached_property
    def row_bytes(self) -> bytes | None:
        """What the database would hold, or None if Airflow refuses the value."""
        try:
            return xcoms.row_bytes_of(self.value)
        except MemoryError:
            raise
        except Exception:  # each of its serializers fails in its own way
            return None

    @cached_property
    def received(self) -> Any:
        """What a consumer would get, or REFUSED."""
        try:
            with stored.references_kept():  # a reference among its contents is not for reading
                return REFUSED if self.row_bytes is None else xcoms.from_row_bytes(self.row_bytes)
        except MemoryError:
            raise
        except Exception:  # such as a class that is not in allowed_deserialization_classes
            return REFUSED

    def is_small_and_unchanged(self) -> bool:
        return len(self.row_bytes or b"") <= xcom.INLINE_BYTES and self.is_unchanged(with_zone_class=True)

    def is_unchanged(self, *, with_zone_class: bool = False) -> bool:
        """Airflow gives every time zone back as pendulum's, which matters only where a more exact way is open."""
        if xcom.is_safe_json(self.value):
            return True
        if self.row_bytes is None or self.received is REFUSED:
            return False
        is_json = not self.row_bytes.startswith(b"\x80")  # 2.x can be set to pickle
        if is_json and not all(map(xcom.survives_databases, walk.levels(json.loads(self.row_bytes), strict=False))):
            return False
        return bool(_picture(self.value, with_zone_class) == _picture(self.received, with_zone_class))


def _picture(value: Any, with_zone_class: bool) -> Any:
    """Two values have equal pictures if they have the same types and contents. The order of keys does not count."""

    def of_leaf(leaf: Any) -> object:
        if tables.is_table(leaf) or (isinstance(leaf, dt.datetime) and leaf.tzinfo is None):
            return object()  # Airflow loses dtypes, and shifts a naive time between workers in different zones
        if isinstance(leaf, dt.datetime):
            return type(leaf), leaf.isoformat(), _zone(leaf), with_zone_class and type(leaf.tzinfo)
        if isinstance(leaf, set | frozenset):
            return type(leaf), frozenset(repr(_picture(member, with_zone_class)) for member in leaf)
        has_no_repr = not any("__repr__" in vars(cls) for cls in type(leaf).__mro__[:-1])
        return type(leaf), repr(getattr(leaf, "__dict__", None) if has_no_repr else leaf)

    return walk.replace(value, lambda item: type(item) not in walk.CONTAINERS, of_leaf)


def _zone(moment: dt.datetime) -> zones.Zone:
    try:
        zone = zones.describe(moment.tzinfo)
    except LossyValue:
        return None
    return 0.0 if zone == "UTC" else zone
