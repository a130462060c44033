"""Where each supported version of Airflow keeps what refpass uses. A name that is gone is an error, never a default.

Airflow is imported only inside functions: it loads the XCom backend, and so this module, while it is starting.
"""

import inspect
import os
import sys
from collections.abc import Callable, Mapping
from functools import cache, lru_cache, wraps
from importlib import import_module
from itertools import product
from typing import Any, NamedTuple, TypeVar

from refpass.errors import ConfigError

Version = tuple[int, int]
_Choice = TypeVar("_Choice")
V2, V3, V3_1, V3_2, V3_4 = (2, 0), (3, 0), (3, 1), (3, 2), (3, 4)


class Internal(NamedTuple):
    homes: dict[Version, str | None]  # from each version on: "module", "module:other name", or None if there is none
    attributes: tuple[str, ...] = ()  # those that refpass reads from it


def _in(v2: str | None, v3: str | None, *attributes: str) -> Internal:
    return Internal({V2: v2, V3: v3}, attributes)


_SDK, _STANDARD = "airflow.sdk", "airflow.providers.standard"
_XCOM_ARGS = ("airflow.models.xcom_arg", f"{_SDK}.definitions.xcom_arg")
_DECORATORS = ("airflow.decorators.base", f"{_SDK}.bases.decorator")
_PYTHON = ("airflow.operators.python", f"{_STANDARD}.operators.python")
INTERNALS = {
    "conf": Internal({V2: "airflow.configuration", V3_2: f"{_SDK}.configuration"}),
    "server_conf": Internal({V2: "airflow.configuration:conf"}),
    "get_airflow_home": Internal({V2: "airflow.configuration"}),
    "task": _in("airflow.decorators", _SDK),
    "AirflowPlugin": Internal({V2: "airflow.plugins_manager"}),
    "hookimpl": Internal({V2: "airflow.listeners"}),
    "AirflowSkipException": Internal({V2: "airflow.exceptions", V3_2: f"{_SDK}.exceptions"}),
    "TaskDeferred": Internal({V2: "airflow.exceptions", V3_2: f"{_SDK}.exceptions"}),
    "AirflowNotFoundException": Internal({V2: "airflow.exceptions", V3_2: f"{_SDK}.exceptions"}),
    "BaseHook": Internal({V2: "airflow.hooks.base", V3_1: f"{_SDK}.bases.hook"}, ("get_connection",)),
    "get_fs": Internal({V2: "airflow.io", V3_1: f"{_SDK}.io"}),
    "ObjectStoragePath": _in("airflow.io.path", _SDK),
    # The running task and the DAG that is being defined
    "_CURRENT_CONTEXT": _in("airflow.models.taskinstance", f"{_SDK}.definitions._internal.contextmanager"),
    "KNOWN_CONTEXT_KEYS": Internal({V2: "airflow.utils.context", V3_2: f"{_SDK}.definitions.context"}),
    "Context": _in("airflow.utils.context", None),  # on 3.x it is a dict
    "DagContext": _in("airflow.models.dag", f"{_SDK}.definitions._internal.contextmanager"),
    "TaskInstance": _in("airflow.models", None),
    "GetPreviousDagRun": _in(None, f"{_SDK}.execution_time.comms"),
    "GetDagRun": Internal({V2: None, V3_2: f"{_SDK}.execution_time.comms"}),
    "GetDag": Internal({V2: None, V3_2: f"{_SDK}.execution_time.comms"}),
    "RuntimeTaskInstance": _in(
        None, f"{_SDK}.execution_time.task_runner", "get_task_states", "get_dr_count", "get_ti_count"
    ),
    "task_runner": _in(None, f"{_SDK}.execution_time"),
    "DagRun": _in("airflow.models", None, "find"),
    "DagModel": _in("airflow.models", None),
    "create_session": _in("airflow.utils.session", None),
    # Tasks
    "BaseOperator": _in(
        "airflow.models.baseoperator",
        f"{_SDK}.bases.operator",
        "pre_execute",
        "post_execute",
        "resume_execution",
        "template_fields",
    ),
    "get_enclosing_loop": Internal({V2: None, V3_4: f"{_SDK}.definitions._internal.loop"}),
    "_sentinel": _in("airflow.models.baseoperator", None),
    "MappedOperator": _in(
        "airflow.models.mappedoperator",
        f"{_SDK}.definitions.mappedoperator",
        *("operator_class", "partial_kwargs", "_get_specified_expand_input"),
    ),
    "_TaskDecorator": _in(
        *_DECORATORS, "function", "kwargs", "operator_class", "multiple_outputs", "_infer_multiple_outputs"
    ),
    "DecoratedOperator": _in(*_DECORATORS, "get_python_source"),
    "PythonOperator": _in(*_PYTHON, "execute_callable"),
    "ShortCircuitOperator": _in(*_PYTHON),
    "_BasePythonVirtualenvOperator": _in(*_PYTHON, "get_python_source", "_execute_python_callable_in_subprocess"),
    "BranchMixIn": _in("airflow.operators.branch", f"{_STANDARD}.operators.branch", "do_branch"),
    "BaseSensorOperator": _in("airflow.sensors.base", f"{_SDK}.bases.sensor"),
    "TriggerDagRunOperator": _in("airflow.operators.trigger_dagrun", f"{_STANDARD}.operators.trigger_dagrun"),
    "DagBag": Internal({V2: "airflow.models.dagbag", V3_2: "airflow.dag_processing.dagbag"}),
    "PokeReturnValue": _in("airflow.sensors.base", f"{_SDK}.bases.sensor"),
    # Results as arguments
    "XComArg": _in(*_XCOM_ARGS, "iter_references"),
    **{name: _in(*_XCOM_ARGS) for name in ("PlainXComArg", "MapXComArg", "ZipXComArg", "ConcatXComArg")},
    **{name: _in(*_XCOM_ARGS) for name in ("_MapResult", "_ZipResult", "_ConcatResult")},
    "MappedArgument": _in("airflow.models.expandinput", f"{_SDK}.definitions._internal.expandinput", "_input", "_key"),
    "LazyXComSequence": _in("airflow.models.xcom:LazyXComSelectSequence", f"{_SDK}.execution_time.lazy_sequence"),
    "BaseXCom": _in("airflow.models.xcom", f"{_SDK}.bases.xcom", "serialize_value", "deserialize_value"),
    "XCom": _in("airflow.models.xcom", f"{_SDK}.execution_time.xcom", "get_one"),
    "_extra_allowed": Internal({V2: "airflow.serialization.serde", V3_2: f"{_SDK}.serde"}),
    "_stringifiers": _in("airflow.serialization.serde", None),
    "_AirflowEnvironmentMixin": _in("airflow.templates", f"{_SDK}.definitions._internal.templater"),
    "XComEncoder": Internal({V2: "airflow.utils.json"}),
    "XComDecoder": Internal({V2: "airflow.utils.json"}),
    # Assets, which 2.11 calls datasets
    "Asset": _in("airflow.datasets:Dataset", _SDK),
    "AssetAlias": _in("airflow.datasets:DatasetAlias", _SDK),
    "AssetRef": _in(None, f"{_SDK}.definitions.asset"),
    "MultiAssetDefinition": _in(None, f"{_SDK}.definitions.asset.decorators"),
    "Metadata": _in("airflow.datasets.metadata", _SDK),
    "InletEventsAccessors": _in("airflow.utils.context", f"{_SDK}.execution_time.context"),
}
# The methods that refpass wraps, by what Airflow does in them: from each version on, the class and the method.
WRAPPED: dict[str, dict[Version, tuple[str, str] | None]] = {
    "reading a row": {V2: ("XCom", "deserialize_value"), V3_4: ("XCom", "_load")},
    "writing a row": {V2: ("XCom", "serialize_value"), V3_4: ("XCom", "_store")},
    "pulling": {V2: ("TaskInstance", "xcom_pull"), V3: ("RuntimeTaskInstance", "xcom_pull")},
    "rendering fields": {V2: ("BaseOperator", "_do_render_template_fields")},
    "picking mapped items": {V2: ("MappedOperator", "_expand_mapped_kwargs")},
    "resolving a result": {V2: ("PlainXComArg", "resolve")},
    "resolving .map()": {V2: ("MapXComArg", "resolve")},
    "saving rendered fields": {V2: None, V3: ("task_runner", "_serialize_rendered_fields")},
    "making a Jinja environment": {V2: ("_AirflowEnvironmentMixin", "__init__")},
}

