"""`save` and `load`: one value to storage and back, with no Airflow."""

import atexit
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, TypeVar, overload

from refpass import formats, reference
from refpass.airflow import settings
from refpass.handoff import annotations, key_order, outline, results, xcom
from refpass.handoff.arguments import Receiver
from refpass.handoff.resolver import Resolver
from refpass.reference import Ref
from refpass.storage import names, opening
from refpass.storage import uri as uris
from refpass.storage.store import Store
from refpass.transfer.copies import Copies
from refpass.transfer.destination import Destination, WriteOptions
from refpass.values import walk
from refpass.values.annotations import Scope

_Type = TypeVar("_Type")


def save(
    value: Any,
    uri: str | PathLike[str],
    *,
    format: str | None = None,
    exact: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> Ref:
    """Store one value, and return its reference.

    Args:
        value: A table, a list, a generator, a `Path`, or any other value that a task may return.
        uri: With a file suffix, that one file. Below any other URI, refpass chooses a new name.
        format: "parquet", "json" or "jsonl". The default is Parquet for tables, and JSON for the rest.
        exact: False writes a file for other tools, with no tags and no index.
        storage_options: Options for the fsspec file system. They never go into the reference.

    Example:
        ref = refpass.save(orders, "s3://my-bucket/orders.parquet")
    """
    location, suffix = uris.parse(uri), uris.suffix(uri)
    formats.chosen_by_user(format, suffix)
    name = location.uri if suffix else uris.join(location.uri, names.saved_stem())
    destination = Destination(_open(location, storage_options), name, suffix)
    with destination.undone_on_error():
        return results.store_as_one(value, destination, WriteOptions(format, exact))


@overload
def load(
    ref: object,
    as_type: type[_Type] | Callable[..., _Type],
    *,
    columns: Sequence[Hashable] | None = None,
    filters: Sequence[Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    to: str | PathLike[str] | None = None,
) -> _Type: ...
@overload
def load(
    ref: object,
    as_type: object = None,
    *,
    columns: Sequence[Hashable] | None = None,
    filters: Sequence[Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    to: str | PathLike[str] | None = None,
) -> Any: ...
def load(
    ref: object,
    as_type: object = None,
    *,
    columns: Sequence[Hashable] | None = None,
    filters: Sequence[Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    to: str | PathLike[str] | None = None,
) -> Any:
    """Read and verify the value of a reference.

    Args:
        ref: What `save` or `pull_reference` returned: a reference, or a container of references.
        as_type: The type to return. It takes what an argument's annotation does. The default is the stored type.
        columns: Read only these columns.
        filters: Read only the rows that match, as in `refpass.Read`.
        storage_options: Options for the fsspec file system. With them, Airflow is not asked for a connection.
        to: The folder for a copy of a file or a folder. The default is a temporary one, removed when Python exits.

    Example:
        orders = refpass.load(ref, pd.DataFrame, columns=["id", "cents"], filters=[("cents", ">", 0)])
    """
    spec = annotations.parse(Any if as_type is None else Scope({}).resolve(as_type))
    if columns is not None:
        spec = spec.with_read(replace(spec.read, columns=columns))
    if filters is not None:
        spec = spec.with_read(replace(spec.read, filters=filters))
    resolver = Resolver(partial(_open, options=storage_options), relocate=settings.relocated)
    given = _references(ref)
    copies = Copies(to, of_several=not reference.is_ref(given) or "nested" in given)
    data = Receiver("", resolver, copies, strict=True).receive(given, spec, logged=False)
    if copies.is_used:
        atexit.register(copies.remove)
    return data


def _references(given: object) -> object:
    """A container of references as it is, and anything else only if it is a valid reference."""
    given = reference.from_line(given) or key_order.restored(xcom.bare(given))
    is_container = not reference.is_ref(given) and any(map(outline.has_refs, walk.levels(given, strict=False)))
    return given if is_container else reference.validate(given)


def _open(location: uris.Location, options: Mapping[str, Any] | None) -> Store:
    if location.conn_id is None or options is not None:
        return opening.open_store(location, options)
    from refpass.airflow import compat, connections

    compat.allow_import_without_database()
    return connections.open_store(location)
