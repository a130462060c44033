"""The outline of a result: what goes through XCom, with a node in place of each part that is stored.

An outline is a node, a small value, or a dict, list or tuple of outlines. Nothing is written here.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import repeat
from operator import contains
from typing import Any

from refpass.errors import ConfigError, LossyValue
from refpass.handoff import xcom
from refpass.handoff.options import UNPACKED_FIELDS, Write
from refpass.reference import Ref, is_ref, is_stored
from refpass.values import kinds, models, plain, tables, walk

# More arrays than this in one container are cells, such as embeddings, and not tables of their own.
_MAX_ARRAYS = 100
_SMALL_MEMBER_BYTES = 100


class Part:
    """A value that gets a file and a reference of its own. It is no dataclass, which would pass for a user's model."""

    def __init__(self, value: Any, fields: Mapping[str, object] | None = None) -> None:
        self.value = value
        self.fields = fields or {}  # what its reference needs to give the original back
        self.is_slim = False  # it is one of many, so its reference must be small
        self.written: Ref | None = None


class Container(Part):
    """An outline that is itself stored, since XCom would change it or it is large. Its parts are written first."""


class Items(Part):
    """A list that a task maps over. It is stored in small pieces, so that each instance fetches little."""


NODES = (Part, Container, Items)


def of_result(value: Any, write: Write) -> Any:
    """`value` has been through `separating.prepare`."""
    if write.output.chunk_rows:
        return _chunks(value, write.output.chunk_rows, write)
    if write.is_mapped_over:
        return _of_mapped(value, write)
    if write.is_unpacked and not write.needs_file:
        return _element(value, write, is_unpacked=True)
    if holds_tables(value, or_refs=True):
        return _of_container(value, write)
    is_empty_table = type(value) is list and not value and not write.promises_scalars
    if write.needs_file or is_records(value) or is_empty_table:
        return as_part(value)
    return _small_or_stored(value, write, is_member=False)


def _of_container(container: Any, write: Write) -> Any:
    def of_member(member: Any) -> Any:
        if member is None or is_ref(member):
            return member
        return Part(member) if is_records(member) else _small_or_stored(member, write, is_member=True)

    inner = _change_members(container, of_member)
    return inner if isinstance(inner, Container) or _survives_xcom(container) else Container(inner)


def _small_or_stored(value: Any, write: Write, *, is_member: bool, is_rendered: bool = False) -> Any:
    """A small value makes no file. It travels as itself if it can, and else inside its reference."""
    if xcom.travels(value, rendered=is_rendered):
        return value
    if is_data(value) or xcom.surely_exceeds(value, xcom.INLINE_BYTES) or has_models(value):
        return as_part(value)
    if not write.output.exact:
        value = plain.to_json(value)
        if xcom.travels(value, rendered=is_rendered):
            return value

    needs_hiding = is_rendered and xcom.changes_when_rendered(value)
    # Airflow 2 keeps a tuple only if nothing is around it.
    if not needs_hiding and write.survives_xcom([value] if is_member else value):
        return value
    from refpass.transfer import inline

    ref = inline.write(value)
    return ref if ref["size"] <= xcom.INLINE_BYTES else Part(value)


def _of_mapped(value: Any, write: Write) -> Any:
    """Each large element is stored by itself, so that an instance reads only its own."""
    _refuse_unmappable(value)
    enforce_map_limit(len(value), 1, write)
    if write.needs_file and not write.is_unpacked and not holds_tables(value, or_refs=True):
        return Part(value)

    elements = walk.Walker().rebuild(value, lambda item: _element(item, write, is_unpacked=write.is_unpacked))
    has_references = holds_tables(elements, or_refs=True)
    if not _is_large(elements) and (has_references or not write.needs_file):
        return elements
    if type(value) is list and not write.needs_file:
        return Items(elements, {"nested": True}) if has_references else Items(value)
    return Container(elements) if has_references else Part(value)


def _element(item: Any, write: Write, *, is_unpacked: bool, is_rendered: bool = False) -> Any:
    """Arguments that Airflow unpacks stay open."""
    if is_ref(item):
        return item
    if is_unpacked and type(item) is dict and all(map(xcom.is_safe_key, item)):
        return {
            name: _element(each, write, is_unpacked=name in UNPACKED_FIELDS, is_rendered=True)
            for name, each in item.items()
        }
    if is_unpacked and type(item) is list:
        return [_element(each, write, is_unpacked=False, is_rendered=True) for each in item]

    if holds_tables(item, or_refs=True):
        outlined = _of_container(item, write)
        needs_hiding = is_rendered and not write.fields.get("keep_type") and xcom.changes_when_rendered(outlined)
        outlined = Container(outlined) if type(outlined) is tuple or needs_hiding else outlined
    elif is_rendered and write.fields.get("keep_type") and xcom.changes_when_rendered(item):
        return item  # Airflow alone would have rendered it
    else:
        outlined = _small_or_stored(item, write, is_member=True, is_rendered=is_rendered)
    for part in outermost(outlined):
        part.is_slim = True
    return outlined


def _is_large(outline: Any) -> bool:
    """Whether what is beside its parts and references is too much for XCom."""
    rest = walk.replace(outline, lambda item: isinstance(item, Part) or is_stored(item), lambda _: 0)
    return len(repr(rest)) > xcom.INLINE_BYTES + _SMALL_MEMBER_BYTES * len(outermost(outline))


def _refuse_unmappable(value: Any) -> None:
    if type(value) not in walk.CONTAINERS or is_ref(value):
        what = "reference" if is_ref(value) else tables.type_of(value.value if isinstance(value, Part) else value)
        raise ConfigError(
            f"another task maps over its result, a single {what}. "
            "Set chunk_rows=N to give each instance N rows, or return a list."
        )
    if type(value) is dict and not all(map(xcom.is_safe_key, value)):
        raise LossyValue("another task maps over this dict, and XCom would change its keys. Return list(d.items()).")