# Classes of providers that need not be installed. A value can be one only if the module is loaded already.
OPTIONAL_HOMES = {
    "DockerOperator": ["airflow.providers.docker.operators.docker"],
    "KubernetesPodOperator": ["airflow.providers.cncf.kubernetes.operators.pod"],
    "_StubOperator": [f"{_STANDARD}.decorators.stub"],
    # The standard provider has a second copy of these on 2.11, and a recent SDK has one of the last.
    **{name: [_PYTHON[1]] for name in ("PythonOperator", "ShortCircuitOperator", "_BasePythonVirtualenvOperator")},
    "TriggerDagRunOperator": [f"{_STANDARD}.operators.trigger_dagrun"],
    "BranchMixIn": [f"{_STANDARD}.operators.branch", f"{_SDK}.bases.branch"],
}


_SLOW_TO_LOAD = ("BaseSensorOperator", "TriggerDagRunOperator", "BranchMixIn")


def is_database_blocked() -> bool:
    """Airflow 3 gives a task, and so every command that the task starts, a database URL that cannot be opened."""
    return os.environ.get("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN", "").startswith("airflow-db-not-allowed:")


@cache
def version() -> Version:
    major, minor = import_module("airflow").__version__.split(".")[:2]
    return int(major), int(minor)


def is_airflow_2() -> bool:
    return version() < V3


