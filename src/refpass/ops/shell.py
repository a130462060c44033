"""`get` and `put`, for Bash, pods and other languages."""

import os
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
from refpass.transfer.copies import Copies
from refpass.transfer.destination import Destination, WriteOptions
from refpass.transfer.files import FOLDER

_OTHER_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".avro", ".orc", ".feather", ".arrow", ".gz")


class _OneLocation(Copies):
    def __init__(self, target: Path) -> None:
        super().__init__()
        self._target = target

    def location(self, name: str, place: object = None) -> Path:
        return self._target


def get(text: str, output: str | None, resolver: Resolver) -> dict[str, Any]:
    """`output` is the copy's own path, or an existing folder to put it in. A file there is replaced."""
    ref = reference.from_line(text) or reference.from_line(" ".join(text.splitlines()))
    if ref is None:
        raise ConfigError(
            "give one reference as JSON, in quotes. In a template, write {{ ti.xcom_pull(...) | tojson }}."
        )
    if ref.get("nested"):
        raise ConfigError("this reference is that of a container. Give the reference of one of its members.")
    stored, target = resolver.resolve(ref), Path(output or ".").expanduser()
    is_inside = target.is_dir() or (output or "").endswith("/")
    may_be_its_own_name = os.path.basename(output or "") not in ("", ".", "..")
    if ref.get("type") == FOLDER and may_be_its_own_name and target.is_dir() and any(target.iterdir()):
        raise ConfigError(
            f"{target} has files, which may be an earlier copy. Remove it, or write -o {output}/ to copy into it."
        )
    if not is_inside and not from_files.is_file_or_folder(ref):
        _refuse_other_format(ref, target)
    path = (Copies(target) if is_inside else _OneLocation(target.absolute())).of(stored)
    return {"path": str(path), "bytes": ref["size"]}


def _refuse_other_format(ref: Ref, target: Path) -> None:
    """A tool that goes by the suffix would misread the file."""
    suffix = target.suffix.lower()
    implied = formats.by_suffix().get(suffix, suffix if suffix in _OTHER_TABLE_SUFFIXES else None)
    if implied and ref["format"] not in (implied, formats.BYTES):
        raise ConfigError(
            f"the value is stored as {ref['format']}, and `get` converts nothing. End -o in "
            f"{formats.extension(ref['format'])}, or give the producer another format."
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
