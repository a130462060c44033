"""From a reference to its open store, if it may be read."""

from collections.abc import Callable
from threading import Lock

from refpass import reference
from refpass.reference import Ref
from refpass.storage import uri
from refpass.storage.opening import Opener
from refpass.storage.policy import ANYWHERE, ReadPolicy
from refpass.storage.store import Store
from refpass.storage.uri import Location
from refpass.transfer import inline
from refpass.transfer.reading import StoredValue
from refpass.values import registry, walk


class Resolver:
    """Opens each bucket once, however many references lead to it."""

    def __init__(
        self, opener: Opener, policy: ReadPolicy = ANYWHERE, relocate: Callable[[Ref], Ref] = lambda ref: ref
    ) -> None:
        self._opener, self._policy, self._relocate = opener, policy, relocate
        self._stores: dict[tuple[str, str | None], Store] = {}
        self._lock = Lock()

    def open_store(self, location: Location) -> Store:
        key = location.root, location.conn_id
        with self._lock:
            if key not in self._stores:
                self._stores[key] = self._opener(location)
            return self._stores[key]

    def resolve(self, value: object) -> StoredValue:
        ref, location = self.locate(value)
        return StoredValue(ref, location.uri, self.open_store(location)) if location else inline.stored_value(ref)

    def with_contents(self, refs: list[Ref]) -> list[Ref]:
        """These references, and those inside each stored container among them. Raises if one may not be read."""
        found = list(refs)
        for ref in found:
            self.locate(ref)
            if ref.get("nested"):
                with registry.without_loading():
                    found += walk.find(self.resolve(ref).whole(), reference.is_ref)
        return found

    def locate(self, value: object) -> tuple[Ref, Location | None]:
        """Raises if the reference may not be read. One that holds its value has no location."""
        ref = self._relocate(reference.validate(value))
        if reference.is_inline(ref):
            self._policy.enforce_inline(ref["checksum"])
            return ref, None
        location = uri.parse(ref["path"])
        location = location._replace(conn_id=ref.get("conn_id", location.conn_id))
        return ref, self._policy.enforce(location, path=ref["path"], checksum=ref["checksum"])
