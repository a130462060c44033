"""What Airflow's provider discovery asks for: the `[refpass]` settings and `@task.refpass`."""

from typing import Any

# name: (type, default, description)
OPTIONS: dict[str, tuple[str, str, str]] = {
    "base_uri": ("string", "", "The default prefix for stored values. If empty, $AIRFLOW_HOME/refpass."),
    "former_base_uris": ("string", "", "Comma-separated prefixes whose contents were copied to base_uri."),
    "conn_id": ("string", "", "The connection for storage. If empty, the store's own credential chain."),
    "allowed_uris": ("string", "", "Comma-separated prefixes from which references may be resolved. If empty, any."),
    "timeout": ("float", "300", "Seconds without progress after which a transfer fails."),
    "threshold": ("integer", "40960", "Bytes above which refpass.XComBackend stores a value."),
    "backend_dags": ("string", "*", "Comma-separated DAG id patterns for which refpass.XComBackend stores values."),
    "data_page": ("boolean", "True", "Whether a task instance has a Data page in Airflow's UI."),
}


def get_provider_info() -> dict[str, Any]:
    options = {
        name: {"description": description, "version_added": "0.1.0", "type": kind, "example": None, "default": default}
        for name, (kind, default, description) in OPTIONS.items()
    }
    return {
        "package-name": "refpass",
        "name": "refpass",
        "description": "Pass DataFrames and lists between tasks by reference.",
        "task-decorators": [{"name": "refpass", "class-name": "refpass.airflow.decorators.task"}],
        "config": {"refpass": {"description": "Where and when refpass stores data.", "options": options}},
    }
