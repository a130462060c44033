"""The results that `previous` or an asset argument stands for, as they are in XCom or in an event."""

from difflib import get_close_matches
from typing import Any, NamedTuple

from refpass.airflow.compat import Context, assets, runs
from refpass.airflow.compat.assets import EXTRA_KEY, Event
from refpass.airflow.compat.runs import Run
from refpass.airflow.compat.xcoms import RETURN_KEY
from refpass.airflow.history import finding, recording
from refpass.airflow.history.finding import Found, Window
from refpass.airflow.history.index import Entry
from refpass.airflow.history.previous import Earlier, Origin, Previous
from refpass.errors import ConfigError, EmptyData, MissingData
from refpass.handoff.annotations import ArgumentSpec
from refpass.handoff.incoming import FanIn, fan_in
from refpass.reference import is_stored
from refpass.storage.store import log

_FIRST_PAGE = 20


class _Result(NamedTuple):
    run: Run
    origin: Origin
    value: Any


def of_previous(previous: Previous, wanted: ArgumentSpec, context: Context) -> Earlier:
    found = (_of_task if isinstance(previous.source, str) else _of_asset)(previous, context)[::-1]
    if not found and wanted.says_optional:
        log.info("No earlier run of %s counts, so the argument is None.", previous.source_name)
        return Earlier(None, [])
    if len(found) < previous.min_runs:
        raise EmptyData(
            f"{previous.source_name} succeeded in {len(found):,} earlier runs, and min_runs is {previous.min_runs:,}. "
            "Lower min_runs, or annotate the argument as Optional to get None on the first run."
        )
    taken = ", ".join(f"{each.run.run_id!r} (of {each.run.time.isoformat(' ', 'seconds')})" for each in found)
    log.info("Taking %s from the runs %s", previous.source_name, taken)
    values = [each.value for each in found]
    if previous.runs == 1:
        return Earlier(values[0] if values else None, [each.origin for each in found])
    return Earlier(fan_in(values, wanted), [each.origin for each in found])


def _of_task(previous: Previous, context: Context) -> list[_Result]:
    dag, task_id = context["dag"], previous.source
    dag_id = previous.dag_id or dag.dag_id
    if dag_id == dag.dag_id and task_id not in dag.task_dict:
        nearest = get_close_matches(task_id, dag.task_ids, 3, 0)
        raise ConfigError(f"previous names the task {task_id!r}, which this DAG lacks. The nearest ids are {nearest}.")
    entries = recording.open_index(dag_id).entries(task_id)
    window = Window(runs.current(context), dag_id != dag.dag_id, previous.within)
    found = finding.Search(dag_id, task_id, previous.key, window, entries).latest(previous.runs)
    if dag_id != dag.dag_id:
        _check_other_dag(previous, dag_id, entries, has_found=bool(found))
    origins = [Origin(dag_id, each.run.run_id, task_id, previous.key) for each in found]
    return [
        _Result(each.run, origin, _xcom(origin, each, entries)) for each, origin in zip(found, origins, strict=True)
    ]


def _check_other_dag(previous: Previous, dag_id: str, entries: list[Entry], *, has_found: bool) -> None:
    keep = entries[0].notes.keep if entries else 0
    if has_found and not keep:
        raise ConfigError(
            f"{previous.source_name} does not keep its results, so its own DAG may delete them. "
            f"Give it @refpass.output(keep={previous.runs + 1}), and run it once."
        )
    if has_found and keep < previous.runs:
        log.warning("%s has keep=%d, and %d runs are read. Raise keep.", previous.source_name, keep, previous.runs)
    if not has_found and not runs.has_instances(dag_id, previous.source):
        if runs.count_runs(dag_id):
            raise ConfigError(f"no run of DAG {dag_id!r} has a task {previous.source!r}. Check its id.")
        log.warning("Airflow knows no run of a DAG %r. Check that id.", dag_id)


def _xcom(origin: Origin, found: Found, entries: list[Entry]) -> Any:
    values = []
    for index in found.map_indexes:
        values.append(value := runs.xcom(*origin, index))
        own = (entry for entry in entries if (entry.run.run_id, entry.map_index) == (origin.run_id, index))
        if value is None and not any(origin.key in entry.notes.keys_that_are_none for entry in own):
            raise MissingData(
                f"task {origin.task_id!r} succeeded in the run {origin.run_id!r}, "
                f"but has no XCom {origin.key!r} there. "
                "It was marked as a success, its XCom was deleted, or the key is wrong. Clear it in that run."
            )
    return values[0] if found.map_indexes == [-1] else FanIn(values)


