"""The plugin. It lets every process of Airflow read stored results, and adds the Data page from Airflow 3.1 on."""

from importlib.metadata import entry_points
from typing import Any, ClassVar

from refpass.airflow import compat, extending, listener, settings

extending.install()


class _App:
    """Every Airflow process loads its plugins, so the page and FastAPI are loaded only when it is asked for."""

    _built: Any = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if self._built is None:
            (page,) = entry_points(group="refpass.pages", name="data")
            self._built = page.load()()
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
    listeners: ClassVar[list[Any]] = [listener]
    fastapi_apps: ClassVar[list[Any]] = [{"name": "refpass", "app": _App(), "url_prefix": "/refpass"}] if _SHOWN else []
    external_views: ClassVar[list[Any]] = [_VIEW] if _SHOWN else []
