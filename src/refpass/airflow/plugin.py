"""The plugin: the Data page of a task instance on Airflow 3.1 and later, and the backend's listener."""

from typing import Any, ClassVar

from refpass.airflow import compat, settings
from refpass.airflow.backend import listener


class _App:
    """Every Airflow process loads its plugins, so FastAPI is imported only when a page is asked for."""

    _built: Any = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        from refpass.ui import app

        self._built = self._built or app.build()
        await self._built(scope, receive, send)


_VIEW = {
    "name": "Data",
    "href": "refpass/data/{DAG_ID}/{TASK_ID}/{MAP_INDEX}/{RUN_ID}",
    "destination": "task_instance",
    "url_route": "refpass-data",
}
_SHOWN = compat.has_external_views() and settings.data_page()


class RefpassPlugin(compat.plugin_class()):  # type: ignore[misc]
    name = "refpass"
    listeners: ClassVar[list[Any]] = [listener] if compat.has_async_tasks() else []
    fastapi_apps: ClassVar[list[Any]] = [{"name": "refpass", "app": _App(), "url_prefix": "/refpass"}] if _SHOWN else []
    external_views: ClassVar[list[Any]] = [_VIEW] if _SHOWN else []
