"""Which parts of a result are stored. The result's outline has a Placeholder for each, and nothing is written here."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import repeat
from operator import contains
from typing import Any

from refpass.errors import ConfigError, LossyValue
from refpass.handoff import xcom
from refpass.handoff.needs import Needs, Path
from refpass.handoff.separating import Separate
from refpass.reference import Ref, is_ref, is_stored
from refpass.transfer import inline
from refpass.values import kinds, models, plain, tables, walk

# More arrays than this in one container are cells, such as embeddings, and not tables of their own.
_MAX_ARRAYS = 100
_SMALL_MEMBER_BYTES = 100
# The fields that a PythonOperator unpacks into its function's arguments.
UNPACKED_FIELDS = ("op_args", "op_kwargs")


@dataclass(eq=False)
class Placeholder:
    """Stands where a reference will."""

    value: Any
    slim: bool = False  # it is one of many, so its reference must be small
    nested: bool = False  # the value is a container with placeholders or references in it
    fields: Mapping[str, object] = field(default_factory=dict)  # added to its reference


def holds_tables(value: Any, *, or_refs: bool = False) -> bool:
    if not walk.is_container(type(value)):
        return False
    arrays = 0
    for level in walk.levels(value, strict=False):
        found = {cls: name for cls in level.types if (name := kinds.table_name(cls))}
        if (
            Separate in level.types
            or not all(map(tables.is_array_type, found.values()))
            or (or_refs and has_refs(level))
        ):
            return True
        arrays += len(level.only(*found))
    is_records = type(value) is list and bool(value) and type(value[0]) is dict
    return 0 < arrays <= _MAX_ARRAYS and not is_records


def has_refs(level: walk.Level) -> bool:
    dicts = level.only(dict)
    return any(map(contains, dicts, repeat("refpass"))) and any(map(is_ref, dicts))


def is_data(value: Any) -> bool:
    """Whether this is stored at any size, since XCom cannot hold it."""
    return tables.is_table(value) or isinstance(value, bytes | Iterator | Separate)


def is_records(value: Any) -> bool:
    return type(value) is list and bool(value) and all(map(models.is_record, value))


def has_models(value: Any) -> bool:
    return any(models.is_model(cls) for level in walk.levels(value, strict=False) for cls in level.types)


class Outliner:
    """Makes the outline of one result: what goes through XCom, with a placeholder for each part that is stored."""

    def __init__(self, needs: Needs, *, exact: bool) -> None:
        self._needs, self._exact = needs, exact
        self._on_plain_paths = {path[:n] for path in needs.plain_paths for n in range(len(path) + 1)}

    def outline(self, value: Any) -> Any:
        needs = self._needs
        if needs.mapped_over:
            _refuse_unmappable(value)
        if needs.plain_paths:
            return self._for_plain_readers(value, ())
        if needs.mapped_over:  # so that each instance reads only its own element
            return walk.Walker().rebuild(value, lambda item: self._element(item, unpacked=needs.unpacked))
        if needs.unpacked and not needs.reference:
            return self._element(value, unpacked=True)
        return self._whole(value, always_store=needs.reference, empty_inline=needs.empty_inline, is_member=False)

    def _whole(self, value: Any, *, always_store: bool, empty_inline: bool, is_member: bool) -> Any:
        if value is None or is_ref(value):
            return value
        if holds_tables(value, or_refs=True):
            inner = _change_members(value, self._member)
            return inner if _survives_xcom(value) else Placeholder(inner, nested=True)
        if always_store or is_records(value) or (type(value) is list and not value and not empty_inline):
            return Placeholder(value)
        return self._small_or_stored(value, is_member=is_member)

    def _member(self, value: Any) -> Any:
        return self._whole(value, always_store=False, empty_inline=True, is_member=True)

    def _small_or_stored(self, value: Any, *, is_member: bool, rendered: bool = False) -> Any:
        """A small value makes no file. It travels as itself if it can, and else inside its reference."""
        if xcom.travels(value, rendered=rendered):
            return value
        if is_data(value) or xcom.surely_exceeds(value, xcom.INLINE_BYTES) or has_models(value):
            return Placeholder(value)
        if not self._exact:
            value = plain.to_json(value)
            if xcom.travels(value, rendered=rendered):
                return value
        is_rendered = rendered and xcom.has_jinja(value)
        # Airflow 2 keeps a tuple only if nothing is around it.
        if not is_rendered and self._needs.serializer.keeps([value] if is_member else value):
            return value
        ref = inline.write(value)
        return ref if ref["size"] <= xcom.INLINE_BYTES else Placeholder(value)

    def _element(self, item: Any, *, unpacked: bool = False, rendered: bool = False) -> Any:
        """Arguments that Airflow unpacks stay open."""
        if is_ref(item) or (rendered and self._needs.jinja_is_rendered and xcom.has_jinja(item)):
            return item
        if unpacked and type(item) is dict and all(map(xcom.is_safe_key, item)):
            return {
                name: self._element(each, unpacked=name in UNPACKED_FIELDS, rendered=True)
                for name, each in item.items()
            }
        if unpacked and type(item) in (list, tuple):
            return [self._element(each, rendered=True) for each in item]
        if holds_tables(item, or_refs=True):
            outlined = self._member(item)
            outlined = Placeholder(outlined, nested=True) if type(outlined) is tuple else outlined
        else:
            outlined = self._small_or_stored(item, is_member=True, rendered=rendered)
        for placeholder in outermost(outlined):
            placeholder.slim = True
        return outlined

    def _for_plain_readers(self, value: Any, path: Path) -> Any:
        """What they take stays as it is, and so do the containers on the way to it."""
        if path not in self._on_plain_paths:
            return self._element(value, rendered=self._needs.unpacked)
        if path in self._needs.plain_paths and not holds_tables(value):
            return value
        inner = (self._for_plain_readers(member, (*path, key)) for key, member in walk.items(value))
        return walk.with_members(value, inner)


def outline_as_one(container: Any) -> Placeholder:
    """A container of tables under a single reference. Everything but the tables and files goes into its JSON."""
    inner = _change_members(container, _placeholder_if_separate)
    return Placeholder(inner, nested=True)


def _placeholder_if_separate(member: Any) -> Any:
    return Placeholder(member) if tables.is_table(member) or isinstance(member, Separate) else member


def _change_members(container: Any, change: Callable[[Any], Any]) -> Any:
    """Change each largest part that has no table or reference inside it."""
    return walk.replace(container, lambda part: is_ref(part) or not holds_tables(part, or_refs=True), change)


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
    return xcom.travels(list(rest) if type(rest) is tuple else rest, limit=xcom.INLINE_BYTES + 100 * stored)


def _refuse_unmappable(value: Any) -> None:
    if type(value) not in walk.CONTAINERS or is_ref(value):
        raise ConfigError(
            f"another task maps over its result, a single {'reference' if is_ref(value) else tables.type_of(value)}. "
            "Set chunk_rows=N to give each instance N rows, or return a list."
        )
    if type(value) is dict and not all(map(xcom.is_safe_key, value)):
        raise LossyValue("another task maps over this dict, and XCom would change its keys. Return list(d.items()).")


def _is_placeholder(item: object) -> bool:
    return type(item) is Placeholder


def outermost(outlined: Any) -> list[Placeholder]:
    return walk.find(outlined, _is_placeholder)


def innermost_first(outlined: Any) -> list[Placeholder]:
    """Every placeholder, each after those that are nested in it."""
    return [
        found
        for placeholder in outermost(outlined)
        for found in [*(innermost_first(placeholder.value) if placeholder.nested else ()), placeholder]
    ]


def refs(value: Any) -> list[Ref]:
    """The references to stored files in a value."""
    return list(filter(is_stored, walk.find(value, is_ref)))


def fill(outlined: Any, written: dict[Placeholder, Ref]) -> Any:
    return walk.replace(outlined, _is_placeholder, written.__getitem__)
