"""The tables in a result, and what their footers say about each column, in a form that a task's history can keep."""

from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from refpass.handoff import outline
from refpass.handoff.resolver import Resolver
from refpass.reference import Ref, is_stored
from refpass.transfer import inspecting, profiling
from refpass.values import walk


class Column(msgspec.Struct, omit_defaults=True):
    """None means that it is not known."""

    name: str
    type: str
    missing: int | None = None
    minimum: str | None = None
    maximum: str | None = None


class Statistics(msgspec.Struct):
    columns: list[Column]
    has_all_columns: bool


def tables_in(value: Any, position: str = "") -> dict[str, list[Ref]]:
    """The stored values by their position. Those in a list count as one table, since their number may change."""
    if is_stored(value):
        return {position: [value]}
    found: dict[str, list[Ref]] = {}
    for key, member in walk.items(value) if outline.holds_tables(value, or_refs=True) else ():
        step = "[*]" if type(value) is list else f"[{key!r}]"
        for inner, refs in tables_in(member, position + step).items():
            found.setdefault(inner, []).extend(refs)
    return found


def fingerprint(refs: list[Ref]) -> str:
    """Statistics are kept under this, so they never pass for those of other bytes."""
    return xxh3_64_hexdigest("".join(ref["checksum"] for ref in refs).encode())


def file_count(refs: list[Ref]) -> int:
    return sum(ref.get("parts", 1) for ref in refs)


def can_have(refs: list[Ref]) -> bool:
    """Whether these are one kind of table, in Parquet."""
    return all((ref["format"], ref["type"]) == ("parquet", refs[0]["type"]) for ref in refs)


def from_footers(refs: list[Ref], resolver: Resolver) -> Statistics:
    stored = list(map(resolver.resolve, refs))
    profile = profiling.of_files(stored[0], [file for each in stored for file in each.files]) or []
    columns = [
        Column(each.name, each.type, each.missing, inspecting.bound(each.minimum), inspecting.bound(each.maximum))
        for each in profile
    ]
    return Statistics(columns, has_all_columns=len(columns) < profiling.MAX_COLUMNS)
