"""The results that `previous` stands for."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from difflib import get_close_matches
from itertools import islice
from typing import Any

from refpass.airflow.compat import Context, assets, runs
from refpass.airflow.compat.runs import Runs
from refpass.airflow.dag import graph
from refpass.airflow.history import events, recording, turns
from refpass.airflow.history.index import CHOICE, Notes
from refpass.airflow.history.previous import CONF_KEY, Earlier, Origin, Previous
from refpass.airflow.history.series import Reader, Result, Series
from refpass.airflow.history.turns import Start
from refpass.errors import ConfigError, EmptyData, brief
from refpass.handoff.annotations import ArgumentSpec
from refpass.handoff.incoming import fan_in
from refpass.storage.store import log


def of_previous(previous: Previous, wanted: ArgumentSpec, context: Context) -> Earlier:
    dag, run = context["dag"], runs.as_run(context["dag_run"])
    oldest = run.due - previous.within if previous.within else None
    task_id = previous.task_in(dag) if previous.dag_id in (None, dag.dag_id) else previous.source
    if isinstance(previous.source, str) or _is_the_only_producer(task_id, previous.source, context):
        found, is_first = _of_task(previous, str(task_id), context, oldest)
    else:
        found, is_first = events.of_previous(previous, Reader(run), dag.dag_id, oldest)

    if is_first and wanted.says_optional:
        log.info("No earlier run of %s has a result, so the argument is None.", previous.source_name)
        return Earlier(None, [])
    if len(found) < previous.min_runs:
        remedy = "Annotate the argument as Optional to get None on the first run." if is_first else "Lower min_runs."
        within = f" within {previous.within}" if previous.within else ""
        raise EmptyData(
            f"{previous.source_name} has a result in {len(found):,} earlier runs{within}, "
            f"and min_runs is {previous.min_runs:,}. {remedy}"
        )
    taken = [f"{each.step.run_id!r} (due {each.step.due.isoformat(' ', 'seconds')})" for each in found[::-1]]
    log.info("Taking %s from the runs %s", previous.source_name, ", ".join(taken))
    values = [each.value for each in found[::-1]]
    origins = [Origin(each.dag_id, each.step.run_id, each.step.task_id, previous.key) for each in found[::-1]]
    return Earlier(next(iter(values), None) if previous.runs == 1 else fan_in(values, wanted), origins)


def _is_the_only_producer(task_id: str | None, asset: Any, context: Context) -> bool:
    """Then the asset's series is that task's, in which a run can take its turn."""
    if task_id is None:
        return False
    sources = {(event.dag_id, event.task_id) for event in assets.latest_events(asset, events.PAGE) if event.task_id}
    return sources <= {(context["dag"].dag_id, task_id)}


def _of_task(previous: Previous, task_id: str, context: Context, oldest: datetime | None) -> tuple[list[Result], bool]:
    """The newest first, and whether this is a first run."""
    dag, dag_run = context["dag"], context["dag_run"]
    dag_id, run = previous.dag_id or dag.dag_id, runs.as_run(dag_run)
    is_of_this_dag = dag_id == dag.dag_id
    if is_of_this_dag:
        _check_task(dag, task_id, previous)
    ids = recording.task_ids_of(dag) if is_of_this_dag else ()
    task_ids = [task_id, *previous.formerly]
    series = Series(recording.open_index(dag_id), Runs(dag_id), task_ids, run.partition, dags_task_ids=ids)

    choices = _choices(context)
    with _turn(series, context) if is_of_this_dag else nullcontext(Reader(run, False)) as reader:
        if task_id in choices:
            return _chosen(series, reader, choices[task_id], previous, oldest)
        found = list(islice(series.results(reader, previous.key, oldest), previous.runs))
        is_first = not found and not (oldest and any(series.results(reader, previous.key)))
        if is_first:
            series.confirm_first_run(reader, previous.key, has_time_partitions=runs.has_time_partition(dag_run))
    if found and not is_of_this_dag:
        _check_keep(previous, series)
    elif not is_of_this_dag:
        _check_ids(previous, series, context)
    return found, is_first


def _turn(series: Series, context: Context) -> AbstractContextManager[Reader]:
    dag_run, run = context["dag_run"], runs.as_run(context["dag_run"])
    task = context["dag"].get_task(context["ti"].task_id)
    builds_on_it = series.task_id in {task.task_id, *task.get_flat_relative_ids(upstream=False)}
    if not builds_on_it or runs.is_temporary(run.run_id):
        return nullcontext(Reader(run))
    kind = runs.type_of(dag_run)
    start = {"scheduled": Start.SCHEDULED, "backfill": Start.BACKFILL}.get(kind, Start.WITHOUT_A_DATE)
    if kind in ("manual", "operator") and dag_run.logical_date:
        start = Start.FOR_A_DATE
    return turns.taken(series, run, start, is_cleared=bool(dag_run.clear_number))


def _choices(context: Context) -> Mapping[str, str | None]:
    """For a task's id, the run that an operator says to go on from."""
    given = (context["dag_run"].conf or {}).get(CONF_KEY, {})
    if type(given) is not dict or not all(each is None or type(each) is str for each in given.values()):
        raise ConfigError(f'{CONF_KEY} in the conf must be like {{"load": "RUN_ID"}}, not {brief(given)}.')
    dag = context["dag"]
    read = {each.task_in(dag) or each.source for each in graph.previous_in(dag)} if given else set()
    if unknown := given.keys() - read:
        tasks = sorted(each for each in read if isinstance(each, str))
        raise ConfigError(f"{CONF_KEY} in the conf names {sorted(unknown)}, but `previous` reads {tasks}. Fix the id.")
    return given


