"""XComs: how Airflow serializes them, and the objects that stand for them in a task's arguments."""

import inspect
import json
import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

from refpass.airflow.compat import TaskInstance, base_xcom, conf
from refpass.airflow.compat.internals import find, is_airflow_2, is_instance, is_subclass
from refpass.handoff.options import RETURN_KEY as RETURN_KEY

INPUTS_KEY = "refpass_inputs"
_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# The names that the common.io backend gives its objects. A task may well return another path in the same bucket.
COMMON_IO_NAME = re.compile(rf"/({_UUID}|(ti|write)-{_UUID}/[^/]+\.json)(\.\w+)?$")


class Row(NamedTuple):
    """Which XCom this is."""

    dag_id: str
    run_id: str
    task_id: str
    key: str
    map_index: int


def row_of(ti: TaskInstance, key: str) -> Row:
    return Row(ti.dag_id, ti.run_id, ti.task_id, key, -1 if ti.map_index is None else ti.map_index)


def row_to_write(
    write: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Row, Any, Callable[[Any], Any]]:
    """For a call of the method that writes a row: the row, its value, and the same call for another value."""
    call = inspect.signature(write).bind(*args, **kwargs)
    given = kwargs | call.arguments
    coordinate = given.get("coordinate")  # from 3.4 on
    ids = [getattr(coordinate, name) if coordinate else given.get(name) for name in ("dag_id", "run_id", "task_id")]
    map_index = given.get("map_index")

    def write_instead(value: Any) -> Any:
        call.arguments["value"] = value
        return write(*call.args, **call.kwargs)

    row = Row._make([*ids, given.get("key"), -1 if map_index is None else map_index])
    return row, given.get("value"), write_instead


def arguments_of_pull(
    pull: Callable[..., Any], ti: TaskInstance, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Those of a call of `xcom_pull`, all by name."""
    return dict(list(inspect.signature(pull).bind(ti, *args, **kwargs).arguments.items())[1:])


def allow_class(name: str, stringify: Callable[[str, int, Any], Any]) -> None:
    """Let Airflow's deserializer import this class. Airflow 2 calls `stringify` for the XCom objects of its ORM."""
    find("_extra_allowed").add(name)
    if is_airflow_2():
        find("_stringifiers")[name] = SimpleNamespace(stringify=stringify)


def is_airflows_own_key(key: str) -> bool:
    """The scheduler, the API server and `refpass.Client` read these straight from the database."""
    return key in ("skipmixin_key", "past_depends_met", INPUTS_KEY) or key.startswith("_link_")


def to_row_bytes(serialized: object) -> bytes:
    """What Airflow's serializer made of a value, as the bytes that the database would hold."""
    return serialized if isinstance(serialized, bytes) else json.dumps(serialized).encode()


def row_bytes_of(value: object) -> bytes:
    """The bytes that the default backend would put into the database. On 2.x, its own method logs each refusal."""
    if is_airflow_2() and not conf().getboolean("core", "enable_xcom_pickling"):
        return json.dumps(value, cls=find("XComEncoder")).encode()
    return to_row_bytes(base_xcom().serialize_value(value))


def from_row_bytes(data: bytes) -> Any:
    return base_xcom().deserialize_value(SimpleNamespace(value=data if is_airflow_2() else json.loads(data)))


def decode_json(data: bytes) -> Any:
    return json.loads(data, cls=find("XComDecoder"))


def is_xcom_arg(value: object) -> bool:
    """Whether this stands for a task's result, or for a `.map()`, `.zip()` or `.concat()` of results."""
    return is_instance(value, "XComArg")


def is_result_class(cls: type) -> bool:
    """Whether Airflow puts a result, or a mapped group's item of one, in place of such a value."""
    return is_subclass(cls, "XComArg", "MappedArgument")


def is_result(value: object) -> bool:
    return is_result_class(type(value))


def is_plain_arg(value: object) -> bool:
    return is_instance(value, "PlainXComArg")


def is_map_arg(value: object) -> bool:
    return is_instance(value, "MapXComArg")


def is_zip_arg(value: object) -> bool:
    return is_instance(value, "ZipXComArg")


def is_combined_arg(value: object) -> bool:
    """Whether this is a `.zip()` or a `.concat()`, or a `.map()` of one."""
    return is_instance(value.arg if is_map_arg(value) else value, "ZipXComArg", "ConcatXComArg")  # type: ignore[attr-defined]


def group_argument(value: Any) -> tuple[Any, str] | None:
    """For an argument of a mapped task group: what the group maps over, and the argument's name."""
    return (value._input.value, value._key) if is_instance(value, "MappedArgument") else None


def is_lazy_results(cls: type) -> bool:
    """Whether this is the class in which the results of a mapped task arrive."""
    return is_subclass(cls, "LazyXComSequence")


def is_lazy_view(cls: type) -> bool:
    """Whether this is the class in which a `.map()`, `.zip()` or `.concat()` arrives."""
    return is_subclass(cls, "_MapResult", "_ZipResult", "_ConcatResult")


def fetch_all(lazy: Any) -> list[Any]:
    """In one call. On 3.x, iterating makes one for each item."""
    if is_lazy_view(type(lazy)):
        return [lazy[n] for n in range(len(lazy))]
    return list(lazy if is_airflow_2() else lazy[:])


def for_a_missing_row(*, is_one_task: bool) -> list[None]:
    """What `xcom_pull` puts into a list of several tasks' results, for a task that has none."""
    return [] if is_one_task or is_airflow_2() else [None]


def as_list_if_lazy(value: Any) -> Any:
    """A task may pass its fan-in on as it is."""
    return fetch_all(value) if is_lazy_results(type(value)) or is_lazy_view(type(value)) else value


def results_of_group(argument: Any, given: Any, ti: TaskInstance) -> Any:
    """The results of a task in a mapped group. Up to 3.3, `given` is a bare value if there was one instance."""
    if is_lazy_results(type(given)):
        return given
    if is_airflow_2():
        return [] if given is None else [given]
    return find("LazyXComSequence")(xcom_arg=argument, ti=ti)
