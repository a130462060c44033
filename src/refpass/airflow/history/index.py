"""A small index in the store, with an entry for each recent run of a task that has `keep` or a drift check.

A task on Airflow 3 cannot list runs, and an XCom holds only the start of a wide schema. The index adds those two.
Airflow stays the authority on which runs succeeded, and on their results.

    <base_uri>/<dag>/.history/<task>/<map index>/<time>-<run>.json
"""

import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import datetime, timezone
from functools import cached_property

import msgspec

from refpass.airflow.compat import runs
from refpass.airflow.compat.runs import Run, States
from refpass.errors import CorruptData, MissingData
from refpass.handoff.drift import Profile
from refpass.storage import names, uri
from refpass.storage.store import ObjectInfo, Store

FOLDER = ".history"
_TIME = "%Y%m%dT%H%M%S%f"
_NAME = re.compile(
    rf"/{re.escape(FOLDER)}/(?P<task>[^/]+)/(?P<index>-?\d+)/(?P<time>\d{{8}}T\d{{12}})-(?P<run>[^/]+)\.json$"
)

# The states of one task in these runs.
StatesOf = Callable[[Collection[str]], States]


class Notes(msgspec.Struct, omit_defaults=True):
    """What one task instance left. It is written when the task starts, and again when it has its results."""

    run_id: str
    task_id: str
    keep: int = 0
    has_ended: bool = False
    keys_that_are_none: list[str] = []
    stems: list[str] = []  # of the results that it refers to
    profile: Profile | None = None
    is_accepted: bool = False  # it starts a new baseline for drift checks


class Entry:
    def __init__(self, store: Store, info: ObjectInfo, name: re.Match[str]) -> None:
        self._store, self.uri, self._size = store, info.uri, info.size
        self.task_folder, self.map_index = name["task"], int(name["index"])
        run_id = self.notes.run_id if "~~" in name["run"] else names.text_of(name["run"])  # a long one is cut
        self.run = Run(datetime.strptime(name["time"], _TIME).replace(tzinfo=timezone.utc), run_id)

    @cached_property
    def notes(self) -> Notes:
        try:
            # Twice the size, in case a running task has written it again since it was listed.
            return msgspec.json.decode(self._store.read(self.uri, 0, 2 * self._size + 2**20), type=Notes)
        except msgspec.MsgspecError:
            raise CorruptData(f"{self.uri} is damaged. Clear that run's task, or delete the file.") from None


class Index:
    """The entries of one DAG."""

    def __init__(self, store: Store, base_uri: str, dag_folder: str) -> None:
        self.store, self._folder = store, uri.join(base_uri, dag_folder, FOLDER)

    def entries(self, task_id: str | None = None, map_index: int | None = None) -> list[Entry]:
        """The newest first."""
        parts = [] if task_id is None else [names.segment(task_id), *([] if map_index is None else [str(map_index)])]
        listed = self.store.list(uri.join(self._folder, *parts).rstrip("/"))
        found = [Entry(self.store, info, name) for info in listed if (name := _NAME.search(info.uri))]
        return sorted(found, key=lambda entry: (entry.run, entry.map_index), reverse=True)

    def write(self, run: Run, map_index: int, notes: Notes) -> None:
        name = f"{run.time.astimezone(timezone.utc).strftime(_TIME)}-{names.segment(run.run_id)}.json"
        with self.store.writer(uri.join(self._folder, names.segment(notes.task_id), str(map_index), name)) as write:
            write(msgspec.json.encode(notes))

    def delete(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            with suppress(MissingData):
                self.store.delete(entry.uri)


def split(entries: list[Entry], count: int, states_of: StatesOf) -> tuple[list[Entry], list[Entry]]:
    """The entries of the latest `count` runs in which the task succeeded, and those older than all of these."""
    ordered = list(dict.fromkeys(entry.run for entry in entries))
    states = states_of({run.run_id for run in ordered}) if count and ordered else {}
    latest = [run for run in ordered if runs.has_succeeded(states.get(run.run_id, {}))][:count]
    is_full = len(latest) == count
    older = [entry for entry in entries if is_full and (not latest or entry.run < latest[-1])]
    return [entry for entry in entries if entry.run in latest], older
