"""Real Airflow for the tests: DAGs run in this process, or from a file in a process with its own settings."""

import fcntl
import itertools
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from unittest import mock

from tests.rig.servers import ROOT

VERSION = tuple(map(int, version("apache-airflow").split(".")[:2]))
DAY = datetime(2026, 1, 31, tzinfo=timezone.utc)
SETTINGS = {
    "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
    "AIRFLOW__CORE__FERNET_KEY": "",
    "AIRFLOW__API_AUTH__JWT_SECRET": "a secret for the tests, long enough for HS512: " + "0" * 32,
    "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "false",
    "AIRFLOW__USAGE_DATA_COLLECTION__ENABLED": "false",
}
_numbers = itertools.count()
_HOMES = {
    "Asset": (None, "airflow.sdk"),
    "AssetAlias": (None, "airflow.sdk"),
    "DAG": ("airflow", "airflow.sdk"),
    "task": ("airflow.decorators", "airflow.sdk"),
    "task_group": ("airflow.decorators", "airflow.sdk"),
    "BaseOperator": ("airflow.models", "airflow.sdk"),
    "BaseOperatorLink": ("airflow.models.baseoperatorlink", "airflow.sdk"),
    "DateTimeTrigger": ("airflow.triggers.temporal", "airflow.providers.standard.triggers.temporal"),
    "XCom": ("airflow.models.xcom", "airflow.sdk.execution_time.xcom"),
    "LazyXComSequence": (None, "airflow.sdk.execution_time.lazy_sequence"),
    "Metadata": ("airflow.datasets.metadata", "airflow.sdk"),
    "PokeReturnValue": ("airflow.sensors.base", "airflow.sdk"),
    "BashOperator": ("airflow.operators.bash", "airflow.providers.standard.operators.bash"),
    "TriggerDagRunOperator": (
        "airflow.operators.trigger_dagrun",
        "airflow.providers.standard.operators.trigger_dagrun",
    ),
    "ObjectStoragePath": ("airflow.io.path", "airflow.sdk"),
    "PythonOperator": ("airflow.operators.python", "airflow.providers.standard.operators.python"),
    "BranchPythonOperator": ("airflow.operators.python", "airflow.providers.standard.operators.python"),
    "ExternalPythonOperator": ("airflow.operators.python", "airflow.providers.standard.operators.python"),
    "AirflowSkipException": (
        "airflow.exceptions",
        "airflow.sdk.exceptions" if VERSION >= (3, 2) else "airflow.exceptions",
    ),
}


def __getattr__(name):
    """Airflow's names under one spelling for all versions."""
    if name in ("Asset", "AssetAlias") and VERSION < (3, 0):
        return getattr(import_module("airflow.datasets"), name.replace("Asset", "Dataset"))
    if name == "LazyXComSequence" and VERSION < (3, 0):
        return import_module("airflow.models.xcom").LazyXComSelectSequence
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(_HOMES[name][VERSION >= (3, 0)]), name)


def serde():
    return import_module("airflow.sdk.serde" if VERSION >= (3, 2) else "airflow.serialization.serde")


def command(name, *arguments, env=None, check=True, **options):
    """One of this environment's programs."""
    done = subprocess.run(
        [Path(sys.executable).with_name(name), *map(str, arguments)],
        env={**os.environ, **{key: str(value) for key, value in (env or {}).items()}},
        capture_output=True,
        text=True,
        **options,
    )
    assert not check or done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done


def make_home(home):
    """Migrating takes a while, so each environment does it once and the tests copy the result."""
    template = Path(sys.prefix, f"refpass-test-home-{version('apache-airflow')}")
    with open(f"{template}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (template / "done").exists():
            command("airflow", "db", "migrate", env={"AIRFLOW_HOME": template})
            (template / "done").touch()
    (home / "dags").mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(template / "airflow.db")) as old, closing(sqlite3.connect(home / "airflow.db")) as new:
        old.backup(new)
    return home


@dataclass
class Run:
    """The outcome of a DAG run. A mapped instance's name is `task_id[map_index]`."""

    dag_id: str
    run_id: str
    state: str
    states: dict
    errors: dict
    home: str
    output: str = field(default="", repr=False)

    def assert_green(self):
        assert (self.state, self.errors) == ("success", {}), f"{self}\n{self.output[-6000:]}"
        return self

    def error(self, task_id):
        assert self.states[task_id] == "failed", self
        return self.errors[task_id]

    def xcoms(self, with_inputs=False):
        """The values in the database by task and key, each stored one as its plain reference."""
        from refpass.handoff import xcom

        return {name: xcom.bare(row) for name, row in self.rows(with_inputs).items()}

    def rows(self, with_inputs=False):
        """The JSON that the database holds, by task and key."""
        from refpass.airflow import metadata_db

        with metadata_db.connect(f"sqlite:///{self.home}/airflow.db") as db:
            sql = f"SELECT task_id, map_index, xcom_key, value FROM {db.xcoms} WHERE dag_id = :dag AND run_id = :run"
            rows = db.rows(sql, dag=self.dag_id, run=self.run_id)
            found = {(_name(task, index), key): _parsed(value) for task, index, key, value in rows}
        return {name: value for name, value in found.items() if with_inputs or name[1] != "refpass_inputs"}

    def xcom(self, task_id, key="return_value"):
        return self.xcoms(with_inputs=True)[task_id, key]


def _parsed(value):
    return json.loads(value) if isinstance(value, str | bytes) else value


def _name(task_id, map_index):
    return task_id if map_index < 0 else f"{task_id}[{map_index}]"


@contextmanager
def dag(dag_id=None, **options):
    defaults = {"schedule": None, "start_date": DAY - timedelta(days=60), "default_args": {"retry_delay": timedelta(0)}}
    with __getattr__("DAG")(dag_id or f"dag_{os.getpid()}_{next(_numbers)}", **defaults | options) as made:
        yield made


