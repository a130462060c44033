"""The data behind a Stored, for a reader that has no annotation to go by."""

from typing import Any

from refpass.airflow import compat, connections, settings, stored
from refpass.airflow.compat import Context, assets, xcoms
from refpass.airflow.runtime import running
from refpass.airflow.stored import Stored
from refpass.errors import ConfigError, about
from refpass.handoff.annotations import AS_STORED
from refpass.handoff.arguments import Receiver
from refpass.handoff.resolver import Resolver
from refpass.reference import Ref
from refpass.storage import threads
from refpass.storage.policy import ReadPolicy
from refpass.values.classes import Mode

_AT_ONCE = 16


def resolver(context: Context | None = None) -> Resolver:
    if compat.is_in_a_web_request():
        raise ConfigError("the web server does not download stored data. It is shown here when the task has run.")
    return connections.resolver(policy(context))


def policy(context: Context | None) -> ReadPolicy:
    context = running.context() or context
    return settings.read_policy(outside_input=_outside_input(context) if context else "")


def _outside_input(context: Context) -> str:
    """Whoever triggers a run or posts an event writes these. A reference in them can reach a reader in many ways."""
    params = context.get("params") or {}
    conf = getattr(context.get("dag_run"), "conf", None)
    return repr([conf, {name: params[name] for name in params}, assets.extras_from_outside(context)])


def data_of(found: list[Stored]) -> list[Any]:
    own = resolver()
    for each in found:  # on this thread, where Airflow can be asked for a connection
        with about(_subject(each.ref)):
            own.resolve(each.ref)
    return threads.each(lambda each: _data(each.ref, own), found, _AT_ONCE)


def _data(ref: Ref, own: Resolver) -> Any:
    if ref.get("serde"):
        return through_airflow(ref, own)
    return Receiver(_subject(ref), own, running.copies(), mode=Mode.IMPORTED).receive(ref, AS_STORED)


def through_airflow(ref: Ref, own: Resolver) -> Any:
    """A value that only Airflow's serializer can build."""
    with about(_subject(ref)):
        return xcoms.from_row_bytes(bytes(own.resolve(ref).whole()))


def members(container: Stored) -> Any:
    with about(_subject(container.ref)):
        return stored.wrapped(resolver().resolve(container.ref).whole())


def item(of_list: Stored, position: int) -> Any:
    """One item, for which only the piece that holds it is fetched."""
    if "parts" not in of_list.ref:
        return of_list[position]
    with about(_subject(of_list.ref)):
        found = resolver().resolve(of_list.ref).item(position)
    return stored.wrapped(found) if stored.is_container(of_list.ref) else found


def _subject(ref: Ref) -> str:
    return f"the XCom of task {ref['task']!r}" if "task" in ref else "an XCom"
