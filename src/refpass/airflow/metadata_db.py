"""Read-only SQL on the metadata database of any supported version. Given a URL, it loads no Airflow."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timezone
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import quote

import sqlalchemy as sa

from refpass.airflow import compat
from refpass.airflow.compat import xcoms
from refpass.airflow.compat.runs import RunInfo, States, due_time
from refpass.airflow.compat.xcoms import INPUTS_KEY
from refpass.errors import ConfigError, StorageError
from refpass.formats.checksums import Buffer
from refpass.reference import Ref, is_stored
from refpass.storage.uri import redact
from refpass.values import walk

TIME_LIMIT = 300.0
_FROM = "SELECT dag_id, run_id, task_id, map_index, x.{key} AS xcom_key, value, {time}, 1 AS is_current FROM {table} x"
_FROM_V2 = (
    "SELECT dag_id, run_id, task_id, region_index AS map_index, x.{key} AS xcom_key, value, {time}, "
    "CASE WHEN t.working_set THEN 1 ELSE 0 END AS is_current "
    "FROM {table} x JOIN task_instance t ON t.id = x.task_instance_id"
)
_DRIVERS = {"postgresql": "psycopg2-binary", "mysql": "mysqlclient", "mariadb": "mysqlclient"}


class XComRow(NamedTuple):
    """The references in one XCom row."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    key: str
    refs: list[Ref]


