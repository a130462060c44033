"""What the backend does: store a large XCom value, give it back, and purge it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from uuid import uuid4

from refpass.airflow import compat, connections, settings
from refpass.airflow.backend import envelopes, legacy
from refpass.airflow.compat import xcoms
from refpass.airflow.serializer import REFUSED, Trial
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
from refpass.values import buffers, kinds, tables, walk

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
    if isinstance(value, Iterator):  # Airflow refuses it, and storing it would use it up
        return keep(value)
    levels = list(walk.levels(value, strict=False))
    if any(map(placeholders.has_refs, levels)):  # `prune` must see them in the database
        return keep(value)
    types = {cls for level in levels for cls in level.types}
    if any(buffers.is_path_class(cls) or buffers.is_file_class(cls) for cls in types):  # no one would remove the copy
        return keep(value)
    has_tables = any(map(kinds.table_name, types))
    del levels
    threshold, trial = settings.threshold(), Trial(value)
    is_small = not has_tables and not xcom.surely_exceeds(value, threshold)
    if is_small and trial.row_bytes is not None and len(trial.row_bytes) <= threshold:
        return keep(value)
    with about(f"key {row.key!r} of task {row.task_id!r}"):
        return keep({envelopes.KEY: _store(trial, row, has_tables=has_tables)})


def _store(trial: Trial, row: XComId, *, has_tables: bool) -> Ref:
    """A consumer gets what Airflow's serializer would have given it, except that tables and arrays stay exact."""
    location, value = settings.base_for_writing(), trial.value
    stem = names.task_stem(names.owner(row.dag_id, row.run_id, row.task_id), row.key, row.map_index, 0)
    destination = Destination(connections.open_store(location), uri.join(location.uri, stem), task=row.task_id)
    is_plain = not has_tables and walk.is_plain_json(value) and not xcom.has_reserved_keys(value)
    # refpass would store a model as a record, and Airflow's serializer gives the object back.
    if is_plain or (has_tables and not placeholders.has_models(value)) or trial.row_bytes is None:
        try:
            with destination.undone_on_error():
                if is_plain and _may_be_mapped_over(value, row):
                    parts = batches.from_list(value, _LIST_PARTS, _LIST_PART_BYTES)
                    return writing.write_stream(parts, destination, WriteOptions())
                return results.store_as_one(_around_tables(value) if has_tables else value, destination, WriteOptions())
        except LossyValue:
            if trial.row_bytes is None:
                raise
    return writing.write(trial.row_bytes, destination, WriteOptions(fields={"serde": True}))


def _around_tables(value: Any) -> Any:
    """The value as Airflow's serializer would give it back, but with the tables themselves in it."""
    found: dict[str, Any] = {}

    def hide(table: Any) -> str:
        found[name := f"table {uuid4()}"] = table
        return name

    received = Trial(walk.replace(value, tables.is_table, hide)).received
    if received is REFUSED:
        return value
    return walk.replace(received, lambda part: type(part) is str and part in found, found.__getitem__)


def _may_be_mapped_over(value: Any, row: XComId) -> bool:
    returned = row.key == xcoms.RETURN_KEY and row.map_index < 0
    return returned and type(value) is list and 1 < len(value) <= settings.map_limit()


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
