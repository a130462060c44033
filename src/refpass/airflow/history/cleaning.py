"""What the task of `refpass.cleanup()` does."""

from functools import partial

from refpass.airflow import compat, connections, settings
from refpass.airflow.compat import Context, Dag, runs, tasks
from refpass.airflow.dag import needs, readers
from refpass.airflow.dag.readers import DagReaders, Reader, Via
from refpass.airflow.dag.spec import output_of
from refpass.airflow.history import recording, retention
from refpass.airflow.history.index import Index
from refpass.storage import names, threads, uri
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
    in_use = set(map(names.segment, _read_later(dag, followers)))
    needed = retention.Needed(lambda owner: owner.task in in_use, kept=kept.stems)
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
    return bool(readers.previous_in(dag)) or any(output.keep or output.checks_drift for output in outputs)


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


def _read_later(dag: Dag, followers: set[str]) -> set[str]:
    """The tasks whose results are read after this: by a task that follows, by a triggered run, or by a later run."""
    analysis = DagReaders(dag)
    read_by = {task.task_id: [each for each in analysis.of_task(task) if each.consumer] for task in dag.tasks}
    found = {task_id for task_id, each in read_by.items() if any(_task_id(r) in followers for r in each)}
    # Without `output` a task has no index, but the XCom backend may have stored its result.
    found |= {task.task_id for task in dag.tasks if not output_of(task) and recording.keep_of(dag, task.task_id)}
    # A pointer may pass through several tasks on its way to a `conf`.
    carriers: set[str] = set()
    while True:
        feeding = [(task_id, r) for task_id, each in read_by.items() for r in each if _hands_on(r, carriers)]
        if {task_id for task_id, _ in feeding} <= carriers:
            return found | {task_id for task_id, reader in feeding if _may_take_pointer(reader)}
        carriers |= {task_id for task_id, _ in feeding}


def _task_id(reader: Reader) -> str | None:
    return None if reader.consumer is None else str(reader.consumer.task_id)


def _hands_on(reader: Reader, carriers: set[str]) -> bool:
    consumer = reader.consumer
    triggers = tasks.triggers_a_run(tasks.operator_class(consumer)) and not tasks.waits_for_its_run(consumer)
    return (triggers and reader.name in ("conf", None)) or _task_id(reader) in carriers


def _may_take_pointer(reader: Reader) -> bool:
    is_plain = reader.via is Via.TEMPLATE or not reader.has_inputs
    return is_plain or reader.key in needs.POINTER_KEYS or readers.wanted_by(reader).mentions_reference
