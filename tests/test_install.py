"""Installing as a user does, into new environments outside the checkout."""

import json
import re
import shutil
import subprocess
import sys
from importlib.metadata import requires

import pytest

from tests.rig.servers import ROOT

UV = ROOT / ".cache/uv/bin/uv"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def wheel(request, tmp_path_factory):
    if not request.config.getoption("--install"):
        pytest.skip("run `make test ARGS=--install`")
    run(UV, "build", "--out-dir", folder := tmp_path_factory.mktemp("dist"), ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture
def install(wheel, tmp_path):
    """Returns the new environment's Python."""

    def add(*requirements):
        run(UV, "venv", "--allow-existing", "--python", sys.executable, tmp_path / "env", cwd=tmp_path)
        run(UV, "pip", "install", "--python", tmp_path / "env", *requirements, cwd=tmp_path)
        return tmp_path / "env/bin/python"

    return add


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_an_example(source, wheel, install, tmp_path):
    python = install(wheel if source == "wheel" else f"refpass @ git+file://{ROOT}")
    examples = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    assert "got the DataFrame back" in run(python, examples / "demo.py", tmp_path / "home", cwd=tmp_path)
    assert {path.name for path in tmp_path.glob("env/lib/*/*/refpass/**/*.*")} >= {"py.typed", "page.html"}


def test_the_extras_install_beside_the_amazon_and_google_providers(wheel, install, tmp_path):
    providers = ["apache-airflow-providers-amazon", "apache-airflow-providers-google"]
    python = install(f"refpass[s3,gcs,azure,polars] @ {wheel.as_uri()}", *providers)
    run(UV, "pip", "check", "--python", python)
    modules = "s3fs, gcsfs, adlfs, polars, airflow.providers.amazon.aws.fs.s3, airflow.providers.google.cloud.fs.gcs"
    run(python, "-c", f"import {modules}", cwd=tmp_path)


def test_a_container_needs_no_airflow_for_save_and_load(wheel, install, tmp_path):
    packages = re.search(r"pip install (fsspec.*)", (ROOT / "docs/containers.md").read_text())[1].split()
    install("--no-deps", wheel)
    code = "import json, pandas, refpass; "
    code += "print(json.dumps(refpass.load(refpass.save(pandas.DataFrame({'n': [1]}), 'data/'), list[dict])))"
    assert json.loads(run(install(*packages), "-c", code, cwd=tmp_path)) == [{"n": 1}]
    assert not list(tmp_path.glob("env/lib/*/*/airflow"))


def test_the_lowest_environment_pins_the_declared_lower_bounds():
    def version(text):
        return re.sub(r"(\.0)+$", "", text)

    pins = dict(re.findall(r"(?m)^([\w-]+)==(\S+)", (ROOT / ".ci/envs/lowest.txt").read_text()))
    bounds = dict(re.match(r"([\w-]+).*?>=([\d.]+)", line).groups() for line in requires("refpass"))
    assert {name: version(pin) for name, pin in pins.items()} == {name: version(low) for name, low in bounds.items()}
