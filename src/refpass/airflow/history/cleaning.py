"""What the task of `refpass.cleanup()` does, and how other tasks tell it to leave a result."""

import re
import time

from refpass.airflow import compat, connections, settings
from refpass.airflow.cleanup import is_cleanup
from refpass.airflow.compat import Context, TaskInstance, runs, tasks
from refpass.airflow.compat.runs import Run, Runs
from refpass.airflow.history import retention
from refpass.airflow.history.index import Index
from refpass.airflow.history.series import LEAST_RESULTS
from refpass.handoff import xcom
from refpass.reference import Ref
from refpass.storage import names, threads, uri
from refpass.storage.store import ObjectInfo, log

# Below a DAG's folder: a file for each run whose data a later `cleanup` is to delete. It holds the run's id.
_PENDING = ".pending"
# The XCom in which `cleanup` says what it deleted, for the Data page: each run, with the tasks whose data it left.
DELETED_KEY = "refpass_deleted"
_SETTLED = ("success", *runs.DROPPED)


def clean_up(context: Context, keep_for_seconds: float) -> None:
    ti, dag, of_dag = context["ti"], context["dag"], Runs(context["ti"].dag_id)
    followers = dag.get_task(ti.task_id).get_flat_relative_ids(upstream=False)

    def unsettled(task_ids: list[str]) -> int:
        return of_dag.count_instances([ti.run_id], task_ids) - of_dag.count_instances([ti.run_id], task_ids, _SETTLED)

    if count := unsettled([]) - unsettled([ti.task_id, *followers]):
        raise compat.skip(f"The run's data is kept, since {count} of its tasks failed or are not done.")
    base = settings.base()
    index = Index(connections.open_store(base), uri.join(base.uri, names.segment(ti.dag_id)))
    if uri.is_below(uri.join(index.dag_folder, names.segment(ti.run_id)), [base.uri]):
        is_still_read = bool(followers) or tasks.has_callbacks(dag)
        deleted = sweep(index, of_dag, runs.as_run(context["dag_run"]), keep_for_seconds, is_still_read=is_still_read)
        while not xcom.travels(deleted):  # a larger one might be stored, and so be left behind
            del deleted[min(deleted)]
        if deleted:
            ti.xcom_push(DELETED_KEY, deleted)


def sweep(
    index: Index, of_dag: Runs, current: Run, keep_for_seconds: float, *, is_still_read: bool
) -> dict[str, list[str]]:
    """Delete the data of this run, or mark it for later, and that of earlier runs whose time has come.

    It returns the folder of each run from which it deleted, with the folders of the tasks that still have data there.
    """
    store, deadline = index.store, time.time() - keep_for_seconds
    pending = _pending_runs(index)
    finished = {run_id for run_id, marker in pending.items() if marker.modified <= deadline} - {current.run_id}
    finished = {run_id for run_id in finished if not of_dag.count([run_id], runs.UNFINISHED)}
    series = retention.sort_out(index, of_dag, current, also=finished)
    if series.expired and of_dag.count(states=runs.UNFINISHED) > 1:
        log.info("Older kept results stay for now, since another run of this DAG is not finished.")
        series = retention.Sorted(kept=series.kept + series.expired)

    # The cleanup of a kept result's run has come and gone. Those further back than a few have been seen to before.
    expired = [step for step in series.expired if any(each.notes.keep for each in step.instances.values())]
    recently_expired = {
        step.run_id
        for step in [*expired[: LEAST_RESULTS * len({each.task_id for each in expired})], *series.outdated]
        if step in expired and all(entry.info.modified <= deadline for entry in step.entries)
    }
    to_delete = [run_id for run_id in finished if not of_dag.count([run_id]) or _has_gone_well(of_dag, run_id)]
    to_delete += [each for each in recently_expired - {current.run_id, *pending} if _has_gone_well(of_dag, each)]
    if keep_for_seconds or is_still_read:
        _mark_as_pending(index, current.run_id)
    else:
        to_delete.append(current.run_id)

    kept = retention.tokens_of(series.kept)
    unneeded: list[ObjectInfo] = []
    deleted = {}
    for run_id in to_delete:
        of_run, tasks_left = _unneeded(index, run_id, kept)
        unneeded += of_run
        if of_run:
            deleted[names.segment(run_id)] = tasks_left
    threads.each(store.delete, [each.uri for each in unneeded], store.workers)
    for run_id in finished:
        store.delete(pending[run_id].uri)
    retention.delete_entries(index, series.outdated)
    log.info("Deleted %s objects, %s bytes", f"{len(unneeded):,}", f"{sum(each.size for each in unneeded):,}")
    return deleted