def run(dag, date=DAY, run_after=None, **options):
    """`dag.test()`, which does not raise when a task fails."""
    register(dag)
    when = (
        {"logical_date": date, "run_after": run_after or date or DAY} if VERSION >= (3, 0) else {"execution_date": date}
    )
    with _failures() as errors, nullcontext() if date else _without_clearing():
        result = dag.test(**when, **options)
    states = {_name(ti.task_id, _index(ti)): getattr(ti.state, "value", ti.state) for ti in result.get_task_instances()}
    errors = {name: error for name, error in errors.items() if states.get(name) == "failed"}
    return Run(
        dag.dag_id,
        result.run_id,
        getattr(result.state, "value", result.state),
        states,
        errors,
        os.environ["AIRFLOW_HOME"],
    )


def _without_clearing():
    """Without a logical date, `dag.test()` first clears the tasks of all the DAG's runs. A real trigger does not."""
    owners = {(3, 0): "models.dag.DAG", (3, 1): "serialization.serialized_objects.SerializedDAG"}
    return mock.patch(f"airflow.{owners.get(VERSION, 'serialization.definitions.dag.SerializedDAG')}.clear_dags")


def set_state(run, task_id, state, *, run_state=None):
    """What marking or clearing a task in the UI leaves in the database."""
    with closing(sqlite3.connect(f"{run.home}/airflow.db")) as db, db:
        ids = (run.dag_id, run.run_id)
        db.execute(
            "UPDATE task_instance SET state = ? WHERE dag_id = ? AND run_id = ? AND task_id = ?", (state, *ids, task_id)
        )
        db.execute("UPDATE dag_run SET state = coalesce(?, state) WHERE dag_id = ? AND run_id = ?", (run_state, *ids))


def delete(run, *tables):
    """What `airflow db clean`, or a deletion in the UI, removes of a run."""
    with closing(sqlite3.connect(f"{run.home}/airflow.db")) as db, db:
        for table in tables:
            db.execute(f"DELETE FROM {table} WHERE dag_id = ? AND run_id = ?", (run.dag_id, run.run_id))


def _index(ti):
    return ti.region_index if VERSION >= (3, 4) else ti.map_index


@contextmanager
def _failures():
    from airflow.listeners import hookimpl

    errors = {}

    class Listener:
        @hookimpl
        def on_task_instance_failed(self, previous_state, task_instance, error):
            errors[_name(task_instance.task_id, task_instance.map_index)] = f"{type(error).__name__}: {error}"

    manager = import_module(
        "airflow.sdk.listener" if VERSION >= (3, 2) else "airflow.listeners.listener"
    ).get_listener_manager()
    manager.add_listener(listener := Listener())
    try:
        yield errors
    finally:
        manager.pm.unregister(listener)


def register(dag):
    """What the DAG processor does for a DAG in a file."""
    if VERSION < (3, 0):
        import_module("airflow.providers.fab.auth_manager.models")  # a run's notes refer to its table of users
        type(dag).bulk_write_to_db([dag])
        import_module("airflow.models.serialized_dag").SerializedDagModel.write_dag(dag)
        return
    from airflow.dag_processing.bundles.manager import DagBundlesManager
    from airflow.dag_processing.collection import update_dag_parsing_results_in_db
    from airflow.serialization import serialized_objects
    from airflow.utils.session import create_session

    if VERSION < (3, 1):  # left alone, it prints every message to the supervisor, with the secrets to mask
        structlog = import_module("structlog")
        structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("info"))
    supervisor = import_module("airflow.sdk.execution_time.supervisor")
    if not hasattr(supervisor.in_process_api_server, "cache_info"):  # early releases build a server for each task
        supervisor.in_process_api_server = cache(supervisor.in_process_api_server)
    DagBundlesManager().sync_bundles_to_db()
    dag.relative_fileloc = os.path.basename(dag.fileloc)
    lazy = serialized_objects.LazyDeserializedDAG
    parsed = lazy.from_dag(dag) if VERSION >= (3, 1) else lazy(data=serialized_objects.SerializedDAG.to_dict(dag))
    timing = {"parse_duration": 0} if VERSION >= (3, 1) else {}
    with create_session() as session:
        update_dag_parsing_results_in_db("dags-folder", None, [parsed], {}, warnings=set(), session=session, **timing)


def run_file(home, *steps, env=None):
    """Run DAGs in a new process. A step is a file, for all its DAGs, or `file:dag_id`, or `file:dag_id:day`."""
    report = Path(home, "runs.json")
    done = command(
        "python", "-m", "tests.rig.airflow", report, *steps, env={"AIRFLOW_HOME": home, **(env or {})}, cwd=ROOT
    )
    return {
        each["dag_id"]: Run(**each | {"output": done.stdout + done.stderr}) for each in json.loads(report.read_text())
    }


def parse(file):
    """The DAGs in a file, by id."""
    bags = import_module("airflow.dag_processing.dagbag" if VERSION >= (3, 2) else "airflow.models.dagbag")
    bag = bags.DagBag(str(file), safe_mode=False)
    assert bag.dags and not bag.import_errors, bag.import_errors
    return bag.dags


def _main(report, *steps):
    runs = []
    for step in steps:
        file, dag_id, day = [*step.split(":"), "", ""][:3]
        date = datetime.fromisoformat(day).replace(tzinfo=timezone.utc) if day else DAY
        runs += [vars(run(each, date)) for each in parse(file).values() if dag_id in ("", each.dag_id)]
    Path(report).write_text(json.dumps(runs))


if __name__ == "__main__":
    _main(*sys.argv[1:])
