"""The `[refpass]` settings, read when they are needed."""

import os
import re
import sys
from fnmatch import fnmatchcase
from typing import Any

from refpass.airflow import compat
from refpass.airflow.provider import OPTIONS
from refpass.errors import ConfigError, about, brief
from refpass.storage import uri
from refpass.storage.policy import ReadPolicy, Relocation
from refpass.storage.uri import Location

_LOCAL_EXECUTORS = ("LocalExecutor", "SequentialExecutor", "DebugExecutor")


def get(name: str) -> str:
    return str(compat.conf().get("refpass", name, fallback=OPTIONS[name][1]) or "").strip()


def _listed(text: str) -> list[str]:
    return [entry for entry in map(str.strip, re.split(r"[,\n]", text)) if entry]


def base() -> Location:
    text = get("base_uri") or os.path.join(compat.airflow_home(), "refpass")
    with about("[refpass] base_uri"):
        if "{{" in text:
            raise ConfigError("it is not a template. Give a fixed prefix; refpass adds the DAG, the run and the task.")
        return uri.parse(text)


def with_connection(location: Location) -> Location:
    """With the connection that is used for it. The configured one is not for another kind of store than `base_uri`."""
    if not location.scheme.needs_credentials:
        return location._replace(conn_id=None)
    if location.conn_id:
        return location
    own = base()
    is_alike = own.is_local or own.scheme == location.scheme
    return location._replace(conn_id=own.conn_id or get("conn_id") or None) if is_alike else location


def relocation() -> Relocation:
    """From `former_base_uris` to `base_uri`. Airflow is not loaded to find out."""
    if "airflow" not in sys.modules or not (text := get("former_base_uris")):
        return Relocation()
    with about("[refpass] former_base_uris"):
        formers = [uri.join(uri.parse(entry).uri, "") for entry in _listed(text)]
    now = base()
    return Relocation(formers, uri.join(now.uri, ""), None if now.is_local else now.conn_id or get("conn_id"))


def relocated(ref: Any) -> Any:
    return relocation().apply(ref)


def remote_executor(of_task: str | None = None) -> str | None:
    """The executor's name, unless it runs every task on the scheduler's machine."""
    if os.environ.get("AIRFLOW_IS_K8S_EXECUTOR_POD", "").lower() == "true":  # its pods claim to have LocalExecutor
        return "KubernetesExecutor"
    executor = of_task or _listed(compat.conf().get("core", "executor", fallback="LocalExecutor"))[0]
    return None if re.split(r"[.:]", executor)[-1] in _LOCAL_EXECUTORS else executor


def base_for_writing(task_executor: str | None = None) -> Location:
    """The default folder is on one machine's disk, where another worker would not find it."""
    if not get("base_uri") and (executor := remote_executor(task_executor)):
        raise ConfigError(
            f"[refpass] base_uri is not set, and {executor} runs tasks on several machines. Set it to a location "
            "that all workers reach, such as AIRFLOW__REFPASS__BASE_URI=s3://bucket/refpass."
        )
    return base()


def read_policy(*, trusted_only: bool = False, outside_input: str = "") -> ReadPolicy:
    """An empty `allowed_uris` allows any location, except with `trusted_only` and for references from outside."""
    with about("[refpass] allowed_uris"):
        allowed = [uri.parse(entry) for entry in _listed(get("allowed_uris"))]
    trusted = [(each.uri, with_connection(each).conn_id) for each in (*allowed, base())]
    return ReadPolicy(trusted, trusted_only or bool(allowed), outside_input)


def threshold() -> int:
    if not (text := get("threshold")).isdecimal():
        raise ConfigError(f"[refpass] threshold must be a number of bytes, such as 40960, not {brief(text)}.")
    return int(text)


def backend_stores(dag_id: str) -> bool:
    return any(fnmatchcase(dag_id, pattern) for entry in _listed(get("backend_dags")) for pattern in entry.split())


def data_page() -> bool:
    return get("data_page").lower() in ("true", "t", "1")


def map_limit() -> int:
    return int(compat.conf().getint("core", "max_map_length", fallback=1024))