class Database:
    def __init__(self, connection: sa.engine.Connection, schema: str | None = None) -> None:
        self._connection, self._inspector, self._schema = connection, sa.inspect(connection), schema
        self.dialect = connection.dialect.name.replace("mariadb", "mysql")
        self.tables = set(self._inspector.get_table_names(schema))
        key = connection.dialect.identifier_preparer.quote("key")
        # 3.4 keeps older rows in xcom_v1, and new ones in xcom_v2 under the id of their task instance.
        self._xcom_tables = [name for name in ("xcom", "xcom_v1", "xcom_v2") if name in self.tables]
        if not self._xcom_tables:
            if schema:
                raise ConfigError(f"the schema {schema!r} has no XCom table. Check [database] sql_alchemy_schema.")
            raise ConfigError("the database has no XCom table. Give the URL of Airflow's metadata database with --db.")
        written = "x.timestamp" if self.has_column(self._xcom_tables[0], "timestamp") else "NULL"
        names = {"key": key, "time": f"{written} AS written"}
        selects = [(_FROM_V2 if name == "xcom_v2" else _FROM).format(table=name, **names) for name in self._xcom_tables]
        self.xcoms = f"({' UNION ALL '.join(selects)}) xcoms"

    def has_column(self, table: str, column: str) -> bool:
        return table in self.tables and any(each["name"] == column for each in self._columns(table))

    def _columns(self, table: str) -> Sequence[Any]:
        return self._inspector.get_columns(table, self._schema)

    @cached_property
    def instances(self) -> str:
        """SQL for the task instances. 3.4 keeps earlier tries in the same table."""
        is_new = self.has_column("task_instance", "region_index")
        index, where = ("region_index", "WHERE working_set") if is_new else ("map_index", "")
        columns = f"dag_id, run_id, task_id, {index} AS map_index, state, start_date"
        return f"(SELECT {columns} FROM task_instance {where}) instances"

    def task_states(self, dag_id: str, task_id: str) -> dict[str, States]:
        found: dict[str, States] = {}
        sql = f"SELECT run_id, map_index, state FROM {self.instances} WHERE dag_id = :dag AND task_id = :task"
        for run_id, map_index, state in self.rows(sql, dag=dag_id, task=task_id):
            found.setdefault(run_id, {})[map_index] = state
        return found

    def rows(self, sql: str, **parameters: object) -> Iterator[Any]:
        yield from self._connection.execution_options(stream_results=True).execute(sa.text(sql), parameters)

    def text(self, column: str = "value", table: str | None = None) -> str:
        """SQL for a JSON or binary column as something that LIKE and REPLACE take."""
        if self.dialect == "sqlite":
            return f"CAST({column} AS TEXT)"
        if self.dialect == "mysql":
            return f"CAST({column} AS BINARY)"
        return f"encode({column}, 'escape')" if self._is_binary(column, table) else f"CAST({column} AS TEXT)"

    def raw(self, column: str = "value", table: str | None = None) -> str:
        """SQL that fetches such a column as text or bytes, and not parsed by the driver."""
        return column if self._is_binary(column, table) else self.text(column, table)

    def size(self) -> str:
        """SQL for the bytes of an XCom's value. `length` fails on JSONB, and counts characters on SQLite."""
        if self.dialect == "postgresql":
            return "octet_length(value)" if self._is_binary("value", None) else f"octet_length({self.text()})"
        return "length(CAST(value AS BLOB))" if self.dialect == "sqlite" else "length(value)"

    def _is_binary(self, column: str, table: str | None) -> bool:
        columns = self._columns(table or self._xcom_tables[0])
        return any(each["name"] == column and str(each["type"]).endswith(("BLOB", "BYTEA")) for each in columns)

    def xcom_rows(self, **wanted: str | int | None) -> Iterator[XComRow]:
        """The XComs with references in them, of the dag_id, run_id, task_id or map_index that are given."""
        given = {name: value for name, value in wanted.items() if value is not None}
        tests = "".join(f" AND {name} = :{name}" for name in given)
        sql = f"SELECT dag_id, run_id, task_id, map_index, xcom_key, {self.raw()} FROM {self.xcoms}"
        for row in self.rows(
            f"{sql} WHERE {self.text()} LIKE :mark AND is_current = 1{tests}", mark="%xxh3:%", **given
        ):
            xcom = XComRow._make([*row[:-1], refs_in(row[-1])])
            # MySQL may compare without regard to case, and a permission for one DAG is none for its twin.
            if (
                xcom.refs
                and xcom.key != INPUTS_KEY
                and all(getattr(xcom, name) == value for name, value in given.items())
            ):
                yield xcom

    def has_run(self, dag_id: str, run_id: str) -> bool:
        """MySQL may compare without regard to case, and a permission for one DAG is none for its twin."""
        sql = "SELECT dag_id, run_id FROM dag_run WHERE dag_id = :dag AND run_id = :run"
        return (dag_id, run_id) in list(map(tuple, self.rows(sql, dag=dag_id, run=run_id)))

    def runs(self, dag_id: str) -> list[RunInfo]:
        """The latest first."""
        dates = "logical_date, run_after" if self.has_column("dag_run", "run_after") else "execution_date, NULL"
        partition = "partition_key" if self.has_column("dag_run", "partition_key") else "NULL"
        sql = f"SELECT run_id, run_type, {partition}, data_interval_end, {dates} FROM dag_run WHERE dag_id = :dag"
        found = []
        for run_id, run_type, partition_key, *times in self.rows(sql, dag=dag_id):
            interval_end, logical_date, run_after = (time and as_time(time) for time in times)
            due = due_time(run_type, logical_date, interval_end, run_after)
            found.append(RunInfo(due, run_id, partition_key, logical_date))
        return sorted(found, reverse=True)

    def unreadable_xcom(self) -> str | None:
        """What kind of XCom there is whose contents SQL cannot see, if any."""
        if self._is_binary("value", None):
            pickles = f"SELECT 1 FROM {self.xcoms} WHERE substr(value, 1, 1) = :first LIMIT 1"
            if list(self.rows(pickles, first=b"\x80")):
                return "pickles"
        tests = f"{self.text()} LIKE :uuid OR {self.text()} LIKE :s3"
        marks = {"uuid": '"%://%________-____-____-____-____________%', "s3": '{"__xcom_s3__":%'}
        for (fetched,) in self.rows(f"SELECT {self.raw()} FROM {self.xcoms} WHERE {tests}", **marks):
            text = as_text(fetched).rstrip('"\\')
            if text.startswith("{") or xcoms.COMMON_IO_NAME.search(text[-400:]):
                return "paths that another XCom backend left in place of their values"
        return None


def refs_in(text: str | Buffer) -> list[Ref]:
    """The references in a JSON column. Some rows hold JSON inside a JSON string, and 2.x may hold a pickle."""
    try:
        value = json.loads(as_text(text))
        value = json.loads(value) if type(value) is str else value
    except (ValueError, RecursionError):
        return []
    return [each for level in walk.levels(value, strict=False) for each in level.only(dict) if is_stored(each)]


