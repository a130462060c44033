"""Airflow's metadata database as the client's source. Each question is one read-only transaction."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from refpass.airflow import metadata_db
from refpass.airflow.compat.runs import RunInfo
from refpass.client.source import Instance, Source, XCom
from refpass.errors import LossyValue

_OF_TASK = "dag_id = :dag AND run_id = :run AND task_id = :task"


class DatabaseSource(Source):
    def __init__(self, url: str | None, seconds: float, db: metadata_db.Database | None = None) -> None:
        """With `db`, every question goes through that open connection."""
        self._url, self._seconds, self._db = url, seconds, db

    def _connect(self) -> AbstractContextManager[metadata_db.Database]:
        return nullcontext(self._db) if self._db else metadata_db.connect(self._url, self._seconds)

    def _rows(self, sql: Any, **parameters: object) -> list[Any]:
        with self._connect() as db:
            return list(db.rows(sql(db), **parameters))

    def dag_ids(self) -> list[str]:
        return [name for (name,) in self._rows(lambda db: "SELECT dag_id FROM dag UNION SELECT dag_id FROM dag_run")]

    def task_ids(self, dag_id: str) -> list[str]:
        rows = self._rows(lambda db: "SELECT DISTINCT task_id FROM task_instance WHERE dag_id = :dag", dag=dag_id)
        return [name for (name,) in rows]

    def runs(self, dag_id: str) -> Iterator[RunInfo]:
        with self._connect() as db:
            return iter(db.runs(dag_id))

    def instances(self, dag_id: str, run_id: str, task_id: str) -> list[Instance]:
        rows = self._rows(
            lambda db: f"SELECT map_index, state, start_date FROM {db.instances} WHERE {_OF_TASK} ORDER BY map_index",
            dag=dag_id,
            run=run_id,
            task=task_id,
        )
        return [Instance(index, state, started is not None) for index, state, started in rows]

    def try_number(self, dag_id: str, run_id: str, task_id: str, map_index: int) -> int:
        """That of the latest try. 3.4 keeps the earlier ones in the same table."""

        def sql(db: metadata_db.Database) -> str:
            index = "region_index" if db.has_column("task_instance", "region_index") else "map_index"
            return f"SELECT max(try_number) FROM task_instance WHERE {_OF_TASK} AND {index} = :index"

        return int(self._rows(sql, dag=dag_id, run=run_id, task=task_id, index=map_index)[0][0] or 0)

    def xcom(self, dag_id: str, run_id: str, task_id: str, key: str, map_index: int) -> XCom | None:
        where = f"{_OF_TASK} AND xcom_key = :key AND map_index = :index AND is_current = 1"
        rows = self._rows(
            lambda db: f"SELECT {db.raw()}, written FROM {db.xcoms} WHERE {where} ORDER BY written DESC",
            dag=dag_id,
            run=run_id,
            task=task_id,
            key=key,
            index=map_index,
        )
        try:
            return next(
                (XCom(json.loads(metadata_db.as_text(text or "null")), metadata_db.as_time(at)) for text, at in rows),
                None,
            )
        except ValueError:
            raise LossyValue(
                f"the XCom of task {task_id!r} is a pickle, which is not opened. Read it in a task."
            ) from None

    def xcom_keys(self, dag_id: str, run_id: str, task_id: str) -> list[tuple[str, int]]:
        rows = self._rows(
            lambda db: f"SELECT xcom_key, map_index FROM {db.xcoms} WHERE {_OF_TASK} AND is_current = 1",
            dag=dag_id,
            run=run_id,
            task=task_id,
        )
        return [(key, index) for key, index in rows]
