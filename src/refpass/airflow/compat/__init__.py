"""Everything that depends on Airflow's version or on its internals. No other module names either.

`internals` lists each class and attribute that is used. `refpass doctor` and the tests check that whole list.
"""

import inspect
import os
import sys
import traceback
from collections.abc import Mapping
from importlib import import_module
from typing import Any, TypeAlias

from refpass.airflow.compat.internals import V3_1, find, is_airflow_2, is_database_blocked, is_instance, version
from refpass.errors import ConfigError

# Airflow's own objects. Their types differ between the supported versions.
Context: TypeAlias = Any
Dag: TypeAlias = Any
Operator: TypeAlias = Any
TaskInstance: TypeAlias = Any

_WEB_PACKAGES = ("airflow.www.", "airflow.api_connexion.", "airflow.api_fastapi.")
OBJECT_STORAGE_PATH_NAMES = ("airflow.io.path.ObjectStoragePath", "airflow.sdk.io.path.ObjectStoragePath")


def conf() -> Any:
    return find("conf")


def airflow_home() -> str:
    return str(find("get_airflow_home")())


def database_url() -> str:
    if is_database_blocked():
        raise ConfigError(
            "Airflow 3 does not let a task use the metadata database. "
            "Run this outside a task, or give the database's URL with --db."
        )
    return str(find("server_conf").get("database", "sql_alchemy_conn"))


def database_connect_args() -> dict[str, Any]:
    """What Airflow passes to the database's driver. The setting is the import path of a dict."""
    return dict(find("server_conf").getimport("database", "sql_alchemy_connect_args", fallback=None) or {})


def database_schema() -> str | None:
    """The schema that holds Airflow's tables. To Airflow, a blank name means the connection's default."""
    name = str(find("server_conf").get("database", "sql_alchemy_schema", fallback="") or "")
    return name if name.strip() else None


def allow_database_access() -> None:
    """Let this process read connections from the database, as Airflow's own commands do."""
    os.environ.setdefault("_AIRFLOW_PROCESS_CONTEXT", "server")


def allow_import_without_database() -> None:
    """For a command that a task of Airflow 3 has started. Importing Airflow would fail on the URL that it is given."""
    if "airflow" not in sys.modules and is_database_blocked():
        os.environ["PYTHON_OPERATORS_VIRTUAL_ENV_MODE"] = "1"  # Airflow's switch for starting without a database


def is_in_a_web_request() -> bool:
    """Whether the API server or the webserver is answering a request. Neither tells its deserializer so."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(module.startswith(_WEB_PACKAGES) for module in modules)


def task() -> Any:
    return find("task")


def base_xcom() -> Any:
    return find("BaseXCom")


def xcom_class() -> Any:
    return find("XCom")


def has_another_backend() -> bool:
    return xcom_class() is not base_xcom() and not xcom_class().__module__.startswith("refpass.")


def other_backend_name() -> str | None:
    """That of a configured XCom backend that is neither Airflow's default nor ours. Its class is not loaded."""
    name = str(conf().get("core", "xcom_backend", fallback="") or "").strip()
    return name if name and not name.startswith("refpass.") and not name.endswith(".BaseXCom") else None


def plugin_class() -> Any:
    return find("AirflowPlugin")


def listener_hook() -> Any:
    return find("hookimpl")


def skip(reason: str) -> Exception:
    error: Exception = find("AirflowSkipException")(reason)
    return error


def context_keys() -> set[str]:
    return set(find("KNOWN_CONTEXT_KEYS"))


def current_context() -> Context | None:
    """The running task's context, or None. Airflow is not loaded to find out."""
    stack = find("_CURRENT_CONTEXT") if "airflow" in sys.modules else None
    return stack[-1] if stack else None


def is_command_without_database() -> bool:
    """Whether a task of Airflow 3 started this process, which then has no one to ask for a connection."""
    return is_database_blocked() and current_context() is None


def is_context(value: Any) -> bool:
    is_mapping = type(value) is dict or is_instance(value, "Context")
    if not is_mapping or "ti" not in value:
        return False
    cls = type(value["ti"])
    return cls.__module__.startswith("airflow.") and hasattr(cls, "xcom_pull")


def current_dag() -> Dag | None:
    dags = find("DagContext")
    return dags.get_current_dag() if is_airflow_2() else dags.get_current()


def is_being_defined(dag: Dag) -> bool:
    """Whether the DAG's own file is still running. It is not when a cluster policy is called."""
    return any(frame.f_code.co_filename == dag.fileloc for frame, _ in traceback.walk_stack(sys._getframe()))


def parse_dags(path: str) -> tuple[list[Dag], dict[str, str]]:
    """The DAGs in a file or a folder, and the error of each file that does not load."""
    os.environ["AIRFLOW__CORE__DAGBAG_IMPORT_ERROR_TRACEBACK_DEPTH"] = "100"  # so that it reaches the DAG's own line
    has_examples = "include_examples" in inspect.signature(find("DagBag")).parameters
    bag = find("DagBag")(path, safe_mode=os.path.isdir(path), **{"include_examples": False} if has_examples else {})
    return list(bag.dags.values()), dict(bag.import_errors)


def get_connection(conn_id: str) -> Any | None:
    """The connection. None if there is none of this name, or if Airflow is busy answering another coroutine."""
    try:
        return find("BaseHook").get_connection(conn_id)
    except BaseException as error:
        # The second is a BaseException. It is known by its name, since older releases lack it.
        if is_instance(error, "AirflowNotFoundException") or type(error).__name__ == "DeadlockImminentError":
            return None
        raise


def s3_hook(connection: Any) -> Any | None:
    """An S3Hook that does not look the connection up again. None without the amazon provider."""
    try:
        cls = import_module("airflow.providers.amazon.aws.hooks.s3").S3Hook
    except ModuleNotFoundError:
        return None
    hook = cls(aws_conn_id=connection.conn_id)
    hook.get_connection = lambda conn_id: connection
    return hook


def get_fs(scheme: str, conn_id: str, options: Mapping[str, Any]) -> Any | None:
    """The provider's fsspec file system for a connection, or None if no installed provider knows the scheme."""
    try:
        return find("get_fs")(scheme, conn_id, dict(options))
    except ValueError as error:
        if "No filesystem registered" in str(error):
            return None
        raise


def object_storage_path(uri: str, conn_id: str | None = None) -> Any:
    return find("ObjectStoragePath")(uri, **{"conn_id": conn_id} if conn_id else {})


def has_external_views() -> bool:
    return version() >= V3_1