def as_time(fetched: str | datetime) -> datetime:
    """SQLite gives text, and MySQL a time without its zone, which is UTC."""
    moment = datetime.fromisoformat(fetched) if isinstance(fetched, str) else fetched
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)


def as_text(fetched: str | Buffer) -> str:
    return fetched if isinstance(fetched, str) else bytes(fetched).decode(errors="replace")


@contextmanager
def connect(url: str | None = None, seconds: float = TIME_LIMIT) -> Iterator[Database]:
    """One read-only transaction, in which no statement runs longer than `seconds`.

    Without a URL, the database is opened as Airflow opens it: with its URL, its connect args and its schema.
    """
    parsed = _parse(url or compat.database_url())
    connect_args = {} if url else compat.database_connect_args()
    schema = None if url else compat.database_schema()
    shown, engine = redact(parsed.render_as_string(hide_password=True)), None
    try:
        engine = _engine(parsed, connect_args, seconds)
        with engine.connect() as connection, connection.begin():
            _restrict(connection, seconds)
            if schema:
                _use_schema(connection, schema)
            yield Database(connection, schema)
    except sa.exc.SQLAlchemyError as error:
        passwords = [str(each) for each in (parsed.password, connect_args.get("password")) if each]
        cause = redact(" ".join(str(getattr(error, "orig", error)).split()), passwords)
        raise StorageError(
            f"cannot read the database {shown} ({cause[:300]}). "
            f"Check --db. If it took over {seconds:g} seconds, raise --time-limit or use a replica."
        ) from None
    finally:
        if engine is not None:
            engine.dispose()


def _parse(url: str) -> sa.engine.URL:
    try:
        parsed = sa.engine.make_url(url.replace("postgres://", "postgresql://", 1))
    except (sa.exc.ArgumentError, ValueError):
        parsed = None
    if parsed is None or parsed.get_backend_name() not in ("sqlite", *_DRIVERS):
        raise ConfigError(
            "the database URL must look like postgresql://user@host/airflow, mysql://... or sqlite:////path."
        )
    return parsed


def _engine(url: sa.engine.URL, connect_args: dict[str, Any], seconds: float) -> sa.engine.Engine:
    backend = url.get_backend_name()
    if backend == "sqlite":
        if not os.path.isfile(path := url.database or ""):
            raise ConfigError(f"there is no database at {path}. Check --db, or AIRFLOW_HOME.")
        return sa.create_engine("sqlite://", creator=lambda: _open_sqlite(path, connect_args, seconds))
    try:
        return sa.create_engine(url, connect_args={"connect_timeout": max(2, min(30, int(seconds))), **connect_args})
    except ImportError as error:
        raise ConfigError(
            f"the database driver {error.name} is missing: pip install {_DRIVERS[backend]}, "
            f"or name an installed one as in {backend}+driver://"
        ) from None


def _open_sqlite(path: str, connect_args: dict[str, Any], seconds: float) -> sqlite3.Connection:
    options = {"timeout": min(30, seconds), **connect_args, "uri": True}
    connection: sqlite3.Connection = sqlite3.connect(f"file:{quote(path)}?mode=ro", **options)
    connection.text_factory = lambda data: data.decode(errors="replace")
    deadline = time.monotonic() + seconds
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
    return connection


def _use_schema(connection: sa.engine.Connection, schema: str) -> None:
    """Let a table's bare name mean the table in this schema. To MySQL, a schema is a database."""
    name = connection.dialect.identifier_preparer.quote_schema(schema)
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"SET LOCAL search_path = {name}")
    elif connection.dialect.name != "sqlite":
        connection.exec_driver_sql(f"USE {name}")


def _restrict(connection: sa.engine.Connection, seconds: float) -> None:
    milliseconds = max(1, int(seconds * 1000))
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        connection.exec_driver_sql(f"SET LOCAL statement_timeout = {milliseconds}")
    elif connection.dialect.name != "sqlite":
        limit = (
            f"max_statement_time = {seconds:f}"
            if getattr(connection.dialect, "is_mariadb", False)
            else f"max_execution_time = {milliseconds}"
        )
        connection.exec_driver_sql(f"SET SESSION {limit}")
        connection.exec_driver_sql("SET time_zone = '+00:00'")  # as Airflow does. Times come without their zone.
        connection.exec_driver_sql("START TRANSACTION READ ONLY")
