"""The reference: the small JSON dict that goes through XCom in place of the data."""

import ast
import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypedDict, TypeGuard, cast

from refpass.errors import ConfigError, CorruptData

# The newest version that this release reads. A value is written in the oldest version that holds it exactly.
VERSION = 3
# In XCom a reference stands inside this class of Airflow's serializer, which format version 3 brought.
XCOM_CLASS, XCOM_VERSION = "refpass.Stored", 3
# A reference without this is from before that class. It is bare in XCom, and its models are stored as plain records.
RELEASE = "0.3"
FULL_BYTES = 2000
SLIM_BYTES = 300
_MAX_LINE = 32_768
MAX_SIZE = 2**50
MAX_PARTS = 200_000
MAX_FILES = 100_000
MAX_MANIFEST_BYTES = 64 * 2**20
# A reader that ignored one of these fields would give a wrong value.
_NEW_IN_VERSION_2 = frozenset({"file_name", "buffer", "registered"})


class _Core(TypedDict):
    refpass: int
    path: str
    row_count: int
    schema: list[list[str]]
    format: str
    type: str
    size: int
    checksum: str


class Ref(_Core, total=False):
    """Where a value is stored, and what a reader must find there. It is a plain dict.

    Annotate an argument as `Ref` to get the reference, and not the data.

    Args:
        path: The file, or the folder of parts.
        row_count: The number of rows.
        schema: The name and type of each column.
        size: The number of bytes.

    Example:
        @task
        def report(orders: refpass.Ref) -> None:
            print(orders["path"], orders["row_count"])
    """

    schema_cut: int  # the full number of columns, if `schema` had room for only the first ones
    also_columns: list[str]  # the fields that are also the names of columns
    conn_id: str
    task: str  # the producer, for messages
    release: str  # this release or a later one wrote it; absent before 0.3

    # How it is stored
    footer: str  # <offset>:<XXH3> of a Parquet file's tail
    parts: int
    manifest_size: int
    inline: str  # the JSON text of a small value, whose reference has no `path` and no `schema`
    tagged: bool  # the JSON holds tags; without this, it is read as it is
    nested: bool  # the JSON is a container with references in it
    key_order: list[str]  # in a container's first reference: the keys of its dicts, each before the dicts inside it
    serde: bool  # the bytes are what Airflow's serializer wrote
    # For filters, the columns that were ordered categories or 32-bit floats, if the format forgets it. True means any.
    ordered: list[str] | bool
    float32: list[str] | bool

    # Files, folders and buffers
    file_name: str  # the producer's name for it, percent-encoded
    executable: bool
    mode: int  # its permission bits
    modified: str  # in nanoseconds
    place: str  # the folder that it was in: <the same for one result>/<shared folders>/./<own folders>
    buffer: str  # "bytes" for a BytesIO, or "text" for a StringIO in UTF-8
    position: int  # in that buffer

    # The user's own classes
    registered: str  # the value is what `dump` of this registration returned
    class_name: str  # for an object of this class
    model: str  # the class of the records that have no tag
    fields_of: str  # the value is the fields of a model of this class, which holds tables or files

    # What the producer asked for
    may_be_empty: bool  # so the consumer does not warn
    pointer: bool  # it has its own `uri` or `format`, or is a chunk, so `| tojson` gives the reference
    stream: bool  # it was a stream, for which `| tojson` does so too
    checked: bool  # its task has a drift check, so a later run knows that there was a history
    unsplit: bool  # the dict's keys have no XCom rows, although the task has multiple_outputs
    keep_type: bool  # it is what Airflow alone would have delivered, so `enable` converts it to no annotation
    purge: bool  # the backend wrote it, and deletes it when its task is tried again


def is_ref(value: object) -> TypeGuard[Ref]:
    """Tell a reference from any other value. A damaged reference still counts, so that reading it fails.

    Args:
        value: Anything, such as a value from a run's `conf`.

    Example:
        orders = refpass.load(given) if refpass.is_ref(given) else given
    """
    return (
        type(value) is dict
        and "refpass" in value
        and ("checksum" in value or (type(value["refpass"]) is int and "path" in value))
    )


def is_inline(ref: Mapping[str, Any]) -> bool:
    """Whether the reference holds its small value itself, and so has no path."""
    return "inline" in ref


def is_stored(value: object) -> TypeGuard[Ref]:
    """Whether this is a reference to something in a store."""
    return is_ref(value) and not is_inline(value)


def of_row(value: Any) -> Any:
    """The reference in what the database holds for one: that class as JSON, or the envelope of the backend of 0.2."""
    if type(value) is dict and value.get("__classname__") == XCOM_CLASS:
        return value.get("__data__")
    is_envelope = type(value) is dict and len(value) == 1 and is_ref(value.get("refpass_xcom"))
    return value["refpass_xcom"] if is_envelope else None


def from_line(text: object) -> Ref | None:
    """The reference that `refpass put` printed as its last line, or that a template printed as a Python dict."""
    if type(text) is not str or "refpass" not in text[-_MAX_LINE:]:
        return None
    line = text[-_MAX_LINE:].strip().rpartition("\n")[2].strip()
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            found = parse(line)
            found = of_row(found) or found
            # The policy for outside input knows a reference by the very text of its checksum.
            return found if is_ref(found) and str(found.get("checksum")) in line else None
    return None


