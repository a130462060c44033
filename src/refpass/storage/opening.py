"""Opening the store of a location. No client is cached for the process, since it does not survive a fork."""

import os
import re
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from math import isfinite
from threading import Event
from typing import Any, NamedTuple

from refpass.errors import ConfigError, RefpassError, StorageError, brief
from refpass.storage import schemes
from refpass.storage.local import LocalStore
from refpass.storage.store import Store, secrets_in
from refpass.storage.uri import Location, redact

Opener = Callable[[Location], Store]
DEFAULT_TIMEOUT = "300"
_AZURE_ACCOUNT = re.compile(r"\w+://(?:[^/@]*@|(?=[^/@]*\.(?:dfs|blob)\.))([^/.]+)")


class Connection(NamedTuple):
    """Gives the client for an Airflow connection."""

    connect: Callable[[], Any]
    renew: Callable[[], Any] | None  # with fresh credentials, after a request was denied


def seconds(text: str | None = None) -> float:
    """The timeout. Without Airflow, its environment variable still counts."""
    text = text or os.environ.get("AIRFLOW__REFPASS__TIMEOUT") or DEFAULT_TIMEOUT
    try:
        if isfinite(float(text)) and float(text) > 0:
            return float(text)
    except ValueError:
        pass
    raise ConfigError(f"[refpass] timeout must be a number of seconds above 0, not {brief(text)}.")


def open_store(
    location: Location,
    options: Mapping[str, Any] | None = None,
    *,
    timeout: float | None = None,
    connection: Connection | None = None,
    stop: Event | None = None,
) -> Store:
    """A `connection` takes the place of `options`, and the location's own counts only with it.

    Setting `stop` ends every wait for the store.
    """
    if location.is_local:
        return LocalStore()
    from refpass.storage.remote import RemoteStore
    from refpass.storage.s3 import S3Store

    _refuse_missing_package(location)
    try:
        client = _checked(connection.connect() if connection else _client(location, options or {}), location)
    except RefpassError:
        raise
    except Exception as error:  # each store's client fails in its own way
        kind = ConfigError if isinstance(error, TypeError | ValueError | ImportError) else StorageError
        cause = redact(f"{type(error).__name__}: {error}", secrets_in(options))
        source = f"the connection {location.conn_id!r}" if connection else "the storage options and credentials"
        raise kind(f"cannot connect to {location.uri} ({cause}). Check {source}.") from None
    renew = connection.renew if connection else None
    reconnect = renew and (lambda: _checked(renew(), location))
    cls = S3Store if location.scheme == schemes.S3 else RemoteStore
    conn_id = location.conn_id if connection else None
    return cls(client, location.scheme, timeout or seconds(), conn_id, reconnect=reconnect, stop=stop)


def _client(location: Location, options: Mapping[str, Any]) -> Any:
    import fsspec

    from refpass.storage import s3

    if location.scheme == schemes.S3:
        return s3.Client(options)
    cls = fsspec.get_filesystem_class(location.protocol)
    given = {**cls._get_kwargs_from_urls(location.uri), **options}
    if location.scheme == schemes.AZURE and "AZURE_STORAGE_ANON" not in os.environ:
        given = {"anon": False} | given  # older releases of adlfs would not use this machine's identity
    # A file system may pass an option that it does not know on to its server's client. fsspec takes this one itself.
    return without_listings_cache(cls(**given | {"skip_instance_cache": True}))


def without_listings_cache(fs: Any) -> Any:
    fs.dircache.use_listings_cache = False
    return fs


def _checked(fs: Any, location: Location) -> Any:
    if location.scheme == schemes.AZURE and (named := _AZURE_ACCOUNT.match(location.uri)):
        actual = fs.service_client.account_name  # adlfs goes by its credentials, and ignores the account in a URI
        if str(actual).lower() != named[1].lower():
            raise ConfigError(
                f"{location.uri} is in the account {named[1]!r}, but the credentials are those of {actual!r}. "
                "Give the connection of that account, or fix the URI."
            )
    return fs


def _refuse_missing_package(location: Location) -> None:
    import fsspec

    scheme, extra = location.protocol, location.scheme.extra
    try:
        if location.scheme != schemes.S3:
            fsspec.get_filesystem_class(scheme)
        elif not (find_spec("s3fs") and find_spec("obstore")):  # s3fs is slow to import, and seldom needed
            raise ImportError
    except ImportError as error:
        remedy = f"pip install 'refpass[{extra}]'" if extra else error
        raise ConfigError(f"{scheme}:// needs a package that is not installed: {remedy}") from None
    except ValueError:
        raise ConfigError(f"fsspec knows no scheme {scheme!r}. Use s3://, gs://, abfs:// or a path.") from None
