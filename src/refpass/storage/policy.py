"""Where references may lead."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from refpass.errors import ConfigError
from refpass.storage import uri
from refpass.storage.uri import Location


@dataclass(frozen=True)
class ReadPolicy:
    """Which locations may be read. The default allows any."""

    trusted: Sequence[str] = ()  # base_uri and allowed_uris
    trusted_only: bool = False
    outside_input: str = ""  # a reference that appears in this text is read only from a trusted location

    def enforce(self, location: Location, *, path: str = "", checksum: str = "") -> None:
        must_be_trusted = self.trusted_only or self._came_from_outside(path, checksum)
        if must_be_trusted and not uri.is_below(location.uri, self.trusted):
            raise ConfigError(
                f"{location.uri} is not below [refpass] base_uri or allowed_uris, so it is not read. "
                "If that location is trusted, add it to allowed_uris."
            )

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
            raise ConfigError("a tagged value in the run's conf or params is not decoded. Pass plain JSON there.")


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
