"""`refpass.Stored`: the class in which a reference stands in XCom, and which Airflow's deserializer turns into data.

Every process of Airflow imports this, so whatever reads data is imported only when there is some to read.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, cast

from refpass import reference
from refpass.airflow import compat, settings
from refpass.airflow.compat import xcoms
from refpass.errors import ConfigError
from refpass.handoff import key_order
from refpass.reference import Ref, is_ref
from refpass.values import walk

# While references are kept, this makes of each XCom row what its reader gets. While it is None, readers get data.
_for_each_row: ContextVar[Callable[[Any], Any] | None] = ContextVar("refpass_for_each_row", default=None)


class Stored(Sequence[Any]):
    """What XCom holds in place of a stored value. Whoever reads that XCom gets the data, so you need not use it.

    It is a sequence only for Airflow, which counts and picks the items that a task maps over.

    Args:
        ref: The reference.
        length: The number of items, where the producer knows it.

    Example:
        {"__classname__": "refpass.Stored", "__version__": 3, "__data__": {"path": "s3://...", "row_count": 800}}
    """

    __module__ = "refpass"  # rows name the class for ever, wherever its code moves
    __version__ = reference.XCOM_VERSION

    def __init__(self, ref: Ref, length: int | None = None) -> None:
        self.ref: Ref = settings.relocated(ref)
        self._length, self._has_given_an_item = length, False

    def serialize(self) -> Ref:
        return self.ref

    @staticmethod
    def deserialize(data: Ref, version: int) -> Any:
        if version > Stored.__version__:
            raise reference.unknown(f"the XCom has format version {version}")
        return Stored(data) if are_references_kept() else _for_a_reader(Stored(data))

    def __reduce__(self) -> tuple[Any, ...]:
        """Airflow 2 can be set to pickle its XComs."""
        return Stored.deserialize, (self.ref, self.__version__)

    def __repr__(self) -> str:
        return f"refpass.Stored({self.ref!r})"

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if self._length is not None:
            return self._length
        from refpass.values import tables

        has_rows = tables.type_has_rows(self.ref.get("type"))
        return self.ref["row_count"] if has_rows else len(self._items)

    def __getitem__(self, position: Any) -> Any:
        from refpass.airflow.runtime import reading

        wants_one_item = not self._has_given_an_item and isinstance(position, int) and position >= 0
        self._has_given_an_item = True
        return reading.item(self, position) if wants_one_item and self._is_list else self._items[position]

    @property
    def _is_list(self) -> bool:
        return self.ref.get("type") == "list" and "registered" not in self.ref

    @cached_property
    def _items(self) -> Sequence[Any]:
        data = opened(self)
        if not isinstance(data, list | tuple | dict):
            raise ConfigError(
                f"this task takes a single {self.ref.get('type')} apart. "
                "Give its producer @refpass.output(chunk_rows=N), or have that return a list."
            )
        return list(data.items()) if isinstance(data, dict) else data


@contextmanager
def references_kept(for_each_row: Callable[[Any], Any] | None = lambda value: value) -> Iterator[None]:
    """In here, reading an XCom downloads nothing, and gives a Stored for each reference. None turns that off again."""
    token = _for_each_row.set(for_each_row)
    try:
        yield
    finally:
        _for_each_row.reset(token)


def are_references_kept() -> bool:
    return _for_each_row.get() is not None


def read_row(deserialize: Callable[[], Any]) -> Any:
    """What the reader of one XCom row gets."""
    for_reader = _for_each_row.get() or _for_a_reader
    with references_kept():
        value = deserialize()
    return for_reader(_upgraded(_in_order(value)))


def _for_a_reader(value: Any) -> Any:
    if not holds_stored(value):
        return value
    return as_references(value) if compat.is_in_a_web_request() else with_data(value)


def _in_order(value: Any) -> Any:
    found = (each for level in walk.levels(value, strict=False) for each in level.only(Stored))
    if not any(key_order.FIELD in each.ref for each in found):
        return value
    return wrapped(key_order.restored(walk.replace(value, is_stored, lambda each: each.ref)))


def _upgraded(value: Any) -> Any:
    """A row from before this class holds bare references."""
    if not any(map(_has_bare_references, walk.levels(value, strict=False))):
        return value
    from refpass.airflow.backend import legacy

    return legacy.upgraded(value)


def _has_bare_references(level: walk.Level) -> bool:
    return any("refpass" in each for each in level.only(dict))


def is_stored(value: object) -> bool:
    return type(value) is Stored


def holds_stored(value: Any) -> bool:
    return any(Stored in level.types for level in walk.levels(value, strict=False))


def wrapped(value: Any) -> Any:
    """The value with a Stored for each reference."""
    return walk.replace(value, is_ref, Stored)


def as_references(value: Any) -> Any:
    """The value with a plain reference for each Stored."""
    return walk.replace(value, is_stored, _for_users) if holds_stored(value) else value


def _for_users(stored: Stored) -> Ref:
    """Only the row that the backend made may be purged, and not one to which a task passes the reference on."""
    return cast(Ref, {name: field for name, field in stored.ref.items() if name != "purge"})


def with_data(value: Any) -> Any:
    """The value with its data for each Stored."""
    if xcoms.is_lazy_view(type(value)) and hasattr(value, "values"):  # of a `.zip()` or a `.concat()`
        value.values = list(map(with_data, value.values))
    if not holds_stored(value):
        return value
    from refpass.airflow.runtime import reading

    found = walk.find(value, is_stored)
    data = dict(zip(map(id, found), reading.data_of(found), strict=True))
    return walk.replace(value, is_stored, lambda stored: data[id(stored)])


def opened(value: Any) -> Any:
    """The data of a Stored, except that the tables and files in a container are not read. Anything else as it is."""
    if not is_stored(value):
        return value
    from refpass.airflow.runtime import reading

    return reading.members(value) if is_container(value.ref) else with_data(value)


def keys_without_rows(result: Any) -> dict[Any, Any]:
    """The data of a result whose keys were too many to get an XCom each. For any other, there are none."""
    return with_data(result) if is_stored(result) and result.ref.get("unsplit") else {}


def with_stand_ins(value: Any, stand_in: Callable[[Stored], Any]) -> Any:
    """The value with what `stand_in` gives for each Stored, also for those in a stored container."""

    def change(stored: Stored) -> Any:
        return with_stand_ins(opened(stored), stand_in) if is_container(stored.ref) else stand_in(stored)

    return walk.replace(value, is_stored, change) if holds_stored(value) else value


def is_container(ref: Ref) -> bool:
    return bool(ref.get("nested")) and "registered" not in ref


def is_beyond_json(ref: Ref) -> bool:
    """Whether the value is a table, bytes, a file or the like, for which only the reference can stand in JSON."""
    from refpass.values import kinds

    if ref.get("serde") or reference.is_inline(ref):
        return False
    return kinds.is_table_name(ref.get("type")) or ref.get("format") == "bytes" or "registered" in ref