@cache
def find(name: str) -> Any:
    """The object of this name in the installed Airflow, or None if this version is known to have none."""
    homes, attributes = INTERNALS[name]
    home = _for_this_version(homes)
    return None if home is None else _load(name, home, attributes)


def _for_this_version(choices: Mapping[Version, _Choice]) -> _Choice:
    return choices[max(first for first in choices if first <= version())]


def purposes() -> list[str]:
    """Those for which this version has a method wrapped."""
    return [purpose for purpose, choices in WRAPPED.items() if _for_this_version(choices)]


def wrapped_method(purpose: str) -> tuple[Any, str]:
    owner, method = _for_this_version(WRAPPED[purpose]) or ("", "")
    return _load(owner, str(_for_this_version(INTERNALS[owner].homes)), (method,)), method


def wrap(purpose: str, wrapper: Callable[..., Any]) -> None:
    """From now on Airflow calls `wrapper`, with its own function and then all of that function's arguments."""
    owner, name = wrapped_method(purpose)
    method = inspect.getattr_static(owner, name)
    is_of_the_class = isinstance(method, staticmethod | classmethod)
    original = method.__func__ if is_of_the_class else method

    @wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, type(method)(replacement) if is_of_the_class else replacement)


def _load(name: str, home: str, attributes: tuple[str, ...] = ()) -> Any:
    module, _, other_name = home.partition(":")
    try:
        found = getattr(import_module(module), other_name or name)
        for attribute in attributes:
            if attribute not in getattr(found, "__annotations__", ()):
                getattr(found, attribute)
    except (ImportError, AttributeError) as error:
        raise ConfigError(
            f"refpass needs {module}.{other_name or name}, which this Airflow does not have as expected ({error}). "
            "Upgrade refpass, or use a version of Airflow that it supports."
        ) from None
    return found


@lru_cache(maxsize=1024)
def is_subclass(cls: Any, *names: str) -> bool:
    """Whether a class derives from one of these classes of Airflow's. A user's own value loads none of them."""
    if not any(base.__module__.startswith("airflow.") for base in cls.__mro__):
        return False
    # A class can derive only from what is loaded already, and loading more would slow down the parsing of a DAG.
    base_names = {base.__name__ for base in cls.__mro__}
    classes = [find(name) for name in names if name in INTERNALS and (name not in _SLOW_TO_LOAD or name in base_names)]
    classes += [_load(name, home) for name in names for home in OPTIONAL_HOMES.get(name, ()) if home in sys.modules]
    return any(each in cls.__mro__ for each in classes)


def is_instance(value: object, *names: str) -> bool:
    """By the value's own type, since `isinstance` makes the proxies in a 2.x context warn."""
    cls: Any = type(value)
    return is_subclass(cls, *names)


def missing() -> list[str]:
    """What is wrong with each internal that the installed Airflow lacks."""
    faults = []
    for look_up, name in [*product([find], INTERNALS), *product([wrapped_method], purposes())]:
        try:
            look_up(name)
        except ConfigError as error:
            faults.append(str(error))
    return faults
