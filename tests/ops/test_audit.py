import uuid
from importlib import import_module
from pathlib import Path

import pytest

import refpass
from refpass.airflow.metadata_db import connect
from tests.rig import airflow, database, servers

VERDICTS = {"large": "restructure", "references": "fine", "medium": "tidy up", "small": "fine"}


@pytest.fixture(scope="module")
def sqlite(tmp_path_factory):
    home = airflow.make_home(tmp_path_factory.mktemp("audit") / "home")
    airflow.run_file(home, Path(__file__).parent / "dags/sizes.py")["sizes"].assert_green()
    return f"sqlite:///{home}/airflow.db"


@pytest.fixture(scope="module", params=["sqlite", "postgres_server", "mariadb_server"])
def url(request, sqlite):
    found = request.getfixturevalue(request.param)
    return found if found == sqlite else database.copy_of_xcoms(sqlite, found)


def test_each_task_gets_its_size_and_verdict(url, cli):
    report = cli("audit", "--db", url, "--json")
    for table in ("tasks", "largest"):
        assert [(row["task_id"], row["verdict"]) for row in report[table]] == list(VERDICTS.items())
    assert report["largest"][0]["bytes"] == pytest.approx(190_000, rel=0.06)
    assert (report["xcoms"], report["bytes"]) == (4, sum(row["bytes"] for row in report["largest"]))
    assert [step["task_id"] for step in report["next_steps"]] == ["large", "medium"]


def test_it_shows_no_value_and_ends_with_what_to_do(url, cli):
    printed = cli("audit", "--db", url, "--limit", 1)
    assert "private" not in printed and "medium" not in printed
    assert "sizes.large: Add @refpass.output" in printed
    assert printed.endswith("Raise --limit to see them.\n")


def test_references_are_found(url):
    with connect(url) as db:
        assert [(xcom.task_id, len(xcom.refs)) for xcom in db.xcom_rows(dag_id="sizes")] == [("references", 60)]
        assert not list(db.xcom_rows(dag_id="SIZES"))


def test_the_transaction_is_read_only(url):
    with pytest.raises(refpass.StorageError, match=r"(?i)read.?only"), connect(url) as db:
        db._connection.exec_driver_sql("DELETE FROM task_instance")


def test_a_query_ends_at_the_time_limit(url):
    endless = "SELECT count(*) FROM " + ", ".join(f"task_instance t{n}" for n in range(24))
    with pytest.raises(refpass.StorageError, match="--time-limit"), connect(url, seconds=1) as db:
        list(db.rows(endless))


def test_it_audits_airflows_own_database_by_default(home):
    printed = airflow.command("refpass", "audit", env={"AIRFLOW_HOME": home}).stdout
    assert printed.startswith("0 XComs") and "Nothing to do" in printed


@pytest.fixture
def configure(setenv):
    """Sets `[database] sql_alchemy_NAME`. Airflow is loaded first, or it would keep this database for later tests."""
    import_module("airflow")
    return lambda **values: setenv({f"AIRFLOW__DATABASE__SQL_ALCHEMY_{name.upper()}": values[name] for name in values})


@pytest.fixture(scope="module", params=["postgres_server", "mariadb_server"])
def in_a_schema(request, sqlite):
    """The settings of an Airflow with a schema whose name needs quotes. The default schema has an empty XCom table."""
    url, schema = database.copy_of_xcoms(sqlite, request.getfixturevalue(request.param)), f"Air-{uuid.uuid4().hex}"
    database.move_to_schema(url, schema)
    database.execute(url, "CREATE TABLE xcom (other integer)")
    return {"conn": url, "schema": schema}


def test_airflows_schema_is_used(in_a_schema, configure, cli):
    configure(**in_a_schema)
    assert cli("audit", "--json")["xcoms"] == 4


def test_a_given_url_takes_none_of_airflows_settings(sqlite, configure, cli):
    configure(schema="other", connect_args="no.such")
    assert cli("audit", "--db", sqlite, "--json")["xcoms"] == 4


def test_a_given_url_can_name_its_schema(sqlite, postgres_server, cli):
    database.move_to_schema(url := database.copy_of_xcoms(sqlite, postgres_server), "airflow")
    assert cli("audit", "--db", f"{url}?options=-csearch_path=airflow", "--json")["xcoms"] == 4


def test_a_schema_without_airflows_tables_is_named(postgres_server, configure, cli):
    configure(conn=database.create(postgres_server), schema="typo")
    assert "'typo' has no XCom table. Check [database] sql_alchemy_schema" in cli("audit", code=2)


def test_airflows_connect_args_are_used(sqlite, postgres_server, configure, cli, tmp_path, monkeypatch):
    database.move_to_schema(url := database.copy_of_xcoms(sqlite, postgres_server), "elsewhere")
    (tmp_path / "driver_settings.py").write_text("args = {'options': '-csearch_path=elsewhere', 'connect_timeout': 5}")
    monkeypatch.syspath_prepend(tmp_path)
    configure(conn=url, connect_args="driver_settings.args")
    assert cli("audit", "--json")["xcoms"] == 4


def test_connect_args_from_airflows_config_folder_reach_sqlite(home):
    (home / "config").mkdir()
    (home / "config/airflow_local_settings.py").write_text("args = {'timeout': 7}")
    env = {"AIRFLOW_HOME": home, "AIRFLOW__DATABASE__SQL_ALCHEMY_CONNECT_ARGS": "airflow_local_settings.args"}
    code = "from refpass.airflow.metadata_db import connect\n"
    code += "with connect() as db: print(*db.rows('PRAGMA busy_timeout'))"
    assert airflow.command("python", "-c", code, env=env).stdout.endswith("(7000,)\n")


def test_a_database_that_is_down_is_named_without_its_password(cli):
    url = f"postgresql+psycopg2://reader:{servers.PASSWORD}@127.0.0.1:{servers.free_port()}/airflow"
    printed = cli("audit", "--db", url, code=1)
    assert "cannot read the database" in printed and servers.PASSWORD not in printed


@pytest.mark.parametrize(
    ("url", "reason"),
    [("nonsense", "must look like"), ("sqlite:///{}/none.db", "no database at"), ("sqlite:///{}/empty.db", "no XCom")],
)
def test_a_wrong_url_is_a_mistake_and_creates_nothing(url, reason, cli, tmp_path):
    (tmp_path / "empty.db").touch()
    assert reason in cli("audit", "--db", url.format(tmp_path), code=2)
    assert [path.name for path in tmp_path.iterdir()] == ["empty.db"]
