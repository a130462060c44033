"""Whether this machine can do everything that a task will: open the store, write, read, list and delete."""

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from refpass.airflow import compat, connections, settings
from refpass.airflow.compat import internals
from refpass.errors import ConfigError, CorruptData, RefpassError, StorageError
from refpass.reference import Ref
from refpass.storage import names, uri
from refpass.storage.store import Store
from refpass.storage.uri import Location
from refpass.transfer import writing
from refpass.transfer.destination import Destination, WriteOptions
from refpass.transfer.reading import StoredValue

OK, NOTE, FAILED = "ok", "note", "failed"
_Result = TypeVar("_Result")


class Finding(NamedTuple):
    check: str
    status: str
    detail: str


def examine(given: str | None = None) -> list[Finding]:
    """Each check that the earlier ones allow."""
    findings: list[Finding] = []

    def check(name: str, step: Callable[[], _Result], detail: Callable[[_Result], str]) -> _Result | None:
        try:
            result = step()
        except RefpassError as error:
            findings.append(Finding(name, FAILED, f"{type(error).__name__}: {error}"))
            return None
        findings.append(Finding(name, OK, detail(result)))
        return result

    location = check("settings", lambda: _checked_location(given), lambda location: location.uri)
    store = ref = None
    if location:
        store = check("connection", lambda: connections.open_store(location), partial(_credentials, location))
    if location and store:
        ref = check("write", partial(write_probe, store, location.uri), lambda ref: f"{ref['size']:,} bytes")
    if store and ref:
        check("read", StoredValue(ref, ref["path"], store).whole, lambda _: "size and checksum match")
        check("list", partial(_find, store, ref), lambda _: "the object is listed")
        check("delete", partial(_delete, store, ref), lambda _: "the object is gone")
    if location and location.is_local and (executor := settings.remote_executor()):
        findings.append(
            Finding("sharing", NOTE, f"{executor} needs this folder on every worker. The doctor DAG tests that.")
        )
    return [*findings, _backend(), _airflow()]


def location_of(given: str | None) -> Location:
    return uri.parse(given) if given else settings.base_for_writing()


def _checked_location(given: str | None) -> Location:
    settings.threshold()
    location = location_of(given)
    settings.read_policy().enforce(location)
    return location


def _credentials(location: Location, store: Store) -> str:
    if location.is_local:
        return "a local folder needs none"
    return f"through {store.conn_id!r}" if store.conn_id else "none is set, so the store's own credential chain is used"


def write_probe(store: Store, prefix: str) -> Ref:
    """In a folder of its own, so that listing it is quick."""
    stem = uri.join(prefix, "refpass-doctor", names.saved_stem())
    return writing.write(os.urandom(settings.threshold() + 1), Destination(store, stem), WriteOptions())


def _find(store: Store, ref: Ref) -> None:
    if ref["path"] not in [entry.uri for entry in store.list(ref["path"].rpartition("/")[0])]:
        raise CorruptData(
            f"a listing does not show {ref['path']}, so cleanup and prune would miss it. Check the store."
        )


def _delete(store: Store, ref: Ref) -> None:
    store.delete(ref["path"])
    try:
        store.stat(ref["path"])
    except RefpassError:
        return
    raise StorageError(f"{ref['path']} is still there after it was deleted. Check the store's retention rules.")


def backend_name() -> str:
    return str(compat.conf().get("core", "xcom_backend", fallback=""))


def has_backend() -> bool:
    try:
        return any(base.__module__.startswith("refpass.") for base in compat.xcom_class().__mro__)
    except Exception as error:  # the setting can name anything
        raise ConfigError(
            f"[core] xcom_backend is {backend_name()!r}, which does not load ({error}). Fix it."
        ) from None


def _backend() -> Finding:
    try:
        if has_backend():
            return Finding(
                "backend",
                OK,
                f"stores values above {settings.threshold():,} bytes for DAGs {settings.get('backend_dags')!r}",
            )
    except ConfigError as error:
        return Finding("backend", FAILED, f"ConfigError: {error}")
    return Finding(
        "backend",
        NOTE,
        f"[core] xcom_backend is {backend_name()}. The decorators work without refpass.XComBackend, "
        "but other large values stay in the database.",
    )


def _airflow() -> Finding:
    if faults := internals.missing():
        return Finding("airflow", FAILED, f"ConfigError: {' '.join(faults)}")
    return Finding("airflow", OK, "it has every class and attribute that refpass uses")
