"""Deleting what nobody needs. Nothing goes until the whole listing is known to match the database."""

import json
import math
import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any, NamedTuple

from refpass.airflow import compat, connections, metadata_db, settings
from refpass.airflow.compat.runs import Run, Runs, States
from refpass.airflow.history import retention
from refpass.airflow.history.index import HISTORY_FOLDER, Index
from refpass.errors import ConfigError, MissingData, RefpassError, StoreStalled, brief, spooling
from refpass.handoff import outline
from refpass.handoff.resolver import Resolver
from refpass.storage import names, threads, uri
from refpass.storage.names import Name, Owner
from refpass.storage.store import Store, log
from refpass.values import registry

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
TOKENS = re.compile(rf"(?<=-){names.TOKEN}")
_PROGRESS_EVERY = 10_000
_REFRESH_SECONDS = 5
_CLOCK_SKEW = 2  # some stores round an object's time down to seconds
_IS_UNFINISHED = "(state IS NULL OR state NOT IN ('success', 'failed'))"
_UNFINISHED = f"FROM dag_run WHERE {_IS_UNFINISHED}"

Connect = Callable[[], AbstractContextManager[metadata_db.Database]]


def duration(text: str) -> float:
    """Seconds. A number without a unit is refused, since a wrong guess deletes too much."""
    if not (match := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhdw])", text)):
        raise ConfigError(f"{brief(text)} is not a duration. Write a number and s, m, h, d or w, such as 14d.")
    return timedelta(**{_UNITS[match[2]]: float(match[1])}).total_seconds()


class InUse(NamedTuple):
    """What runs that have not finished may read."""

    has_unfinished_run: Callable[[Owner], bool]
    handed_on: set[str]  # the tokens of results that such a run refers to


@dataclass
class Rule:
    """An object goes if it is older than `before`, is not needed, and has none of the `referenced` tokens."""

    before: float
    in_use: Callable[[], InUse]  # asked after the listing, and again while objects are deleted
    runs_of: Callable[[str], Runs]  # given a DAG's id
    referenced: set[str] = field(default_factory=set)
    known_dags: set[str] | None = None
    saved_before: float = math.inf  # what `refpass.save` wrote names no run, so any unfinished one may have


class _RunsInDatabase(Runs):
    """The part of what a task can ask about runs that `retention` needs."""

    def __init__(self, dag_id: str, connect: Connect) -> None:
        super().__init__(dag_id)
        self._connect = connect

    def states(self, task_id: str, run_ids: Collection[str] = ()) -> dict[str, States]:
        with self._connect() as db:
            return db.task_states(self.dag_id, task_id)

    def named(self, run_id: str) -> Run | None:
        return self._runs.get(run_id)

    @cached_property
    def _runs(self) -> dict[str, Run]:
        with self._connect() as db:
            return {run.run_id: Run(*run[:3]) for run in db.runs(self.dag_id)}


def _kept_tokens(dag_folder: str, rule: Rule) -> set[str]:
    base = settings.base()
    index = Index(connections.open_store(base), uri.join(base.uri, dag_folder))
    return retention.tokens_of(retention.sort_out(index, rule.runs_of(names.text_of(dag_folder))).kept)


def rule_from(connect: Connect, age: float, resolver: Resolver, *, orphans: bool) -> Rule:
    """The clock is read first, so whatever the database misses is too young."""
    before = time.time() - age

    def in_use() -> InUse:
        with connect() as db:
            unfinished = {
                names.owner(dag_id, run_id, "")[:2]
                for dag_id, run_id in db.rows(f"SELECT dag_id, run_id {_UNFINISHED}")
            }
            return InUse(lambda owner: owner[:2] in unfinished, _tokens(db, resolver, of_unfinished_runs=True))

    with connect() as db:
        if orphans:
            _refuse_unreadable_xcoms(db)
        tables = [name for name in ("dag", "dag_run") if name in db.tables]
        dags = {
            names.segment(dag_id) for name in tables for (dag_id,) in db.rows(f"SELECT DISTINCT dag_id FROM {name}")
        }
        starts = db.rows(f"SELECT start_date {_UNFINISHED}") if db.has_column("dag_run", "start_date") else ()
        first_start = min((metadata_db.as_time(start).timestamp() for (start,) in starts if start), default=math.inf)
        referenced = _tokens(db, resolver, of_unfinished_runs=False) if orphans else set()
    return Rule(
        before, in_use, lambda dag_id: _RunsInDatabase(dag_id, connect), referenced, dags, first_start - _CLOCK_SKEW
    )


def _refuse_unreadable_xcoms(db: metadata_db.Database) -> None:
    backend = compat.other_backend_name()
    if what := (f"kept by the backend {backend}" if backend else db.unreadable_xcom()):
        raise ConfigError(
            f"some XComs are {what}, so it cannot be told what they refer to. Nothing was deleted. "
            "Use --older-than in place of --orphans."
        )


