"""Real servers on 127.0.0.1. Each is a context manager that stops what it started."""

import glob
import os
import pwd
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

ROOT = Path(__file__).parents[2]
USER, PASSWORD = "refpass-test", "pw-3f9a7c-never-logged"
_FOLDERS = [
    ROOT / ".cache/minio/bin",
    ROOT / ".cache/azurite/node_modules/.bin",
    Path(sys.executable).parent,
    "/usr/sbin",
    *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True),
]


class NotInstalled(Exception):
    pass


def program(name):
    found = shutil.which(name, path=os.pathsep.join([*map(str, _FOLDERS), os.environ["PATH"]]))
    if not found:
        raise NotInstalled(f"{name} is not installed: run `make servers`")
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=120, what="the condition", every=0.1):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{what} did not happen in {seconds} seconds")
        time.sleep(every)
    return result


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def answers(url, **options):
    with suppress(OSError), urllib.request.urlopen(url, timeout=5, **options) as response:
        return response.status == 200
    return False


@contextmanager
def process(command, *, ready=None, env=None, log=None, stop=signal.SIGKILL, **options):
    """A process in a group of its own, so that its children end with it."""
    with open(log, "ab+") if log else tempfile.TemporaryFile() as output:
        started = subprocess.Popen(
            list(map(str, command)),
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **options,
        )
        try:
            if ready:
                wait_for(lambda: started.poll() is not None or ready(), what=f"the start of {command[0]}")
                if started.poll() is not None:
                    output.seek(0)
                    raise RuntimeError(f"{command[0]} ended:\n{output.read().decode(errors='replace')[-3000:]}")
            yield started
        finally:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(started.pid, stop)
                started.wait(20)
            with suppress(ProcessLookupError):
                os.killpg(started.pid, signal.SIGKILL)
            started.wait()


@contextmanager
def minio():
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    env = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    with tempfile.TemporaryDirectory() as folder:
        command = [program("minio"), "server", f"{folder}/data", "--address", f"127.0.0.1:{port}"]
        command += ["--console-address", f"127.0.0.1:{free_port()}", "--certs-dir", f"{folder}/certs"]
        with process(command, env=env, ready=lambda: answers(f"{url}/minio/health/cluster")):
            yield url


@contextmanager
def minio_with_tls():
    """Yields the URL, and the file of the certificate that a client must trust."""
    import trustme

    port, env = free_port(), {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD, "MINIO_UPDATE": "off"}
    with tempfile.TemporaryDirectory() as folder:
        command = [
            program("minio"),
            "server",
            f"{folder}/data",
            "--address",
            f"127.0.0.1:{port}",
            "--certs-dir",
            folder,
        ]
        authority = trustme.CA()
        certificate = authority.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(f"{folder}/authority.pem")
        certificate.cert_chain_pems[0].write_to_path(f"{folder}/public.crt")
        certificate.private_key_pem.write_to_path(f"{folder}/private.key")
        os.makedirs(f"{folder}/data/lake")
        url, context = f"https://127.0.0.1:{port}", ssl.create_default_context(cafile=f"{folder}/authority.pem")
        ready = partial(answers, f"{url}/minio/health/cluster", context=context)
        with process(command, env=env | {"MINIO_BROWSER": "off"}, ready=ready):
            yield url, f"{folder}/authority.pem"


def mc(endpoint, *arguments):
    """MinIO's client, with the server under the name `local`."""
    host = endpoint.replace("://", f"://{USER}:{PASSWORD}@")
    with tempfile.TemporaryDirectory() as folder:
        command = [program("mc"), "--config-dir", folder, *map(str, arguments)]
        env = {**os.environ, "MC_HOST_local": host, "MC_UPDATE": "off"}
        return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout


@contextmanager
def s3():
    """MinIO where it is installed, and else moto, which needs no binary."""
    try:
        program("minio")
    except NotInstalled:
        port = free_port()
        with process([program("moto_server"), "-H", "127.0.0.1", "-p", port], ready=lambda: listens(port)):
            yield f"http://127.0.0.1:{port}"
    else:
        with minio() as url:
            yield url


@contextmanager
def gcs():
    port = free_port()
    command = [program("gcp-storage-emulator"), "start", "--host=127.0.0.1", f"--port={port}", "--in-memory"]
    with tempfile.TemporaryDirectory() as folder, process(command, ready=lambda: listens(port), cwd=folder):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def azurite():
    """Yields a connection string."""
    port, key = free_port(), "bm90LWEtcmVhbC1rZXk="
    command = [program("azurite-blob"), "--blobHost", "127.0.0.1", "--blobPort", port, "--inMemoryPersistence"]
    command += ["--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    with process(command, env={"AZURITE_ACCOUNTS": f"tests:{key}"}, ready=lambda: listens(port)):
        yield f"DefaultEndpointsProtocol=http;AccountName=tests;AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/tests;"


@contextmanager
def _unprivileged_folder():
    """Database servers refuse to run as root."""
    with tempfile.TemporaryDirectory() as folder:
        if os.geteuid():
            yield folder, {}
        else:
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            yield folder, {"user": nobody.pw_uid, "group": nobody.pw_gid, "cwd": folder}


def _succeeds(*command):
    return subprocess.run(list(map(str, command)), capture_output=True).returncode == 0


@contextmanager
def postgres():
    """Yields the URL of a server. Append a database's name."""
    port, initdb = free_port(), program("initdb")
    with _unprivileged_folder() as (folder, as_user):
        create = [initdb, "-D", f"{folder}/data", "-U", "airflow", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(create, check=True, capture_output=True, **as_user)
        command = [program("postgres"), "-D", f"{folder}/data", "-h", "127.0.0.1", "-p", port, "-k", folder, "-F"]

        def ready():
            return _succeeds(program("pg_isready"), "-h", "127.0.0.1", "-p", port)

        with process(command, ready=ready, stop=signal.SIGQUIT, **as_user):
            yield f"postgresql+psycopg2://airflow:{PASSWORD}@127.0.0.1:{port}/"


@contextmanager
def mariadb():
    port, server = free_port(), program("mariadbd")
    with _unprivileged_folder() as (folder, as_user):
        common = ["--no-defaults", f"--datadir={folder}/data"]
        subprocess.run([program("mariadb-install-db"), *common], check=True, capture_output=True, **as_user)
        command = [server, *common, "--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"]
        with process([*command, "--skip-grant-tables"], ready=lambda: listens(port), **as_user):
            yield f"mysql+pymysql://airflow@127.0.0.1:{port}/"


@contextmanager
def redis():
    port = free_port()
    with process(
        [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""], ready=lambda: listens(port)
    ):
        yield f"redis://127.0.0.1:{port}/0"


@contextmanager
def file_server(kind):
    """SFTP, FTP or WebHDFS over an empty folder. Yields its port."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "tests.rig.file_servers", kind, port, folder]
        with process(command, ready=lambda: listens(port), cwd=ROOT):
            yield port
