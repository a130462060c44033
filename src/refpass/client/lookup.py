"""Finding a task's runs, results and inputs, as they are in XCom. No stored data is read here."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime, timezone
from difflib import get_close_matches
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, NoReturn

from refpass import reference
from refpass.airflow.compat.runs import DROPPED, RunInfo, has_succeeded
from refpass.airflow.compat.xcoms import INPUTS_KEY, RETURN_KEY
from refpass.client import serde
from refpass.client.source import Instance, Source
from refpass.errors import ConfigError, MissingData, brief
from refpass.handoff import inputs_record, xcom
from refpass.handoff.incoming import FanIn
from refpass.handoff.inputs_record import Inputs, Node
from refpass.handoff.resolver import Resolver
from refpass.reference import is_ref
from refpass.storage import threads
from refpass.values import walk

_REQUESTS_AT_ONCE = 4
# A run's id, its logical date or its partition key. None is for the latest run.
RunName = str | date | None


class TaskRun(NamedTuple):
    dag_id: str
    run_id: str
    task_id: str

    def __str__(self) -> str:
        return f"task {self.task_id!r} in the run {self.run_id!r}"


class NotRecorded(Exception):
    """A part of an argument did not come from a task as it is."""


class Lookup:
    def __init__(self, source: Source, resolver: Resolver, *, uses_threads: bool = True) -> None:
        self.source, self._resolver, self._uses_threads = source, resolver, uses_threads
        self._names: dict[str, dict[str, str]] = {}

    def runs_of(self, dag_id: str, task_id: str) -> Iterator[tuple[RunInfo, list[Instance]]]:
        """Each run that has the task, the latest first."""
        has_any = False
        for number, run in enumerate(self.source.runs(dag_id)):
            instances = self.source.instances(dag_id, run.run_id, task_id)
            if not instances and not number:
                self.check_names(dag_id, task_id)
            if instances:
                has_any = True
                yield run, instances
        if not has_any:
            self.check_names(dag_id, task_id)

    def find(
        self, dag_id: str, task_id: str, run: RunName, is_wanted: Callable[[list[Instance]], bool], what: str
    ) -> tuple[TaskRun, list[Instance]]:
        """In this run, or else in the latest one in which the task has done `what`."""
        if run is None:
            for each, instances in self.runs_of(dag_id, task_id):
                if is_wanted(instances):
                    return TaskRun(dag_id, each.run_id, task_id), instances
            raise MissingData(f"task {task_id!r} of DAG {dag_id!r} has not {what} in any run. Run it first.")
        failures = []
        for run_id in self.run_ids(dag_id, task_id, run):
            where = TaskRun(dag_id, run_id, task_id)
            if is_wanted(instances := self.source.instances(*where)):
                return where, instances
            states = ", ".join(sorted({str(each.state) for each in instances})) or "absent"
            failures.append(MissingData(f"{where} has not {what}: its state is {states}. Choose another run."))
        raise failures[0]

    def run_ids(self, dag_id: str, task_id: str, name: str | date) -> list[str]:
        """The run with this id or this logical date, or those of this partition, the latest first."""
        if isinstance(name, str) and self.source.instances(dag_id, name, task_id):
            return [name]
        self.check_names(dag_id, task_id)
        runs = list(self.source.runs(dag_id))
        if any(run.run_id == name for run in runs):
            return [str(name)]
        of_partition = [run.run_id for run in runs if run.partition == name]
        of_date = [run.run_id for run in runs if _has_date(run, name)]
        if of_partition and set(of_date) <= set(of_partition):
            return of_partition
        if len(candidates := list(dict.fromkeys(of_partition + of_date))) > 1:
            raise ConfigError(f"{str(name)!r} could mean any of the runs {brief(candidates, 600)}. Give a run's id.")
        if not candidates:
            known = {text for run in runs for text in (run.run_id, run.partition) if text}
            _unknown(f"DAG {dag_id!r} has no run with the id, the logical date or the partition key", str(name), known)
        return candidates

    def check_names(self, dag_id: str, task_id: str | None) -> None:
        if task_id not in (tasks := self.source.task_ids(dag_id)):
            if dag_id not in (dags := self.source.dag_ids()):
                _unknown("Airflow has no DAG", dag_id, dags)
            if tasks and task_id is not None:
                _unknown(f"DAG {dag_id!r} has no task", task_id, tasks)

    def result(
        self, where: TaskRun, key: str, instances: list[Instance], written_before: datetime | None = None
    ) -> Any:
        """That of one instance, or a FanIn for a mapped task."""
        indexes = [each.map_index for each in instances if each.state == "success" or not instances[1:]]
        fetch = partial(self.value, where, key, written_before=written_before)
        found = threads.each(fetch, indexes, _REQUESTS_AT_ONCE) if self._uses_threads else list(map(fetch, indexes))
        return found[0] if [each.map_index for each in instances] == [-1] else FanIn(found)

    def value(self, where: TaskRun, key: str, map_index: int, written_before: datetime | None = None) -> Any:
        row = self.source.xcom(*where, key, map_index)
        if row and written_before and row.written > written_before:
            raise MissingData(
                f"{where} has run again since, so the result that was given is gone. Clear this task too."
            )
        if row is None and key != RETURN_KEY:  # a dict may have had too many keys for a row each
            whole = self.source.xcom(*where, RETURN_KEY, map_index)
            if whole and (reference.of_row(whole.value) or {}).get("unsplit"):
                return self.members(self.value(where, RETURN_KEY, map_index, written_before)).get(key)
        return row and self.opened(serde.decode(row.value))

    def opened(self, value: Any) -> Any:
        """A file that Airflow's serializer wrote is read here, since refpass cannot read it as data."""
        if not (is_ref(value) and value.get("serde")):
            return value
        return serde.decode(json.loads(bytes(self._resolver.resolve(value).whole())))

    def members(self, value: Any) -> Any:
        """A list or a dict that was mapped over may itself be stored."""
        is_stored_whole = is_ref(value) and value.get("type") in ("list", "tuple", "dict")
        return self._resolver.resolve(value).whole() if is_stored_whole else value

    def name_of(self, dag_id: str, run_id: str) -> str:
        """A run that Airflow no longer has is known only by its id."""
        if dag_id not in self._names:
            self._names[dag_id] = {run.run_id: run_name(run) for run in self.source.runs(dag_id)}
        return self._names[dag_id].get(run_id, run_id)

    def record_of(self, dag_id: str, task_id: str, run_id: RunName, map_index: int | None) -> "Record":
        where, instances = self.find(dag_id, task_id, run_id, started, "started")
        if (record := self.record(where, chosen_index(where, instances, map_index))) is None:
            raise MissingData(f"{where} recorded no inputs. It takes and pulls no result, or does not use refpass.")
        return record

    def record(self, where: TaskRun, map_index: int) -> "Record | None":
        row = self.source.xcom(*where, INPUTS_KEY, map_index)
        return row and Record(self, where, map_index, inputs_record.unpack(row.value), row.written)


