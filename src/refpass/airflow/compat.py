"""Every difference between Airflow 2.11 and the 3.x releases.

Airflow is imported only inside functions: it loads the XCom backend, and so this module, while it is starting.
"""

import json
import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

SUBPROCESS_BASE = "_BasePythonVirtualenvOperator"
_LAZY_XCOMS = ("LazyXComSequence", "LazyXComSelectSequence")
_LAZY_VIEWS = ("_MapResult", "_ZipResult", "_ConcatResult")
_ASSETS = {"Asset", "AssetRef", "Dataset"}


@cache
def version() -> tuple[int, int]:
    major, minor = import_module("airflow").__version__.split(".")[:2]
    return int(major), int(minor)


def _find(name: str, **homes: str) -> Any:
    """`name` from the module given for the newest version that is not after this one, as in `v3_1="airflow.sdk"`."""
    since = {tuple(map(int, key[1:].split("_"))): home for key, home in homes.items()}
    return getattr(import_module(since[max(first for first in since if first <= version())]), name)


def conf() -> Any:
    return _find("conf", v2="airflow.configuration", v3_2="airflow.sdk.configuration")


def airflow_home() -> str:
    return str(import_module("airflow.configuration").get_airflow_home())


def database_url() -> str:
    return str(import_module("airflow.configuration").conf.get("database", "sql_alchemy_conn"))


def task() -> Any:
    return _find("task", v2="airflow.decorators", v3="airflow.sdk")


def base_xcom() -> Any:
    return _find("BaseXCom", v2="airflow.models.xcom", v3="airflow.sdk.bases.xcom")


def xcom_class() -> Any:
    return _find("XCom", v2="airflow.models.xcom", v3="airflow.sdk.execution_time.xcom")


def skip(reason: str) -> Exception:
    error: Exception = _find("AirflowSkipException", v2="airflow.exceptions", v3_2="airflow.sdk.exceptions")(reason)
    return error


def context_keys() -> Any:
    return _find("KNOWN_CONTEXT_KEYS", v2="airflow.utils.context", v3_2="airflow.sdk.definitions.context")


def current_context() -> Any:
    """The running task's context, or None. No Airflow is loaded to find out."""
    for name in ("airflow.sdk.definitions._internal.contextmanager", "airflow.models.taskinstance"):
        if stack := getattr(sys.modules.get(name), "_CURRENT_CONTEXT", None):
            return stack[-1]
    return None


def current_dag() -> Any:
    if version() < (3, 0):
        return import_module("airflow.models.dag").DagContext.get_current_dag()
    return import_module("airflow.sdk.definitions._internal.contextmanager").DagContext.get_current()


def get_connection(conn_id: str) -> Any:
    return _find("BaseHook", v2="airflow.hooks.base", v3_1="airflow.sdk.bases.hook").get_connection(conn_id)


def get_fs(scheme: str, conn_id: str) -> Any:
    return _find("get_fs", v2="airflow.io", v3_1="airflow.sdk.io")(scheme, conn_id)


def object_storage_path(uri: str) -> Any:
    return _find("ObjectStoragePath", v2="airflow.io.path", v3="airflow.sdk")(uri)


def has_external_views() -> bool:
    return version() >= (3, 1)


def lineage(cls: type) -> set[str]:
    """The names of a class and its bases. They outlive the modules that define them."""
    return {base.__name__ for base in cls.__mro__}


def is_a(value: Any, *names: str) -> bool:
    """By the value's own type, since `isinstance` makes the proxies in a 2.x context warn."""
    cls = type(value)
    return any(base.__name__ in names and base.__module__.startswith("airflow.") for base in cls.__mro__)


# XCom


def to_row_bytes(serialized: Any) -> bytes:
    """What Airflow's serializer made of a value, as the bytes that the database would hold."""
    return serialized if isinstance(serialized, bytes) else json.dumps(serialized).encode()


def from_row_bytes(data: bytes) -> Any:
    return base_xcom().deserialize_value(SimpleNamespace(value=data if version() < (3, 0) else json.loads(data)))


def decode_xcom_json(data: bytes) -> Any:
    return json.loads(data, cls=import_module("airflow.utils.json").XComDecoder)


