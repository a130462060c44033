"""`refpass.Client` against a real API server with sign-in, and against the database."""

import datetime as dt
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pandas as pd
import pytest

import refpass
from refpass.client import rest
from refpass.handoff import inputs_record
from tests.rig import airflow, api, database, servers

SHOP = Path(__file__).parent / "dags/shop.py"


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    home = airflow.make_home(tmp_path_factory.mktemp("client"))
    env = {"AIRFLOW_HOME": str(home), "AIRFLOW__REFPASS__BASE_URI": str(home / "data")}
    steps = [*(f"{SHOP}:shop:2026-01-0{day}" for day in (2, 1, 3)), f"{SHOP}:cleaned"]
    airflow.run_file(home, *steps, env=env)
    with pytest.raises(AssertionError):
        airflow.run_file(home, f"{SHOP}:killed", env=env)
    db = f"sqlite:///{home}/airflow.db"
    if airflow.VERSION < (3, 0):  # a worker does this before it starts a task, and `dag.test()` does not
        database.execute(db, "UPDATE task_instance SET state = 'running' WHERE task_id = 'dies'")
    with api.with_sign_in(env, {"reader": "DAGs", "outsider": "DAG:cleaned"}) as url:
        yield url, db


@pytest.fixture(params=["api", "database"])
def client(request, deployment, monkeypatch):
    monkeypatch.setattr(rest, "_PAGE", 2)
    url, db = deployment
    return (
        refpass.Client(db=db)
        if request.param == "database"
        else refpass.Client(f"{url}/", auth=("reader", servers.PASSWORD))
    )


def test_results(client):
    assert client.result("shop", "extract").day.tolist() == ["2026-01-03"] * 3
    assert client.result("shop", "clean") == [2, "2026-01-01", None]
    first = client.history("shop", "extract")[0]["run_id"]
    assert client.result("shop", "extract", first, as_type=list[dict], columns=["day"]) == [{"day": "2026-01-01"}]
    assert client.result("shop", "since") == dt.date(2026, 1, 1)
    assert [list(frame) for frame in client.result("shop", "pair")] == [["a"], ["b"]]
    assert client.result("shop", "score", as_type=pd.DataFrame, filters=[("n", ">", 0)]).n.tolist() == [1, 2]
    assert client.result("shop", "score", map_index=0) == [{"n": 1}]


@pytest.mark.parametrize("date", ["2026-01-02", dt.date(2026, 1, 2), dt.datetime(2026, 1, 2, tzinfo=dt.timezone.utc)])
def test_a_run_can_be_named_by_its_logical_date(date, client):
    assert client.result("shop", "extract", date).day.tolist() == ["2026-01-02"] * 2


@pytest.mark.skipif(airflow.VERSION < (3, 2), reason="partitions are new in 3.2")
def test_a_partition_key_names_the_latest_result_of_that_partition(client, deployment):
    database.execute(deployment[1], "UPDATE dag_run SET partition_key = 'eu' WHERE logical_date < '2026-01-03'")
    assert client.result("shop", "extract", "eu").day.tolist() == ["2026-01-02"] * 2


def test_history_is_in_order_and_outlives_the_data(client):
    records = client.history("shop", "extract")
    assert [(each["time"].day, each["rows"]) for each in records] == [(1, 1), (2, 2), (3, 3)]
    assert records[0]["schema"][1] == ["cents", "int64"] and records[0]["bytes"] > 0
    assert client.history("cleaned", "extract")[0]["rows"] == 1


