"""A running Airflow on 127.0.0.1, for what `dag.test()` hides: other processes, clearing and overlapping runs.

with deployment.local(folder, dags=[my_dags]) as deployed:
    run = deployed.trigger("orders", date="2026-01-31").wait()
    run.clear("load").wait().assert_green()
"""

import glob
import json
import shutil
import threading
import uuid
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from urllib.parse import quote

import httpx
import psutil

from tests.rig import airflow, database, servers

IS_2 = airflow.VERSION < (3, 0)
SETTINGS = airflow.SETTINGS | {
    "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
    "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
    "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "true",
    "AIRFLOW__SCHEDULER__ALLOWED_RUN_ID_PATTERN": ".+",
    # The scheduler looks for work often, and each file is parsed once.
    "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.3",
    f"AIRFLOW__{'SCHEDULER' if IS_2 else 'DAG_PROCESSOR'}__MIN_FILE_PROCESS_INTERVAL": "3600",
    # A busy machine must not fail a task.
    "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "300",
    "AIRFLOW__CORE__TASK_SUCCESS_OVERTIME": "300",
    f"AIRFLOW__{'CORE' if IS_2 else 'DAG_PROCESSOR'}__DAG_FILE_PROCESSOR_TIMEOUT": "300",
    "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "60",
}
_SETTINGS_OF_2 = {
    # Airflow's switch for its own tests. Without it SQLite gets one task at a time, and runs could not overlap.
    "_AIRFLOW__SKIP_DATABASE_EXECUTOR_COMPATIBILITY_CHECK": "1",
    "AIRFLOW__API__AUTH_BACKENDS": "airflow.api.auth.backend.default",
    "AIRFLOW__API__ENABLE_XCOM_DESERIALIZE_SUPPORT": "true",
    "AIRFLOW__WEBSERVER__SECRET_KEY": "a secret for the tests",
    "AIRFLOW__WEBSERVER__WORKER_REFRESH_INTERVAL": "0",
}
ENDED = ("success", "failed")


