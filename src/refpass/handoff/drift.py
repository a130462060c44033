"""Drift: how a result's schema and number of rows differ from those of earlier runs."""

import logging
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from statistics import median
from typing import Any, NamedTuple

import msgspec

from refpass.errors import CheckFailed, ConfigError
from refpass.handoff import outline
from refpass.handoff.outline import Part
from refpass.reference import is_ref
from refpass.values import buffers, models, tables, walk

BASELINE_RUNS = 7
_CHANGES_SHOWN = 30
_ANY_ITEM = "[*]"

log = logging.getLogger("refpass")


class TableProfile(msgspec.Struct, omit_defaults=True):
    rows: int
    # For each column, the types that it may be called. There is none if it is all missing.
    columns: dict[str, list[str]]
    in_all: list[str] | None = None  # for a list of tables, the columns that each of them has


# By the table's position in the result, which is empty for the result itself.
Profile = dict[str, TableProfile]


class Baseline(NamedTuple):
    run_id: str
    profile: Profile


class Change(NamedTuple):
    column: str
    before: str
    now: str

    @property
    def is_new(self) -> bool:
        return self.before == "-"


@dataclass
class DriftCheck:
    on_schema_change: str
    max_row_drop: float | None
    baselines: list[Baseline]  # those of earlier runs, the newest first
    _: KW_ONLY
    accepted_later: Sequence[Baseline] = ()  # a change that a later run accepted passes too
    allows_empty: bool
    remedy: str
    profile: Profile | None = None

    def enforce(self, value: Any, subject: str) -> None:
        self.profile = None
        self.add(value)
        self.finish(subject)

    def add(self, value: Any) -> None:
        """The result, or one piece of a stream."""
        from refpass.values import column_types

        profile = self.profile = self.profile or {}
        found = list(_tables_in(value, ""))
        if not found:
            raise ConfigError(
                f"on_schema_change and max_row_drop need tables or lists, and a {tables.type_of(value)} has none. "
                "Remove them."
            )
        for position, table in found:
            known = profile.setdefault(position, TableProfile(0, {}))
            known.rows += tables.count_rows(table)
            for column, types in column_types.of_table(table).items():
                known.columns[column] = column_types.combine(known.columns.get(column, []), types)
            if _ANY_ITEM in position and tables.is_table(table) and tables.count_rows(table):
                labels = list(map(str, tables.kind_of(table).labels(table)))
                known.in_all = labels if known.in_all is None else [each for each in known.in_all if each in labels]

    def finish(self, subject: str) -> None:
        if self.profile is None or not self.baselines:
            return
        failures = []
        for baselines in (self.baselines, *([each] for each in self.accepted_later)):
            profile = deepcopy(self.profile)
            try:
                self._compare(profile, baselines, subject)
            except CheckFailed as failure:
                failures.append(failure)
            else:
                self.profile = profile
                return
        raise failures[0]

    def _compare(self, profile: Profile, baselines: list[Baseline], subject: str) -> None:
        changes = self._schema_changes(profile, baselines[0].profile)
        if changes and self.on_schema_change != "ignore":
            text = f"its schema differs from that of the run {baselines[0].run_id!r}:\n{_as_table(changes)}"
            if self.on_schema_change == "fail" and not all(change.is_new for change in changes):
                raise CheckFailed(f"{text}\nNothing was passed on. {self.remedy}")
            log.warning("%s: %s", subject, text)
        if self.max_row_drop is None:
            return
        for position, table in profile.items():
            counts = [each.profile[position].rows for each in baselines if position in each.profile]
            self._enforce_rows(position or "rows", table.rows, counts)
        if baselines[0].profile.keys() - profile.keys():  # a table is gone, or has another key today
            self._enforce_rows("all tables", _total(profile), [_total(each.profile) for each in baselines])

    def _schema_changes(self, now: Profile, before: Profile) -> list[Change]:
        """What today's result cannot show is taken over from the baseline, so that tomorrow is compared with it."""
        changes = [Change(position or "the result", "a table", "-") for position in before if position not in now]
        for position, table in now.items():
            earlier = before[position].columns if position in before else {}
            if not table.rows:
                table.columns = earlier or table.columns
                table.in_all = before[position].in_all if position in before else None
            if not table.rows or not earlier:
                continue
            changes += [Change(*each) for each in compare(earlier, table.columns, f"{position} " if position else "")]
            lost = _lost_by_some(before[position], table)
            changes += [Change(f"{position} {name}", "in all tables", "in some") for name in lost]
            table.columns |= {name: types for name, types in earlier.items() if not _shows_type(name, table.columns)}
        return changes

    def _enforce_rows(self, name: str, rows: int, counts: list[int]) -> None:
        assert self.max_row_drop is not None
        counts = [count for count in counts if count or not self.allows_empty]
        if not counts or (self.allows_empty and not rows):
            return
        usual = median(counts)
        if usual and round(1 - rows / usual, 9) > self.max_row_drop:
            table = _as_table([Change(name, f"{usual:,.0f}", f"{rows:,}")], "")
            raise CheckFailed(
                f"it has {1 - rows / usual:.0%} fewer rows than the median of {len(counts)} earlier runs, and "
                f"max_row_drop is {self.max_row_drop:g}:\n{table}\nNothing was passed on. {self.remedy}"
            )