def _tokens(db: metadata_db.Database, resolver: Resolver, *, of_unfinished_runs: bool) -> set[str]:
    """Those in the text of XComs, asset events and runs' conf. That finds a bare path too."""
    sources: list[tuple[str, str, str | None, str]] = [
        (db.xcoms, "value", None, f"(dag_id, run_id) IN (SELECT dag_id, run_id {_UNFINISHED})")
    ]
    if db.has_column("dag_run", "conf"):
        sources.append(("dag_run", "conf", "dag_run", _IS_UNFINISHED))
    for events in {"asset_event", "dataset_event"} & db.tables:
        consumed = f"SELECT event_id FROM dagrun_{events} WHERE dag_run_id IN (SELECT id {_UNFINISHED})"
        sources.append((events, "extra", events, f"id IN ({consumed})"))
    marks = {"a": "%xxh3:%", "b": "%-m%-t_-%", "c": "%-m%-t__-%", "d": "%saved-%"}
    tokens: set[str] = set()
    containers = []
    for source, column, table, is_unfinished in sources:
        tests = " OR ".join(f"{db.text(column, table)} LIKE :{name}" for name in marks)
        tests = "conf IS NOT NULL" if column == "conf" else tests  # on 2.x it is a pickle, whose NULs would end a LIKE
        where = f"({tests}) AND {is_unfinished}" if of_unfinished_runs else tests
        for (fetched,) in db.rows(f"SELECT {db.raw(column, table)} FROM {source} WHERE {where}", **marks):
            text = metadata_db.as_text(fetched)
            tokens.update(TOKENS.findall(text))
            containers += metadata_db.refs_in(text) if "nested" in text else []
    while containers:  # a stored container may pass on references to other results
        if (ref := containers.pop()).get("nested"):
            with suppress(MissingData), registry.without_loading():
                contents = resolver.resolve(ref).whole()
                tokens.update(TOKENS.findall(repr(contents)))
                containers += outline.refs(contents)
    return tokens


def prune(store: Store, prefix: str, rule: Rule, *, delete: bool, include_kept: bool = False) -> dict[str, Any]:
    spared: Counter[str] = Counter()
    with spooling():
        spool = tempfile.TemporaryFile("w+")  # noqa: SIM115
    with spool:
        listed, dags, with_history = 0, set(), set()
        for listed, info in enumerate(store.list(prefix), 1):
            if listed % _PROGRESS_EVERY == 0:
                log.info("Listed %s objects", f"{listed:,}")
            dag_folder, is_history, _ = info.uri.partition(f"/{HISTORY_FOLDER}/")
            if is_history:  # its DAG may keep what another DAG wrote, and have no data of its own
                with_history.add(dag_folder.rpartition("/")[2])
            if name := names.recognize(info.uri):
                dags |= {name.owner.dag} if name.owner.dag and not name.temporary else set()
                before = rule.before if name.owner.dag else min(rule.before, rule.saved_before)
                if info.modified < before and name.token not in rule.referenced:
                    with spooling():
                        print(json.dumps([info.uri, info.size]), file=spool)
        if rule.known_dags is not None and dags and dags.isdisjoint(rule.known_dags):
            raise ConfigError(
                f"the database knows none of the DAGs below {prefix}, such as {names.text_of(min(dags))!r}. "
                "Is it the right one? Nothing was deleted. If those DAGs are all gone for good, add --unknown-dags."
            )
        kept = set[str]().union(*(() if include_kept else (_kept_tokens(dag, rule) for dag in dags | with_history)))
        with spooling():
            spool.seek(0)
        report = _carry_out(_unneeded(map(json.loads, spool), rule, kept, spared), store if delete else None)
    report["spared"] = {"objects": spared["objects"], "bytes": spared["bytes"]}
    return {"prefix": prefix, "dry_run": not delete, "listed": listed, **report}


def _unneeded(old: Iterator[Any], rule: Rule, kept: set[str], spared: Counter[str]) -> Iterator[tuple[str, int, str]]:
    """A run may be cleared at any time, so what is in use is looked up again every few seconds."""
    needed, asked = rule.in_use(), time.monotonic()
    for path, size in old:
        if time.monotonic() - asked > _REFRESH_SECONDS:
            needed, asked = rule.in_use(), time.monotonic()
        name = names.recognize(path)
        if name is None or name.token in needed.handed_on or needed.has_unfinished_run(name.owner):
            continue
        if name.token in kept:
            spared.update(objects=1, bytes=size)
        else:
            yield path, size, _label(name)


def _label(name: Name) -> str:
    return "(unfinished writes)" if name.temporary else names.text_of(name.owner.dag) or "(saved)"


def _carry_out(selected: Iterator[Any], store: Store | None) -> dict[str, Any]:
    def attempt(item: Any) -> tuple[Any, RefpassError | None]:
        try:
            store.delete(item[0])  # type: ignore[union-attr]
        except StoreStalled:  # every other object would wait as long
            raise
        except RefpassError as error:
            return item, error
        return item, None

    objects: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    failures = []
    outcomes = threads.ordered(attempt, selected, store.workers, 64) if store else ((item, None) for item in selected)
    for number, ((path, size, dag), error) in enumerate(outcomes, 1):
        if error:
            failures.append({"path": path, "error": str(error)})
        else:
            objects[dag] += 1
            sizes[dag] += size
        if store and number % _PROGRESS_EVERY == 0:
            log.info("Deleted %s objects", f"{objects.total():,}")
    dags = [{"dag_id": dag, "objects": objects[dag], "bytes": size} for dag, size in sizes.most_common()]
    return {"objects": objects.total(), "bytes": sizes.total(), "dags": dags, "failures": failures}
