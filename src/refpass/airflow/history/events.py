"""The results that an asset's events carry: for an asset as an argument, and for `previous` of one."""

from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from typing import Any, NamedTuple

from refpass.airflow import connections, settings
from refpass.airflow.compat import Context, assets, runs
from refpass.airflow.compat.assets import EXTRA_KEY, Event
from refpass.airflow.compat.runs import Run, Runs, States
from refpass.airflow.compat.xcoms import RETURN_KEY
from refpass.airflow.history.index import partition_name
from refpass.airflow.history.previous import Earlier, Origin, Previous
from refpass.airflow.history.series import Reader, Result, Step
from refpass.errors import ConfigError, EmptyData, MissingData
from refpass.handoff import key_order, xcom
from refpass.handoff.annotations import ArgumentSpec
from refpass.handoff.incoming import FanIn
from refpass.reference import from_line, is_ref
from refpass.storage.store import log
from refpass.values import walk

PAGE = 20


class _Publication(NamedTuple):
    """The events of one task in one run, of which a mapped task has several. Or one event that was made by hand."""

    events: list[Event]  # in map order

    @property
    def first(self) -> Event:
        return self.events[0]

    @property
    def time(self) -> datetime:
        return max(event.timestamp for event in self.events)

    @property
    def is_mapped(self) -> bool:
        return self.first.map_index >= 0

    def states(self) -> States:
        first = self.first
        if not (first.dag_id and first.run_id and first.task_id):
            return {}
        return Runs(first.dag_id).states(first.task_id, [first.run_id]).get(first.run_id, {})

    def with_data(self, states: States) -> list[Event]:
        """An instance that is now skipped or removed has no result, whatever it had before a clear."""
        return [each for each in self.events if _has_data(each) and states.get(each.map_index) not in runs.DROPPED]


def _has_data(event: Event) -> bool:
    return event.extra.get(EXTRA_KEY) is not None


def _publications(events: list[Event]) -> list[_Publication]:
    """The newest first. A task instance that ran again has replaced its earlier event."""
    found: dict[object, dict[int, Event]] = {}
    for number, event in enumerate(sorted(events, key=lambda event: event.timestamp, reverse=True)):
        source = (event.dag_id, event.run_id, event.task_id, event.partition) if event.run_id else number
        found.setdefault(source, {}).setdefault(event.map_index, event)
    return [_Publication([each[index] for index in sorted(each)]) for each in found.values()]


def _pages(asset: Any) -> Iterator[tuple[list[Event], bool]]:
    """More and more of the latest events, and whether that is all of them."""
    count = PAGE
    while len(events := assets.latest_events(asset, count)) == count:
        yield events, False
        count *= 8
    yield events, True


def _in_partition(events: list[Event], partition: str | None) -> list[Event]:
    return [event for event in events if partition is None or event.partition in (None, partition)]


def _is_whole(publication: _Publication, states: States) -> bool:
    succeeded = {index for index, state in states.items() if state == "success"}
    return succeeded <= {event.map_index for event in publication.events}


def _latest_with_data(asset: Any, partition: str | None, until: datetime | None = None) -> list[Event]:
    """All that one task published in one run, and never only some of its instances."""
    for events, is_last_page in _pages(asset):
        for publication in _publications(_in_partition(events, partition)):
            if until and min(event.timestamp for event in publication.events) > until:
                continue
            states = publication.states() if publication.is_mapped else {}
            if not _is_whole(publication, states) and not is_last_page:
                break
            if states and not runs.has_succeeded(states):
                raise MissingData(
                    f"not all instances of task {publication.first.task_id!r} have succeeded in the run "
                    f"{publication.first.run_id!r}, so the asset {assets.name_of(asset)!r} has only a part of its "
                    "data. Publish it from one task after them, or take each part with Read(events='all')."
                )
            if found := publication.with_data(states):
                return found
    return []


def of_argument(asset: Any, wanted: ArgumentSpec, context: Context) -> Earlier:
    """The events that started this run. If none did, the latest one of the run's partition."""
    name, partition = assets.name_of(asset), runs.as_run(context["dag_run"]).partition
    if triggering := assets.triggering_events(asset, context):
        by_partition = sorted(triggering, key=lambda event: event.partition or "")
        groups = [list(events) for _, events in groupby(by_partition, lambda event: event.partition)]
        found = [event for events in groups for event in _of_one_partition(asset, events, wanted.read.events)]
    else:
        found = _latest_with_data(asset, partition)
        log.info("No event of the asset %r started this run, so the argument takes its latest.", name)
        if not found and partition is not None and _latest_with_data(asset, None):
            raise MissingData(
                f"the asset {name!r} has data, but none for this run's partition {partition!r}. "
                "Run its producer for that partition, and then clear this task."
            )

    if not found and not wanted.is_optional:
        raise EmptyData(f"no event of the asset {name!r} carries data. Run its producer, which needs @refpass.output.")
    if found[1:] and not wanted.takes_rows:
        raise ConfigError(
            f"{len(found):,} events of the asset {name!r} have data for it, and its annotation takes only one. "
            "Annotate it as a list."
        )
    for event in found:
        if not event.task_id:
            _enforce_rule_for_outside_input(event.extra[EXTRA_KEY])
    values = [key_order.restored(event.extra[EXTRA_KEY]) for event in found]
    origins = [Origin(each.dag_id or "", each.run_id or "", each.task_id or "", RETURN_KEY) for each in found]
    value = FanIn(values) if found and wanted.takes_rows else next(iter(values), None)
    return Earlier(value, list(dict.fromkeys(origins)), is_asset=True)