def test_the_inputs_of_a_failed_or_killed_task_and_its_replay(client):
    given = client.inputs("shop", "clean")
    assert given.pop("orders").cents.tolist() == [0, 1, 2]
    assert given == {"settings": {"since": dt.date(2026, 1, 1)}, "before": dt.date(2026, 1, 1)}
    assert client.inputs("killed", "dies") == {"rows": [{"n": 1}]}
    assert [client.inputs("shop", "score", map_index=n)["batch"]["n"] for n in (0, 1)] == [1, 2]

    @refpass.task("/never/written.json")
    def clean(orders: list[dict], settings, password, before=None):
        return orders[-1], password

    assert client.replay(clean, "shop", "clean", password="x") == ({"day": "2026-01-03", "cents": 2}, "x")
    with pytest.raises(refpass.ConfigError, match="'password'"):
        client.replay(clean, "shop", "clean")
    assert client.replay(lambda scores: len(scores), "shop", "gather") == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("shpo", "extract"), "no DAG 'shpo'. The nearest are 'shop'"),
        (("shop", "exrtact"), "no task 'exrtact'. The nearest are 'extract'"),
        (("shop", "extract", "manual__2026"), "no run with .* 'manual__2026'. The nearest are 'manual__2026-01-0"),
        (("cleaned", "extract"), r"cleanup\(\) or prune may have deleted it"),
        (("killed", "dies"), "has not succeeded in any run"),
    ],
)
def test_each_mistake_has_its_own_error(arguments, message, client):
    with pytest.raises(refpass.RefpassError, match=message):
        client.result(*arguments)


def test_a_wrong_token_and_a_missing_permission(deployment):
    wrong = refpass.Client(deployment[0], token="secret-token")
    with pytest.raises(refpass.ConfigError, match="does not accept the token") as refusal:
        wrong.result("shop", "extract")
    assert "secret-token" not in f"{refusal.value!r} {wrong!r}"
    with pytest.raises(refpass.ConfigError, match="user and password"):
        refpass.Client(deployment[0], auth=("reader", "wrong")).result("shop", "extract")
    with pytest.raises(refpass.ConfigError, match="no permission"):
        refpass.Client(deployment[0], auth=("outsider", servers.PASSWORD)).result("shop", "extract")


def test_the_commands_and_no_import_of_airflow(deployment, cli, monkeypatch):
    url, db = deployment
    shown = cli("show", "shop", "clean", "--inputs", "--db", db)
    assert "Argument 'orders'" in shown and "2026-01-03" in shown and "hunter2" not in shown
    assert (
        cli("show", "shop", "extract", "2026-01-02", "--db", db, "--json")["values"][0]["reference"]["row_count"] == 2
    )
    code = (
        f"import refpass, sys; refpass.Client({url!r}, auth=('reader', {servers.PASSWORD!r})).inputs('shop', 'clean');"
        "print('airflow' in sys.modules)"
    )
    assert airflow.command("python", "-c", code).stdout.strip() == "False"
    if airflow.VERSION >= (3, 0):  # 2.x has no tokens of its own
        token = api.call(f"{url}/auth/token", {"username": "reader", "password": servers.PASSWORD})["access_token"]
        monkeypatch.setenv("REFPASS_API_TOKEN", token)
        assert [each["rows"] for each in cli("ls", "cleaned", "--api", url, "--json")["values"]] == [1]
        assert cli("show", "shop", "extract", "--api", url, "--json")["values"][0]["reference"]["row_count"] == 3
        assert cli("show", "shop", "clean", "--api", url, "--inputs") == shown


def test_a_redirect_gets_no_token_and_a_stalled_server_times_out(monkeypatch):
    asked = []

    class Redirecting(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(302)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Redirecting) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(refpass.ConfigError, match="redirects"):
            refpass.Client(f"http://127.0.0.1:{server.server_port}", token="a").history("a", "b")
    assert asked == ["/api/v2/version"]
    monkeypatch.setattr("refpass.client._TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(refpass.StorageError, match="cannot reach"):
        refpass.Client(f"http://127.0.0.1:{silent.getsockname()[1]}").history("a", "b")


def test_the_record_stays_within_2_kb(tmp_path):
    ref = refpass.save([1], tmp_path)
    fan_in = {"task": "each", "key": "return_value", "all": True}
    assert inputs_record.value_to_embed([ref] * 1000, only_references=False) is None
    many = {"list": [{"task": f"extract_table_{n}", "key": "return_value", "value": ref} for n in range(200)]}
    record = inputs_record.pack({"fan_in": fan_in, "many": many})
    assert len(json.dumps(record)) <= 2048
    assert (inputs_record.unpack(record)["fan_in"], len(inputs_record.unpack(record)["many"]["list"])) == (fan_in, 200)