def _has_gone_well(of_dag: Runs, run_id: str) -> bool:
    return bool(of_dag.count([run_id], ["success"])) and not of_dag.count_instances([run_id], states=runs.FAILED)


def _pending_runs(index: Index) -> dict[str, ObjectInfo]:
    def run_id(marker: ObjectInfo) -> str:
        name = marker.uri.rpartition("/")[2]
        return str(index.store.read(marker.uri, 0, marker.size), "utf-8") if names.is_cut(name) else names.text_of(name)

    listed = index.store.list(uri.join(index.dag_folder, _PENDING))
    return {run_id(marker): marker for marker in listed if not names.recognize(marker.uri)}


def _mark_as_pending(index: Index, run_id: str) -> None:
    with index.store.writer(uri.join(index.dag_folder, _PENDING, names.segment(run_id))) as write:
        write(run_id.encode())
    log.info("This run's data stays for now. The cleanup of a later run deletes it.")


def _unneeded(index: Index, run_id: str, kept_tokens: set[str]) -> tuple[list[ObjectInfo], list[str]]:
    """What to delete, and the folders of the tasks that keep something.

    A marker sets aside the results that are not scratch data: those with their own URI, and those of an asset.
    """
    run_folder = uri.join(index.dag_folder, names.segment(run_id))
    ours = [(info, name) for info in index.store.list(run_folder) if (name := names.recognize(info.uri))]
    spared = kept_tokens | {name.token for info, name in ours if info.uri.endswith(names.KEEP)}
    unneeded = [
        info
        for info, name in ours
        if name.stem.startswith(uri.join(run_folder, name.owner.task, "")) and name.token not in spared
    ]
    return unneeded, sorted({name.owner.task for _, name in ours if name.token in spared})


def spare(refs: list[Ref], ti: TaskInstance) -> None:
    """Mark these results of the running task's run, so that `cleanup` leaves them."""
    for ref in {name.stem: ref for ref in refs if (name := names.of_reference(ref))}.values():
        _mark(ref["path"] + (names.MANIFEST if "parts" in ref else ""), ref.get("conn_id"), ti)


def spare_what_is_named_in(text: str, context: Context) -> None:
    """For the conf of a triggered run, which may have a reference or only a path."""
    if any(map(is_cleanup, context["dag"].tasks)):
        base, ti = settings.base(), context["ti"]
        run_folder = uri.join(base.uri, *names.owner(ti.dag_id, ti.run_id, "")[:2])
        tokens = set(re.findall(names.TOKEN, text))
        for info in connections.open_store(base).list(run_folder) if tokens else ():
            if (name := names.recognize(info.uri)) and name.token in tokens:
                tokens.remove(name.token)
                _mark(info.uri, base.conn_id, ti)


def _mark(path: str, conn_id: str | None, ti: TaskInstance) -> None:
    base, name = settings.base(), names.recognize(path)
    if name and name.stem.startswith(uri.join(base.uri, *names.owner(ti.dag_id, ti.run_id, "")[:2], "")):
        with connections.open_store(base._replace(conn_id=conn_id)).writer(name.stem + names.KEEP):
            pass


def delete(refs: list[Ref]) -> None:
    """Delete what a listing of `base_uri` shows under the names of these results."""
    for name in {name for ref in refs if (name := names.of_reference(ref))}:
        base = settings.base()
        folder = uri.join(base.uri, *name.owner)
        if name.owner.task and uri.is_below(folder, [base.uri]):
            store = connections.open_store(base)
            for info in list(store.list(folder)):
                if (found := names.recognize(info.uri)) and found.stem == name.stem:
                    store.delete(info.uri)
