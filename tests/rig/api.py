"""Airflow's API server, and a client for it."""

import json
import signal
import urllib.request
from contextlib import contextmanager

from tests.rig import servers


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


def call(url, body=None, token=None):
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)
