"""The names that refpass gives its objects, and how it knows them again.

    <prefix>/<dag>/<run>/<task>/<key>-m<map index>-t<try>-<token>[-<n>].parquet
    <prefix>/saved-<token>.parquet
    <prefix>/saved-<token>/file.csv.gz

A token ends in a check of itself and its folders, so neither a user's file nor a copy elsewhere passes for ours.
"""

import re
import secrets
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

from xxhash import xxh3_64_hexdigest

from refpass import formats

TOKEN = "[0-9a-f]{24}"
MANIFEST = ".manifest.json"
KEEP = ".keep"
_RANDOM = 16
_SEGMENT = 120
_SUFFIXES = r"(?:\.[A-Za-z0-9]{1,12}){0,3}"
_PART = rf"(?:part-\d+\.[a-z0-9]+|file{_SUFFIXES})"
_NAMES = re.compile(
    rf"/(?P<stem>(?:saved|[\w.~-]+-m-?\d+-t\d+)-(?P<token>{TOKEN}))(?:-\d+)?"
    rf"(?:(?P<extension>\.manifest\.json|\.[a-z0-9]+)|/{_PART}|/\.{_PART}\.{TOKEN}\.tmp)$"
)
_TEMPORARY = re.compile(rf"/\.[^/]*\.(?P<token>{TOKEN})\.tmp$")


class Owner(NamedTuple):
    """The folders of one task's results, as `segment` spells them."""

    dag: str = ""
    run: str = ""
    task: str = ""


class Name(NamedTuple):
    """What the name of one of our objects says. All objects of one result share `stem`, a URI, and `token`."""

    owner: Owner
    stem: str
    token: str
    temporary: bool = False


def segment(text: str, limit: int = _SEGMENT) -> str:
    """Any text as one name that every store and reader takes literally. Distinct texts give distinct names."""
    name = re.sub(r"[^\w.-]|^\.|\.$", lambda match: escape(match[0]), text, flags=re.ASCII) or "~"
    return name if len(name) <= limit else f"{name[: limit - 18]}~~{xxh3_64_hexdigest(name.encode())}"


def is_cut(name: str) -> bool:
    return "~~" in name


def escape(text: str) -> str:
    return "".join(f"~{byte:02X}" for byte in text.encode(errors="surrogatepass"))


def text_of(name: str) -> str:
    """The text behind a segment, for people. A long one stays cut."""
    return unquote(re.sub(r"~(?=[0-9A-F]{2})", "%", name.partition("~~")[0])) + ("..." if is_cut(name) else "")


def owner(dag_id: str, run_id: str, task_id: str) -> Owner:
    return Owner(segment(dag_id), segment(run_id), segment(task_id))


def _token(folders: Owner, random: str = "") -> str:
    random = random or secrets.token_hex(_RANDOM // 2)
    return random + xxh3_64_hexdigest("/".join([*folders, random]).encode(errors="replace"))[:8]


def task_stem(folders: Owner, key: str, map_index: int, try_number: int) -> str:
    return "/".join([*folders, f"{segment(key)}-m{map_index}-t{try_number}-{_token(folders)}"])


def token_of(stem: str) -> str:
    return stem.rpartition("-")[2]


def saved_stem() -> str:
    return f"saved-{_token(Owner())}"


def part_name(number: int, extension: str) -> str:
    return f"part-{number:05}{extension}"


def header_name(extension: str) -> str:
    """It sorts before the first part."""
    return f"part-0{extension}"


def file_name(original: str) -> str:
    """A user's file keeps its suffixes, which tell other tools what it is. The rest of its name may not suit a URI."""
    match = re.search(rf"(?<=.){_SUFFIXES}$", original, re.DOTALL)
    return "file" + (match[0] if match else "")


def temporary(uri: str) -> str:
    """A hidden name in the same folder, from which a rename is atomic."""
    folder, _, name = uri.rpartition("/")
    return f"{folder}/.{name if re.fullmatch(_PART, name) else 'refpass'}.{_token(Owner())}.tmp"


def of_reference(ref: Mapping[str, Any]) -> Name | None:
    return recognize(f"{ref.get('path')}{MANIFEST if 'parts' in ref else ''}")


def recognize(uri: str) -> Name | None:
    """What the name says, if refpass chose it."""
    if match := _NAMES.search(uri):
        if match["extension"] not in (None, KEEP, MANIFEST, *map(formats.extension, formats.names())):
            return None  # such as a CSV file that a task made from one of ours
        folder = uri[: match.start()]
        for folders in (Owner(*["", "", *folder.split("/")][-3:]), Owner()):
            if _token(folders, match["token"][:_RANDOM]) == match["token"]:
                return Name(folders, f"{folder}/{match['stem']}", match["token"], uri.endswith(".tmp"))
    elif (match := _TEMPORARY.search(uri)) and _token(Owner(), match["token"][:_RANDOM]) == match["token"]:
        return Name(Owner(*["", "", *uri[: match.start()].split("/")][-3:]), uri, match["token"], temporary=True)
    return None
