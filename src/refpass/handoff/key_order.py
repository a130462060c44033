"""PostgreSQL and MySQL sort the keys of the JSON that they hold. So a container's first reference notes their order."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from refpass.reference import Ref, is_ref
from refpass.values import walk

FIELD = "key_order"


def noted(value: Any) -> Any:
    """A container of plain references, as it goes into the database."""
    key_lists = list(_key_lists(value))
    is_sorted = all(keys == sorted(keys, key=_as_databases_sort) for keys in key_lists)
    notes = iter([] if is_sorted else [{FIELD: [key for keys in key_lists for key in keys]}])
    return walk.replace(value, is_ref, lambda ref: _without_note(ref) | next(notes, {}))


def restored(value: Any) -> Any:
    """A container of plain references, as it was before `noted`."""
    notes = [ref[FIELD] for ref in walk.find(value, is_ref) if FIELD in ref]
    if not notes:
        return value
    keys = iter(notes[0])

    def in_order(item: Any) -> Any:
        if is_ref(item):
            return _without_note(item)
        ordered = {key: item[key] for key in islice(keys, len(item)) if key in item} | item  # it may have been edited
        return {key: walk.replace(member, _is_dict, in_order) for key, member in ordered.items()}

    return walk.replace(value, _is_dict, in_order)


def _key_lists(value: Any) -> Iterator[list[str]]:
    """Those of each dict, before those of the dicts inside it."""
    for each in walk.find(value, _is_dict):
        if not is_ref(each):
            yield list(each)
            yield from _key_lists(list(each.values()))


def _as_databases_sort(key: object) -> tuple[int, bytes]:
    text = str(key).encode()
    return len(text), text


def _is_dict(item: object) -> bool:
    return type(item) is dict


def _without_note(ref: Ref) -> dict[str, Any]:
    return {name: field for name, field in ref.items() if name != FIELD}
