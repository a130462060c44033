"""A task's result beside that of the run before. The Data page and `refpass show --compare` both print this.

It comes from the references, the footers and the task's history. What these do not say is left open, and not guessed.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from refpass.client import items
from refpass.client.items import TaskInstance
from refpass.client.lookup import Lookup, run_name
from refpass.client.run_before import History, NoRunBefore
from refpass.errors import ConfigError, CorruptData, MissingData, StorageError
from refpass.handoff import statistics
from refpass.handoff.resolver import Resolver
from refpass.handoff.statistics import Column, Statistics
from refpass.reference import Ref
from refpass.storage.uri import Location
from refpass.transfer import profiling
from refpass.values import tables

ADDED, REMOVED, RETYPED = "added", "removed", "retyped"


@dataclass
class Pair:
    """One fact in both runs. None means that it is not known."""

    before: str | None = None
    now: str | None = None
    is_changed: bool = field(init=False)
    text: str = field(init=False)

    def __post_init__(self) -> None:
        self.is_changed = None not in (self.before, self.now) and self.before != self.now
        if self.before == self.now:
            self.text = self.now or ""
        else:
            self.text = " → ".join("?" if each is None else each for each in (self.before, self.now))


@dataclass
class ColumnChange:
    name: str
    change: str  # ADDED, REMOVED, RETYPED or nothing
    facts: dict[str, Pair]


@dataclass
class TableChange:
    position: str  # in the result, as Python would index it
    change: str = ""  # ADDED, REMOVED or nothing
    facts: dict[str, Pair] = field(default_factory=dict)
    columns: list[ColumnChange] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class Comparison:
    key: str
    run: str
    run_before: str | None = None  # without one, `notes` says why
    run_id_before: str | None = None
    tables: list[TableChange] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Table(NamedTuple):
    """What is known about one table in one run."""

    refs: list[Ref]
    statistics: Statistics | None = None
    lack: str = ""  # why there are no statistics


def with_run_before(lookup: Lookup, resolver: Resolver, instance: TaskInstance, base: Location | None) -> Comparison:
    """`base` is `base_uri`, where this machine knows it."""
    key = items.main_key(lookup, instance)
    value = items.sound_value(lookup, instance, key)
    history = History(lookup, resolver, instance, base, value)
    found = Comparison(key, run_name(history.own_run), notes=history.problems)
    try:
        if value is None or items.state_of(lookup, instance) != "success":
            raise NoRunBefore("The task has no result in this run.")
        run, earlier = history.result_before(key)
    except NoRunBefore as reason:
        found.notes.append(str(reason))
        return found

    found.run_before, found.run_id_before = run_name(run), run.run_id
    sides = [
        {position: _table(refs, history.statistics(run_id), resolver) for position, refs in stored.items()}
        for run_id, stored in [
            (run.run_id, statistics.tables_in(earlier)),
            (instance.where.run_id, statistics.tables_in(value)),
        ]
    ]
    smalls = [_small_values(each, resolver) for each in (earlier, value)]
    for position in dict.fromkeys([*sides[1], *sides[0], *smalls[1], *smalls[0]]):
        before, now = (side.get(position) or small.get(position) for side, small in zip(sides, smalls, strict=True))
        found.tables.append(compare(position, before, now))
    return found


def _small_values(value: Any, resolver: Resolver) -> dict[str, str]:
    """As text, by position. Those in a list beside tables are left out, since they have no position of their own."""
    parts = [] if type(value) is list and statistics.tables_in(value) else items.parts_of(value)
    return {position: items.small_text(part, resolver) for position, part in parts if not statistics.tables_in(part)}


def _table(refs: list[Ref], noted: dict[str, Statistics], resolver: Resolver) -> Table:
    from_history = noted.get(statistics.fingerprint(refs))
    if (from_history and from_history.has_all_columns) or not statistics.can_have(refs):
        return Table(refs, from_history)
    if statistics.file_count(refs) > profiling.MAX_PARTS:
        return Table(refs, from_history, f"it has over {profiling.MAX_PARTS:,} files")
    try:
        return Table(refs, statistics.from_footers(refs, resolver))
    except MissingData:
        return Table(refs, from_history, "its data is gone, and no history has them. A task with `keep` has one")
    except CorruptData:
        return Table(refs, from_history, "its file was replaced or damaged")
    except (ConfigError, StorageError) as error:
        return Table(refs, from_history, f"{type(error).__name__}: {str(error).rstrip('.')}")


def compare(position: str, before: Table | str | None, now: Table | str | None) -> TableChange:
    """A side is text for a small value, and None if that run has nothing at this position."""
    if not (isinstance(before, Table) and isinstance(now, Table)):
        change = ADDED if before is None else REMOVED if now is None else ""
        texts = [_summary(each) if isinstance(each, Table) else each or "nothing" for each in (before, now)]
        return TableChange(position, change, {"Value": Pair(*texts)})

    found = TableChange(position)
    facts = [_facts(before), _facts(now)]
    found.facts = {name: Pair(facts[0].get(name), facts[1].get(name)) for name in facts[1] | facts[0]}
    found.columns = _columns(before, now, found.notes)
    for side, table in (("the run before", before), ("this run", now)):
        if table.lack and not table.statistics:
            found.notes.append(f"The missing values and ranges of {side} are not known: {table.lack}.")
    if any(ref.get("nested") for ref in before.refs + now.refs):
        found.notes.append("This is a stored container. The tables inside it are not compared.")
    if found.columns and any(ref["format"] in ("json", "jsonl") for ref in before.refs + now.refs):
        found.notes.append("JSON has no statistics, and its columns and types are those of its first rows.")
    return found


def _summary(table: Table) -> str:
    rows = _facts(table).get("Rows")
    return f"a stored {table.refs[0]['type']}" + (f" (rows: {rows})" if rows else "")


def _facts(table: Table) -> dict[str, str]:
    refs = table.refs
    facts = {"Type": " | ".join(dict.fromkeys(ref["type"] for ref in refs))}
    if all(tables.type_has_rows(ref["type"]) and not ref.get("nested") for ref in refs):
        facts["Rows"] = f"{_rows(table):,}"
    counts = {ref.get("schema_cut", len(ref.get("schema", []))) for ref in refs}
    if len(counts) == 1 and max(counts):
        facts["Columns"] = f"{max(counts):,}"
    return facts | {"Bytes": f"{sum(ref['size'] for ref in refs):,}"}


def _rows(table: Table) -> int:
    return sum(ref["row_count"] for ref in table.refs)


def _schema(table: Table) -> Statistics:
    """What the references say. They hold only the start of a wide schema, and an empty list has none."""
    types: dict[str, dict[str, None]] = {}
    for ref in table.refs:
        for name, type_name in ref.get("schema", []):
            types.setdefault(name, {}).update({} if type_name == "null" else {type_name: None})
    columns = [Column(name, " | ".join(found) or "null") for name, found in types.items()]
    return Statistics(columns, has_all_columns=bool(columns) and not any("schema_cut" in ref for ref in table.refs))


def _columns(before: Table, now: Table, notes: list[str]) -> list[ColumnChange]:
    # A footer and a reference spell some types differently, so both sides must come from the same.
    if before.statistics and now.statistics:
        old, new = before.statistics, now.statistics
    else:
        old, new = _schema(before), _schema(now)
    old_types, new_types = ({column.name: column.type for column in each.columns} for each in (old, new))
    if (old_types or new_types) and not (old.has_all_columns and new.has_all_columns):
        notes.append("Not every column of both runs is known, so more may have been added or removed.")
    is_same_format = len({ref["format"] for ref in before.refs + now.refs}) == 1
    if old_types and new_types and not is_same_format:
        notes.append("The two runs have different formats, so their types are not compared.")

    old_facts, new_facts, found = _column_facts(before), _column_facts(now), []
    for name in new_types | old_types:
        was = {"Type": old_types.get(name) if is_same_format else None, **old_facts.get(name, {})}
        became = {"Type": new_types.get(name), **new_facts.get(name, {})}
        if name not in old_types and old.has_all_columns:
            change, was = ADDED, became
        elif name not in new_types and new.has_all_columns:
            was["Type"] = old_types[name]
            change, became = REMOVED, was
        else:
            # A column that is all missing shows no type.
            is_retyped = was["Type"] != became["Type"] and {None, "null"}.isdisjoint([was["Type"], became["Type"]])
            change = RETYPED if is_retyped else ""
        facts = {fact: Pair(was.get(fact), became.get(fact)) for fact in ("Type", "Missing", "Minimum", "Maximum")}
        found.append(ColumnChange(name, change, facts))
    return found


def _column_facts(table: Table) -> dict[str, dict[str, str | None]]:
    found, rows = {}, _rows(table)
    for column in table.statistics.columns if table.statistics else ():
        ends = ["none", "none"] if column.missing == rows else [column.minimum, column.maximum]
        missing = None if column.missing is None else f"{column.missing:,}"
        # Empty text must not look like no answer.
        minimum, maximum = ('""' if end == "" else end for end in ends)
        found[column.name] = {"Missing": missing, "Minimum": minimum, "Maximum": maximum}
    return found
