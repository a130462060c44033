"""An HTTP proxy in front of a local store. It counts what passes, and makes the faults that it is told to."""

import http.client
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Proxy(ThreadingHTTPServer):
    """`fault(method, path)` gives None, or one of "503", "stall", "drop", "cut", "flip" and "unanswered".
    A status and a code are answered as S3 answers an error.

    `identify(port)` says who is connected from a port. `by_client` has the requests under each of its answers.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target, fault=lambda method, path: None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.fault, self.url = target.partition("://")[2], fault, f"http://127.0.0.1:{self.server_port}"
        self.requests, self.headers, self.closing = [], [], threading.Event()
        self.identify, self.by_client = lambda port: None, {}

    @property
    def downloaded(self):
        return sum(size for _, _, size in self.requests)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.client = self.server.identify(self.client_address[1])
        with suppress(ConnectionError):  # a client that was killed, or gave up
            super().handle()

    def log_message(self, *_):
        pass

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.headers.append((self.command, {name.lower(): value for name, value in self.headers.items()}))
        fault = self.server.fault(self.command, self.path)
        self.close_connection = fault is not None or self.server.closing.is_set()
        if fault == "stall":
            self.server.closing.wait()
        if fault in ("stall", "drop") or self.server.closing.is_set():
            return
        if fault == "503":
            self.send_error(503)
            return
        if isinstance(fault, tuple):
            error = f"<Error><Code>{fault[1]}</Code><Message>It did not work.</Message></Error>".encode()
            self.send_response_only(fault[0])
            self.send_header("Content-Length", len(error))
            self.end_headers()
            self.wfile.write(error * (self.command != "HEAD"))
            return
        with closing(http.client.HTTPConnection(self.server.target)) as upstream:
            upstream.request(self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"})
            response = upstream.getresponse()
            data = response.read()
        request = (self.command, self.path, len(data))
        self.server.requests.append(request)
        self.server.by_client.setdefault(self.client, []).append(request)
        if fault == "unanswered":  # the store did the work
            return
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", response.getheader("Content-Length", len(data)))
        self.end_headers()
        middle = len(data) // 2
        if fault == "flip" and data:
            data = data[:middle] + bytes([data[middle] ^ 4]) + data[middle + 1 :]
        self.wfile.write(data[:middle] if fault == "cut" else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay
