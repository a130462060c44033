"""What earlier releases and other backends left in the database, so that switching is safe in the middle of a run."""

import io
from typing import Any

from refpass import reference
from refpass.airflow import compat, connections, settings
from refpass.airflow.compat import xcoms
from refpass.airflow.stored import Stored
from refpass.errors import CorruptData, MissingData, StorageError
from refpass.reference import Ref
from refpass.storage import names, uri
from refpass.values import walk

_S3_KEY = "__xcom_s3__"


def upgraded(value: Any) -> Any:
    """A row of refpass 0.1 or 0.2, with a Stored for each reference that a task wrote."""

    def upgrade(item: Any) -> Any:
        if ref := reference.of_row(item):  # the backend's
            return Stored(ref | {"keep_type": True})
        if not _is_from_an_old_task(item):
            return item
        has_own_uri = "path" in item and not uri.is_below(str(item["path"]), [settings.base().uri])
        return Stored(item | {"pointer": True} if has_own_uri else item)

    return walk.replace(value, lambda item: reference.is_ref(item) or reference.of_row(item) is not None, upgrade)


def _is_from_an_old_task(ref: Ref) -> bool:
    if "release" in ref:
        return False
    name = names.of_reference(ref)
    return "task" in ref or reference.is_inline(ref) or bool(name and name.owner.task)


def of_other_backends(value: Any) -> Any:
    if compat.is_in_a_web_request():
        return value
    if type(value) is dict and len(value) == 1 and type(value.get(_S3_KEY)) is str:
        from refpass.airflow.runtime import reading

        # It has no checksum, so it is known by its key, if that is in the run's conf or params.
        location = reading.policy(None).enforce(uri.parse(value[_S3_KEY]), checksum=_S3_KEY)
        store = connections.open_store(location)
        return _decode(bytes(store.read(location.uri, 0, store.stat(location.uri).size)), location.uri)
    if type(value) is str and "://" in value and xcoms.COMMON_IO_NAME.search(value[-400:]):
        return _from_common_io(value)
    return value


def _from_common_io(text: str) -> Any:
    if not (configured := compat.conf().get("common.io", "xcom_objectstorage_path", fallback="")):
        return text
    base = compat.object_storage_path(configured)
    prefix = uri.join(str(base), "")
    if not text.startswith(prefix) or ".." in text.split("/"):
        return text
    shown = uri.redact(text)
    try:
        data = (base / text.removeprefix(prefix)).read_bytes()
    except FileNotFoundError:
        raise MissingData(f"{shown}, from the common.io backend, does not exist. Clear the producing task.") from None
    except Exception as error:  # stores raise more than OSError
        raise StorageError(f"cannot read {shown} ({type(error).__name__}). Check the common.io connection.") from None
    return _decode(data, shown)


def _decode(data: bytes, path: str) -> Any:
    """These objects have no checksum, so only one that no longer parses is known to be damaged."""
    from fsspec.compression import compr
    from fsspec.utils import infer_compression

    try:
        if path.endswith(".parquet"):
            import pandas as pd

            return pd.read_parquet(io.BytesIO(data))
        codec = infer_compression(path)
        return xcoms.decode_json(compr[codec](io.BytesIO(data), mode="rb").read() if codec else data)
    except MemoryError:
        raise
    except Exception as error:  # each codec fails in its own way
        raise CorruptData(
            f"{path}, from an earlier XCom backend, cannot be decoded ({type(error).__name__}). "
            "Clear the producing task to write it again."
        ) from None