class Record(NamedTuple):
    """The inputs of one task instance."""

    lookup: Lookup
    where: TaskRun
    map_index: int
    inputs: Inputs
    written: datetime

    @property
    def arguments(self) -> dict[str, Node]:
        return self.inputs.arguments

    def source_of(self, pull: Node) -> TaskRun:
        dag_id, run_id, _ = self.where
        return TaskRun(pull.get("dag_id", dag_id), pull.get("run_id", run_id), pull["task_ids"])

    def pulled(self, pull: Node) -> dict[int, Any]:
        """What an `xcom_pull` gave, by the map index of the instance that made it."""
        if pull.get("include_prior_dates"):
            raise MissingData("It may come from an earlier run, and Airflow does not say from which.")
        where, key, asked = self.source_of(pull), pull.get("key", RETURN_KEY), pull.get("map_indexes")
        indexes = sorted(index for name, index in self.lookup.source.xcom_keys(*where) if name == key)
        if asked is not None:
            indexes = [index for index in (asked if isinstance(asked, list) else [asked]) if index in indexes]
        dropped = [each.map_index for each in self.lookup.source.instances(*where) if each.state in DROPPED]
        if key == RETURN_KEY:  # such an instance's result is from before a clear
            indexes = [index for index in indexes if index not in dropped]
        if not indexes:
            raise MissingData(f"Airflow has no XCom {key!r} of that task.")
        return {index: self.lookup.value(where, key, index, self.written) for index in indexes}

    def value(self, node: Node, *, only_results: bool = False) -> Any:
        """With `only_results`, whatever did not come from a task is left out of its container."""
        if "dict" in node:
            members = {key: each for key, each in node["dict"].items() if each or not only_results}
            return {key: self.value(each, only_results=only_results) for key, each in members.items()}
        if "list" in node or "tuple" in node:
            items = [each for each in node.get("list") or node["tuple"] if each or not only_results]
            return (list if "list" in node else tuple)(self.value(each, only_results=only_results) for each in items)
        if "value" in node:
            return FanIn(node["value"]) if node.get("all") else self.lookup.opened(xcom.bare(node["value"]))
        if "runs" in node:
            found = [self._of_task(TaskRun(*origin[:3]), origin[3], is_fan_in=True) for origin in node["runs"]]
            if any(each is None for each in found):
                raise MissingData("the result was only in its asset's event, since its task pushes no XCom.")
            is_of_one_mapped_task = isinstance(next(iter(found), None), FanIn) and not node.get("of_mapped")
            is_one_run = len(found) == 1 and (not node["all"] or is_of_one_mapped_task)
            return found[0] if is_one_run else FanIn(found) if found or node["all"] else None
        if "task" not in node:
            raise NotRecorded
        if "digest" in node:
            return self._element(node)
        return self._of_task(self.where._replace(task_id=node["task"]), node["key"], is_fan_in=node.get("all", False))

    def _of_task(self, where: TaskRun, key: str, *, is_fan_in: bool) -> Any:
        instances = self.lookup.source.instances(*where)
        if not is_fan_in and instances and instances[0].map_index >= 0:  # both are in one mapped group
            return self.lookup.value(where, key, self.map_index, self.written)
        if not instances or not all(
            each.state in ("success", "skipped", "failed", "upstream_failed") for each in instances
        ):
            raise MissingData(
                f"{where} was cleared or deleted since, so the result that was given is gone. Clear this task too."
            )
        return self.lookup.result(where, key, instances, self.written)

    def _element(self, node: Node) -> Any:
        """The element is known by its digest, since its position depends on all that the task is mapped over."""
        for task_id, key in node.get("tasks") or [(node["task"], node["key"])]:
            whole = self._of_task(self.where._replace(task_id=task_id), key, is_fan_in=True)
            for candidate in _parts(list(whole) if isinstance(whole, FanIn) else self.lookup.members(whole)):
                if node["digest"] and inputs_record.digest(candidate) == node["digest"]:
                    return candidate
        raise NotRecorded


