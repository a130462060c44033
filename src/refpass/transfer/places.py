"""Where the files of one result lay, so that their copies lie in the same way. No place leads outside a copy."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_to_bytes

from refpass.errors import CorruptData, brief
from refpass.formats.checksums import checksum
from refpass.reference import Ref
from refpass.transfer import private


class Place(NamedTuple):
    """The folder that a file was in. In a reference it is `result/shared/./own`."""

    result: str  # the same for all files of one result
    shared: tuple[str, ...]  # the folders that all of them are in
    own: tuple[str, ...]


NOWHERE = Place("", (), ())


def for_paths(paths: Sequence[Path], result_uri: str) -> list[str]:
    folders = [Path(private.as_it_was_sent(os.path.abspath(path))).parent.parts[1:] for path in paths]
    shared = len(os.path.commonprefix(folders))  # noqa: RUF071
    result = checksum(result_uri.encode())[-8:]
    return ["/".join([result, *map(quoted, each[:shared]), ".", *map(quoted, each[shared:])]) for each in folders]


def of(ref: Ref) -> Place:
    if "place" not in ref:
        return NOWHERE
    result, *steps = ref["place"].split("/")
    split = steps.index(".") if "." in steps else len(steps)
    shared, own = (
        tuple(safe_name(step, is_nested=False) for step in part) for part in (steps[:split], steps[split + 1 :])
    )
    return Place(result, shared, own)


def quoted(name: str) -> str:
    """A name may hold any bytes, which JSON, databases and Jinja do not all take."""
    return quote(os.fsencode(name))


def safe_name(quoted: Any, *, is_nested: bool = True) -> str:
    name = os.fsdecode(unquote_to_bytes(quoted)) if type(quoted) is str else ""
    segments = name.split("/")
    has_odd_segment = any(segment in ("", ".", "..") for segment in segments)
    is_too_deep = len(segments) > 1 and not is_nested
    if "\0" in name or has_odd_segment or is_too_deep:
        raise CorruptData(f"the stored name {brief(name)} would lead outside the copy. Clear the producing task.")
    return name
