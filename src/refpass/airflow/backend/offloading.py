"""What the backend does: store a large XCom value, give it back, and purge it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from refpass.airflow import compat, connections, settings
from refpass.airflow.backend import envelopes, legacy
from refpass.airflow.compat import xcoms
from refpass.errors import LossyValue, RefpassError, about
from refpass.handoff import placeholders, results, xcom
from refpass.handoff.annotations import AS_STORED
from refpass.handoff.arguments import Receiver
from refpass.reference import Ref
from refpass.storage import names, uri
from refpass.storage.store import log
from refpass.transfer import batches, writing
from refpass.transfer.destination import Destination, WriteOptions
from refpass.transfer.reading import StoredValue
from refpass.values import models, tables, walk

# A list that a task may map over is cut into about this many parts, of at least this size.
_LIST_PARTS = 64
_LIST_PART_BYTES = 16 * 2**10


class XComId(NamedTuple):
    dag_id: str
    run_id: str
    task_id: str
    key: str
    map_index: int


def serialize(value: Any, row: XComId) -> Any:
    keep = compat.base_xcom().serialize_value
    if xcoms.is_airflows_own_key(row.key) or not settings.backend_stores(row.dag_id):
        return keep(value)
    if xcoms.is_lazy_results(type(value)):
        value = xcoms.fetch_all(value)
    threshold = settings.threshold()
    if not xcom.surely_exceeds(value, threshold) and len(xcoms.to_row_bytes(kept := keep(value))) <= threshold:
        return kept
    levels = list(walk.levels(value, strict=False))
    if any(map(placeholders.has_refs, levels)):  # `prune` must see them in the database
        return keep(value)
    # refpass would store a model as a record, and Airflow's serializer gives the object back.
    has_models = any(models.is_model(cls) for level in levels for cls in level.types)
    del levels
    with about(f"key {row.key!r} of task {row.task_id!r}"):
        return keep({envelopes.KEY: _store(value, row, by_airflow=has_models)})


def _store(value: Any, row: XComId, *, by_airflow: bool) -> Ref:
    location = settings.base_for_writing()
    stem = names.task_stem(names.owner(row.dag_id, row.run_id, row.task_id), row.key, row.map_index, 0)
    destination = Destination(connections.open_store(location), uri.join(location.uri, stem), task=row.task_id)
    if not by_airflow:
        try:
            with destination.undone_on_error():
                if _may_be_mapped_over(value, row):
                    parts = batches.from_list(value, _LIST_PARTS, _LIST_PART_BYTES)
                    return writing.write_stream(parts, destination, WriteOptions())
                return results.store_as_one(value, destination, WriteOptions())
        except LossyValue:
            pass
    data = xcoms.to_row_bytes(compat.base_xcom().serialize_value(value))
    return writing.write(data, destination, WriteOptions(fields={"serde": True}))


def _may_be_mapped_over(value: Any, row: XComId) -> bool:
    returned = row.key == xcoms.RETURN_KEY and row.map_index < 0
    return (
        returned
        and type(value) is list
        and 1 < len(value) <= settings.map_limit()
        and not placeholders.holds_tables(value)
    )


class _Items(Sequence[Any]):
    """A stored list, for Airflow to pick one mapped instance's item from."""

    def __init__(self, stored: StoredValue) -> None:
        self._stored = stored

    def __len__(self) -> int:
        return self._stored.ref["row_count"]

    def __getitem__(self, position: Any) -> Any:
        return self._stored.item(position)


def resolve(value: Any) -> Any:
    """The value behind what the database holds."""
    if not envelopes.is_envelope(value):
        return legacy.resolve(value)
    ref = value[envelopes.KEY]
    subject = f"the XCom of task {ref.get('task')!r}"
    resolver = connections.resolver(settings.read_policy())
    with about(subject):
        if ref.get("serde"):
            return envelopes.unwrap(value, resolver)
        if "parts" in ref and tables.is_list_type(ref.get("type")) and xcoms.is_picking_one_item():
            return _Items(resolver.resolve(ref))
    return Receiver(subject, resolver).receive(ref, AS_STORED)


def purge(value: Any) -> None:
    """Delete what a listing of `base_uri` shows under the envelope's name. A failure here must not stop a retry."""
    if not envelopes.is_envelope(value) or not (name := names.of_reference(value[envelopes.KEY])):
        return
    try:
        base = settings.base()
        folder = uri.join(base.uri, *name.owner)
        if name.owner.task and uri.is_below(folder, [base.uri]):
            store = connections.open_store(base)
            for entry in list(store.list(folder)):
                if (found := names.recognize(entry.uri)) and found.stem == name.stem:
                    store.delete(entry.uri)
    except RefpassError as error:
        log.warning("An earlier try's data stays until it is pruned: %s", error)
