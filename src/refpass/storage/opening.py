"""Opening the store of a location. No client is cached for the process, since it does not survive a fork."""

import os
import re
from collections.abc import Callable, Mapping
from math import isfinite
from threading import Event
from typing import TYPE_CHECKING, Any, NamedTuple

from refpass.errors import ConfigError, RefpassError, StorageError, brief
from refpass.storage import schemes
from refpass.storage.local import LocalStore
from refpass.storage.store import Store, secrets_in
from refpass.storage.uri import Location, redact

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

Opener = Callable[[Location], Store]
DEFAULT_TIMEOUT = "300"
_AZURE_ACCOUNT = re.compile(r"\w+://(?:[^/@]*@|(?=[^/@]*\.(?:dfs|blob)\.))([^/.]+)")
# A stale listing makes fsspec return a file cut to its old size.
FRESH = {"skip_instance_cache": True, "use_listings_cache": False}


class Connection(NamedTuple):
    """Gives the file system for an Airflow connection."""

    connect: "Callable[[], AbstractFileSystem]"
    renew: "Callable[[], AbstractFileSystem] | None"  # with fresh credentials, after a request was denied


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
    """A `connection` takes the place of `options`. Setting `stop` ends every wait for the store."""
    if location.is_local:
        return LocalStore()
    from refpass.storage.remote import RemoteStore

    cls = _file_system_class(location)
    try:
        given = {**cls._get_kwargs_from_urls(location.uri), **_defaults(location), **(options or {})}
        fs = _prepared(connection.connect() if connection else cls(**given | FRESH), location)
    except RefpassError:
        raise
    except Exception as error:  # each store's client fails in its own way
        kind = ConfigError if isinstance(error, TypeError | ValueError | ImportError) else StorageError
        cause = redact(f"{type(error).__name__}: {error}", secrets_in(options))
        source = f"the connection {location.conn_id!r}" if connection else "the storage options and credentials"
        raise kind(f"cannot connect to {location.uri} ({cause}). Check {source}.") from None
    renew = connection.renew if connection else None
    reconnect = renew and (lambda: _prepared(renew(), location))
    return RemoteStore(fs, location.scheme, timeout or seconds(), location.conn_id, reconnect=reconnect, stop=stop)


def _defaults(location: Location) -> dict[str, object]:
    """Older releases of adlfs would be anonymous, and not use this machine's identity."""
    return {"anon": False} if location.scheme == schemes.AZURE and "AZURE_STORAGE_ANON" not in os.environ else {}


def _prepared(fs: "AbstractFileSystem", location: Location) -> "AbstractFileSystem":
    if location.scheme == schemes.S3:
        from refpass.storage import s3

        s3.share_setup(fs)
    if location.scheme == schemes.AZURE and (named := _AZURE_ACCOUNT.match(location.uri)):
        actual = fs.service_client.account_name  # adlfs goes by its credentials, and ignores the account in a URI
        if str(actual).lower() != named[1].lower():
            raise ConfigError(
                f"{location.uri} is in the account {named[1]!r}, but the credentials are those of {actual!r}. "
                "Give the connection of that account, or fix the URI."
            )
    return fs


def _file_system_class(location: Location) -> Any:
    import fsspec

    scheme, extra = location.protocol, location.scheme.extra
    try:
        return fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        remedy = f"pip install 'refpass[{extra}]'" if extra else error
        raise ConfigError(f"{scheme}:// needs a package that is not installed: {remedy}") from None
    except ValueError:
        raise ConfigError(f"fsspec knows no scheme {scheme!r}. Use s3://, gs://, abfs:// or a path.") from None
