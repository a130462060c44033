"""A whole deployment on 127.0.0.1. The workers have their own homes, and no way to the database."""

import shutil
import signal
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
from cryptography.fernet import Fernet

from tests.rig import airflow, api, database, servers
from tests.rig.buckets import Bucket, s3_bucket

WORKERS = ("first", "second")


@dataclass
class Cluster:
    folder: Path
    bucket: Bucket
    env: dict
    token: str
    services: dict

    def sql(self, statement):
        return database.execute(self.env["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"], statement)

    def trigger(self, dag_id, run_id="test: a+b", date=None, **conf):
        url = f"{self.env['AIRFLOW__API__BASE_URL']}/api/v2/dags/{dag_id}/dagRuns"
        api.call(url, {"dag_run_id": run_id, "logical_date": date, "conf": conf}, self.token)
        return dag_id, run_id

    def wait(self, dag_id, run_id="%"):
        """The run's state, and its results by task."""
        where = f"WHERE dag_id = '{dag_id}' AND run_id LIKE '{run_id}'"
        ended = f"SELECT state FROM dag_run {where} AND state IN ('success', 'failed')"

        def final_state():
            self.assert_running()
            return self.sql(ended)

        (state,), *_ = servers.wait_for(final_state, 1200, f"the end of {dag_id}", every=2)
        return state, dict(self.sql(f"SELECT task_id, value FROM xcom {where} AND key = 'return_value'"))

    def assert_running(self):
        for name, process in self.services.items():
            assert process.poll() is None, f"{name} ended:\n{self.logs(f'{name}.log')[-3000:]}"

    def logs(self, pattern="**/*.log"):
        return "".join(path.read_text(errors="replace") for path in self.folder.glob(pattern))


@pytest.fixture(scope="session")
def cluster(request, tmp_path_factory):
    if not request.config.getoption("--cluster"):
        pytest.skip("run `make cluster-test`")
    folder = tmp_path_factory.mktemp("cluster")
    for source in (servers.ROOT / "examples/dags", Path(__file__).parent / "dags"):
        shutil.copytree(source, folder / "dags", dirs_exist_ok=True)
    with ExitStack() as stack:
        postgres, redis, minio = (stack.enter_context(s()) for s in (servers.postgres, servers.redis, servers.minio))
        bucket = s3_bucket(minio)
        shared = api.settings() | {
            "AIRFLOW__CORE__EXECUTOR": "CeleryExecutor",
            "AIRFLOW__CORE__DAGS_FOLDER": str(folder / "dags"),
            "AIRFLOW__CORE__PLUGINS_FOLDER": str(Path(__file__).parent / "plugins"),
            "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
            "AIRFLOW__CORE__FERNET_KEY": Fernet.generate_key().decode(),
            "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "true",
            "AIRFLOW__CORE__XCOM_BACKEND": "refpass.XComBackend",
            "AIRFLOW__CELERY__BROKER_URL": redis,
            "AIRFLOW__CELERY__RESULT_BACKEND": redis,
            "AIRFLOW__CELERY__OPERATION_TIMEOUT": "60",
            "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
            "AIRFLOW__SCHEDULER__ALLOWED_RUN_ID_PATTERN": ".+",
            "AIRFLOW__REFPASS__BASE_URI": f"{bucket.uri}/base",
            "AIRFLOW__REFPASS__CONN_ID": "lake",
        }
        env = shared | database.migrated(postgres, folder / "control")
        airflow.command("airflow", "connections", "add", "lake", "--conn-json", bucket.connection(), env=env)
        url = stack.enter_context(api.server(env))
        services = {}

        def start(name, *arguments, env):
            command = [servers.program("airflow"), *arguments]
            (home := Path(env["AIRFLOW_HOME"])).mkdir(exist_ok=True)
            services[name] = stack.enter_context(
                servers.process(command, env=env, log=folder / f"{name}.log", stop=signal.SIGTERM, cwd=home)
            )

        start("dag-processor", "dag-processor", env=env)
        start("scheduler", "scheduler", "--skip-serve-logs", env=env)
        start("triggerer", "triggerer", "--skip-serve-logs", env=env)
        for name in WORKERS:
            options = ["--celery-hostname", name, "--queues", f"default,{name}", "--concurrency", 2]
            options += ["--skip-serve-logs", "--without-mingle", "--without-gossip"]
            start(name, "celery", "worker", *options, env=shared | {"AIRFLOW_HOME": str(folder / name)})
        made = Cluster(folder, bucket, env, api.call(f"{url}/auth/token")["access_token"], services)
        parsed = "SELECT count(DISTINCT fileloc) FROM dag JOIN serialized_dag USING (dag_id)"
        files = len(list(folder.glob("dags/*.py")))
        errors = "SELECT stacktrace FROM import_error"
        servers.wait_for(lambda: made.sql(parsed) == [(files,)] or made.sql(errors), 300, "parsing", every=2)
        assert not made.sql(errors)
        yield made
