"""Stores opened with the credentials of an Airflow connection."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any

from refpass.airflow import compat, settings
from refpass.errors import ConfigError
from refpass.storage import opening
from refpass.storage.store import Store
from refpass.storage.uri import Location

_PROVIDERS = {"s3": "amazon", "gs": "google", "abfs": "microsoft-azure"}
_SAME_AS = {"s3a": "s3", "gcs": "gs", "abfss": "abfs", "az": "abfs"}


def open_store(place: Location) -> Store:
    if place.scheme in ("file", "memory"):
        place = place._replace(conn_id=None)
    elif not place.conn_id:
        place = place._replace(conn_id=_default_connection(place))
    connect = partial(_connect, _family(place), place.conn_id) if place.conn_id else None
    return opening.open_store(place, timeout=opening.seconds(settings.get("timeout")), connect=connect)


def _family(place: Location) -> str:
    return _SAME_AS.get(place.scheme, place.scheme)


def _default_connection(place: Location) -> str | None:
    """The configured connection, unless `base_uri` shows that it is for another kind of store."""
    base = settings.base()
    if base.scheme != "file" and _family(base) != _family(place):
        return None
    return base.conn_id or settings.get("conn_id") or None


def _connect(scheme: str, conn_id: str) -> Any:
    # The amazon provider calls asyncio.run, which fails on the thread of an async task.
    with ThreadPoolExecutor(1) as pool:
        fs = pool.submit(copy_context().run, _file_system, scheme, conn_id).result()
    fs.dircache.use_listings_cache = False
    return fs


def _file_system(scheme: str, conn_id: str) -> Any:
    try:
        compat.get_connection(conn_id)  # without it, a provider would quietly use this machine's credentials
    except Exception as error:
        if not compat.is_a(error, "AirflowNotFoundException"):
            raise
        raise ConfigError(
            f"the connection {conn_id!r} is unknown. Create it, or fix conn_id or the name before the URI's '@'."
        ) from None
    try:
        return compat.get_fs(scheme, conn_id)
    except ValueError as error:
        if "No filesystem registered" not in str(error):
            raise
        remedy = (
            f"pip install apache-airflow-providers-{_PROVIDERS[scheme]}" if scheme in _PROVIDERS else "remove conn_id"
        )
        raise ConfigError(
            f"no installed provider opens {scheme}:// with the connection {conn_id!r}: {remedy}"
        ) from None
