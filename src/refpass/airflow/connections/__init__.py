"""Stores opened with the credentials of an Airflow connection."""

import asyncio
from functools import partial
from threading import Event

from refpass.airflow import compat, settings
from refpass.airflow.compat import tasks
from refpass.handoff.resolver import Resolver
from refpass.storage import opening
from refpass.storage.policy import ANYWHERE, ReadPolicy
from refpass.storage.store import Store
from refpass.storage.uri import Location


def resolver(policy: ReadPolicy = ANYWHERE) -> Resolver:
    """A resolver that uses Airflow's connections. `settings.read_policy` makes the policy."""
    return Resolver(open_store, policy, settings.relocated)


def open_store(location: Location, stop: Event | None = None) -> Store:
    """Setting `stop` ends every wait for the store. In a task, so does a SIGTERM."""
    location = settings.with_connection(location)
    context, connection = compat.current_context(), None
    if location.conn_id:
        from refpass.airflow.connections import clients

        is_on_a_loop = _is_on_an_event_loop()
        get = partial(clients.get, location.scheme, location.conn_id)
        # A request that is denied runs on a thread, whose lookup would wait for the event loop that this one blocks.
        connection = opening.Connection(
            partial(get, may_be_busy=is_on_a_loop), None if is_on_a_loop else partial(get, renew=True)
        )
    # While a mapped task's items are picked, there is no operator yet.
    if context is not None and not location.is_local and not tasks.is_mapped(context["ti"].task):
        stop = stop or tasks.kill_event(context["ti"].task)
    return opening.open_store(
        location, timeout=opening.seconds(settings.get("timeout")), connection=connection, stop=stop
    )


def _is_on_an_event_loop() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False
