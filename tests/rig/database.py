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


def add_copies(url, table, where, changes):
    """Copy a real run's row, once for each dict of changes. A column that this Airflow lacks is skipped."""
    with _engine(url).connect() as connection:
        row = connection.execute(sa.text(f"SELECT * FROM {table} WHERE {where}")).mappings().first()
        copies = [{name: change.get(name, value) for name, value in row.items()} for change in changes]
        connection.execute(sa.table(table, *map(sa.column, row.keys())).insert(), copies)


def move_to_schema(url, schema):
    """Move the tables of `copy_of_xcoms`. To MariaDB, a schema is another database."""
    engine = _engine(url)
    name = engine.dialect.identifier_preparer.quote_schema(schema)
    move = "SET SCHEMA {name}" if engine.dialect.name == "postgresql" else "RENAME TO {name}.{table}"
    tables = sa.inspect(engine).get_table_names()
    execute(url, f"CREATE SCHEMA {name}", *(f"ALTER TABLE {t} {move.format(name=name, table=t)}" for t in tables))
