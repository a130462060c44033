"""The fsspec client for a connection. A process keeps the last few, and notices when a connection changes.

Airflow is asked only on the calling thread. In the triggerer and in an async task, a question from another thread would
wait for the event loop that the caller blocks.
"""

import os
import threading
import time
from collections import OrderedDict, defaultdict
from typing import Any, NamedTuple

from refpass.airflow import compat
from refpass.airflow.connections import aws, azure
from refpass.errors import ConfigError
from refpass.storage import opening, schemes
from refpass.storage.schemes import Scheme

_MAX_CLIENTS = 8
# A provider may hand over a token that lasts an hour and cannot renew itself.
_MAX_AGE_SECONDS = 30 * 60
_VARIABLES = ("AWS_", "AZURE_", "GOOGLE_", "STORAGE_EMULATOR_HOST")


class _Client(NamedTuple):
    fs: Any
    settings: tuple[object, ...]  # all that it was made from
    made: float


# By process, since a client does not survive a fork.
_clients: defaultdict[int, OrderedDict[tuple[str, str], _Client]] = defaultdict(OrderedDict)
_locks: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)


def get(scheme: Scheme, conn_id: str, *, renew: bool = False, may_be_busy: bool = False) -> Any:
    """`may_be_busy` says that another coroutine may be talking to Airflow, which then gives no answer to us."""
    own, lock, key = _clients[os.getpid()], _locks[os.getpid()], (scheme.name, conn_id)
    connection, client = compat.get_connection(conn_id), own.get(key)
    if connection is None:  # a provider would quietly use this machine's credentials
        if client and may_be_busy:
            return client.fs
        raise _unknown(conn_id, may_be_busy)
    fields = [
        getattr(connection, name) for name in ("conn_type", "host", "port", "schema", "login", "password", "extra")
    ]
    settings = (*fields, *sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES)))
    if renew or not client or client.settings != settings or time.monotonic() - client.made > _MAX_AGE_SECONDS:
        client = _Client(_build(scheme, connection), settings, time.monotonic())
    with lock:
        own[key] = client
        own.move_to_end(key)
        if len(own) > _MAX_CLIENTS:
            own.popitem(last=False)
    return client.fs


def _unknown(conn_id: str, may_be_busy: bool) -> ConfigError:
    message = f"the connection {conn_id!r} is unknown. Create it, or fix conn_id or the name before the URI's '@'."
    remedy = f"Set it in the variable AIRFLOW_CONN_{conn_id.upper()}, or in a secrets backend."
    if may_be_busy:
        message += f" If it exists, another coroutine was talking to Airflow, which answers one at a time. {remedy}"
    elif compat.is_command_without_database():
        message += f" If it exists, note that a command in a task cannot read connections from the database. {remedy}"
    return ConfigError(message)


def _build(scheme: Scheme, connection: Any) -> Any:
    if scheme == schemes.S3:
        fs = aws.client(connection)
    elif scheme == schemes.AZURE:
        fs = azure.file_system(connection)
    else:
        fs = compat.get_fs(scheme.name, connection.conn_id, schemes.FRESH if scheme == schemes.GCS else {})
    if fs is None:
        remedy = f"pip install apache-airflow-providers-{scheme.provider}" if scheme.provider else "remove conn_id"
        raise ConfigError(
            f"no installed provider opens {scheme.name}:// with the connection {connection.conn_id!r}: {remedy}"
        )
    return fs if scheme == schemes.S3 else opening.without_listings_cache(fs)