def _of_asset(previous: Previous, context: Context) -> list[_Result]:
    """An event comes after its run's time. So the search ends at an event that is older than all runs found."""
    current, known = runs.current(context), dict[Origin, Found | None]()
    times: dict[Origin, Run] = {}
    page = _FIRST_PAGE + 2 * previous.runs
    while True:
        events = assets.latest_events(previous.source, page)
        by_run: dict[Origin, list[Event]] = {}
        for event in _without_replaced(events):
            if event.dag_id and event.run_id and event.task_id:
                by_run.setdefault(Origin(event.dag_id, event.run_id, event.task_id, RETURN_KEY), []).append(event)
        times |= {origin: _run_of(origin, each[0]) for origin, each in by_run.items() if origin not in times}
        timed = [(times[origin], origin) for origin in by_run]
        chosen: list[_Result] = []
        for run, origin in sorted(timed, reverse=True):
            window = Window(current, origin.dag_id != context["dag"].dag_id, previous.within)
            if window.has(run.time) and len(chosen) < previous.runs:
                if origin not in known:
                    known[origin] = finding.outcome(origin.dag_id, origin.task_id, origin.key, run)
                if known[origin] or not runs.count_runs(origin.dag_id, origin.run_id):  # the event outlives its run
                    chosen.append(_Result(run, origin, _data_of(by_run[origin], origin, known[origin])))
        is_complete = len(chosen) == previous.runs and events[-1].timestamp < chosen[-1].run.time
        if (
            len(events) < page
            or is_complete
            or Window(current, False, previous.within).is_too_old(events[-1].timestamp)
        ):
            return chosen
        page *= 8


def _run_of(origin: Origin, event: Event) -> Run:
    return runs.named(origin.dag_id, origin.run_id) or Run(
        runs.time_in_id(origin.run_id) or event.timestamp, origin.run_id
    )


def _without_replaced(events: list[Event]) -> list[Event]:
    """Of the events for one partition, or from one task instance, only the latest. The newest come first."""
    latest: dict[object, Event] = {}
    for number, event in enumerate(sorted(events, key=lambda event: event.timestamp, reverse=True)):
        source = (event.dag_id, event.run_id, event.task_id, event.map_index) if event.run_id else number
        latest.setdefault(source if event.partition is None else (event.partition, event.map_index), event)
    return list(latest.values())


def _data_of(events: list[Event], origin: Origin, found: Found | None) -> Any:
    current = [event for event in events if found is None or event.map_index in found.map_indexes]
    values = [event.extra.get(EXTRA_KEY) for event in sorted(current, key=lambda event: event.map_index)]
    if not values or any(value is None for value in values):
        raise MissingData(
            f"the event from task {origin.task_id!r} in the run {origin.run_id!r} carries no data. "
            "Give that task @refpass.output, and clear it in that run."
        )
    return values[0] if current[0].map_index < 0 else FanIn(values)


def of_triggering_events(asset: Any, wanted: ArgumentSpec, context: Context) -> Earlier:
    """Several events are a fan-in. A run that no event of this asset started gets the latest one."""
    events = assets.triggering_events(asset, context) or assets.latest_events(asset, 1)
    with_data: dict[object, Event] = {}
    for number, event in enumerate(_without_replaced(events)[::-1]):
        if (value := event.extra.get(EXTRA_KEY)) is not None:
            # A later file at the same path has replaced the earlier one.
            with_data[value["path"] if is_stored(value) else number] = event
    name, found = assets.name_of(asset), list(with_data.values())
    if not found and not wanted.is_optional:
        raise EmptyData(f"no event of the asset {name!r} carries data. Run its producer, which needs @refpass.output.")
    if found[1:] and not wanted.takes_rows:
        log.warning(
            "%d events of %r started this run, and the argument takes the last. A list takes all.", len(found), name
        )
        found = found[-1:]
    values = [event.extra[EXTRA_KEY] for event in found]
    origins = [Origin(each.dag_id or "", each.run_id or "", each.task_id or "", RETURN_KEY) for each in found]
    return Earlier(
        FanIn(values) if found and wanted.takes_rows else next(iter(values), None),
        list(dict.fromkeys(origins)),
        is_asset=True,
    )