def run_name(run: RunInfo) -> str:
    """As people know it: by its date, and by its partition if it has one."""
    if run.partition and is_a_date(run.partition):
        return run.partition
    moment = run.time.astimezone(timezone.utc)
    clock = f"{moment:%H:%M:%S}".removesuffix(":00")
    when = f"{moment:%Y-%m-%d}" + ("" if clock == "00:00" else f" {clock} UTC")
    return f"{run.partition}, {when}" if run.partition else when


def is_a_date(partition: str) -> bool:
    return re.match(r"\d{4}-\d\d-\d\d", partition) is not None


def _has_date(run: RunInfo, name: str | date) -> bool:
    """A date without a time is any time of that day. Without a zone it is in UTC, as in Airflow's database."""
    text = name.isoformat() if isinstance(name, date) else name.strip()
    try:
        moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        return False
    if run.logical_date is None:
        return False
    if len(text) <= len("2026-03-01"):
        return run.logical_date.astimezone(timezone.utc).date() == moment.date()
    return run.logical_date == moment.replace(tzinfo=moment.tzinfo or timezone.utc)


def _parts(value: Any) -> Iterator[Any]:
    """What a mapped instance may have got of a result: an element, a dict's item, or an argument inside an element."""
    for level in islice(walk.levels(value, strict=False), 4):
        yield from level.items
    yield from value.items() if type(value) is dict else ()


def chosen_index(where: TaskRun, instances: list[Instance], map_index: int | None) -> int:
    if map_index is None and instances[1:]:
        failed = [each.map_index for each in instances if each.state == "failed"]
        hint = f" Those that failed are {brief(failed)}." if failed else ""
        raise ConfigError(f"{where} is mapped. Choose an instance with map_index, or --map-index in a terminal.{hint}")
    return instances[0].map_index if map_index is None else map_index


def succeeded(instances: list[Instance]) -> bool:
    return has_succeeded({each.map_index: each.state for each in instances})


def started(instances: list[Instance]) -> bool:
    """The state counts too, because `airflow dags test` on 2.x sets no start date."""
    return any(
        each.state in ("running", "success", "failed")
        or (each.has_started and each.state not in ("upstream_failed", None))
        for each in instances
    )


def _unknown(fact: str, name: str, known: Iterable[str]) -> NoReturn:
    nearest = get_close_matches(name, list(known), 3, 0)
    raise ConfigError(
        f"{fact} {name!r}. " + (f"The nearest are {', '.join(map(repr, nearest))}." if nearest else "There is none.")
    )
