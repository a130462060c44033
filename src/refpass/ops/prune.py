"""Deleting what nobody needs. Nothing goes until the whole listing is known to match the database."""

import json
import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from refpass.airflow import metadata_db
from refpass.errors import ConfigError, MissingData, RefpassError, brief, spooling
from refpass.handoff.resolver import Resolver
from refpass.storage import names, threads
from refpass.storage.names import Name, Owner
from refpass.storage.store import ObjectInfo, Store, log

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_TOKENS = re.compile(rf"(?<=-){names.TOKEN}")
_PROGRESS_EVERY = 10_000


def duration(text: str) -> float:
    """Seconds. A number without a unit is refused, since a wrong guess deletes too much."""
    if not (match := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhdw])", text)):
        raise ConfigError(f"{brief(text)} is not a duration. Write a number and s, m, h, d or w, such as 14d.")
    return timedelta(**{_UNITS[match[2]]: float(match[1])}).total_seconds()


@dataclass
class Rule:
    """An object goes if it is older than `before`, its run is over, and none of the `referenced` tokens is its own."""

    before: float
    is_unfinished: Callable[[Owner], bool]
    referenced: set[str] = field(default_factory=set)
    known_dags: set[str] | None = None

    def selects(self, entry: ObjectInfo, name: Name) -> bool:
        return entry.modified < self.before and name.token not in self.referenced and not self.is_unfinished(name.owner)


def rule_from(db: metadata_db.Database, age: float, resolver: Resolver | None) -> Rule:
    """With `resolver`, only orphans. The clock is read first, so whatever the database misses is too young."""
    before = time.time() - age
    runs = db.rows("SELECT dag_id, run_id FROM dag_run WHERE state IS NULL OR state NOT IN ('success', 'failed')")
    unfinished = {names.owner(dag_id, run_id, "")[:2] for dag_id, run_id in runs}
    tables = [name for name in ("dag", "dag_run") if name in db.tables]
    dags = {names.segment(dag_id) for name in tables for (dag_id,) in db.rows(f"SELECT DISTINCT dag_id FROM {name}")}
    return Rule(before, lambda owner: owner[:2] in unfinished, _referenced(db, resolver) if resolver else set(), dags)


def _referenced(db: metadata_db.Database, resolver: Resolver) -> set[str]:
    """By the tokens in the text, which finds a reference in any wrapping, and a bare path too."""
    sources: list[tuple[str, str, str | None]] = [(db.xcoms, "value", None)]
    sources += [(name, "extra", name) for name in ("asset_event", "dataset_event") if name in db.tables]
    marks = {"a": "%xxh3:%", "b": "%-m%-t_-%", "c": "%-m%-t__-%", "d": "%saved-%"}
    tokens: set[str] = set()
    containers = []
    for source, column, table in sources:
        tests = " OR ".join(f"{db.text(column, table)} LIKE :{name}" for name in marks)
        for (fetched,) in db.rows(f"SELECT {db.raw(column, table)} FROM {source} WHERE {tests}", **marks):
            text = metadata_db.as_text(fetched)
            tokens.update(_TOKENS.findall(text))
            containers += metadata_db.refs_in(text) if "nested" in text else []
    while containers:  # a stored container may pass on references to other results
        if (ref := containers.pop()).get("nested"):
            with suppress(MissingData):
                text = metadata_db.as_text(resolver.resolve(ref).files[0].whole())
                tokens.update(_TOKENS.findall(text))
                containers += metadata_db.refs_in(text)
    return tokens


def prune(store: Store, prefix: str, rule: Rule, *, delete: bool) -> dict[str, Any]:
    with spooling():
        spool = tempfile.TemporaryFile("w+")  # noqa: SIM115
    with spool:
        listed, dags = 0, set()
        for listed, entry in enumerate(store.list(prefix), 1):
            if listed % _PROGRESS_EVERY == 0:
                log.info("Listed %s objects", f"{listed:,}")
            if name := names.recognize(entry.uri):
                dags |= {name.owner.dag} if name.owner.dag and not name.temporary else set()
                if rule.selects(entry, name):
                    with spooling():
                        print(json.dumps([entry.uri, entry.size, _label(name)]), file=spool)
        if rule.known_dags is not None and dags and dags.isdisjoint(rule.known_dags):
            raise ConfigError(
                f"the database knows none of the DAGs below {prefix}, such as {names.text_of(min(dags))!r}. "
                "Is it the right one? Nothing was deleted. If those DAGs are all gone for good, add --unknown-dags."
            )
        with spooling():
            spool.seek(0)
        report = _carry_out(map(json.loads, spool), store if delete else None)
    return {"prefix": prefix, "dry_run": not delete, "listed": listed, **report}


def _label(name: Name) -> str:
    return "(unfinished writes)" if name.temporary else names.text_of(name.owner.dag) or "(saved)"


def _carry_out(selected: Iterator[Any], store: Store | None) -> dict[str, Any]:
    def attempt(item: Any) -> tuple[Any, RefpassError | None]:
        try:
            store.delete(item[0])  # type: ignore[union-attr]
        except RefpassError as error:
            if isinstance(error.__cause__, TimeoutError):  # every other object would wait as long
                raise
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