class Deployment:
    """The services are "scheduler", "triggerer", "web" and, on 3.x, "task-api" and "dag-processor".

    On 2.x the scheduler starts the DAG processor itself. Everything is kept in `folder`, also each service's log.
    """

    def __init__(self, folder, dags, plugins=(), env=None):
        self.folder, self.services, self._stack = folder, {}, ExitStack()
        self._commands = {}
        for kind, sources in (("dags", dags), ("plugins", plugins)):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            for source in sources:
                shutil.copytree(source, folder / kind, dirs_exist_ok=True)
        self.home = folder / "home"
        self._ports = {"web": servers.free_port()} | ({} if IS_2 else {"task-api": servers.free_port()})
        self.url = f"http://127.0.0.1:{self._ports['web']}"
        self.env = SETTINGS | (_SETTINGS_OF_2 if IS_2 else {})
        if not IS_2:
            self.env["AIRFLOW__CORE__EXECUTION_API_SERVER_URL"] = (
                f"http://127.0.0.1:{self._ports['task-api']}/execution/"
            )
        self.env |= {
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW_HOME": str(self.home),
            "AIRFLOW__CORE__DAGS_FOLDER": str(folder / "dags"),
            "AIRFLOW__CORE__PLUGINS_FOLDER": str(folder / "plugins"),
            **(env or {}),
        }
        self.web = self._stack.enter_context(httpx.Client(base_url=self.url, timeout=120, trust_env=False))
        self._one_call_at_a_time = threading.Lock()  # on SQLite, two calls that write can deadlock the web server

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self, name, *arguments, env=None):
        """Runs `airflow ARGUMENTS` until the deployment ends."""
        env = env or self.env
        home = Path(env["AIRFLOW_HOME"])
        home.mkdir(exist_ok=True)
        (home / "airflow.cfg").touch()  # or services that start together would each write one
        command = [servers.program("airflow"), *arguments]
        process = servers.process(command, env=env, log=self.folder / f"{name}.log", cwd=home)
        self.services[name] = self._stack.enter_context(process)
        self._stack.callback(self._kill, name)

    def run_command(self, name, *arguments):
        """Runs `airflow ARGUMENTS` to its end. `client_at` calls its processes `name`."""
        log = self.folder / f"{name}.log"
        with servers.process([servers.program("airflow"), *arguments], env=self.env, log=log, cwd=self.home) as process:
            self._commands[name] = process
            assert process.wait() == 0, log.read_text()

    def _kill(self, name):
        """Tasks leave their service's process group, so they would survive its end."""
        for process in self._processes(name):
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def _processes(self, name):
        started = (self.services | self._commands)[name]
        if started.poll() is not None:
            return []
        main = psutil.Process(started.pid)
        return [main, *main.children(recursive=True)]

    def start_services(self):
        """Returns when the web server answers and every DAG file is parsed."""
        if IS_2:
            self.home.mkdir(exist_ok=True)
            (self.home / "webserver_config.py").write_text('AUTH_ROLE_PUBLIC = "Admin"\n')
            options = ["--hostname", "127.0.0.1", "--port", self._ports["web"], "--workers", 1]
            # gunicorn keeps a socket in the user's home, which another server may have too.
            self.start("web", "webserver", *options, env=self.env | {"HOME": str(self.home)})
        else:
            # As one process they deadlock on SQLite: a REST call blocks the loop that a task's call needs to commit.
            for name, apps in (("web", "core"), ("task-api", "execution")):
                options = ["--apps", apps, "--host", "127.0.0.1", "--port", self._ports[name], "--workers", 1]
                self.start(name, "api-server", *options)
            self.start("dag-processor", "dag-processor")
        self.start("scheduler", "scheduler", "--skip-serve-logs")
        self.start("triggerer", "triggerer", "--skip-serve-logs")
        self.wait_for(lambda: all(map(servers.listens, self._ports.values())), "the start of the web servers")
        if not IS_2:
            self.web.headers["Authorization"] = f"Bearer {self.web.get('/auth/token').json()['access_token']}"
        self.wait_for(self._is_parsed, "parsing")

    def _is_parsed(self):
        errors = self.sql("SELECT stacktrace FROM import_error")
        assert not errors, errors[0][0]
        parsed = self.sql("SELECT DISTINCT dag.fileloc FROM dag JOIN serialized_dag USING (dag_id)")
        return len(parsed) == len(list(self.folder.glob("dags/*.py")))

    def wait_for(self, condition, what="the condition", seconds=400):
        """Returns what `condition` gives once that is true. Fails at once if a service has ended."""

        def checked():
            for name, process in self.services.items():
                assert process.poll() is None, f"{name} ended:\n{self.logs(f'{name}.log')[-3000:]}"
            return condition()

        return servers.wait_for(checked, seconds, what, every=0.3)

    def sql(self, statement, **values):
        """The rows of a statement. It names its values as `:name`."""
        return database.execute(self.env["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"], statement, **values)

    def rest(self, method, path, body=None, **query):
        """A call of the REST API. `path` is what follows /api/v1 or /api/v2."""

        def answer():
            with self._one_call_at_a_time:
                response = self.web.request(method, f"/api/v{1 if IS_2 else 2}{path}", json=body, params=query)
            # When SQLite is busy, Airflow undoes a new backfill so that it can be asked for again.
            return None if response.status_code == 503 and "Database is locked" in response.text else response

        response = servers.wait_for(answer, what=f"{method} {path}")
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def add_connection(self, conn_id, as_json):
        fields = json.loads(as_json)
        self.rest("POST", "/connections", fields | {"connection_id": conn_id, "extra": json.dumps(fields["extra"])})

    def parse_again(self, dag_id):
        """Asks the DAG processor for that, as the button in the UI does."""
        self.rest("PUT", f"/parseDagFile/{self.rest('GET', f'/dags/{dag_id}')['file_token']}")

    def set_paused(self, dag_id, paused):
        self.rest("PATCH", f"/dags/{dag_id}", {"is_paused": paused})

    def trigger(self, dag_id, run_id=None, date=None, conf=None, **fields):
        """Starts a run. `date` is its logical date; without one, 3.x has none and 2.x takes the present.

        `fields` go to the REST API as they are, such as `partition_key`.
        """
        body = {"dag_run_id": run_id or f"test_{uuid.uuid4().hex[:8]}", "conf": conf or {}, **fields}
        if date or not IS_2:
            body["logical_date"] = date and _in_utc(date)
        return Run(self, dag_id, self.rest("POST", f"/dags/{dag_id}/dagRuns", body)["dag_run_id"])

    def runs(self, dag_id, at_least=0):
        """A DAG's runs, oldest first. It waits for those that a schedule, an asset or a backfill will make."""
        statement = "SELECT run_id FROM dag_run WHERE dag_id = :dag ORDER BY id"
        self.wait_for(lambda: len(self.sql(statement, dag=dag_id)) >= at_least, f"run {at_least} of {dag_id}")
        return [Run(self, dag_id, run_id) for (run_id,) in self.sql(statement, dag=dag_id)]

    def logs(self, pattern="**/*.log"):
        return "".join(path.read_text(errors="replace") for path in sorted(self.folder.glob(pattern)))

    def client_at(self, port):
        """The process whose open connection comes from this local port. Give this to a `Proxy` as `identify`."""
        for name in self.services | self._commands:
            for process in self._processes(name):
                with suppress(psutil.NoSuchProcess):
                    if any(each.laddr.port == port for each in process.net_connections("tcp4")):
                        return Client(name, process.pid)
        return None


