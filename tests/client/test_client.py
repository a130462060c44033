"""`refpass.Client` against a real API server with sign-in, and against the database."""

import datetime as dt
import json
import logging
import uuid
from pathlib import Path

import pandas as pd
import pytest

import refpass
from refpass.client import rest
from refpass.client.http import Server
from refpass.handoff import inputs_record
from tests.rig import airflow, api, database, servers

SHOP = Path(__file__).parent / "dags/shop.py"
LONG = 105  # the runs, mapped instances and pushed XComs of the DAG "long"
LARGEST_PAGE = 60
SECRET = "secret-4c1d"


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    home = airflow.make_home(tmp_path_factory.mktemp("client"))
    env = {"AIRFLOW_HOME": str(home), "AIRFLOW__REFPASS__BASE_URI": str(home / "data")}
    env["AIRFLOW__API__MAXIMUM_PAGE_LIMIT"] = str(LARGEST_PAGE)
    steps = [*(f"{SHOP}:shop:2026-01-0{day}" for day in (2, 1, 3)), f"{SHOP}:cleaned", f"{SHOP}:long"]
    airflow.run_file(home, *steps, env=env)
    with pytest.raises(AssertionError):
        airflow.run_file(home, f"{SHOP}:killed", env=env)
    db = f"sqlite:///{home}/airflow.db"
    if airflow.VERSION < (3, 0):  # a worker does this before it starts a task, and `dag.test()` does not
        database.execute(db, "UPDATE task_instance SET state = 'running' WHERE task_id = 'dies'")
    lengthen(db)
    with api.with_sign_in(env, {"reader": "DAGs", "outsider": "DAG:cleaned"}) as url:
        yield url, db


def lengthen(db):
    """Running so many tasks would take minutes, so the rows of one run and of one instance are copied."""
    runs, instances = [], []
    dates = ("logical_date", "execution_date", "run_after", "data_interval_start", "data_interval_end")
    for number in range(1, LONG):
        day = f"{airflow.DAY + dt.timedelta(days=number):%Y-%m-%d %H:%M:%S.%f}"
        runs.append({"id": None, "run_id": f"copy_{number}", **dict.fromkeys(dates, day)})
        instances.append({"id": uuid.uuid4().hex, "map_index": number, "region_index": number})
    database.add_copies(db, "dag_run", "dag_id = 'long'", runs)
    database.add_copies(db, "task_instance", "dag_id = 'long' AND task_id = 'each'", instances)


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
        compared = cli("show", "shop", "extract", "--compare", "--api", url)
        assert "Rows: * 2 → 3" in compared and compared == cli("show", "shop", "extract", "--compare", "--db", db)


@pytest.fixture(scope="module")
def reader(deployment):
    return api.authorization(deployment[0], "reader")


@pytest.fixture(scope="module")
def long_run(deployment):
    [(run_id,)] = database.execute(deployment[1], "SELECT DISTINCT run_id FROM task_instance WHERE dag_id = 'long'")
    return run_id


@pytest.fixture(params=[50, 100], ids=["full pages", "the server gives less than is asked"])
def source(request, deployment, reader, monkeypatch):
    monkeypatch.setattr(rest, "_PAGE", request.param)
    return rest.RestSource(Server(deployment[0], None, None, 30, {"Authorization": reader}))


@pytest.mark.skipif(airflow.VERSION == (3, 0), reason="3.0 has no largest page")
def test_the_server_of_these_tests_cuts_a_page_short(deployment, reader):
    server = Server(deployment[0], None, None, 30, {"Authorization": reader})
    assert len(server.get("/dags/long/dagRuns", limit=100)["dag_runs"]) == LARGEST_PAGE


def test_every_page_of_runs_is_read(source, long_run):
    copies = [f"copy_{number}" for number in reversed(range(1, LONG))]
    assert [run.run_id for run in source.runs("long") if run.run_id != long_run] == copies


def test_every_page_of_instances_is_read(source, long_run):
    assert [each.map_index for each in source.instances("long", long_run, "each")] == list(range(LONG))


def test_every_page_of_xcoms_is_read(source, long_run):
    keys = [key for key, _ in source.xcom_keys("long", long_run, "push") if key.startswith("key_")]
    assert sorted(keys) == [f"key_{number:03}" for number in range(LONG)]


def test_the_oldest_of_many_runs_is_found_by_its_date(deployment, reader):
    client = refpass.Client(deployment[0], headers={"Authorization": reader})
    assert client.result("long", "push", airflow.DAY, key="key_104") == 104


