"""From a reference to its open place."""

from collections.abc import Callable
from threading import Lock
from typing import Any

from refpass import reference
from refpass.reference import Ref
from refpass.storage import uri
from refpass.storage.opening import Opener
from refpass.storage.store import Store
from refpass.storage.uri import Location
from refpass.transfer.reading import StoredValue


def shared(opener: Opener) -> Opener:
    """An opener that opens each bucket once."""
    stores: dict[tuple[Any, ...], Store] = {}
    lock = Lock()

    def open_once(place: Location) -> Store:
        key = place.scheme, place.conn_id, place.uri.partition("://")[2].partition("/")[0]
        with lock:
            if key not in stores:
                stores[key] = opener(place)
        return stores[key]

    return open_once


def locator(
    opener: Opener, permit: Callable[[Ref, Location], None] = lambda ref, place: None
) -> Callable[[Any], StoredValue]:
    """`permit` raises for a place that may not be read."""

    def locate(value: Any) -> StoredValue:
        ref = reference.validate(value)
        place = uri.parse(ref["path"])
        permit(ref, place)
        return StoredValue(ref, place.uri, opener(place._replace(conn_id=ref.get("conn_id", place.conn_id))))

    return locate