def _chosen(
    series: Series, reader: Reader, run_id: str | None, previous: Previous, oldest: datetime | None
) -> tuple[list[Result], bool]:
    found = list(islice(series.results_from(run_id, reader, previous.key, oldest), previous.runs))
    if reader.is_of_the_same_dag:
        series.index.write(CHOICE, reader.run, Notes(reader.run.run_id, series.task_id, chosen=run_id))
    return found, run_id is None


def _check_task(dag: Any, task_id: str, previous: Previous) -> None:
    if task_id not in dag.task_dict:
        nearest = get_close_matches(task_id, dag.task_ids, 3, 0)
        raise ConfigError(f"previous names the task {task_id!r}, which this DAG lacks. The nearest ids are {nearest}.")
    if still_there := dag.task_dict.keys() & set(previous.formerly):
        raise ConfigError(f"formerly names {sorted(still_there)}, which this DAG still has. Name only a former id.")
    recording.refuse_loop(dag.get_task(task_id))


def _check_keep(previous: Previous, series: Series) -> None:
    notes = (entry.notes for step in series.steps for entry in step.instances.values())
    asked = next(notes, Notes("", ""))
    if not asked.keep:
        raise ConfigError(
            f"{previous.source_name} does not keep its results, so its own DAG may delete them. "
            f"Give it @refpass.output(keep={previous.keep_needed}), and run it once."
        )
    if previous.runs and asked.keep < previous.runs and not asked.keep_seconds:
        log.warning(
            "%s has keep=%d, and %d runs are read. Raise keep.", previous.source_name, asked.keep, previous.runs
        )


def _check_ids(previous: Previous, series: Series, context: Context) -> None:
    """A mistyped id of another DAG, or of its task, would make every run a first one."""
    of_dag = series.runs
    if of_dag.count_instances(task_ids=series.task_ids):
        return
    if of_dag.count():
        raise ConfigError(f"no run of DAG {of_dag.dag_id!r} has a task {previous.source!r}. Check its id.")
    if not of_dag.is_registered() and all(dag.dag_id != of_dag.dag_id for dag in runs.dags_of_bundle(context["ti"])):
        raise ConfigError(
            f"previous names the DAG {of_dag.dag_id!r}, which has never run and was not found. "
            "Check its id, or run that DAG once."
        )
