"""`ls` and `show`: what is stored, and a look into one value."""

import json
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from typing import Any

from refpass import reference
from refpass.airflow import connections, metadata_db, settings
from refpass.airflow.compat.xcoms import INPUTS_KEY
from refpass.airflow.metadata_db import Database, XComRow
from refpass.client import comparing, fates, items
from refpass.client.items import Item, TaskInstance
from refpass.client.lookup import Lookup, NotRecorded, Record, TaskRun, chosen_index, succeeded
from refpass.client.source import Instance
from refpass.errors import ConfigError, LossyValue, MissingData, RefpassError, StorageError
from refpass.handoff import outline
from refpass.handoff.annotations import AS_STORED
from refpass.handoff.arguments import Receiver
from refpass.handoff.incoming import FanIn
from refpass.handoff.resolver import Resolver
from refpass.reference import Ref
from refpass.storage import names, uri
from refpass.storage.store import log
from refpass.storage.uri import Location
from refpass.transfer import inspecting, profiling
from refpass.transfer.reading import StoredValue
from refpass.values import walk

_IDS = ("dag_id", "run_id", "task_id")


def listing(db: Database, dag_id: str | None, run_id: str | None) -> list[dict[str, Any]]:
    """One row for each result: what a listing of `base_uri` shows, and what XComs refer to in other places."""
    base = settings.base()
    folder = uri.join(base.uri, *(names.segment(name) for name in (dag_id, run_id) if name)).rstrip("/")
    listed: dict[str, dict[str, Any]] = {}
    for entry in connections.open_store(base).list(folder):
        if name := names.recognize(entry.uri):
            row = listed.setdefault(name.stem, _row(map(names.text_of, name.owner), name.stem))
            row |= {
                "bytes": row["bytes"] + entry.size,
                "objects": row["objects"] + 1,
                "age_seconds": _age(entry.modified),
            }
    xcom_rows = db.xcom_rows(dag_id=dag_id, run_id=run_id)
    refs = {ref["path"]: (xcom, ref) for xcom in xcom_rows for ref in _valid(xcom)}
    elsewhere: dict[str, dict[str, Any]] = {}
    age_of = _age_finder()
    for path, (xcom, ref) in refs.items():
        stem = name.stem if (name := names.of_reference(ref)) else path
        if stem not in listed and stem not in elsewhere:
            if name and uri.is_below(path, [folder]):  # the listing would have shown it
                continue
            try:
                elsewhere[stem] = _row(xcom[:3], stem) | {"age_seconds": age_of(ref)}
            except MissingData:
                continue
        row = listed.get(stem) or elsewhere[stem]
        if ref.get("task") in (None, xcom.task_id):  # a folder's name may be cut
            row |= zip(_IDS, xcom, strict=False)
        row["rows"] = (row["rows"] or 0) + (0 if ref.get("nested") else ref["row_count"])
        if stem in elsewhere:
            row |= {"bytes": row["bytes"] + ref["size"], "objects": row["objects"] + _objects_of(ref)}
    return sorted([*listed.values(), *elsewhere.values()], key=itemgetter(*_IDS, "path"))


def _row(ids: Iterable[Any], path: str) -> dict[str, Any]:
    """`rows` stays None for what no XCom refers to."""
    return dict(zip(_IDS, ids, strict=True)) | {
        "rows": None,
        "objects": 0,
        "bytes": 0,
        "age_seconds": None,
        "path": path,
    }


def _objects_of(ref: Ref) -> int:
    return ref["parts"] + 1 if "parts" in ref else 1  # with their manifest


