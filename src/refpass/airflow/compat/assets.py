"""Assets and their events. Airflow 2.11 calls them datasets."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from refpass.airflow.compat import Context
from refpass.airflow.compat.internals import find, is_airflow_2, is_instance

# Where an event's `extra` holds the result.
EXTRA_KEY = "refpass"


def is_asset(value: object) -> bool:
    return is_instance(value, "Asset", "AssetRef")


def is_asset_definition(value: object) -> bool:
    """Whether this is what `@asset` or `@asset.multi` makes of a function."""
    return is_asset(value) or is_instance(value, "MultiAssetDefinition")


def is_metadata(value: object) -> bool:
    return type(value) is not dict and is_instance(value, "Metadata")


def record_metadata(metadata: Any, context: Context) -> None:
    """What Airflow's runner does with a yielded Metadata."""
    if is_airflow_2():
        asset, alias = find("Asset")(metadata.uri), metadata.alias_name and find("AssetAlias")(metadata.alias_name)
    else:
        asset, alias = metadata.asset, metadata.alias
    context["outlet_events"][asset].extra.update(metadata.extra)
    if alias:
        context["outlet_events"][alias].add(asset, extra=dict(metadata.extra))


def outlet_extras(context: Context) -> Iterator[dict[str, Any]]:
    """The `extra` of each event that the running task will emit."""
    for outlet in context["ti"].task.outlets:
        if is_asset(outlet):
            yield context["outlet_events"][outlet].extra
        elif is_instance(outlet, "AssetAlias"):
            accessor = context["outlet_events"][outlet]
            for event in accessor.dataset_alias_events if is_airflow_2() else accessor.asset_alias_events:
                yield event.extra


class Event(NamedTuple):
    timestamp: datetime
    extra: dict[str, Any]
    dag_id: str | None  # these are of the task that emitted it
    run_id: str | None
    task_id: str | None
    map_index: int
    partition: str | None


def _as_event(event: Any) -> Event:
    index = -1 if event.source_map_index is None else event.source_map_index
    source = (event.source_dag_id, event.source_run_id, event.source_task_id, index)
    return Event(event.timestamp, event.extra or {}, *source, getattr(event, "partition_key", None))


def extras_from_outside(context: Context) -> list[dict[str, Any]]:
    """Those of the events that started the run and that no task emitted, such as one posted over REST."""
    run_type = getattr(context.get("dag_run"), "run_type", "")
    if not str(getattr(run_type, "value", run_type)).endswith("_triggered"):  # which spares Airflow 2 a query
        return []
    by_asset = context.get("triggering_dataset_events" if is_airflow_2() else "triggering_asset_events") or {}
    return [event.extra for events in by_asset.values() for event in events if not event.source_task_id]


def latest_events(asset: Any, count: int) -> list[Event]:
    """The newest first."""
    if is_airflow_2():
        with find("create_session")() as session:
            events = find("InletEventsAccessors")([asset], session=session)[asset]
            return list(map(_as_event, events[max(len(events) - count, 0) :]))[::-1]
    events = find("InletEventsAccessors")([asset])[asset]
    return list(
        map(_as_event, events.ascending(False).limit(count) if hasattr(events, "limit") else events[::-1][:count])
    )


def name_of(asset: Any) -> str:
    return str(getattr(asset, "name", None) or asset.uri)


def is_outlet(asset: Any, task: Any) -> bool:
    outlets = task.outlets if isinstance(task.outlets, list | tuple) else [task.outlets]
    return any(is_asset(each) and name_of(each) == name_of(asset) for each in outlets)


def triggering_events(asset: Any, context: Context) -> list[Event]:
    if is_airflow_2():
        return list(map(_as_event, context["triggering_dataset_events"].get(asset.uri, ())))
    return list(map(_as_event, context["triggering_asset_events"].get(asset, ())))
