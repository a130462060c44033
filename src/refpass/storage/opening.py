"""Opening the store of a place. No client is cached for the process, since it does not survive a fork."""

import os
from collections.abc import Callable, Mapping
from math import isfinite
from typing import Any

from refpass.errors import ConfigError, RefpassError, StorageError, brief
from refpass.storage.local import LocalStore
from refpass.storage.store import Store, secrets_in
from refpass.storage.uri import Location, redact

Opener = Callable[[Location], Store]
DEFAULT_TIMEOUT = "300"
# A stale listing makes fsspec return a file cut to its old size.
FRESH = {"skip_instance_cache": True, "use_listings_cache": False}
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "abfs": "azure", "abfss": "azure", "az": "azure"}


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
    place: Location,
    options: Mapping[str, Any] | None = None,
    *,
    timeout: float | None = None,
    connect: Callable[[], Any] | None = None,
) -> Store:
    """`connect` makes the file system where a connection, and not `options`, says how."""
    if place.scheme == "file":
        return LocalStore()
    from refpass.storage.remote import RemoteStore

    cls = _file_system_class(place.scheme)
    try:
        fs = connect() if connect else cls(**{**cls._get_kwargs_from_urls(place.uri), **(options or {}), **FRESH})
        if place.scheme in ("s3", "s3a"):
            from refpass.storage import s3

            s3.share_setup(fs)
    except RefpassError:
        raise
    except Exception as error:  # each store's client fails in its own way
        kind = ConfigError if isinstance(error, TypeError | ValueError | ImportError) else StorageError
        cause = redact(f"{type(error).__name__}: {error}", secrets_in(options))
        given = f"the connection {place.conn_id!r}" if connect else "the storage options and credentials"
        raise kind(f"cannot connect to {place.uri} ({cause}). Check {given}.") from None
    return RemoteStore(fs, place.scheme, timeout or seconds(), place.conn_id)


def _file_system_class(scheme: str) -> Any:
    import fsspec

    try:
        return fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        remedy = f"pip install 'refpass[{_EXTRAS[scheme]}]'" if scheme in _EXTRAS else error
        raise ConfigError(f"{scheme}:// needs a package that is not installed: {remedy}") from None
    except ValueError:
        raise ConfigError(f"fsspec knows no scheme {scheme!r}. Use s3://, gs://, abfs:// or a path.") from None
