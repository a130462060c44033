"""A value in parts: a folder of data files, and beside it the manifest that lists them."""

from typing import Any, NamedTuple

import msgspec

from refpass import reference
from refpass.errors import ConfigError, CorruptData
from refpass.formats.checksums import Buffer
from refpass.reference import Ref
from refpass.storage import names
from refpass.storage.objects import VerifiedFile
from refpass.storage.store import Store
from refpass.transfer.destination import Destination

# The name, size, checksum and row count of one part.
Entry = dict[str, Any]
_REQUIRED = ("name", "size", "checksum", "row_count")


class Contents(NamedTuple):
    files: list[VerifiedFile]
    is_stream: bool  # each file is a piece with a schema of its own, and not a part that was cut from one table


def check_count(parts: int) -> None:
    if parts > reference.MAX_PARTS:
        raise ConfigError(f"a value can have at most {reference.MAX_PARTS:,} parts. Yield fewer, larger batches.")


def write(destination: Destination, folder: str, parts: list[Entry], *, is_stream: bool) -> dict[str, object]:
    """Publish the parts, and return their fields for the reference."""
    text = msgspec.json.encode({"refpass": 1, "split": not is_stream, "parts": parts})
    if len(text) > reference.MAX_MANIFEST_BYTES:
        raise ConfigError("the value has too many parts or too long names for one manifest. Return it in pieces.")
    with destination.create(folder + names.MANIFEST) as sink:
        sink.write(text)
    entry = sink.entry()
    return {
        "path": folder,
        "row_count": sum(part["row_count"] for part in parts),
        "size": sum(part["size"] for part in parts),
        "checksum": entry["checksum"],
        "parts": len(parts),
        "manifest_size": entry["size"],
    }


def read(ref: Ref, uri: str, store: Store) -> Contents:
    """The files of a value, in order."""
    producer = ref.get("task")
    if "parts" not in ref:
        fields = {name: value for name, value in ref.items() if name not in ("name", "first_row")}
        return Contents([VerifiedFile(store, uri, fields, producer)], is_stream=False)
    entry = {"size": ref["manifest_size"], "checksum": ref["checksum"]}
    parts, split = _parse(VerifiedFile(store, uri + names.MANIFEST, entry, producer).whole(), ref)
    found, first_row = [], 0
    for part in parts:
        found.append(VerifiedFile(store, f"{uri}/{part['name']}", part | {"first_row": first_row}, producer))
        first_row += part["row_count"] if split else 0
    return Contents(found, is_stream=not split)


def _parse(text: Buffer, ref: Ref) -> tuple[list[Entry], bool]:
    what = f"the manifest of {ref['path']}"
    try:
        manifest = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        reference.check_version(msgspec.json.decode(memoryview(manifest["refpass"])[:64]), what)
        split = msgspec.json.decode(manifest["split"], type=bool)
        # Counted before they are decoded, since a tiny entry takes far more memory than its text.
        listed = msgspec.json.decode(manifest["parts"], type=list[msgspec.Raw])
        parts = list(map(msgspec.json.decode, listed)) if len(listed) == ref["parts"] else []
    except (KeyError, ValueError, RecursionError, msgspec.DecodeError):
        parts = []
    for part in parts:
        reference.check_fields(part, _REQUIRED, what)
    totals = [sum(part[name] for part in parts) for name in ("size", "row_count")]
    repeats_a_name = len({part["name"] for part in parts}) < len(parts)
    if not parts or repeats_a_name or totals != [ref["size"], ref["row_count"]]:
        raise CorruptData(
            f"{what} does not list the parts, bytes and rows that its reference says. "
            "Clear the producing task to write it again."
        )
    return parts, split