@dataclass(frozen=True)
class Client:
    """A service's own process, or one that it started. A local executor's tasks belong to "scheduler"."""

    service: str
    pid: int


@dataclass(frozen=True)
class Run:
    """A DAG run, as it is at the moment of each call. A mapped instance's name is `task_id[map_index]`."""

    deployment: Deployment
    dag_id: str
    run_id: str

    def __repr__(self):
        return f"<run {self.run_id!r} of {self.dag_id}>"

    @property
    def path(self):
        """Its place in the REST API."""
        return f"/dags/{self.dag_id}/dagRuns/{quote(self.run_id, safe='')}"

    def _select(self, columns, table):
        statement = f"SELECT {columns} FROM {table} WHERE dag_id = :dag AND run_id = :run"
        return self.deployment.sql(statement, dag=self.dag_id, run=self.run_id)

    @property
    def state(self):
        return self._select("state", "dag_run")[0][0]

    @property
    def states(self):
        rows = self._select("task_id, map_index, state", "task_instance")
        return {_name(task_id, index): state for task_id, index, state in rows}

    def wait(self, seconds=400):
        self.deployment.wait_for(lambda: self.state in ENDED, f"the end of {self}", seconds)
        return self

    def wait_for_task(self, name, *states):
        self.deployment.wait_for(lambda: self.states.get(name) in states, f"{name} in {states}, in {self}")
        return self

    def assert_green(self):
        failed = [name for name, state in self.states.items() if state == "failed"]
        logs = "".join(f"\n{name}:\n{self.log(name)[-5000:]}" for name in failed)
        assert (self.state, failed) == ("success", []), f"{self} is {self.state}: {self.states}{logs}"
        return self

    def clear(self, *task_ids, downstream=False):
        """Clears these tasks, or all, as the UI does. The run is queued again."""
        body = {"dag_run_id": self.run_id, "dry_run": False, "only_failed": False, "reset_dag_runs": True}
        if task_ids:
            body |= {"task_ids": task_ids, "include_downstream": downstream}
        self.deployment.rest("POST", f"/dags/{self.dag_id}/clearTaskInstances", body)
        return self

    def mark(self, state, name=None):
        """Marks a task instance, or else the run, as the UI does."""
        if name is None:
            self.deployment.rest("PATCH", self.path, {"state": state})
        else:
            instance = name.replace("[", "/").removesuffix("]")
            body = {"new_state": state} | ({"dry_run": False} if IS_2 else {})
            self.deployment.rest("PATCH", f"{self.path}/taskInstances/{instance}", body)
        return self

    def xcoms(self):
        """The values as the database holds them, by task and key."""
        rows = self._select("task_id, map_index, key, CAST(value AS TEXT)", "xcom")
        return {(_name(task, index), key): json.loads(text) for task, index, key, text in rows}

    def xcom(self, name, key="return_value"):
        return self.xcoms()[name, key]

    def log(self, name):
        """Every try of a task instance, on whichever worker it ran."""
        task_id, _, index = name.removesuffix("]").partition("[")
        folder = Path(f"dag_id={self.dag_id}", f"run_id={self.run_id}", f"task_id={task_id}")
        if index:
            folder /= f"map_index={index}"
        text = self.deployment.logs(f"*/logs/{glob.escape(str(folder))}/*.log")
        return text if IS_2 else "\n".join(map(_as_text, text.splitlines()))


def _as_text(line):
    """3.x writes a log's lines as JSON, and an error as a tree."""
    try:
        record = json.loads(line)
    except ValueError:  # it is still being written
        return line
    lines = [str(record.get("event"))]
    for error in reversed(record.get("error_detail") or []):
        lines += [f"  {frame['filename']}:{frame['lineno']} in {frame['name']}" for frame in error["frames"]]
        lines.append(f"{error['exc_type']}: {error['exc_value']}")
    return "\n".join(lines)


def _name(task_id, map_index):
    return task_id if map_index < 0 else f"{task_id}[{map_index}]"


def _in_utc(date):
    moment = datetime.fromisoformat(date) if isinstance(date, str) else date
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).isoformat()


@contextmanager
def local(folder, dags, plugins=(), env=None):
    """A deployment with the local executor and SQLite. `dags` and `plugins` are folders, which are copied."""
    url = f"sqlite:///{airflow.make_home(folder / 'home')}/airflow.db?timeout=60"
    database.execute(url, "PRAGMA journal_mode=WAL")  # readers then do not wait for a writer
    settings = {
        "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
        "AIRFLOW__CORE__PARALLELISM": "4",
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": url,
    }
    with Deployment(folder, dags, plugins, settings | (env or {})) as made:
        made.start_services()
        yield made