def is_lazy_xcoms(cls: type) -> bool:
    return cls.__name__ in _LAZY_XCOMS


def is_lazy_view(cls: type) -> bool:
    return cls.__name__ in _LAZY_VIEWS


def fetch_all(lazy: Any) -> list[Any]:
    """In one call. On 3.x, iterating makes one for each item."""
    return list(lazy if version() < (3, 0) else lazy[:])


def results_of_group(argument: Any, given: Any, ti: Any) -> Any:
    """The results of a task in a mapped group. Up to 3.3, `given` is a bare value if there was one instance."""
    if is_lazy_xcoms(type(given)):
        return given
    if version() < (3, 0):
        return [] if given is None else [given]
    return import_module("airflow.sdk.execution_time.lazy_sequence").LazyXComSequence(xcom_arg=argument, ti=ti)


def is_picking_one_item() -> bool:
    """Whether Airflow is reading an XCom only to pick a mapped instance's item. Its backend API does not say."""
    frame: Any = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").endswith(".expandinput"):
        frame = frame.f_back
    return frame is not None


def count_unsettled(ti: Any) -> int:
    """How many of the run's other task instances have neither succeeded nor been skipped."""
    settled = ["success", "skipped", "removed"]
    if version() < (3, 0):
        others = [each for each in ti.get_dagrun().get_task_instances() if each.task_id != ti.task_id]
        return sum(each.state not in settled for each in others)
    run = {"dag_id": ti.dag_id, "run_ids": [ti.run_id]}
    return int(ti.get_ti_count(**run) - ti.get_ti_count(**run, states=settled) - 1)


def count_unfinished_runs(ti: Any, dag_id: str, run_id: str | None) -> int:
    """Of this run, or of all the DAG's runs. A task on 3.x cannot reach the database, so it asks the API."""
    states = ["queued", "running"]
    if version() < (3, 0):
        runs = import_module("airflow.models").DagRun.find(dag_id=dag_id, run_id=run_id)
        return sum(run.state in states for run in runs)
    return int(ti.get_dr_count(dag_id=dag_id, run_ids=run_id and [run_id], states=states))


# Assets, which 2.11 calls datasets


def is_asset(value: Any) -> bool:
    return is_a(value, *_ASSETS)


def record_metadata(metadata: Any, context: Any) -> None:
    """What Airflow's runner does with a yielded Metadata."""
    if version() < (3, 0):
        datasets = import_module("airflow.datasets")
        asset, alias = (
            datasets.Dataset(metadata.uri),
            metadata.alias_name and datasets.DatasetAlias(metadata.alias_name),
        )
    else:
        asset, alias = metadata.asset, metadata.alias
    context["outlet_events"][asset].extra.update(metadata.extra)
    if alias:
        context["outlet_events"][alias].add(asset, extra=dict(metadata.extra))


def outlet_extras(context: Any) -> Iterator[dict[str, Any]]:
    """The `extra` of each event that the running task will emit."""
    for outlet in context["ti"].task.outlets:
        if is_asset(outlet):
            yield context["outlet_events"][outlet].extra
        elif is_a(outlet, "AssetAlias", "DatasetAlias"):
            name = "dataset_alias_events" if version() < (3, 0) else "asset_alias_events"
            for event in getattr(context["outlet_events"][outlet], name):
                yield event.extra


def triggering_events(asset: Any, context: Any) -> list[Any]:
    if version() < (3, 0):
        return list(context["triggering_dataset_events"].get(asset.uri, ()))
    return list(context["triggering_asset_events"].get(asset, ()))


def latest_event(asset: Any) -> list[Any]:
    if version() < (3, 0):
        with import_module("airflow.utils.session").create_session() as session:
            events = import_module("airflow.utils.context").InletEventsAccessors([asset], session=session)[asset]
            return [SimpleNamespace(extra=event.extra, timestamp=event.timestamp) for event in events[-1:]]
    events = import_module("airflow.sdk.execution_time.context").InletEventsAccessors([asset])[asset]
    return list(events.ascending(False).limit(1) if hasattr(events, "limit") else events[-1:])
