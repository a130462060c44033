"""The data behind an asset: what the producers attached to the events that started this run."""

from typing import Any

from refpass.airflow import compat
from refpass.errors import EmptyData
from refpass.handoff import wants
from refpass.handoff.arguments import FanIn
from refpass.reference import is_ref
from refpass.storage.store import log

EXTRA_KEY = "refpass"


def attached(asset: Any, want: wants.Want, context: Any) -> Any:
    """Several events are a fan-in. A run that no event of this asset started gets the latest one."""
    events = compat.triggering_events(asset, context) or compat.latest_event(asset)
    found: dict[Any, Any] = {}
    for number, event in enumerate(sorted(events, key=lambda event: event.timestamp)):
        if (value := (event.extra or {}).get(EXTRA_KEY)) is not None:
            found[value.get("path") if is_ref(value) else number] = (
                value  # a later file at one place replaced the first
            )
    name = getattr(asset, "name", None) or asset.uri
    if not found and not want.optional:
        raise EmptyData(f"no event of the asset {name!r} carries data. Run its producer, which needs @refpass.output.")
    values = list(found.values())
    if found and want.shape in (wants.TABLE, wants.LIST, wants.ITERATOR):
        return FanIn(values)
    if values[1:]:
        log.warning(
            "%d events of %r started this run, and the argument takes the last. A list takes all.", len(values), name
        )
    return values[-1] if values else None
