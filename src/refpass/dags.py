"""`doctor` and `prune` as tasks, for an Airflow with no shell. Call them inside a DAG's definition."""

import socket
import time
from collections.abc import Sequence
from functools import cache
from typing import Any

from refpass.airflow import compat
from refpass.airflow.compat import runs
from refpass.errors import ConfigError, MissingData, StorageError

__all__ = ["doctor", "prune"]


def doctor(uri: str | None = None, *, queues: Sequence[str] = (), readers: int = 4) -> Any:
    """Add tasks that run `refpass doctor` on the workers, and read there what one of them wrote.

    Args:
        uri: The prefix to test. The default is `base_uri`.
        queues: Put one reading task on each of these queues.
        readers: Without `queues`, how many reading tasks to add. Airflow chooses their workers.

    Example:
        with DAG("refpass_doctor"):
            refpass.dags.doctor(queues=["default", "gpu"])
    """
    task = compat.task()
    probe = task(task_id="doctor_write", multiple_outputs=False)(_write)(uri)
    queue_options = [{"queue": queue} for queue in queues] or [{}] * readers
    reads = [task(task_id=f"doctor_read_{n}", **queue)(_read)(uri, probe) for n, queue in enumerate(queue_options)]
    removal = task(task_id="doctor_delete")(_delete)(uri, probe).as_teardown()
    verdict = task(task_id="doctor_passed")(_passed)()
    for read in reads:
        read >> [removal, verdict]
    return verdict


def prune(older_than: str, uri: str | None = None, **options: Any) -> Any:
    """Add a task that deletes what finished runs stored some time ago.

    Args:
        older_than: The age, such as "14d" or "12h".
        uri: The prefix to prune. The default is `base_uri`.
        **options: Arguments for `@task`.

    Example:
        with DAG("refpass_maintenance", schedule="@daily"):
            refpass.dags.prune("14d")
    """
    return compat.task()(**{"task_id": "prune", "multiple_outputs": False, **options})(_prune)(older_than, uri)


def _examine(uri: str | None) -> None:
    from refpass.ops import doctor
    from refpass.storage.store import log

    findings = doctor.examine(uri)
    for finding in findings:
        log.info("%s: %s. %s", *finding)
    if failed := [f"{finding.check}: {finding.detail}" for finding in findings if finding.status == doctor.FAILED]:
        raise StorageError(f"on {socket.gethostname()}, {' '.join(failed)}")


def _write(uri: str | None) -> dict[str, Any]:
    """Checks this worker, and writes a value for the others to read."""
    from refpass.airflow import connections
    from refpass.ops import doctor

    _examine(uri)
    location = doctor.location_of(uri)
    ref = doctor.write_probe(connections.open_store(location), location.uri)
    return {"ref": ref, "host": socket.gethostname(), "prefix": location.uri, "backend": doctor.has_backend()}


def _read(uri: str | None, probe: dict[str, Any]) -> None:
    """Checks this worker, and reads what another one wrote."""
    from refpass.airflow import connections
    from refpass.ops import doctor

    _examine(uri)
    here, there = socket.gethostname(), probe["host"]
    try:
        connections.resolver().resolve(probe["ref"]).whole()
    except MissingData:
        raise MissingData(
            f"{here} cannot see what {there} wrote below {probe['prefix']}: the folder is not shared. "
            "Set [refpass] base_uri to a bucket or a shared mount."
        ) from None
    if (own := doctor.location_of(uri).uri) != probe["prefix"]:
        raise ConfigError(
            f"base_uri is {own} on {here} and {probe['prefix']} on {there}. Set one shared location on both."
        )
    if doctor.has_backend() != probe["backend"]:
        has, lacks = (there, here) if probe["backend"] else (here, there)
        raise ConfigError(
            f"a worker on {lacks} lacks the backend that one on {has} has. "
            "Set [core] xcom_backend to refpass.XComBackend on every component."
        )


def _delete(uri: str | None, probe: dict[str, Any] | None) -> None:
    """Deletes the value that the workers read."""
    from refpass.airflow import connections
    from refpass.ops import doctor
    from refpass.storage import names
    from refpass.storage.uri import is_below

    location = doctor.location_of(uri)
    if probe and names.of_reference(probe["ref"]) and is_below(probe["ref"]["path"], [location.uri]):
        connections.open_store(location).delete(probe["ref"]["path"])


def _passed() -> None:
    """Succeeds if every worker passed."""


def _prune(older_than: str, uri: str | None) -> dict[str, Any]:
    """Deletes old data of finished runs."""
    from refpass.airflow import connections
    from refpass.ops import doctor, printing
    from refpass.ops import prune as pruning
    from refpass.storage import names

    def is_unfinished(dag: str, run: str) -> bool:
        dag_id, run_id = names.text_of(dag), names.text_of(run)
        if names.segment(dag_id) != dag:  # an id so long that its folder's name is cut
            return True
        run_ids = [run_id] if names.segment(run_id) == run else []
        return bool(runs.Runs(dag_id).count(run_ids, runs.UNFINISHED))

    def in_use() -> pruning.InUse:
        known = cache(is_unfinished)
        handed_on = set(pruning.TOKENS.findall(repr(confs())))
        return pruning.InUse(lambda owner: bool(owner.dag) and known(*owner[:2]), handed_on)

    confs = runs.confs_of_unfinished_runs(compat.current_context()["ti"])  # type: ignore[index]
    rule = pruning.Rule(time.time() - pruning.duration(older_than), in_use, runs.Runs)
    location = doctor.location_of(uri)
    report = pruning.prune(connections.open_store(location), location.uri, rule, delete=True)
    printing.prune(report)
    if report["failures"]:
        raise StorageError(f"{len(report['failures']):,} objects could not be deleted. The log lists them.")
    return {name: report[name] for name in ("objects", "bytes")}
