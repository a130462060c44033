"""A relay on 127.0.0.1 that behaves like the link to a cloud: each request waits, and each connection is capped."""

import re
import socket
import sys
import threading
import time
from contextlib import contextmanager, suppress

from tests.rig import servers

DELAY_SECONDS = 0.025
BYTES_PER_SECOND = 40e6
_REQUEST = re.compile(rb"(GET|PUT|POST|HEAD|DELETE) /")


@contextmanager
def in_front_of(url):
    """In a process of its own, so that it shares no interpreter with what is measured."""
    port = servers.free_port()
    command = [sys.executable, "-m", "benchmarks.relay", port, url.rpartition(":")[2]]
    with servers.process(command, ready=lambda: servers.listens(port), cwd=servers.ROOT):
        yield f"http://127.0.0.1:{port}"


def _copy(source, target):
    buffer, due = memoryview(bytearray(2**19)), 0.0
    with suppress(OSError):
        while size := source.recv_into(buffer):
            if _REQUEST.match(buffer[:8]):
                time.sleep(DELAY_SECONDS)
            # A little credit makes up for sleeps that last too long.
            due = max(due, time.monotonic() - 0.005) + size / BYTES_PER_SECOND
            time.sleep(max(0, due - time.monotonic()))
            target.sendall(buffer[:size])
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
    source.close()


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", int(sys.argv[1])), backlog=128) as listener:
        while True:
            ends = listener.accept()[0], socket.create_connection(("127.0.0.1", int(sys.argv[2])))
            for source, target in (ends, ends[::-1]):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=_copy, args=(source, target), daemon=True).start()
