"""What the task of `refpass.cleanup()` does, and how other tasks tell it to leave a result."""

import re
from collections.abc import Callable
from functools import partial

from refpass.airflow import compat, connections, settings
from refpass.airflow.cleanup import is_cleanup
from refpass.airflow.compat import Context, Dag, TaskInstance, runs
from refpass.airflow.dag import graph
from refpass.airflow.dag.spec import output_of
from refpass.airflow.history import recording, retention
from refpass.airflow.history.index import Index
from refpass.reference import Ref
from refpass.storage import names, threads, uri
from refpass.storage.names import Owner
from refpass.storage.store import ObjectInfo, Store, log


def clean_up(context: Context) -> None:
    ti, dag = context["ti"], context["dag"]
    followers = dag.get_task(ti.task_id).get_flat_relative_ids(upstream=False)
    if unsettled := runs.count_unsettled(ti, {ti.task_id, *followers}):
        raise compat.skip(f"The run's data is kept, since {unsettled} of its tasks failed or are not done.")
    base = settings.base()
    store, dag_folder = connections.open_store(base), uri.join(base.uri, names.segment(ti.dag_id))
    run_folder = uri.join(dag_folder, names.segment(ti.run_id))
    if not uri.is_below(run_folder, [base.uri]):
        return

    index, kept = Index(store, base.uri, names.segment(ti.dag_id)), retention.Kept()
    if _has_an_index(dag):
        states = partial(runs.task_states, ti.dag_id)
        kept = retention.kept(index, states, recording.LEAST_ENTRIES, up_to=runs.current(context))
    needed = retention.Needed(_is_read_later(dag, followers), kept=kept.stems)
    unneeded = _unneeded(store, run_folder, needed)
    if kept.expired and runs.count_runs(ti.dag_id, unfinished=True) > 1:
        log.info("Older kept results stay for now, since another run of this DAG is not finished.")
        kept.outdated = []
    else:
        expired = {stem for entry in kept.expired for stem in entry.notes.stems if uri.is_below(stem, [dag_folder])}
        for folder in {stem.rsplit("/", 2)[0] for stem in expired} - {run_folder}:
            unneeded += _unneeded(store, folder, needed, only=expired)
    threads.each(store.delete, [each.uri for each in unneeded], store.workers)
    index.delete(kept.outdated)
    log.info("Deleted %s objects, %s bytes", f"{len(unneeded):,}", f"{sum(each.size for each in unneeded):,}")


def _has_an_index(dag: Dag) -> bool:
    outputs = filter(None, map(output_of, dag.tasks))
    return bool(graph.previous_in(dag)) or any(output.keep or output.checks_drift for output in outputs)


def _unneeded(
    store: Store, run_folder: str, needed: retention.Needed, only: set[str] | None = None
) -> list[ObjectInfo]:
    """A marker sets aside the results that are not scratch data: those with their own URI, and those of an asset."""
    ours = [(info, name) for info in store.list(run_folder) if (name := names.recognize(info.uri))]
    marked = {name.stem for info, name in ours if info.uri.endswith(names.KEEP)}
    return [
        info
        for info, name in ours
        if name.stem.startswith(uri.join(run_folder, name.owner.task, ""))
        and (only is None or name.stem in only)
        and not (name.stem in marked or needed.is_read(name) or needed.is_kept(name))
    ]


def _is_read_later(dag: Dag, followers: set[str]) -> Callable[[Owner], bool]:
    """A task after `cleanup` may pull any result."""
    # Without `output` a task has no index, but the XCom backend may have stored its result.
    sources = {each.source for each in graph.previous_in(dag) if each.is_of_a_task_in(dag.dag_id)}
    without_index = {
        names.segment(each) for each in sources & dag.task_dict.keys() if not output_of(dag.get_task(each))
    }
    return lambda owner: bool(followers) or owner.task in without_index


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