def _lost_by_some(before: TableProfile, now: TableProfile) -> list[str]:
    if now.in_all is None:
        return []
    return [name for name in before.in_all or () if name in now.columns and name not in now.in_all]


def _total(profile: Profile) -> int:
    return sum(table.rows for table in profile.values())


def compare(
    before: dict[str, list[str]], now: dict[str, list[str]], prefix: str = ""
) -> Iterator[tuple[str, str, str]]:
    """Each column that was removed, retyped or added, with its two types. A dash means that it is absent."""
    for name, types in before.items():
        if name not in now and _shows_type(name, now):
            yield prefix + name, _text(types), "-"
        elif types and now.get(name) and set(types).isdisjoint(now[name]):
            yield prefix + name, _text(types), _text(now[name])
    for name, types in now.items():
        if name not in before and _shows_type(name, before):
            yield prefix + name, "-", _text(types)


def _shows_type(name: str, columns: dict[str, list[str]]) -> bool:
    """False if the column is all missing, or is nested in one that is."""
    parents = [columns[name[:n]] for n, char in enumerate(name) if char in ".[" and name[:n] in columns]
    # Python lists and dicts that fit no one Arrow type do not show what is inside them either.
    is_opaque = (
        name not in columns
        and bool(parents)
        and not any(each.startswith(name.rpartition(".")[0] + ".") for each in columns)
    )
    return columns.get(name) != [] and [] not in parents and not (is_opaque and parents[-1] in (["list"], ["struct"]))


def _text(types: list[str]) -> str:
    return types[0] if types else "null"


def _tables_in(value: Any, position: str) -> Iterator[tuple[str, Any]]:
    """The tables in a list share a position, since their number may change."""
    value = value.value if isinstance(value, Part) else value
    is_stream = isinstance(value, Iterator) and not buffers.is_file_class(type(value))
    if is_stream or (is_ref(value) and (tables.type_has_rows(value.get("type")) or value.get("nested"))):
        raise ConfigError(
            f"on_schema_change and max_row_drop cannot see into the stream or the reference at {position}. "
            "Return it by itself, or return its table."
        )
    if _is_container(value):
        for key, member in walk.items(value):
            step = _ANY_ITEM if type(value) is list else f"[{key!r}]"
            if type(member) is not list or models.is_list_of_rows(member) or _is_container(member):
                yield from _tables_in(member, position + step)
    elif tables.has_rows(value):
        yield position, value


def _is_container(value: Any) -> bool:
    """Whether it holds tables, and is none itself."""
    if is_ref(value) or not walk.is_container(type(value)):
        return False
    if outline.holds_tables(value, or_refs=True):
        return True
    return bool(value) and (all if type(value) is list else any)(map(models.is_list_of_rows, walk.members(value)))


def _as_table(changes: list[Change], heading: str = "column") -> str:
    rows = [
        (heading, "before", "now"),
        *(
            tuple(ascii(cell)[1:-1] if not cell.isprintable() else cell for cell in each)
            for each in changes[:_CHANGES_SHOWN]
        ),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    more = len(changes) - _CHANGES_SHOWN
    return "\n".join(lines + ([f"  and {more:,} more"] if more > 0 else []))
