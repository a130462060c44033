"""The rows, bytes and schema of a task's result in its last runs. The references in XCom have all of that."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from refpass import reference
from refpass.airflow.compat.runs import RunInfo
from refpass.client import summarize
from refpass.client.lookup import Lookup
from refpass.errors import RefpassError
from refpass.handoff import drift, outline
from refpass.reference import Ref, is_stored
from refpass.ui import items
from refpass.ui.items import TaskInstance
from refpass.values import walk

RUNS = 30


@dataclass
class Point:
    run: RunInfo
    instance: TaskInstance
    state: str
    rows: int | None = None  # None if the run has no result
    size: int | None = None
    has_data: bool = False  # a count or a date is not worth a chart
    changes: list[str] = field(default_factory=list)


def points(lookup: Lookup, instance: TaskInstance, key: str) -> list[Point]:
    """Oldest first. For a run that is not among the latest, they end with that run."""
    runs = list(lookup.source.runs(instance.where.dag_id))
    own = [run.run_id for run in runs].index(instance.where.run_id)
    found, earlier = [], dict[str, Ref]()
    for run in reversed(runs[own if own >= RUNS else 0 :][:RUNS]):
        then = instance._replace(where=instance.where._replace(run_id=run.run_id))
        states = {each.map_index: each.state for each in lookup.source.instances(*then.where)}
        found.append(point := Point(run, then, states.get(instance.map_index) or "not run"))
        if point.state == "success" and _is_sound(value := items.xcom_value(lookup, then, key)):
            summary, tables = summarize([value]), _tables(value)
            point.rows, point.size = summary["rows"], summary["bytes"]
            point.has_data = type(value) is list or bool(outline.refs(value))
            point.changes = [
                change for name in tables if name in earlier for change in _changes(name, earlier[name], tables[name])
            ]
            earlier |= tables
    return found


def _is_sound(value: Any) -> bool:
    try:
        for ref in walk.find(value, reference.is_ref):
            reference.validate(ref)
    except RefpassError:  # that run's own page says what is wrong
        return False
    return value is not None


def _tables(value: Any) -> dict[str, Ref]:
    """By position. The tables in a list count as one, and an empty result shows no schema."""
    found: dict[str, Ref] = {}
    for position, part in items.parts_of(value):
        if is_stored(part) and part.get("schema") and part["row_count"]:
            found.setdefault(position.partition("]")[2] if type(value) is list else position, part)
    return found


def _changes(position: str, before: Ref, now: Ref) -> Iterator[str]:
    schemas, of_table = [before["schema"], now["schema"]], f"In {position}: " if position else ""
    if "schema_cut" in before or "schema_cut" in now:
        counts = [ref.get("schema_cut", len(ref["schema"])) for ref in (before, now)]
        if counts[0] != counts[1]:
            yield f"{of_table}There are {counts[1]:,} columns, and there were {counts[0]:,}."
        schemas = _up_to_the_last_common_column(*schemas)
    old, new = ({name: [] if kind == "null" else [kind] for name, kind in schema} for schema in schemas)
    for column, old_type, new_type in drift.compare(old, new):
        if old_type == "-":
            yield f"{of_table}The column {column!r} is new, as {new_type}."
        elif new_type == "-":
            yield f"{of_table}The column {column!r} is gone. It was {old_type}."
        else:
            yield f"{of_table}The column {column!r} changed from {old_type} to {new_type}."


def _up_to_the_last_common_column(*schemas: list[list[str]]) -> list[list[list[str]]]:
    """A reference holds only the start of a wide schema, so nothing is known about the columns after that."""
    common = set.intersection(*({name for name, _ in schema} for schema in schemas))
    ends = [max((n for n, (name, _) in enumerate(schema, 1) if name in common), default=0) for schema in schemas]
    return [schema[:end] for schema, end in zip(schemas, ends, strict=True)]
