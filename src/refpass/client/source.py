"""What the client needs to know from Airflow, whether through its REST API or from its database."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from refpass.airflow.compat.runs import RunInfo


class Instance(NamedTuple):
    map_index: int
    state: str | None
    has_started: bool


class XCom(NamedTuple):
    value: Any  # as JSON, in the form that Airflow's serializer gave it
    written: datetime


class Source(Protocol):
    def dag_ids(self) -> list[str]: ...

    def task_ids(self, dag_id: str) -> list[str]: ...

    def runs(self, dag_id: str) -> Iterator[RunInfo]:
        """The latest first. There is none for a DAG that Airflow does not know."""

    def instances(self, dag_id: str, run_id: str, task_id: str) -> list[Instance]:
        """In map order. There is none for a run or a task that Airflow does not know."""

    def xcom(self, dag_id: str, run_id: str, task_id: str, key: str, map_index: int) -> XCom | None: ...

    def xcom_keys(self, dag_id: str, run_id: str, task_id: str) -> list[tuple[str, int]]:
        """Each key with its map index."""
