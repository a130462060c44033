"""The rows, bytes and schema of a task's result in its last runs. The references in XCom have all of that."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from refpass.airflow.compat.runs import RunInfo
from refpass.client import comparing, items, summarize
from refpass.client.comparing import Table
from refpass.client.items import TaskInstance
from refpass.client.lookup import Lookup, is_a_date
from refpass.errors import RefpassError
from refpass.handoff import outline, statistics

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
    own = next(run for run in runs if run.run_id == instance.where.run_id)
    runs = [run for run in runs if _line_of(run) == _line_of(own)]
    start = runs.index(own) if runs.index(own) >= RUNS else 0
    found, earlier = [], dict[str, Table]()
    for run in reversed(runs[start:][:RUNS]):
        then = instance._replace(where=instance.where._replace(run_id=run.run_id))
        found.append(point := Point(run, then, items.state_of(lookup, then) or "not run"))
        try:
            value = items.sound_value(lookup, then, key) if point.state == "success" else None
        except RefpassError:  # that run's own page says what is wrong
            continue
        if value is None:
            continue
        summary = summarize([value])
        point.rows, point.size = summary["rows"], summary["bytes"]
        point.has_data = type(value) is list or bool(outline.refs(value))
        for position, refs in statistics.tables_in(value).items():
            if not any(ref["row_count"] for ref in refs):  # an empty result may show no schema
                continue
            if position in earlier:
                point.changes += _changes(comparing.compare(position, earlier[position], Table(refs)))
            earlier[position] = Table(refs)
    return found


def _line_of(run: RunInfo) -> str | None:
    """Each partition has a chart of its own, unless it is a date."""
    return None if run.partition is None or is_a_date(run.partition) else run.partition


def _changes(table: comparing.TableChange) -> Iterator[str]:
    of_table = f"In {table.position}: " if table.position not in ("", "[*]") else ""
    changed = [column for column in table.columns if column.change]
    for column in changed:
        types = column.facts["Type"]
        if column.change == comparing.ADDED:
            yield f"{of_table}The column {column.name!r} is new, as {types.now}."
        elif column.change == comparing.REMOVED:
            yield f"{of_table}The column {column.name!r} is gone. It was {types.before}."
        else:
            yield f"{of_table}The column {column.name!r} changed from {types.before} to {types.now}."
    count = table.facts.get("Columns")
    if count and count.is_changed and not changed:
        yield f"{of_table}There are {count.now} columns, and there were {count.before}."
