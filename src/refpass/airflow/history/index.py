"""A small index in the store, for the tasks whose earlier runs are looked at.

A task on Airflow 3 cannot list runs, and Airflow does not know which run built on which. The index adds that. Airflow
stays the authority on which tasks succeeded, and on their results.

    <base_uri>/<dag>/.history/<task>/<map index>/<due time>-<run>@<partition>.json   what a task instance left
    <base_uri>/<dag>/.history/<task>/turn/<place>-<run>@<partition>.json             where a run stands in the order
    <base_uri>/<dag>/.history/<task>/choice/<due time>-<run>@<partition>.json        a run's `refpass_previous`
"""

import re
from collections.abc import Iterable
from datetime import datetime, timezone
from functools import cached_property
from typing import Any

import msgspec

from refpass.airflow.compat.runs import Run
from refpass.errors import CorruptData
from refpass.handoff.drift import Profile
from refpass.handoff.statistics import Statistics
from refpass.storage import names, uri
from refpass.storage.store import ObjectInfo, Store

TURN, CHOICE = "turn", "choice"
HISTORY_FOLDER = ".history"
_TIME = "%Y%m%dT%H%M%S%f"
_NAME = re.compile(
    rf"/{re.escape(HISTORY_FOLDER)}/(?P<task>[^/]+)/(?P<kind>-?\d+|{TURN}|{CHOICE})/"
    r"(?P<time>\d{8}T\d{12})-(?P<run>[^/@]+)(?:@(?P<partition>[^/@]*))?\.json$"
)
_PARTITION_NAME_LENGTH = 60


class Notes(msgspec.Struct, omit_defaults=True):
    """The contents of an entry."""

    run_id: str
    task_id: str

    # What the DAG asked for at the time. `prune` and other DAGs cannot look at that DAG.
    keep: int = 0
    keep_seconds: float = 0
    within_seconds: float = 0
    read_keys: list[str] = []
    formerly: list[str] = []
    since: datetime | None = None  # every run of the task from then on has been noted

    # What a task instance left
    keys: list[str] = []
    keys_that_are_none: list[str] = []
    rows: dict[str, Any] = {}  # copies of its XComs, for when Airflow's database has lost them
    stems: list[str] = []  # of the stored values that it refers to
    had_result: bool = False  # before it was cleared or tried again
    profile: Profile | None = None
    statistics: dict[str, Statistics] = {}  # of its tables, by their fingerprint, for when their data is gone
    is_accepted: bool = False  # it starts a new baseline for drift checks
    has_ended: bool = False  # only 0.2 wrote this, and it listed no keys

    waiting: list[str] = []  # of a turn: the runs that were still queued
    chosen: str | None = None  # of a choice: the run to go on from

    def has(self, key: str) -> bool:
        return key in self.keys or (self.has_ended and key not in self.keys_that_are_none)

    @property
    def has_any(self) -> bool:
        return bool(self.keys) or self.has_ended


def partition_name(partition: str | None) -> str:
    return "" if partition is None else names.segment(partition, _PARTITION_NAME_LENGTH)


class Entry:
    """One file of the index. Its name says enough to order it, so its contents are read only when they are needed."""

    def __init__(self, store: Store, info: ObjectInfo, name: re.Match[str]) -> None:
        self._store, self.info = store, info
        self.kind = name["kind"]
        self.time = datetime.strptime(name["time"], _TIME).replace(tzinfo=timezone.utc)
        self.task_id = self.notes.task_id if names.is_cut(name["task"]) else names.text_of(name["task"])
        self.run_id = self.notes.run_id if names.is_cut(name["run"]) else names.text_of(name["run"])
        # 0.2 wrote no partition, and the logical date for the time.
        self.partition: str | None = name["partition"]

    @property
    def is_of_an_instance(self) -> bool:
        return self.kind not in (TURN, CHOICE)

    @cached_property
    def notes(self) -> Notes:
        try:
            # It may have grown since it was listed.
            return msgspec.json.decode(self._store.read(self.info.uri, 0, 2 * self.info.size + 2**20), type=Notes)
        except msgspec.MsgspecError:
            raise CorruptData(f"{self.info.uri} is damaged. Clear that run's task, or delete the file.") from None


class Index:
    """The entries of one DAG."""

    def __init__(self, store: Store, dag_folder: str) -> None:
        self.store, self.dag_folder = store, dag_folder

    def entries(self, task_id: str | None = None, kind: int | str | None = None) -> list[Entry]:
        """`kind` is a map index, TURN or CHOICE."""
        parts = [] if task_id is None else [names.segment(task_id), *([] if kind is None else [str(kind)])]
        listed = self.store.list(uri.join(self.dag_folder, HISTORY_FOLDER, *parts))
        return [Entry(self.store, info, name) for info in listed if (name := _NAME.search(info.uri))]

    def write(self, kind: int | str, run: Run, notes: Notes) -> str:
        time = run.due.astimezone(timezone.utc).strftime(_TIME)
        name = f"{time}-{names.segment(run.run_id)}@{partition_name(run.partition)}.json"
        path = uri.join(self.dag_folder, HISTORY_FOLDER, names.segment(notes.task_id), str(kind), name)
        with self.store.writer(path) as write:
            write(msgspec.json.encode(notes))
        return path

    def delete(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.store.delete(entry.info.uri)
