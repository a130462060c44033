"""Assets and their events. Airflow 2.11 calls them datasets."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from refpass.airflow.compat import Context
from refpass.airflow.compat.internals import V3_1, find, is_airflow_2, is_instance, version

# Where an event's `extra` holds the result.
EXTRA_KEY = "refpass"
# Before 3.1, Airflow hashes the values in the `extra` of an alias' event. So there the result is JSON text.
_TEXT_KEY = "refpass_json"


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


def has_outlet_events(context: Context) -> bool:
    """Whether the running task will emit any, as far as it has got."""
    return any(True for _ in _outlet_extras(context))


def attach(result: Any, context: Context) -> None:
    """Put the result into the `extra` of each event that the running task will emit."""
    for extra, is_of_an_alias in _outlet_extras(context):
        extra |= {_TEXT_KEY: json.dumps(result)} if is_of_an_alias and version() < V3_1 else {EXTRA_KEY: result}


def _outlet_extras(context: Context) -> Iterator[tuple[dict[str, Any], bool]]:
    for outlet in context["ti"].task.outlets:
        if is_asset(outlet):
            yield context["outlet_events"][outlet].extra, False
        elif is_instance(outlet, "AssetAlias") and is_airflow_2():
            yield from ((event["extra"], True) for event in context["outlet_events"][outlet].dataset_alias_events)
        elif is_instance(outlet, "AssetAlias"):
            yield from ((event.extra, True) for event in context["outlet_events"][outlet].asset_alias_events)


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
    extra = event.extra or {}
    if event.source_task_id and _TEXT_KEY in extra:
        extra = extra | {EXTRA_KEY: json.loads(extra[_TEXT_KEY])}
    return Event(event.timestamp, extra, *source, getattr(event, "partition_key", None))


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
    if is_airflow_2():  # the context's own lookup fails once `dag.test()` has changed the run
        with find("create_session")() as session:
            events = session.get(find("DagRun"), context["dag_run"].id).consumed_dataset_events
            return [_as_event(event) for event in events if event.dataset and event.dataset.uri == asset.uri]
    return list(map(_as_event, context["triggering_asset_events"].get(asset, ())))