def _enforce_rule_for_outside_input(attached: Any) -> None:
    """Anyone who may post an event chooses its `extra`. It need not be one that started this run."""
    resolver = connections.resolver(settings.read_policy(outside_input=repr(attached)))
    for each in walk.find(xcom.bare(attached), lambda item: is_ref(item) or isinstance(item, str)):
        if ref := each if is_ref(each) else from_line(each):
            resolver.locate(ref)


def _of_one_partition(asset: Any, events: list[Event], which: str | None) -> list[Event]:
    publications = _publications(events)[::-1]
    if which == "latest":
        last = publications[-1]
        return _latest_with_data(asset, last.first.partition, last.time) if last.is_mapped else _data_for(asset, last)
    if which == "all":  # a task that published no data has added nothing
        publications = [each for each in publications if not each.first.task_id or any(map(_has_data, each.events))]

    found: list[Event] = []
    for publication in publications:
        found += [event for event in _data_for(asset, publication) if event not in found]
    is_one_result = len(_publications(found)) == 1 and not any(each.is_mapped for each in publications)
    if which is None and found[1:] and not is_one_result:
        raise ConfigError(
            f"{len(found):,} events of the asset {assets.name_of(asset)!r} started this run. If each replaces the one "
            "before, annotate the argument with refpass.Read(events='latest'). If each adds to it, with events='all'."
        )
    return found


def _data_for(asset: Any, publication: _Publication) -> list[Event]:
    if any(map(_has_data, publication.events)):
        return publication.with_data(publication.states() if publication.is_mapped else {})
    found = _latest_with_data(asset, publication.first.partition, publication.time)
    if found:
        log.info(
            "An event of the asset %r has no data, so it stands for the latest one that has, from the run %r.",
            assets.name_of(asset),
            found[0].run_id,
        )
    return found


def of_previous(previous: Previous, reader: Reader, dag_id: str, oldest: datetime | None) -> tuple[list[Result], bool]:
    """The newest first, and whether this is a first run. The order is that of the producers' runs."""
    own = reader.run
    known_runs: dict[tuple[str | None, str | None], Run] = {}
    for events, is_last_page in _pages(previous.source):
        of_tasks = [event for event in _in_partition(events, own.partition) if event.task_id and event.run_id]
        timed = []
        for publication in _publications(of_tasks):
            source = publication.first.dag_id, publication.first.run_id
            run = known_runs[source] = known_runs.get(source) or _run_of(publication.first)
            if (run[:2] < own[:2]) if source[0] == dag_id else (run.due <= own.due):
                timed.append((run, publication))
        timed.sort(key=lambda pair: pair[0][:2], reverse=True)
        found, is_whole = _results(timed, previous.runs, oldest, one_for_each_partition=own.partition is None)

        # An event comes after its run fell due. So the search ends at one that is older than all runs that are wanted.
        has_enough = len(found) == previous.runs and events[-1].timestamp < found[-1].step.due
        is_too_old = bool(oldest and timed and events[-1].timestamp < oldest)
        if is_last_page or (is_whole and (has_enough or is_too_old)):
            break
    is_first = not found and not any(map(_has_data, (event for _, each in timed for event in each.events)))
    if is_first and not of_tasks and any(map(_has_data, events)) and own.partition is not None:
        raise MissingData(
            f"{previous.source_name} has data, but none for this run's partition {own.partition!r}. "
            "Run its producer for that partition, and then clear this task."
        )
    return found, is_first


def _run_of(event: Event) -> Run:
    """An event outlives its run."""
    run_id = str(event.run_id)
    run = Runs(str(event.dag_id)).named(run_id)
    return run if run and run.due != runs.UNKNOWN_TIME else Run(runs.time_in_id(run_id) or event.timestamp, run_id)


def _results(
    timed: list[tuple[Run, _Publication]], count: int | None, oldest: datetime | None, *, one_for_each_partition: bool
) -> tuple[list[Result], bool]:
    """With them, whether every event of each was seen. Across partitions, a later run replaces an earlier one."""
    found: list[Result] = []
    partitions, is_whole = set(), True
    for run, publication in timed:
        first = publication.first
        if len(found) == count or (oldest and run.due < oldest):
            break
        if one_for_each_partition and first.partition is not None and first.partition in partitions:
            continue
        states = publication.states()
        if not runs.has_ended(states):
            raise MissingData(
                f"task {first.task_id!r} has not finished in the earlier run {run.run_id!r}, and taking an older "
                "result would skip that run. Run this task again when it has."
            )
        if states and not runs.has_succeeded(states):
            continue
        is_whole = is_whole and _is_whole(publication, states)
        values = [key_order.restored(event.extra[EXTRA_KEY]) for event in publication.with_data(states)]
        if values:
            step = Step(run.run_id, str(first.task_id), run.due, partition_name(first.partition))
            found.append(Result(str(first.dag_id), step, FanIn(values) if publication.is_mapped else values[0]))
            partitions.add(first.partition)
        elif Runs(str(first.dag_id)).xcoms(run.run_id, str(first.task_id), RETURN_KEY):
            raise MissingData(
                f"the event from task {first.task_id!r} in the run {run.run_id!r} carries no data. "
                "Give that task @refpass.output, and clear it in that run."
            )
    return found, is_whole
