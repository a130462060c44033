"""`ls` and `show`: what is stored, and a look into one value."""

import json
import time
from collections.abc import Iterable
from typing import Any

from refpass import reference
from refpass.airflow import connections, database, settings
from refpass.airflow.database import Database, Holding
from refpass.errors import ConfigError, MissingData, RefpassError
from refpass.handoff import locating
from refpass.reference import Ref
from refpass.storage import layout, uri
from refpass.transfer import inspecting


def listing(db: Database, dag_id: str | None, run_id: str | None) -> list[dict[str, Any]]:
    """One row for each result: what a listing of `base_uri` shows, and what XComs refer to in other places."""
    base = settings.base()
    folder = uri.join(base.uri, *(layout.segment(name) for name in (dag_id, run_id) if name)).rstrip("/")
    found: dict[str, dict[str, Any]] = {}
    for entry in connections.open_store(base).list(folder):
        if name := layout.recognize(entry.uri):
            row = found.setdefault(name.stem, _row(map(layout.text_of, name.owner), name.stem))
            row["bytes"] += entry.size
            row["age_seconds"] = max(0, round(time.time() - entry.modified))
    refs = {
        ref["path"]: (holding, ref) for holding in db.holdings(dag_id=dag_id, run_id=run_id) for ref in _valid(holding)
    }
    locate = locating.locator(locating.shared(connections.open_store))
    for path, (holding, ref) in refs.items():
        stem = name.stem if (name := layout.of_reference(ref)) else path
        if stem not in found and not (name and uri.is_below(path, [folder])):
            if (age := _age(ref, locate)) is None:
                continue
            found[stem] = _row(holding[:3], stem) | {"age_seconds": age, "elsewhere": True}
        if row := found.get(stem, {}):
            row |= (
                dict(zip(("dag_id", "run_id", "task_id"), holding, strict=False))
                if ref.get("task") in (None, holding.task_id)
                else {}
            )
            row["rows"] = (row["rows"] or 0) + (0 if ref.get("nested") else ref["row_count"])
            row["bytes"] += ref["size"] if row.get("elsewhere") else 0
    rows = [{key: value for key, value in row.items() if key != "elsewhere"} for row in found.values()]
    return sorted(rows, key=lambda row: (row["dag_id"], row["run_id"], row["task_id"], row["path"]))


def _row(names: Iterable[Any], path: str) -> dict[str, Any]:
    """`rows` stays None for what no XCom refers to."""
    row = dict(zip(("dag_id", "run_id", "task_id"), names, strict=True))
    return row | {"rows": None, "bytes": 0, "age_seconds": 0, "path": path}


def _valid(holding: Holding) -> Iterable[Ref]:
    for ref in holding.refs:
        try:
            yield reference.validate(ref)
        except RefpassError:
            continue


def _age(ref: Ref, locate: Any) -> int | None:
    try:
        stored = locate(ref)
        modified = stored.store.stat(stored.uri + (layout.MANIFEST if "parts" in ref else "")).modified
    except MissingData:
        return None
    return max(0, round(time.time() - modified))


def parse_references(text: str) -> list[Any]:
    """The references in JSON as it is copied from an XCom."""
    if refs := database.refs_in(text):
        return refs
    try:
        return [reference.validate(json.loads(text))]
    except (ValueError, RecursionError):
        raise ConfigError("give a reference as JSON, in quotes, or else a DAG and a task.") from None


def find_references(db: Database, dag_id: str, task_id: str, run_id: str | None, map_index: int | None) -> list[Any]:
    """What a task passed on in this run, or else in the latest run in which it did."""
    holdings = list(db.holdings(dag_id=dag_id, task_id=task_id, run_id=run_id, map_index=map_index))
    if not holdings:
        raise MissingData(
            f"no XCom of task {task_id!r} in DAG {dag_id!r} holds a reference. `refpass ls` shows what does."
        )
    order = {run: number for number, run in enumerate(db.runs_newest_first(dag_id))}
    latest = min((holding.run_id for holding in holdings), key=lambda run: order.get(run, len(order)))
    chosen = sorted((holding for holding in holdings if holding.run_id == latest), key=lambda holding: holding[3:5])
    return list({str(ref.get("path")): ref for holding in chosen for ref in holding.refs}.values())


def show(refs: list[Any], rows: int, *, verify: bool, shown: int = 5) -> dict[str, Any]:
    """The first rows of the first few values. `verify` checks every one, and those inside a stored container."""
    locate = locating.locator(locating.shared(connections.open_store))
    values = [{"reference": ref, **inspecting.preview(locate(ref), rows)._asdict()} for ref in refs[:shown]]
    pending = list(refs) if verify else []
    while pending:
        inspecting.verify(stored := locate(pending.pop()))
        pending += database.refs_in(stored.files[0].whole()) if stored.ref.get("nested") else []
    return {"values": values, "more": len(refs) - len(values), "verified": verify}
