"""Opening the store of a location. No client is cached for the process, since it does not survive a fork."""

import os
from collections.abc import Callable, Mapping
from math import isfinite
from typing import TYPE_CHECKING, Any

from refpass.errors import ConfigError, RefpassError, StorageError, brief
from refpass.storage import schemes
from refpass.storage.local import LocalStore
from refpass.storage.store import Store, secrets_in
from refpass.storage.uri import Location, redact

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

Opener = Callable[[Location], Store]
DEFAULT_TIMEOUT = "300"
# A stale listing makes fsspec return a file cut to its old size.
FRESH = {"skip_instance_cache": True, "use_listings_cache": False}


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
    connect: "Callable[[], AbstractFileSystem] | None" = None,
) -> Store:
    """`connect` makes the file system where a connection, and not `options`, says how."""
    if location.is_local:
        return LocalStore()
    from refpass.storage.remote import RemoteStore

    cls = _file_system_class(location)
    try:
        fs = connect() if connect else cls(**{**cls._get_kwargs_from_urls(location.uri), **(options or {}), **FRESH})
        if location.scheme == schemes.S3:
            from refpass.storage import s3

            s3.share_setup(fs)
    except RefpassError:
        raise
    except Exception as error:  # each store's client fails in its own way
        kind = ConfigError if isinstance(error, TypeError | ValueError | ImportError) else StorageError
        cause = redact(f"{type(error).__name__}: {error}", secrets_in(options))
        given = f"the connection {location.conn_id!r}" if connect else "the storage options and credentials"
        raise kind(f"cannot connect to {location.uri} ({cause}). Check {given}.") from None
    return RemoteStore(fs, location.scheme, timeout or seconds(), location.conn_id)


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
