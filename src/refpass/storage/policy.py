"""Where references may lead."""

from collections.abc import Sequence
from dataclasses import dataclass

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

    def enforce_inline(self, checksum: str) -> None:
        if checksum in self.outside_input:
            raise ConfigError("a tagged value in the run's conf or params is not decoded. Pass plain JSON there.")


ANYWHERE = ReadPolicy()
