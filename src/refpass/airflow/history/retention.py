"""The one rule for what is still needed, which `cleanup` and `prune` share.

A result is needed while a run that has not finished may read it, and while it is among a task's `keep` latest results.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from operator import attrgetter

from refpass.airflow.compat.runs import Run, States
from refpass.airflow.history import index
from refpass.airflow.history.index import Entry, Index
from refpass.storage.names import Name, Owner

# The states of a task in some runs, given the task's id and those of the runs.
TaskStates = Callable[[str, Collection[str]], States]


@dataclass
class Needed:
    is_in_use: Callable[[Owner], bool] = lambda owner: False  # whether an unfinished run may read this task's results
    handed_on: set[str] = field(default_factory=set)  # the tokens of results that an unfinished run refers to
    kept: set[str] = field(default_factory=set)  # the stems of results that `keep` protects

    def is_read(self, name: Name) -> bool:
        return name.token in self.handed_on or self.is_in_use(name.owner)

    def is_kept(self, name: Name) -> bool:
        return name.stem in self.kept


@dataclass
class Kept:
    """The entries of one DAG's index, sorted by what `keep` says about them."""

    stems: set[str] = field(default_factory=set)
    expired: list[Entry] = field(default_factory=list)
    outdated: list[Entry] = field(default_factory=list)  # drift checks do not need these either


def kept(of_dag: Index, states: TaskStates, least_entries: int, up_to: Run | None = None) -> Kept:
    """With `up_to`, the latest results are counted back from that run, and those of later runs all stay."""
    found = Kept()
    for _, grouped in groupby(sorted(of_dag.entries(), key=attrgetter("task_folder")), attrgetter("task_folder")):
        entries = list(grouped)
        earlier = [entry for entry in entries if up_to is None or entry.run <= up_to]
        newest = (earlier or entries)[0].notes
        states_of = partial(states, newest.task_id)
        latest, expired = index.split(earlier, newest.keep, states_of)
        later = entries[: len(entries) - len(earlier)]
        found.stems.update(stem for entry in (*later, *latest) if entry.notes.keep for stem in entry.notes.stems)
        found.expired += [entry for entry in expired if entry.notes.keep]
        found.outdated += index.split(earlier, max(newest.keep, least_entries), states_of)[1]
    return found
