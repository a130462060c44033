"""A store behind an fsspec file system: each request has a timeout, and each error a cause and a remedy."""

import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from typing import IO, Any, TypeVar

from refpass.errors import CorruptData, MissingData, RefpassError, StorageError, StoreStalled, spooling
from refpass.formats.checksums import Buffer
from refpass.storage import dialects, failures, threads
from refpass.storage.dialects import Page, object_info
from refpass.storage.failures import Failure
from refpass.storage.schemes import Scheme
from refpass.storage.store import ObjectInfo, Progress, secrets_in
from refpass.storage.uri import join, redact

# Transfers wait for the network, so their number does not follow the CPUs. Each holds a part of about 8 MiB.
_WORKERS = 16
_Result = TypeVar("_Result")
# A request calls this when it has made progress.
Alive = Callable[[], None]


class _Turn:
    """One request at a time has it. Those that wait are not stalled as long as that one makes progress."""

    def __init__(self) -> None:
        self.lock, self.steps = threading.Lock(), 0

    def alive(self) -> None:
        self.steps += 1


class RemoteStore:
    def __init__(
        self,
        client: Any,
        scheme: Scheme,
        timeout: float,
        conn_id: str | None = None,
        *,
        reconnect: Callable[[], Any] | None = None,
        stop: threading.Event | None = None,
    ) -> None:
        self._client, self._dialect, self._timeout = client, dialects.of(scheme), timeout
        self._reconnect, self._reconnecting, self._stop = reconnect, threading.Lock(), stop
        self.conn_id, self.workers = conn_id, 2 if self._dialect.is_serial else _WORKERS
        self._read, self._written = Progress("Read"), Progress("Wrote")

    @property
    def _fs(self) -> Any:
        return self._client

    def read(self, uri: str, start: int, stop: int) -> Buffer:
        data = self._call("read", uri, lambda _: self._dialect.read(self._fs, uri, start, stop))
        self._read.add(len(data), uri)
        return data

    def stat(self, uri: str) -> ObjectInfo:
        info = self._call("read", uri, lambda _: self._fs.info(uri))
        if info["type"] == "directory":
            raise MissingData(f"{uri} does not exist.")
        return object_info(uri, info)

    def writer(self, uri: str, size: int | None = None) -> AbstractContextManager[Callable[[Buffer], None]]:
        return self._collecting(uri)

    @contextmanager
    def _collecting(self, uri: str) -> Iterator[Callable[[Buffer], None]]:
        """The bytes are collected first, because an open fsspec file commits what it has when an error closes it."""
        room = self._dialect.in_memory
        held: list[bytes] = []
        with ExitStack() as stack:
            spool: IO[bytes] | None = None

            def write(data: Buffer) -> None:
                nonlocal room, spool
                held.append(bytes(data))
                if (room := room - len(data)) < 0:
                    with spooling():
                        spool = spool or stack.enter_context(tempfile.NamedTemporaryFile(prefix="refpass-"))
                        spool.writelines(held)
                        spool.flush()
                    held.clear()

            write(b"")
            yield write
            content = spool.name if spool else b"".join(held)
            held.clear()
            self._call("write", uri, partial(self._upload, uri, content))

    def _upload(self, uri: str, content: str | bytes, alive: Alive) -> None:
        def sent(count: int) -> None:
            alive()
            self._written.add(count, uri)

        self._dialect.upload(self._fs, uri, content, sent)

    def delete(self, uri: str) -> None:
        with suppress(MissingData):
            self._call("delete", uri, lambda _: self._dialect.remove(self._fs, uri))

    def list(self, prefix: str) -> Iterator[ObjectInfo]:
        marker = None
        while True:
            page, marker = self._call("list", prefix, partial(self._page, join(prefix, ""), marker))
            yield from page
            if marker is None:
                return

    def _page(self, folder: str, marker: str | None, alive: Alive) -> Page:
        """A page at a time where that is possible, since fsspec's `find` holds every object in memory."""
        return self._dialect.page(self._fs, folder, marker, alive)

    def _call(self, verb: str, uri: str, request: Callable[[Alive], _Result]) -> _Result:
        """Credentials may expire during a task, so a request that is denied is made once more with fresh ones."""
        used, outcome = self._client, self._wait_for(verb, uri, request)
        if (error := outcome.exception()) and self._reconnect and failures.of(error) is Failure.DENIED:
            with self._reconnecting:
                self._client = self._reconnect() if self._client is used else self._client
            outcome = self._wait_for(verb, uri, request)
        if (error := outcome.exception()) is not None:
            raise error if isinstance(error, MemoryError) else self._explain(verb, uri, error) from None
        return outcome.result()

    def _wait_for(self, verb: str, uri: str, request: Callable[[Alive], _Result]) -> Future[_Result]:
        """Run a request on a thread that can be abandoned, since no setting makes every store give up in time."""
        outcome: Future[_Result] = Future()
        # Several stores may share the client of a connection.
        turn = vars(self._client).setdefault("_refpass_turn", _Turn()) if self._dialect.is_serial else _Turn()

        def run() -> None:
            with turn.lock:
                try:
                    if outcome.set_running_or_notify_cancel():
                        turn.alive()
                        outcome.set_result(request(turn.alive))
                except BaseException as error:
                    outcome.set_exception(error)

        threads.raise_if_stopped(self._stop)
        threading.Thread(target=run, name="refpass-request", daemon=True).start()
        # Polls are counted in place of the clock, so that a pause of this process is not taken for the store's silence.
        steps_seen, silent_polls = turn.steps, 0
        try:
            while not wait([outcome], threads.POLL_SECONDS).done:
                threads.raise_if_stopped(self._stop)
                if turn.steps != steps_seen:
                    steps_seen, silent_polls = turn.steps, 0
                silent_polls += 1
                if silent_polls * threads.POLL_SECONDS >= self._timeout:
                    raise StoreStalled(
                        f"cannot {verb} {uri}: no progress for {self._timeout:g} seconds. "
                        "Check that the store is up and reachable, or raise [refpass] timeout."
                    )
        finally:
            outcome.cancel()  # if it still waits for its turn
        return outcome

    def _explain(self, verb: str, uri: str, error: BaseException) -> RefpassError:
        """The store's own error is not chained, since its text may hold a secret."""
        codes = [code for code in failures.codes_of(error) if code not in str(error)]
        cause = " ".join(
            [f"{type(error).__name__}:", *codes[:1], *str(error).partition("\n\nDebug source:")[0].split()]
        )
        cause = redact(cause, secrets_in(self._client.storage_options))[:400].rstrip(".")
        failure = failures.of(error)
        if failure is Failure.DAMAGED and verb == "read":
            return CorruptData(
                f"{uri} does not match the checksum that the store sent with it. It was damaged on the way or in the "
                "store. Try again, and if that does not help, clear the producing task to write it again."
            )
        if failure is Failure.MISSING and verb in ("read", "delete"):
            return MissingData(f"{uri} does not exist.")
        if failure is Failure.MISSING:
            return StorageError(f"cannot {verb} {uri}: the bucket does not exist. Create it, or fix the URI.")
        if failure is Failure.DENIED:
            who = f"the connection {self.conn_id!r}" if self.conn_id else "this machine"
            return StorageError(
                f"no permission to {verb} {uri} ({cause}). Check the credentials of {who}, and their rights."
            )
        return StorageError(f"cannot {verb} {uri} ({cause}). Check that the store is up and reachable, and try again.")
