"""`get` and `put`, for Bash, pods and other languages."""

import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from refpass import formats, reference
from refpass.errors import ConfigError
from refpass.handoff import from_files, results
from refpass.handoff.outline import Part
from refpass.handoff.resolver import Resolver
from refpass.reference import Ref
from refpass.storage import names
from refpass.storage import uri as uris
from refpass.storage.opening import Opener
from refpass.storage.uri import Location
from refpass.transfer import unpacking
from refpass.transfer.copies import Copies
from refpass.transfer.destination import Destination, WriteOptions
from refpass.transfer.files import FOLDER
from refpass.transfer.reading import StoredValue
from refpass.values import tables

_OTHER_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".avro", ".orc", ".feather", ".arrow", ".gz")


def get(text: str, output: str | None, resolver: Resolver) -> dict[str, Any]:
    """`output` is the copy's own path, or an existing folder to put it in. A file there is replaced."""
    ref = _reference_in(text)
    stored, target = resolver.resolve(ref), Path(output or ".").expanduser()
    may_be_its_own_name = os.path.basename(output or "") not in ("", ".", "..")
    if ref.get("type") == FOLDER and may_be_its_own_name and target.is_dir() and any(target.iterdir()):
        raise ConfigError(
            f"{target} has files, which may be an earlier copy. Remove it, or write -o {output}/ to copy into it."
        )
    if target.is_dir() or (output or "").endswith("/"):
        path = _copy(stored, Copies(target))
    elif ref.get("type") == FOLDER:
        unpacking.download(stored, path := target.absolute(), path.parent)
    else:
        path = _replaced(target.absolute(), stored)
    return {"path": str(path), "bytes": ref["size"] if path.is_dir() else path.stat().st_size}


def _reference_in(text: str) -> Ref:
    with suppress(ValueError):
        text = decoded if type(decoded := json.loads(text)) is str else text  # `tojson` of the line that `put` printed
    ref = reference.from_line(text) or reference.from_line(" ".join(text.splitlines()))
    if ref is None:
        raise ConfigError(
            "give one reference as JSON, in quotes. In a template, write {{ ti.xcom_pull(...) | tojson }}. "
            'For records or a small value, the producer needs a format, such as format="jsonl".'
        )
    if ref.get("nested"):
        raise ConfigError("this reference is that of a container. Give the reference of one of its members.")
    return ref


def _copy(stored: StoredValue, copies: Copies) -> Path:
    """What an argument that is annotated as `Path` would get."""
    has_rows = tables.type_has_rows(stored.ref["type"])
    return from_files.plain_copy([stored], copies) if has_rows else copies.of(stored)


def _replaced(target: Path, stored: StoredValue) -> Path:
    """The file that was there stays until the copy is whole."""
    if target.exists() and (not target.is_file() or target.parent == Path("/dev")):
        raise ConfigError(f"{target} is a pipe or a device, and `get` writes only files. Give -o a file's name.")
    with unpacking.explained(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".refpass-", dir=target.parent) as folder:
            copy = _copy(stored, Copies(folder))
            if not from_files.is_file_or_folder(stored.ref):
                _refuse_other_format(copy, target)
            return copy.replace(target)


def _refuse_other_format(copy: Path, target: Path) -> None:
    """A tool that goes by the suffix would misread the file."""
    by_suffix, suffix = formats.by_suffix(), target.suffix.lower()
    stored_as = by_suffix.get(copy.suffix)
    names_a_format = suffix in by_suffix or suffix in _OTHER_TABLE_SUFFIXES
    if stored_as and names_a_format and by_suffix.get(suffix) != stored_as:
        raise ConfigError(
            f"the value is stored as {stored_as}, and `get` converts nothing. "
            f"End -o in {copy.suffix}, or give the producer another format."
        )


def put(path: str, location: Location, suffix: str, opener: Opener) -> Ref:
    stem = location.uri if suffix else uris.join(location.uri, _stem())
    destination = Destination(opener(location), stem, suffix, os.environ.get("AIRFLOW_CTX_TASK_ID"))
    with destination.undone_on_error():
        return results.store_as_one(Part(Path(path).expanduser()), destination, WriteOptions())


def _stem() -> str:
    """Inside a Bash task, Airflow's variables name the run, so that `cleanup` finds the file."""
    ids = [os.environ.get(f"AIRFLOW_CTX_{name}") for name in ("DAG_ID", "DAG_RUN_ID", "TASK_ID")]
    if not all(ids):
        return names.saved_stem()
    try_number = os.environ.get("AIRFLOW_CTX_TRY_NUMBER", "")
    return names.task_stem(names.owner(*map(str, ids)), "put", -1, int(try_number) if try_number.isdecimal() else 0)
