"""Where references may lead."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from refpass.errors import ConfigError, brief
from refpass.storage import uri
from refpass.storage.uri import Location


@dataclass(frozen=True)
class ReadPolicy:
    """Which locations may be read. The default allows any."""

    trusted: Sequence[tuple[str, str | None]] = ()  # base_uri and allowed_uris, each with its connection
    trusted_only: bool = False
    outside_input: str = ""  # a reference that appears in this text is read only from a trusted location

    def enforce(self, location: Location, *, path: str = "", checksum: str = "") -> Location:
        """The location to read. One from outside gets the connection of the prefix that allows it."""
        is_from_outside = self._came_from_outside(path, checksum)
        if not (self.trusted_only or is_from_outside):
            return location
        by_length = sorted(self.trusted, key=lambda entry: -len(entry[0]))
        connections = [conn_id for prefix, conn_id in by_length if uri.is_below(location.uri, [prefix])]
        if not connections:
            raise ConfigError(
                f"{location.uri} is not below [refpass] base_uri or allowed_uris, so it is not read. "
                "If that location is trusted, add it to allowed_uris."
            )
        if is_from_outside and location.conn_id not in (None, *connections):
            entry = location.root.replace("://", f"://{location.conn_id}@")
            raise ConfigError(
                f"this reference came from outside a task, and names the connection {brief(location.conn_id)}, "
                f"which is not the one for {location.uri}. Remove its conn_id. "
                f"If that connection is trusted, add {entry}/<prefix> to [refpass] allowed_uris."
            )
        return location._replace(conn_id=location.conn_id or connections[0]) if is_from_outside else location

    def _came_from_outside(self, path: str, checksum: str) -> bool:
        if not checksum or checksum not in self.outside_input:
            return False
        may_hide_the_path = "\\" in self.outside_input  # an escape can spell it in another way
        return repr(path)[1:-1] in self.outside_input or may_hide_the_path

    def without_secrets(self) -> "ReadPolicy":
        """For a container. Of the outside input it keeps only the checksums, which then count with any path."""
        return replace(self, outside_input="\\".join(["", *re.findall(r"xxh3:[0-9a-f]{16}", self.outside_input)]))

    def enforce_inline(self, checksum: str) -> None:
        if checksum in self.outside_input:
            raise ConfigError(
                "a tagged value from outside a task, as in the run's conf, is not decoded. Pass plain JSON there."
            )


ANYWHERE = ReadPolicy()


@dataclass(frozen=True)
class Relocation:
    """The data below each former prefix was copied to `now`. Each prefix ends in a slash."""

    formers: Sequence[str] = ()
    now: str = ""
    conn_id: str | None = None

    def apply(self, ref: Any) -> Any:
        if not self.formers or type(ref.get("path")) is not str:
            return ref
        prefixes = [each for each in (*self.formers, self.now) if ref["path"].startswith(each)]
        if not prefixes or (prefix := max(prefixes, key=len)) not in self.formers:  # one may lie inside another
            return ref
        moved = {name: field for name, field in ref.items() if name != "conn_id"}
        moved["path"] = self.now + ref["path"].removeprefix(prefix)
        return moved | {"conn_id": self.conn_id} if self.conn_id else moved
