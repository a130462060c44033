"""What these tests need of a deployment. The cluster provides the same, so that it can run them too."""

import json
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from tests.rig.buckets import s3_bucket
from tests.rig.proxy import Proxy

DAGS, PLUGINS = Path(__file__).parent / "dags", Path(__file__).parent / "plugins"
STYLES = ("decorated", "enabled")


class Lake:
    """A bucket that Airflow reaches through a connection and a proxy, which notes who asks for what."""

    def __init__(self, bucket, proxy):
        self.bucket, self.proxy = bucket, proxy
        self.settings = {"AIRFLOW__REFPASS__BASE_URI": f"{bucket.uri}/base", "AIRFLOW__REFPASS__CONN_ID": "lake"}

    def attach(self, deployment):
        self.proxy.identify = deployment.client_at
        behind_proxy = replace(self.bucket, options=self.bucket.options | {"endpoint_url": self.proxy.url})
        deployment.add_connection("lake", behind_proxy.connection())

    def requests(self, *, service=None, pid=None):
        """The method, the path and the bytes of the answer, for each request of a service or of one process."""
        by_client = dict(self.proxy.by_client)
        assert None not in by_client, f"no service made these requests: {by_client[None]}"
        clients = [client for client in by_client if client.service == service or client.pid == pid]
        return [request for client in clients for request in by_client[client]]


@contextmanager
def lake_on(endpoint):
    with Proxy(endpoint) as proxy:
        yield Lake(s3_bucket(endpoint), proxy)


def note_settings(folder):
    (folder / "notes").mkdir()
    return {"NOTES_FOLDER": str(folder / "notes")}


def note_of(run):
    """What the run's reader found. A callback may still be at work when its run has ended."""
    file = run.deployment.folder / "notes" / f"{run.dag_id}.json"
    try:
        run.deployment.wait_for(file.exists, f"the reader of {run}", 30)
    except TimeoutError:  # Airflow puts a callback that comes while its file is being parsed off until the next parse
        run.deployment.parse_again(run.dag_id)
        run.deployment.wait_for(file.exists, f"the reader of {run}", 120)
    note = json.loads(file.read_text())
    assert "error" not in note, note["error"]
    return note


def runs_of(*cases):
    """Gives a test `run`: the finished run of each case's DAG, with either kind of producer."""
    return pytest.mark.parametrize("run", [f"{case}_{style}" for case in cases for style in STYLES], indirect=True)


@pytest.fixture(scope="package")
def started(request, deployment):
    """The runs of all the chosen tests. They start together, so that nobody waits for an idle scheduler."""
    tests = [test for test in request.session.items if request.node in test.listchain()]
    dag_ids = [test.callspec.params["run"] for test in tests if "run" in test.fixturenames]
    return {dag_id: deployment.trigger(dag_id) for dag_id in dict.fromkeys(dag_ids)}


@pytest.fixture
def run(request, started):
    return started[request.param].wait()
