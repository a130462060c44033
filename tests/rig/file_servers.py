"""Servers over a folder: `python -m tests.rig.file_servers KIND PORT FOLDER`."""

import asyncio
import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.rig.servers import PASSWORD, USER


def sftp(port, folder):
    import asyncssh

    class Login(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, username, password):
            return (username, password) == (USER, PASSWORD)

    async def serve():
        await asyncssh.listen(
            "127.0.0.1",
            port,
            server_factory=Login,
            server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
            sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=folder),
        )
        await asyncio.Event().wait()

    asyncio.run(serve())


def ftp(port, folder):
    from pyftpdlib import authorizers, handlers, servers

    handlers.FTPHandler.authorizer = authorizers.DummyAuthorizer()
    handlers.FTPHandler.authorizer.add_user(USER, PASSWORD, folder, perm="elradfmwMT")
    handlers.FTPHandler.auth_failed_timeout = 0.01
    servers.FTPServer(("127.0.0.1", port), handlers.FTPHandler).serve_forever()


def webhdfs(port, folder):
    """As much of Hadoop's REST API as fsspec uses, with its rules for RENAME."""

    def status(path):
        kind, found = "DIRECTORY" if path.is_dir() else "FILE", path.stat()
        return {
            "pathSuffix": path.name,
            "type": kind,
            "length": found.st_size,
            "modificationTime": int(1000 * found.st_mtime),
        }

    def rename(path, query):
        if not query["destination"].startswith("/"):
            raise ValueError("the destination must be an absolute path")
        target = Path(folder + query["destination"])
        is_done = query.get("renameoptions") == "OVERWRITE" or not target.exists()
        return {"boolean": bool(is_done and path.replace(target))}

    def write(path, mode, body):
        with open(path, mode) as file:
            file.write(body)

    def read(path, query):
        with open(path, "rb") as file:
            return os.pread(file.fileno(), int(query["length"]), int(query["offset"]))

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            path, query = Path(folder + unquote(url.path).removeprefix("/webhdfs/v1")), dict(parse_qsl(url.query))
            if query["op"] in ("CREATE", "APPEND") and "datanode" not in query:
                return self.send(307, b"", Location=f"http://127.0.0.1:{port}{self.path}&datanode=1")
            operations = {
                "GETFILESTATUS": lambda: {"FileStatus": status(path)},
                "LISTSTATUS": lambda: {"FileStatuses": {"FileStatus": list(map(status, path.iterdir()))}},
                "MKDIRS": lambda: path.mkdir(parents=True, exist_ok=True),
                "CREATE": lambda: write(path, "wb", body),
                "APPEND": lambda: write(path, "ab", body),
                "OPEN": lambda: read(path, query),
                "RENAME": lambda: rename(path, query),
                "DELETE": lambda: path.unlink(missing_ok=True),
            }
            try:
                return self.send(200, operations[query["op"]]())
            except (FileNotFoundError, ValueError) as error:
                name = "IllegalArgumentException" if isinstance(error, ValueError) else "FileNotFoundException"
                return self.send(404, {"RemoteException": {"exception": name, "message": str(error)}})

        def send(self, code, content, **headers):
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response_only(code)
            for name, value in {**headers, "Content-Length": len(data)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_PUT = do_POST = do_DELETE = answer

    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    {"sftp": sftp, "ftp": ftp, "webhdfs": webhdfs}[sys.argv[1]](int(sys.argv[2]), sys.argv[3])
