"""`save` and `load`: one value to storage and back, with no Airflow."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

from refpass import formats, reference
from refpass.handoff import locating, results, wants
from refpass.handoff.arguments import Receiver
from refpass.reference import Ref
from refpass.storage import names, opening
from refpass.storage import uri as uris
from refpass.storage.store import Store
from refpass.transfer import batches, streaming
from refpass.transfer.destination import Destination, WriteOptions
from refpass.values import hints, kinds


def save(
    value: Any,
    uri: str | PathLike[str],
    *,
    format: str | None = None,
    exact: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> Ref:
    """Store one value and return its reference.

    A URI with a file suffix is that one file. Below any other URI, refpass chooses a new name.
    `storage_options` go to the fsspec file system, and never into the reference.
    """
    place, suffix = uris.parse(uri), uris.suffix(uri)
    formats.agree(format, suffix)
    name = place.uri if suffix else uris.join(place.uri, names.saved_stem())
    destination, options = Destination(_open(place, storage_options), name, suffix), WriteOptions(format, exact)
    with destination.undone_on_error():
        if isinstance(value, Iterator):
            return streaming.write(batches.batches(value, exact=exact), destination, options)
        return results.store_as_one(kinds.settled(value), destination, options)


def load(
    ref: Mapping[str, Any],
    as_type: Any = None,
    *,
    columns: Sequence[Hashable] | None = None,
    filters: Sequence[Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
    """Read and verify the value of a reference. `as_type` takes what an argument's annotation does."""
    want = wants.parse(Any if as_type is None else hints.Scope({}).resolve(as_type))
    given = {name: option for name, option in [("columns", columns), ("filters", filters)] if option is not None}
    if given:
        read = replace(want.read, **given)  # type: ignore[arg-type]
        want = want._replace(read=read, others=tuple(other._replace(read=read) for other in want.others))
    locate = locating.locator(locating.shared(partial(_open, options=storage_options)))
    return Receiver("", locate).receive(reference.validate(ref), want, logged=False)


def _open(place: uris.Location, options: Mapping[str, Any] | None) -> Store:
    if place.conn_id is None or options is not None:
        return opening.open_store(place._replace(conn_id=None), options)
    from refpass.airflow import connections

    return connections.open_store(place)