def with_totals(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """The report of `ls`. The rows are sorted by their DAG."""
    by_dag = {dag_id: list(each) for dag_id, each in groupby(rows, itemgetter("dag_id"))}
    totals = [
        {"dag_id": dag_id} | {name: sum(map(itemgetter(name), each)) for name in ("objects", "bytes")}
        for dag_id, each in by_dag.items()
    ]
    return {"values": rows, "dags": totals}


def _valid(xcom: XComRow) -> Iterable[Ref]:
    for ref in xcom.refs:
        try:
            yield settings.relocated(reference.validate(ref))
        except RefpassError:
            continue


def _age(modified: float) -> int:
    return max(0, round(time.time() - modified))


def _age_finder() -> Callable[[Ref], int | None]:
    """The age is None in a bucket that this machine cannot read, which is asked only once."""
    resolver, unreadable = connections.resolver(), set()

    def age_of(ref: Ref) -> int | None:
        if (bucket := (ref.get("conn_id"), *ref["path"].split("/")[:3])) not in unreadable:
            try:
                stored = resolver.resolve(ref)
                return _age(stored.store.stat(stored.uri + (names.MANIFEST if "parts" in ref else "")).modified)
            except (ConfigError, StorageError) as error:
                log.warning("Some ages are unknown: %s", error)
                unreadable.add(bucket)
        return None

    return age_of


def listing_from_api(lookup: Lookup, dag_id: str | None, run_id: str | None) -> list[dict[str, Any]]:
    """What XComs refer to, whether or not it is still stored."""
    found = []
    for dag in [dag_id] if dag_id else lookup.source.dag_ids():
        run_ids = [run_id] if run_id else [run.run_id for run in lookup.source.runs(dag)]
        if not run_ids:
            lookup.check_names(dag, None)
        for where in (TaskRun(dag, run, task) for task in lookup.source.task_ids(dag) for run in run_ids):
            for ref, written in _stored_by(lookup, where).values():
                sizes = {"rows": ref["row_count"], "bytes": ref["size"], "age_seconds": _age(written.timestamp())}
                found.append(_row(where, ref["path"]) | sizes | {"objects": _objects_of(ref)})
    return sorted(found, key=itemgetter(*_IDS, "path"))


def _stored_by(lookup: Lookup, where: TaskRun) -> dict[str, tuple[Ref, datetime]]:
    keys = sorted(lookup.source.xcom_keys(*where), key=lambda pair: pair[::-1])
    wanted = [(key, index) for key, index in keys if key != INPUTS_KEY]
    found: dict[str, tuple[Ref, datetime]] = {}
    for key, index in wanted:
        with suppress(LossyValue):  # Airflow 2 gave only a summary of it
            if xcom := lookup.source.xcom(*where, key, index):
                found |= {ref["path"]: (ref, xcom.written) for ref in outline.refs(xcom.value)}
    return found


def find_results(
    lookup: Lookup, dag_id: str, task_id: str, run: str | None, map_index: int | None
) -> tuple[TaskRun, dict[str, Item]]:
    """What a task passed on in this run, or else in the latest run in which it did, by the name to print."""
    run_ids = lookup.run_ids(dag_id, task_id, run) if run else (r.run_id for r, _ in lookup.runs_of(dag_id, task_id))
    for where in (TaskRun(dag_id, run_id, task_id) for run_id in run_ids):
        keys = lookup.source.xcom_keys(*where)
        indexes = sorted({index for _, index in keys if map_index in (None, index)})
        found = {
            item.name + item.position + (f" of the instance {index}" if index >= 0 else ""): item
            for index in indexes
            for item in items.outputs(lookup, TaskInstance(where, index), keys)
        }
        if found:
            return where, found
    given = {"DAG": dag_id, "task": task_id, "run": run, "map index": map_index}
    ids = ", ".join(f"{what} {name!r}" for what, name in given.items() if name is not None)
    raise MissingData(f"there is no result of {ids}. `refpass ls` lists the stored results.")


def refuse_replaced(db: Database, where: TaskRun, results: dict[str, Item]) -> None:
    for ref in (item.value for item in results.values() if reference.is_stored(item.value)):
        if reason := fates.replaced(db, where, reference.validate(ref)):
            raise MissingData(f"{ref['path']}: {reason}")


def show_results(results: dict[str, Item], rows: int, resolver: Resolver, *, verify: bool) -> dict[str, Any]:
    small = {name: item for name, item in results.items() if not reference.is_stored(item.value)}
    report = show([item.value for name, item in results.items() if name not in small], rows, resolver, verify=verify)
    texts = {name: item.problem or items.small_text(item.value, resolver) for name, item in small.items()}
    return report | {"small_results": texts}


def compare(
    lookup: Lookup,
    resolver: Resolver,
    base: Location | None,
    dag_id: str,
    task_id: str,
    run: str | None,
    map_index: int | None,
) -> dict[str, Any]:
    def is_wanted(instances: list[Instance]) -> bool:
        return succeeded([each for each in instances if map_index in (None, each.map_index)])

    where, instances = lookup.find(dag_id, task_id, run, is_wanted, "succeeded")
    instance = TaskInstance(where, chosen_index(where, instances, map_index))
    return {"comparison": asdict(comparing.with_run_before(lookup, resolver, instance, base))}


def show_inputs(record: Record, rows: int, resolver: Resolver, *, verify: bool) -> dict[str, Any]:
    report: dict[str, Any] = {"values": [], "small_values": {}, "pulls": [], "more": 0, "verified": verify}
    for name, node in record.arguments.items():
        with suppress(NotRecorded):
            value = record.value(node, only_results=True)
            refs = walk.find(list(value) if isinstance(value, FanIn) else value, reference.is_stored)
            shown = show(refs, rows, resolver, verify=verify)
            report["values"] += [each | {"argument": name} for each in shown["values"]]
            report["more"] += shown["more"]
            if not refs:
                report["small_values"][name] = inspecting.as_text(Receiver(name, resolver).receive(value, AS_STORED))

    pulled = list(items.pulled(record, may_read=lambda dag_id: True))  # the source refuses what the user may not read
    stored = [item for item in pulled if reference.is_stored(item.value)]
    shown = show([item.value for item in stored], rows, resolver, verify=verify)
    report["values"] += [
        each | {"pull": _label(item, record)} for item, each in zip(stored, shown["values"], strict=False)
    ]
    report["more"] += shown["more"]
    for item in pulled:
        if not reference.is_stored(item.value):
            text = item.problem or items.small_text(item.value, resolver)
            report["pulls"].append({"pull": _label(item, record), "text": text})
    return report


def _label(item: Item, record: Record) -> str:
    source = item.producer.where if item.producer else record.where
    if source[:2] == record.where[:2]:
        return item.name + item.position
    return f"{item.name}{item.position} from {source.dag_id}, {record.lookup.name_of(source.dag_id, source.run_id)}"


def parse_references(text: str) -> list[Any]:
    """The references in JSON as it is copied from an XCom."""
    if refs := metadata_db.refs_in(text):
        return refs
    try:
        return [reference.validate(json.loads(text))]
    except (ValueError, RecursionError):
        raise ConfigError("give a reference as JSON, in quotes, or else a DAG and a task.") from None


def show(refs: list[Any], rows: int, resolver: Resolver, *, verify: bool, shown: int = 5) -> dict[str, Any]:
    """The first rows of the first few values. `verify` checks every one, and those inside a stored container."""
    values = [_described(resolver.resolve(ref), rows) for ref in refs[:shown]]
    pending = list(refs) if verify else []
    while pending:
        inspecting.verify(stored := resolver.resolve(pending.pop()))
        pending += outline.refs(stored.whole()) if stored.ref.get("nested") else []
    return {"values": values, "more": len(refs) - len(values), "verified": verify}


def _described(stored: StoredValue, rows: int) -> dict[str, Any]:
    profile = profiling.profile(stored)
    columns = [
        column._asdict() | {end: inspecting.bound(getattr(column, end)) for end in ("minimum", "maximum")}
        for column in profile.columns
    ]
    preview = inspecting.preview(stored, rows)._asdict()
    return {"reference": stored.ref, **preview, "profile": columns, "notes": profile.notes}
