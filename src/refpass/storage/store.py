"""What the layers above need from a store, and what stores have in common."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from refpass.formats.checksums import Buffer
from refpass.values import walk

_LOG_SECONDS = 15
_SECRET_WORDS = ("key", "secret", "token", "pass", "credential", "connection_string")
log = logging.getLogger("refpass")


class ObjectInfo(NamedTuple):
    uri: str
    size: int
    modified: float


class Store(Protocol):
    """Each method raises MissingData or StorageError. `read` also raises CorruptData if its client notices damage."""

    conn_id: str | None
    workers: int

    def read(self, uri: str, start: int, stop: int) -> Buffer:
        """These bytes, or fewer if the object ends before `stop`."""

    def stat(self, uri: str) -> ObjectInfo:
        """The size and age of one object."""

    def writer(self, uri: str, size: int | None = None) -> AbstractContextManager[Callable[[Buffer], object]]:
        """A function that takes bytes. The object appears whole when the block ends without an error, or not at all.

        `size` is the most that will be written, if that is known.
        """

    def delete(self, uri: str) -> None:
        """Delete one object. One that is gone already is no error."""

    def list(self, prefix: str) -> Iterator[ObjectInfo]:
        """Every object below a folder, as the listing arrives."""


class Progress:
    """Logs now and then how far a long transfer is."""

    def __init__(self, verb: str) -> None:
        self._verb, self._bytes, self._logged = verb, 0, 0.0

    def add(self, count: int, uri: str) -> None:
        now = time.monotonic()
        self._bytes += count
        self._logged = self._logged or now
        if now - self._logged >= _LOG_SECONDS:
            self._logged = now
            log.info("%s %s MB so far, now at %s", self._verb, f"{self._bytes / 1e6:,.0f}", uri)


def usable_cpus() -> int:
    """The CPUs that this process may use: its affinity, and its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        with open("/sys/fs/cgroup/cpu.max") as file:
            quota, period = map(int, file.read().split())
    except (OSError, ValueError):  # no cgroup, or no quota
        return count
    return max(1, min(count, -(-quota // period)))


def secrets_in(options: Mapping[str, Any] | None) -> list[str]:
    """Every text in a store's options that may be a credential, longest first."""
    found = []
    for level in walk.levels(dict(options or {}), strict=False):
        for settings in level.items:
            if isinstance(settings, Mapping):
                found += [value for name, value in settings.items() if _may_be_secret(name, value)]
    return sorted(found, key=len, reverse=True)


def _may_be_secret(name: object, value: object) -> bool:
    if not isinstance(value, str) or len(value) <= 4:
        return False
    return any(word in str(name).lower() for word in _SECRET_WORDS)
