"""Airflow's API server, and a client for it."""

import json
import signal
import urllib.request
from contextlib import contextmanager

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
