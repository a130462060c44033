"""The route behind the Data page. It needs the permission to read the DAG's XComs."""

from importlib.resources import files
from typing import Any

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import requires_access_dag
from fastapi import Depends, FastAPI
from fastapi.responses import HTMLResponse
from jinja2 import Environment

from refpass import reference
from refpass.airflow import connections, metadata_db, settings
from refpass.errors import MissingData, RefpassError
from refpass.handoff.resolver import Resolver
from refpass.transfer import inspecting

_ROWS = 20
_VALUES = 5
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'self'",
    "Cache-Control": "no-store",
}


def build_app() -> FastAPI:
    app = FastAPI(openapi_url=None)
    template = Environment(autoescape=True).from_string(files("refpass.airflow.ui").joinpath("page.html").read_text())
    permitted = Depends(requires_access_dag("GET", DagAccessEntity.XCOM))

    def data(dag_id: str, task_id: str, map_index: str, run_id: str) -> HTMLResponse:
        index = int(map_index) if map_index.isdecimal() and len(map_index) < 10 else -1
        with metadata_db.connect(seconds=30) as db:
            xcom_rows = list(db.xcom_rows(dag_id=dag_id, run_id=run_id, task_id=task_id, map_index=index))
        # With multiple_outputs, a reference stands under its own key and again in the return value.
        xcom_rows.sort(key=lambda xcom: xcom.key != "return_value")
        found = {str(ref.get("path")): (xcom.key, ref) for xcom in xcom_rows for ref in xcom.refs}
        resolver = connections.resolver(settings.read_policy(trusted_only=True))
        values = [_describe(key, ref, resolver) for key, ref in list(found.values())[:_VALUES]]
        return HTMLResponse(template.render(values=values, more=len(found) - len(values)), headers=_HEADERS)

    app.add_api_route("/data/{dag_id}/{task_id}/{map_index}/{run_id:path}", data, dependencies=[permitted])
    return app


def _describe(key: str, value: Any, resolver: Resolver) -> dict[str, Any]:
    described: dict[str, Any] = {"key": key}
    try:
        described["ref"] = reference.validate(value)
        described["preview"] = inspecting.preview(resolver.resolve(value), _ROWS)
    except MissingData:
        described["problem"] = "The data is gone: it was pruned or cleaned up, or is on a disk that this server lacks."
    except RefpassError as error:
        described["problem"] = f"{type(error).__name__}: {error}"
    return described
