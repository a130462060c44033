"""Who may read a DAG's XComs. Only the API server of Airflow 3.1 and later imports this."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import get_user, requires_access_dag
from fastapi import Depends, HTTPException, Request

MayRead = Callable[[str], bool]


def to_read_xcoms(request: Request, user: Annotated[Any, Depends(get_user)]) -> MayRead:
    """A FastAPI dependency. It refuses a user who may not read the route's DAG, and gives the same test for others."""
    check = requires_access_dag("GET", DagAccessEntity.XCOM)
    check(request, user)

    @cache
    def may_read(dag_id: str) -> bool:
        try:
            check(Request({**request.scope, "path_params": {"dag_id": dag_id}}), user)
        except HTTPException:
            return False
        return True

    return may_read