CREDENTIALS = {
    "token": ({"token": SECRET}, {"Authorization": f"Bearer {SECRET}"}),
    "headers": ({"headers": {"X-Api-Key": SECRET}}, {"X-Api-Key": SECRET}),
    "cookies": ({"cookies": {"session": SECRET, "zone": "eu"}}, {"Cookie": f"session={SECRET}; zone=eu"}),
    "together": (
        {"token": SECRET, "headers": {"X-Team": "data"}, "cookies": {"session": SECRET}},
        {"Authorization": f"Bearer {SECRET}", "X-Team": "data", "Cookie": f"session={SECRET}"},
    ),
}


@pytest.mark.parametrize(("given", "wanted"), CREDENTIALS.values(), ids=CREDENTIALS)
def test_a_gateway_gets_the_credentials_on_every_path(given, wanted, deployment, reader):
    def admits(headers):
        return all(headers[name] == value for name, value in wanted.items())

    with api.Gateway(deployment[0], admits, authorization=reader, adds={"Set-Cookie": "session=other"}) as gateway:
        assert refpass.Client(gateway.url, **given).result("shop", "since") == dt.date(2026, 1, 1)
    assert all(admits(headers) for _, headers in gateway.requests)


def test_a_password_passes_a_gateway_that_refuses_anonymous_requests(deployment):
    with api.Gateway(deployment[0], lambda headers: "Authorization" in headers) as gateway:
        client = refpass.Client(gateway.url, auth=("reader", servers.PASSWORD))
        assert client.result("shop", "since") == dt.date(2026, 1, 1)
    assert all("Authorization" in headers for _, headers in gateway.requests)


@pytest.mark.skipif(airflow.VERSION < (3, 0), reason="2.x has no tokens of its own")
def test_a_password_signs_in_again_when_its_token_is_refused(deployment):
    with api.Gateway(deployment[0], lambda headers: True) as gateway:
        client = refpass.Client(gateway.url, auth=("reader", servers.PASSWORD))
        client.result("shop", "since")
        refusals = iter([False])
        gateway.admits = lambda headers: next(refusals, True)
        assert client.result("shop", "since") == dt.date(2026, 1, 1)
    assert [path for path, _ in gateway.requests].count("/auth/token") == 2


def test_a_missing_permission_is_not_blamed_on_the_headers(deployment):
    client = refpass.Client(deployment[0], headers={"Authorization": api.authorization(deployment[0], "outsider")})
    with pytest.raises(refpass.ConfigError, match="no permission"):
        client.result("shop", "extract")


def test_airflow_refuses_a_wrong_cookie(deployment):
    with pytest.raises(refpass.ConfigError, match="does not accept the cookies"):
        refpass.Client(deployment[0], cookies={"session": SECRET}).result("shop", "extract")


def test_no_credential_is_logged(deployment, caplog, monkeypatch):
    for name in ("httpx", "httpcore"):  # Airflow takes pytest's handler off the root logger
        monkeypatch.setattr(logging.getLogger(name), "handlers", [caplog.handler])
        caplog.set_level(logging.DEBUG, name)
    with api.Gateway(deployment[0], lambda headers: True, adds={"Set-Cookie": f"session={SECRET}"}) as gateway:
        given = {"auth": ("reader", servers.PASSWORD), "headers": {"X-Api-Key": SECRET}, "cookies": {"session": SECRET}}
        refpass.Client(gateway.url, **given).result("shop", "since")
    assert "HTTP Request" in caplog.text and "receive_response_headers" in caplog.text
    sent = {headers["Authorization"].split()[1] for _, headers in gateway.requests}
    assert not [secret for secret in (SECRET, servers.PASSWORD, *sent) if secret in caplog.text]


def test_the_record_stays_within_2_kb(tmp_path):
    ref = refpass.save([1], tmp_path)
    fan_in = {"task": "each", "key": "return_value", "all": True}
    assert inputs_record.value_to_embed([ref] * 1000, only_references=False) is None
    many = {"list": [{"task": f"extract_table_{n}", "key": "return_value", "value": ref} for n in range(200)]}
    record = inputs_record.pack(inputs_record.Inputs({"fan_in": fan_in, "many": many}))
    assert len(json.dumps(record)) <= 2048
    arguments = inputs_record.unpack(record).arguments
    assert (arguments["fan_in"], len(arguments["many"]["list"])) == (fan_in, 200)