def _count(most: int) -> Callable[[Any], bool]:
    return lambda value: type(value) is int and 0 <= value <= most


def _text(pattern: str) -> Callable[[Any], bool]:
    return lambda value: type(value) is str and re.fullmatch(pattern, value, re.DOTALL) is not None


def _flag(value: Any) -> bool:
    return type(value) is bool


def _columns(value: Any) -> bool:
    return _flag(value) or (type(value) is list and all(type(name) is str for name in value))


_VALID: dict[str, Callable[[Any], bool]] = {
    "path": _text(r"[^\0]{1,4096}"),
    "name": _text(r"part-[0-9]{5,6}\.[a-z0-9]{1,16}"),
    "row_count": _count(MAX_SIZE),
    "schema": lambda v: type(v) is list and all(type(c) is list and list(map(type, c)) == [str, str] for c in v),
    "format": _text(r"\w{1,32}"),
    "type": _text(r"[\w.]{1,64}"),
    "size": _count(MAX_SIZE),
    "checksum": _text(r"xxh3:[0-9a-f]{16}"),
    "schema_cut": _count(MAX_SIZE),
    "conn_id": _text(r".{1,250}"),
    "task": _text(r".{1,250}"),
    "footer": _text(r"[0-9]{1,16}:[0-9a-f]{16}"),
    "tagged": _flag,
    "nested": _flag,
    "serde": _flag,
    "keep_type": _flag,
    "checked": _flag,
    "file_name": _text(r"[\w.~%-]{1,765}"),
    "executable": _flag,
    "buffer": _text("bytes|text"),
    "position": _count(MAX_SIZE),
    "registered": _text(r".{1,500}"),
    "class_name": _text(r".{1,500}"),
    "inline": _text(r".{1,16384}"),
    "ordered": _columns,
    "float32": _columns,
    "also_columns": _columns,
    "may_be_empty": _flag,
    "release": _text(r".{1,32}"),
    "model": _text(r".{1,500}"),
    "fields_of": _text(r".{1,4096}"),
    "mode": _count(0o777),
    "modified": _text(r"-?[0-9]{1,19}"),
    "place": _text(r"[\w.~%/-]{1,12400}"),
    **dict.fromkeys(["pointer", "stream", "unsplit", "purge"], _flag),
    "parts": _count(MAX_PARTS),
    "manifest_size": _count(MAX_MANIFEST_BYTES),
}


def check_fields(entry: object, required: Iterable[str], what: str) -> None:
    """Refuse a reference, or a manifest's entry, with a field missing or out of bounds. Unknown fields pass."""
    fields = entry if type(entry) is dict else {}
    faults = [f"{name!r} is missing" for name in required if name not in fields]
    faults += [f"{name!r} is not valid" for name, valid in _VALID.items() if name in fields and not valid(fields[name])]
    if faults:
        raise CorruptData(f"{what} is damaged: {', '.join(faults)}. Clear the producing task to write it again.")


def check_version(version: object, what: str) -> None:
    if type(version) is not int or version < 1:
        raise CorruptData(f"{what} has no valid format version. Clear the producing task to write it again.")
    if version > VERSION:
        raise unknown(f"{what} has format version {min(version, MAX_SIZE)}")


def unknown(fact: str) -> ConfigError:
    return ConfigError(f"{fact}, which this release cannot read: upgrade refpass on this machine.")


def validate(value: object) -> Ref:
    if type(value) is not dict or "refpass" not in value:
        raise ConfigError(
            f"expected a reference, got a {type(value).__name__} that is not one. "
            "Pass the whole dict that refpass.save returned. In a task, xcom_pull and arguments give the data itself: "
            "ask for the reference with refpass.pull_reference, or with the annotation refpass.Ref."
        )
    check_version(value["refpass"], "the reference")
    required = ["inline" if is_inline(value) else "path", "row_count", "format", "type", "size", "checksum"]
    check_fields(value, [*required, "manifest_size"] if "parts" in value else required, "the reference")
    return cast(Ref, value)


def build(fields: Mapping[str, Any], schema: list[tuple[str, str]], budget: int = FULL_BYTES, version: int = 1) -> Ref:
    """Make a reference of at most `budget` bytes beside its path, with as much of the schema as fits."""
    version = max(version, 2) if not _NEW_IN_VERSION_2.isdisjoint(fields) else version
    ref = {"refpass": version, **{k: v for k, v in fields.items() if v is not None}, "schema": []}
    if also_columns := [name for name, _ in schema if name in ref]:  # a template must know, even if the schema is cut
        ref["also_columns"] = also_columns
    if _weight(ref, len(schema)) > budget:
        ref.pop("task", None)
    room = budget - _weight(ref, len(schema))
    for column in schema:
        entry = [_inert(text) for text in column]
        room -= len(json.dumps(entry)) + 2
        if room < 0:
            ref["schema_cut"] = len(schema)
            break
        ref["schema"].append(entry)
    return cast(Ref, ref)


def _weight(ref: dict[str, Any], columns: int) -> int:
    return len(json.dumps({**ref, "path": "", "schema_cut": columns}))


def _inert(text: str) -> str:
    """PostgreSQL refuses NUL and surrogates, and `expand_kwargs` renders Jinja in whatever it passes."""
    return re.sub(r"\{(?=[{%#])", "{ ", re.sub(r"[\0\ud800-\udfff]", "\ufffd", text))
