"""Stores opened with the credentials of an Airflow connection."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING

from refpass.airflow import compat, settings
from refpass.errors import ConfigError
from refpass.handoff.resolver import Resolver
from refpass.storage import opening
from refpass.storage.policy import ANYWHERE, ReadPolicy
from refpass.storage.schemes import Scheme
from refpass.storage.store import Store
from refpass.storage.uri import Location

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem


def resolver(policy: ReadPolicy = ANYWHERE) -> Resolver:
    """A resolver that uses Airflow's connections. `settings.read_policy` makes the policy."""
    return Resolver(open_store, policy)


def open_store(location: Location) -> Store:
    if not location.scheme.needs_credentials:
        location = location._replace(conn_id=None)
    elif not location.conn_id:
        location = location._replace(conn_id=_default_connection(location))
    connect = partial(_connect, location.scheme, location.conn_id) if location.conn_id else None
    return opening.open_store(location, timeout=opening.seconds(settings.get("timeout")), connect=connect)


def _default_connection(location: Location) -> str | None:
    """The configured connection, unless `base_uri` shows that it is for another kind of store."""
    base = settings.base()
    if not base.is_local and base.scheme != location.scheme:
        return None
    return base.conn_id or settings.get("conn_id") or None


def _connect(scheme: Scheme, conn_id: str) -> "AbstractFileSystem":
    # The amazon provider calls asyncio.run, which fails on the thread of an async task.
    with ThreadPoolExecutor(1) as pool:
        fs = pool.submit(copy_context().run, _file_system, scheme, conn_id).result()
    fs.dircache.use_listings_cache = False
    return fs


def _file_system(scheme: Scheme, conn_id: str) -> "AbstractFileSystem":
    if compat.get_connection(conn_id) is None:  # a provider would quietly use this machine's credentials
        raise ConfigError(
            f"the connection {conn_id!r} is unknown. Create it, or fix conn_id or the name before the URI's '@'."
        )
    if (fs := compat.get_fs(scheme.name, conn_id)) is None:
        remedy = f"pip install apache-airflow-providers-{scheme.provider}" if scheme.provider else "remove conn_id"
        raise ConfigError(f"no installed provider opens {scheme.name}:// with the connection {conn_id!r}: {remedy}")
    return fs
