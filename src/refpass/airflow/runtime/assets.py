"""The data behind an asset: what the producers attached to the events that started this run."""

from typing import Any

from refpass.airflow.compat import Context, assets
from refpass.errors import EmptyData
from refpass.handoff.annotations import ArgumentSpec
from refpass.handoff.arguments import FanIn
from refpass.reference import is_stored
from refpass.storage.store import log

EXTRA_KEY = "refpass"


def attached(asset: Any, wanted: ArgumentSpec, context: Context) -> Any:
    """Several events are a fan-in. A run that no event of this asset started gets the latest one."""
    events = assets.triggering_events(asset, context) or assets.latest_event(asset)
    found: dict[Any, Any] = {}
    for number, event in enumerate(sorted(events, key=lambda event: event.timestamp)):
        if (value := (event.extra or {}).get(EXTRA_KEY)) is not None:
            # A later file at the same path has replaced the earlier one.
            found[value["path"] if is_stored(value) else number] = value
    name = getattr(asset, "name", None) or asset.uri
    if not found and not wanted.is_optional:
        raise EmptyData(f"no event of the asset {name!r} carries data. Run its producer, which needs @refpass.output.")
    values = list(found.values())
    if found and wanted.takes_rows:
        return FanIn(values)
    if values[1:]:
        log.warning(
            "%d events of %r started this run, and the argument takes the last. A list takes all.", len(values), name
        )
    return values[-1] if values else None
