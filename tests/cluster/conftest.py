"""Celery, PostgreSQL and MinIO on 127.0.0.1. The workers have their own homes, and no way to the database."""

from contextlib import ExitStack
from pathlib import Path

import pytest
from cryptography.fernet import Fernet

from tests.rig import database, servers
from tests.rig.deployment import Deployment
from tests.scheduler import fixtures
from tests.scheduler.fixtures import run, started  # noqa: F401

DAGS = [servers.ROOT / "examples/dags", Path(__file__).parent / "dags", fixtures.DAGS]


@pytest.fixture(scope="package")
def lake(request):
    if not request.config.getoption("--cluster"):
        pytest.skip("run `make cluster-test`")
    with servers.minio() as minio, fixtures.lake_on(minio) as made:
        yield made


@pytest.fixture(scope="package")
def deployment(lake, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with ExitStack() as stack:
        postgres, redis = stack.enter_context(servers.postgres()), stack.enter_context(servers.redis())
        env = {
            "AIRFLOW__CORE__EXECUTOR": "CeleryExecutor",
            "AIRFLOW__CORE__FERNET_KEY": Fernet.generate_key().decode(),
            "AIRFLOW__CORE__XCOM_BACKEND": "refpass.XComBackend",
            "AIRFLOW__CELERY__BROKER_URL": redis,
            "AIRFLOW__CELERY__RESULT_BACKEND": redis,
            "AIRFLOW__CELERY__OPERATION_TIMEOUT": "60",
            **lake.settings,
            **fixtures.note_settings(folder),
            **database.migrated(postgres, folder / "home"),
        }
        cluster = stack.enter_context(Deployment(folder, DAGS, [fixtures.PLUGINS], env))
        for name in ("first", "second"):
            start_worker(cluster, name)
        cluster.start_services()
        lake.attach(cluster)
        yield cluster


def start_worker(cluster, name):
    env = cluster.env | {"AIRFLOW_HOME": str(cluster.folder / name)}
    del env["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"]
    options = ["--celery-hostname", name, "--queues", f"default,{name}", "--concurrency", 2]
    options += ["--skip-serve-logs", "--without-mingle", "--without-gossip"]
    cluster.start(name, "celery", "worker", *options, env=env)
