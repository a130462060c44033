"""Airflow's API server, a client for it, and a gateway in front of it."""

import base64
import http.client
import json
import signal
import threading
import urllib.request
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.rig import airflow, servers


def settings():
    """What every component must agree on about a server on a free port."""
    url = f"http://127.0.0.1:{servers.free_port()}"
    return {"AIRFLOW__API__BASE_URL": url, "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{url}/execution/"}


@contextmanager
def server(env):
    url = env["AIRFLOW__API__BASE_URL"]
    command = [servers.program("airflow"), "api-server", "--host", "127.0.0.1", "--port", url.rpartition(":")[2]]
    with servers.process(
        command,
        env=env,
        log=f"{env['AIRFLOW_HOME']}/api-server.log",
        ready=lambda: servers.answers(f"{url}/api/v2/version"),
        stop=signal.SIGTERM,
    ):
        yield url


_USERS = """
import json, sys
from airflow.providers.fab.auth_manager.cli_commands.utils import get_application_builder

with get_application_builder() as app:
    app.sm.sync_roles()
    for name, dags in json.loads(sys.argv[2]).items():
        role = app.sm.add_role(name)
        for resource in (dags, "DAG Runs", "Task Instances", "XComs", "Website", "Plugins"):
            app.sm.add_permission_to_role(role, app.sm.create_permission("can_read", resource))
        roles = [role, app.sm.find_role("Viewer")] if dags == "DAGs" else [role]
        assert app.sm.add_user(name, name, "test", f"{name}@example.com", roles, sys.argv[1])
"""


@contextmanager
def with_sign_in(env, users):
    """A server whose users may read all "DAGs", or one "DAG:name". On 2.x it is the webserver."""
    pytest.importorskip("airflow.providers.fab")
    env = (
        env
        | settings()
        | {"AIRFLOW__CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager"}
    )
    if airflow.VERSION >= (3, 0):
        airflow.command("airflow", "fab-db", "migrate", env=env)
    airflow.command("python", "-c", _USERS, servers.PASSWORD, json.dumps(users), env=env)
    with server(env) if airflow.VERSION >= (3, 0) else _webserver(env) as url:
        yield url


@contextmanager
def _webserver(env):
    url = env["AIRFLOW__API__BASE_URL"]
    command = [servers.program("gunicorn"), "--bind", url.removeprefix("http://"), "airflow.www.app:cached_app()"]
    env = env | {"AIRFLOW__API__AUTH_BACKENDS": "airflow.api.auth.backend.basic_auth"}
    with servers.process(command, env=env, ready=lambda: servers.answers(f"{url}/api/v1/version")):
        yield url


def call(url, body=None, token=None):
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)


def authorization(url, user):
    """The header with which Airflow itself lets this user in."""
    if airflow.VERSION < (3, 0):
        return "Basic " + base64.b64encode(f"{user}:{servers.PASSWORD}".encode()).decode()
    return "Bearer " + call(f"{url}/auth/token", {"username": user, "password": servers.PASSWORD})["access_token"]


class Gateway(ThreadingHTTPServer):
    """A proxy that refuses a request to any path unless `admits(headers)`. `requests` has each path with its headers.

    It passes on `authorization` in place of the caller's, if that is given, as a managed Airflow does.
    A refusal has the status `refusal`. Every answer has the headers `adds`.
    """

    def __init__(self, target, admits, *, authorization=None, refusal=401, adds=None):
        super().__init__(("127.0.0.1", 0), _Forward)
        self.target, self.admits, self.authorization = target, admits, authorization
        self.refusal, self.adds = refusal, adds or {}
        self.url, self.requests = f"http://127.0.0.1:{self.server_port}", []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Forward(BaseHTTPRequestHandler):
    def do_GET(self):
        gateway = self.server
        gateway.requests.append((self.path, self.headers))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = self._ask_airflow(body) if gateway.admits(self.headers) else (gateway.refusal, b"")
        self.send_response(status)
        for name, value in {"Content-Length": len(answer), **gateway.adds}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    do_POST = do_GET

    def _ask_airflow(self, body):
        headers = {name: self.headers[name] for name in ("Authorization", "Content-Type") if name in self.headers}
        if self.server.authorization:
            headers["Authorization"] = self.server.authorization
        with closing(http.client.HTTPConnection(self.server.target.removeprefix("http://"), timeout=60)) as connection:
            connection.request(self.command, self.path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()

    def log_message(self, *_):
        pass
