import atexit
import json
import logging
import os
import shutil
import socket
import tempfile
import uuid
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from unittest import mock

import fsspec
import pytest
from hypothesis import HealthCheck, settings
from pyarrow.fs import LocalFileSystem

import refpass
from refpass.cli import main
from tests.rig import airflow, containers, servers
from tests.rig.buckets import Bucket, new_bucket, s3_bucket

settings.register_profile(
    "refpass", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("refpass")

# Nothing of the developer's own Airflow or cloud accounts may reach a test.
for name in list(os.environ):
    if name.startswith(("AIRFLOW", "AWS_", "AZURE_", "GOOGLE_", "FSSPEC_", "KUBERNETES_")):
        del os.environ[name]
# The tests start hundreds of processes, which should start quickly.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["PYTHONPATH"] = str(Path(__file__).parent / "rig/startup")
HOME = Path(tempfile.mkdtemp(prefix="refpass-home-"))
atexit.register(shutil.rmtree, HOME, ignore_errors=True)
# Until a test starts a server, each cloud client points at a port that this process holds and does not answer on.
_held = socket.socket()
_held.bind(("127.0.0.1", 0))
atexit.register(_held.close)
NOWHERE = f"http://127.0.0.1:{_held.getsockname()[1]}"
os.environ.update(
    airflow.SETTINGS,
    AIRFLOW_HOME=str(HOME),
    AWS_ENDPOINT_URL=NOWHERE,
    DOCKER_HOST=NOWHERE,
    KUBECONFIG=str(containers.kube_config(HOME / "kubeconfig", NOWHERE)),
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_DEFAULT_REGION="us-east-1",
    STORAGE_EMULATOR_HOST=NOWHERE,
    FSSPEC_GS='{"token": "anon", "project": "tests"}',
    NO_GCE_CHECK="true",
    GCSFS_NO_TELEMETRY="1",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
    ANONYMIZED_TELEMETRY="false",
)
fsspec.config.set_conf_env(fsspec.config.conf)
airflow.make_home(HOME)


def pytest_addoption(parser):
    parser.addoption("--cluster", action="store_true", help="run the tests that start a whole Airflow deployment")
    parser.addoption("--install", action="store_true", help="run the tests that install into new environments")
    parser.addoption("--slow", action="store_true", help="run the slow tests of what rarely changes")
    parser.addoption("--all-servers", action="store_true", help="fail, and do not skip, where a server is missing")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs only with --slow, which CI passes")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("run `make test ARGS=--slow`")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """Each file runs on one worker, and so does each folder whose tests share a deployment."""
    from xdist.scheduler import LoadFileScheduling

    class Scheduling(LoadFileScheduling):
        def _split_scope(self, nodeid):
            file = super()._split_scope(nodeid)
            folder = file.rpartition("/")[0]
            return folder if folder in ("tests/scheduler", "tests/cluster") else file

    return Scheduling(config, log) if config.getoption("dist") == "loadfile" else None


@pytest.fixture(scope="session")
def start(request):
    """Starts a server for the rest of the session."""
    with ExitStack() as stack:

        def enter(server):
            try:
                return stack.enter_context(server())
            except servers.NotInstalled as error:
                (pytest.fail if request.config.getoption("--all-servers") else pytest.skip)(str(error))

        yield enter


@pytest.fixture
def nowhere():
    return NOWHERE


@pytest.fixture
def home(tmp_path):
    """An Airflow home of its own, for other processes."""
    return airflow.make_home(tmp_path / "home")


@pytest.fixture
def base(tmp_path, monkeypatch):
    folder = tmp_path / "base"
    monkeypatch.setenv("AIRFLOW__REFPASS__BASE_URI", str(folder))
    return folder


@pytest.fixture(scope="module")
def module_base(tmp_path_factory):
    """For a fixture that runs a DAG once for several tests: `base_uri` is set inside `with module_base():`."""
    return lambda: mock.patch.dict(os.environ, AIRFLOW__REFPASS__BASE_URI=str(tmp_path_factory.mktemp("base")))


@pytest.fixture
def through(tmp_path):
    """Saves a value and loads it again."""

    def round_trip(value, as_type=None, *, format=None, exact=True, **options):
        return refpass.load(refpass.save(value, tmp_path, format=format, exact=exact), as_type, **options)

    return round_trip


@pytest.fixture(scope="session")
def s3_server(start):
    return start(servers.s3)


@pytest.fixture(scope="session")
def minio_server(start):
    """For what moto does not enforce, such as passwords and policies."""
    return start(servers.minio)


@pytest.fixture(scope="session")
def gcs_server(start):
    return start(servers.gcs)


@pytest.fixture(scope="session")
def azure_server(start):
    return start(servers.azurite)


@pytest.fixture(scope="session")
def postgres_server(start):
    return start(servers.postgres)


@pytest.fixture(scope="session")
def mariadb_server(start):
    return start(servers.mariadb)


@pytest.fixture
def s3(s3_server):
    return s3_bucket(s3_server)


@pytest.fixture
def minio(minio_server):
    return s3_bucket(minio_server)


@pytest.fixture
def gcs(request):
    pytest.importorskip("gcsfs")
    endpoint = request.getfixturevalue("gcs_server")
    return new_bucket(
        "gs", {"endpoint_url": endpoint, "token": "anon", "project": "tests"}, {"STORAGE_EMULATOR_HOST": endpoint}
    )


@pytest.fixture
def azure(request):
    pytest.importorskip("adlfs")
    text = request.getfixturevalue("azure_server")
    return new_bucket("abfs", {"connection_string": text}, {"AZURE_STORAGE_CONNECTION_STRING": text})


@pytest.fixture(scope="session")
def file_server(start):
    """The place of a new folder on a server of some kind, which is started when it is first asked for."""
    port_of = cache(lambda kind: start(partial(servers.file_server, kind)))
    return lambda kind: f"{kind}://127.0.0.1:{port_of(kind)}/b{uuid.uuid4().hex[:12]}"


@pytest.fixture
def sftp(file_server):
    only_the_password = {"look_for_keys": False, "allow_agent": False}
    return Bucket(file_server("sftp"), {"username": servers.USER, "password": servers.PASSWORD, **only_the_password})


@pytest.fixture
def ftp(file_server):
    return Bucket(file_server("ftp"), {"username": servers.USER, "password": servers.PASSWORD})


@pytest.fixture
def webhdfs(file_server):
    return Bucket(file_server("webhdfs"))


@pytest.fixture
def hdfs(tmp_path, monkeypatch):
    """fsspec's wrapper for HDFS, over Arrow's local file system in place of Hadoop's."""
    monkeypatch.setattr("pyarrow.fs.HadoopFileSystem", lambda **options: LocalFileSystem())
    return Bucket(f"hdfs://127.0.0.1:1{tmp_path}/store")


@pytest.fixture
def s3fs(s3):
    """With an option that only s3fs knows."""
    return Bucket(s3.uri, s3.options | {"config_kwargs": {"user_agent_extra": "tests"}}, s3.env)


@pytest.fixture
def memory():
    return Bucket(f"memory://b{uuid.uuid4().hex[:12]}")


@pytest.fixture
def local(tmp_path):
    return Bucket(str(tmp_path / "store"))


@pytest.fixture
def setenv(monkeypatch):
    return lambda env: [monkeypatch.setenv(name, str(value)) for name, value in env.items()]


@pytest.fixture
def bucket(request, setenv):
    """The store that the test is parametrized with, also reachable without options."""
    found = request.getfixturevalue(request.param)
    setenv(found.env)
    return found


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command in this process."""
    log = logging.getLogger("refpass")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, name, getattr(log, name))

    def run(*arguments, code=0):
        capsys.readouterr()
        with monkeypatch.context() as patch:
            patch.setenv("_AIRFLOW_PROCESS_CONTEXT", "server")
            returned = main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert returned == code, printed
        return json.loads(printed.out) if "--json" in arguments and printed.out else printed.out + printed.err

    return run


@pytest.fixture
def logged(caplog):
    """The distinct lines that refpass logged at a level."""
    log = logging.getLogger("refpass")
    log.addHandler(caplog.handler)  # Airflow takes pytest's handler off the root logger
    with caplog.at_level(logging.INFO, "refpass"):
        yield lambda level: list(
            dict.fromkeys(r.getMessage() for r in caplog.records if (r.name, r.levelno) == ("refpass", level))
        )
    log.removeHandler(caplog.handler)


@pytest.fixture(scope="session")
def python_of(start):
    """The interpreter of an image, by its name."""
    return start(containers.builder)


@pytest.fixture(scope="session")
def bubblewrap(start):
    start(containers.bubblewrap)


@pytest.fixture
def engine(bubblewrap, python_of):
    """Docker and Kubernetes, as far as they can be had without either."""
    with containers.engine() as started:
        yield started
