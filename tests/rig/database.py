"""Airflow's own tables on a database server."""

import uuid

import sqlalchemy as sa

from tests.rig import airflow

_COPIED = ("xcom", "xcom_v1", "xcom_v2", "task_instance")


def _engine(url):
    return sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.pool.NullPool)


def execute(url, *statements, **values):
    """The rows of the last statement."""
    with _engine(url).connect() as connection:
        for statement in statements:
            result = connection.execute(sa.text(statement), values)
        return list(map(tuple, result)) if result.returns_rows else None


def create(server):
    """The URL of a new, empty database."""
    name = f"airflow_{uuid.uuid4().hex[:8]}"
    execute(server + ("postgres" if server.startswith("postgres") else "mysql"), f"CREATE DATABASE {name}")
    return server + name


def migrated(server, home):
    """The settings that put Airflow on a new database."""
    env = {"AIRFLOW_HOME": str(home), "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": create(server)}
    airflow.command("airflow", "db", "migrate", env=env)
    return env


def copy_of_xcoms(source, server):
    """Airflow does not run on MariaDB, so its models make the XCom tables, and the rows of a real run are copied."""
    from airflow import models

    models.import_all_models()
    url = create(server)
    with _engine(source).connect() as old, _engine(url).connect() as new:
        for table in filter(lambda table: table.name in _COPIED, models.Base.metadata.tables.values()):
            new.execute(sa.schema.CreateTable(table, include_foreign_key_constraints=[]))
            for row in old.execute(table.select()):
                new.execute(table.insert().values(dict(zip(table.columns, row, strict=True))))
    return url
