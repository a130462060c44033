"""Docker and Kubernetes without either. The providers' own scripts and commands run in bubblewrap.

Only the calls to the engine are replaced. An image is a Python environment, and the sandbox sees nothing else of the
project or of the worker: no Airflow, no variables, and an empty /tmp.
"""

import fcntl
import io
import json
import os
import shlex
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from tests.rig.servers import ROOT, NotInstalled, program

UV = ROOT / ".cache/uv/bin/uv"
_ISOLATION = ["--die-with-parent", "--unshare-pid", "--dev", "/dev"]
# Whether each image has refpass. Its other packages are listed in .ci/images, and pinned in requirements/.
IMAGES = {"my-image": True, "old-pandas": True, "pandas-2.1": False, "bare": False}


def pins_of(image):
    return "" if image == "bare" else (ROOT / f"requirements/image-{image}.txt").read_text()


def python_of(image):
    """That of an environment which is built once for a checkout."""
    pins, folder = pins_of(image), ROOT / ".cache/images" / image
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        done = folder / "done"
        if not done.exists() or done.read_text() != pins:
            is_too_new = "pandas==2.1." in pins and sys.version_info >= (3, 13)
            python = _python_3_11() if is_too_new else sys.executable
            subprocess.run([UV, "venv", "--quiet", "--clear", "--python", python, folder], check=True)
            install = [UV, "pip", "install", "--quiet", "--compile-bytecode", "--no-deps", "--python", folder]
            if pins:
                subprocess.run([*install, "--requirements", "-"], input=pins, text=True, check=True)
            if IMAGES[image]:
                subprocess.run([*install, "--editable", ROOT], check=True)
            done.write_text(pins)
    return folder / "bin/python"


def _python_3_11():
    """One of pyenv's, or else the version, for uv to find or download."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    return max(pyenv.glob("versions/3.11.*/bin/python"), default="3.11")


def kube_config(file, server):
    config = {
        "clusters": [{"name": "tests", "cluster": {"server": server}}],
        "contexts": [{"name": "tests", "context": {"cluster": "tests"}}],
        "current-context": "tests",
    }
    file.write_text(json.dumps(config))
    return file


@dataclass
class Engine:
    """`env` stands for the credentials that a container has of its own, and `mounts` for its volumes."""

    env: dict = field(default_factory=dict)
    mounts: list = field(default_factory=list)
    specs: list = field(default_factory=list)  # as text, all that the engine was told
    logs: list = field(default_factory=list)
    exit_code: int | None = None  # in place of the real one, as for a kill at the very end

    def run(self, image, command, env, files):
        """Returns the exit code and the output. The container's /tmp and /airflow are below `files`."""
        python = python_of(image)
        interpreter = python.resolve().parents[1]
        visible = ["/usr", "/bin", "/lib", "/lib64", "/etc", interpreter, python.parents[1], ROOT / "src"]
        sandbox = [program("bwrap"), *_ISOLATION]
        for name in ("tmp", "airflow"):
            Path(files, name).mkdir(exist_ok=True)
            sandbox += ["--bind", Path(files, name), f"/{name}"]
        sandbox += [part for path in visible for part in ("--ro-bind-try", path, path)]
        sandbox += [part for path in self.mounts for part in ("--bind", path, path)]
        nowhere = {name: os.environ[name] for name in ("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_DISABLED")}
        env = {"PATH": f"{python.parent}:/usr/bin:/bin", **nowhere, **self.env, **env}
        done = subprocess.run(
            [*sandbox, "--chdir", "/tmp", *command], env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        self.logs.append(done.stdout.decode())
        return self.exit_code or done.returncode, done.stdout


class _DockerClient:
    def __init__(self, engine):
        self._engine, self._files = engine, tempfile.TemporaryDirectory()

    def images(self, name):
        return [name]

    def create_host_config(self, **options):
        return {}

    def create_container(self, *, image, command, environment, **options):
        self._engine.specs.append(repr([command, environment, options]))
        self._code, self._output = self._engine.run(image, shlex.split(command), environment, self._files.name)
        return {"Id": "container"}

    def attach(self, **options):
        return [self._output]

    def start(self, container):
        pass

    def wait(self, container):
        return {"StatusCode": self._code}

    def get_archive(self, container, path):
        file, archive = Path(self._files.name + path), io.BytesIO()
        if not file.exists():
            from docker.errors import NotFound

            raise NotFound(path)
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.add(file, file.name)
        return [archive.getvalue()], {"name": file.name, "size": file.stat().st_size}


@contextmanager
def builder():
    if not UV.exists():
        raise NotInstalled("uv, which builds the images, is not in .cache: run `make test`")
    yield python_of


@contextmanager
def bubblewrap():
    """Docker's default profile and Ubuntu's AppArmor rules forbid the namespaces that it needs."""
    tried = subprocess.run(
        [program("bwrap"), *_ISOLATION, "--ro-bind", "/", "/", "true"], capture_output=True, text=True
    )
    if tried.returncode:
        raise NotInstalled(f"bubblewrap is not permitted here: {tried.stderr.strip()}")
    yield


@contextmanager
def engine():
    from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator as Pod
    from airflow.providers.docker.operators.docker import DockerOperator

    from tests.rig import airflow

    started, ended = Engine(), {}

    def client(operator):
        return vars(operator).setdefault("_test_client", _DockerClient(started))

    def run_pod(operator, context):
        pod = operator.build_pod_request_obj(context)
        started.specs.append(repr(pod.to_dict()))
        base = pod.spec.containers[0]
        with tempfile.TemporaryDirectory() as files:
            if operator.do_xcom_push:  # the sidecar's volume
                Path(files, "airflow/xcom").mkdir(parents=True)
            env = {each.name: each.value for each in base.env or ()}
            code, output = started.run(base.image, [*base.command, *(base.args or ())], env, files)
            file = Path(files, "airflow/xcom/return.json")
            operator.log.info("%s", output.decode())
            ended[operator.task_id] = code, (file.exists() and file.read_text()) or "__airflow_xcom_result_empty__"

    def end_pod(operator, context, event=None):
        code, text = ended.pop(operator.task_id)
        vars(operator)["pod_manager"] = SimpleNamespace(extract_xcom=lambda pod, **options: text)
        result = operator.extract_xcom(pod=None) if operator.do_xcom_push else None
        if code and result is not None:  # as the provider does
            context["ti"].xcom_push("return_value", result)
        if code:
            raise RuntimeError(f"the pod ended with {code}")
        return result

    def execute_sync(operator, context):
        run_pod(operator, context)
        return end_pod(operator, context)

    def execute_async(operator, context):
        run_pod(operator, context)
        operator.defer(trigger=airflow.DateTimeTrigger(airflow.DAY), method_name="trigger_reentry")

    with (
        mock.patch.object(DockerOperator, "cli", property(client)),
        mock.patch.multiple(Pod, execute_sync=execute_sync, execute_async=execute_async, trigger_reentry=end_pod),
    ):
        yield started