def enforce_map_limit(rows: int, chunk_rows: int, write: Write) -> None:
    limit, instances = write.map_limit, -(-rows // chunk_rows)
    if limit and instances > limit:
        raise ConfigError(
            f"{rows:,} rows would map to {instances:,} instances, and [core] max_map_length is {limit:,}. "
            f"Set chunk_rows={-(-rows // limit)} or more."
        )


def _chunks(value: Any, chunk_rows: int, write: Write) -> list[Part]:
    fields: Mapping[str, object] = {}
    if isinstance(value, Part) and tables.is_table(value.value):  # such as a GeoDataFrame
        value, fields = value.value, value.fields
    if not can_be_cut(value):
        kind = tables.type_of(value.value if isinstance(value, Part) else value)
        raise ConfigError(f"chunk_rows needs a table or a list, not a {kind}. Remove it.")
    rows = tables.count_rows(value)
    enforce_map_limit(rows, chunk_rows, write)
    starts = range(0, rows or 1, chunk_rows)
    return [of_chunk(tables.take(value, start, min(start + chunk_rows, rows)), fields) for start in starts]


def of_chunk(value: Any, fields: Mapping[str, object] | None = None) -> Part:
    chunk = as_one(value) if holds_tables(value, or_refs=True) else Part(value, fields)
    chunk.is_slim = True
    return chunk


def can_be_cut(value: object) -> bool:
    return tables.has_rows(value) or type(value) is tuple


def as_part(value: Any) -> Part:
    return value if isinstance(value, Part) else Part(value)


def as_one(container: Any, fields: Mapping[str, object] | None = None) -> Container:
    """A container of tables under a single reference. Everything but the tables and files goes into its JSON."""
    return Container(_change_members(container, _with_own_file), fields)


def _with_own_file(member: Any) -> Any:
    return Part(member) if tables.is_table(member) or isinstance(member, Iterator) else member


def _change_members(container: Any, change: Callable[[Any], Any]) -> Any:
    """Change each largest part that has no table or reference inside it. A model gets a reference of its own."""

    def is_member(part: Any) -> bool:
        return is_ref(part) or type(part) is models.Opened or not holds_tables(part, or_refs=True)

    return walk.replace(
        container, is_member, lambda part: _of_model(part) if type(part) is models.Opened else change(part)
    )


def _of_model(record: models.Opened) -> Container:
    members = [_change_members(member, _with_own_file) for member in record.values()]
    return Container(walk.with_members(record, members), {"fields_of": record.name})


def _survives_xcom(container: Any) -> bool:
    """Whether XCom keeps this container, and what is beside its tables is small. Only an outer tuple stays one."""
    stored = 0

    def stand_in(member: Any) -> Any:
        nonlocal stored
        if not is_ref(member) and xcom.travels(member):
            return member
        if is_ref(member) or is_data(member) or xcom.surely_exceeds(member, xcom.INLINE_BYTES):
            stored += 1
            return 0
        return " " * _SMALL_MEMBER_BYTES

    rest = _change_members(container, stand_in)
    limit = xcom.INLINE_BYTES + _SMALL_MEMBER_BYTES * stored
    return xcom.travels(list(rest) if type(rest) is tuple else rest, limit=limit)


def holds_tables(value: Any, *, or_refs: bool = False) -> bool:
    """Whether this is a container with something in it that gets a file of its own."""
    if not walk.is_container(type(value)):
        return False
    arrays = 0
    for level in walk.levels(value, strict=False):
        table_types = {cls: name for cls in level.types if (name := kinds.table_name(cls))}
        has_tables = not all(map(tables.is_array_type, table_types.values()))
        has_streams = any(issubclass(cls, Iterator) for cls in level.types - walk.JSON_TYPES)
        if has_tables or has_streams or not level.types.isdisjoint(NODES) or (or_refs and has_refs(level)):
            return True
        arrays += len(level.only(*table_types))
    starts_with_a_record = type(value) is list and bool(value) and type(value[0]) is dict
    return 0 < arrays <= _MAX_ARRAYS and not starts_with_a_record


def has_refs(level: walk.Level) -> bool:
    dicts = level.only(dict)
    return any(map(contains, dicts, repeat("refpass"))) and any(map(is_ref, dicts))


def is_data(value: Any) -> bool:
    """Whether this is stored at any size, since XCom cannot hold it."""
    return tables.is_table(value) or isinstance(value, bytes | Iterator | Part)


def is_records(value: Any) -> bool:
    return models.is_list_of_records(value) and bool(value)


def has_models(value: Any) -> bool:
    return any(models.is_model(cls) for level in walk.levels(value, strict=False) for cls in level.types)


def _is_part(item: object) -> bool:
    return isinstance(item, Part)


def is_stream(item: object) -> bool:
    return isinstance(item.value if isinstance(item, Part) else item, Iterator)


def outermost(outline: Any) -> list[Part]:
    return walk.find(outline, _is_part)


def is_nested(part: Part) -> bool:
    return isinstance(part, Container) or "nested" in part.fields


def innermost_first(outline: Any) -> list[Part]:
    """Every part, each after those that are nested in it."""
    found = []
    for part in outermost(outline):
        found += [*innermost_first(part.value), part] if is_nested(part) else [part]
    return found


def fill(outline: Any) -> Any:
    return walk.replace(outline, _is_part, lambda part: part.written)


def refs(value: Any) -> list[Ref]:
    """The references to stored files in a value."""
    return list(filter(is_stored, walk.find(value, is_ref)))
