"""The pins in requirements/ meet what the project declares, and work on any machine."""

import re
from importlib.metadata import requires

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.rig.servers import ROOT

FOLDER = ROOT / "requirements"
DEVELOPMENT_PYTHONS = ["3.10", "3.11", "3.12", "3.13"]


def lines_of(path):
    return [line for line in path.read_text().splitlines() if line and not line.startswith(("#", "-"))]


def unmet(wanted, lock, python):
    environment = {"python_version": python, "python_full_version": f"{python}.0"}
    pins = {
        pin.name: next(iter(pin.specifier)).version
        for pin in map(Requirement, lines_of(FOLDER / lock))
        if not pin.marker or pin.marker.evaluate(environment)
    }

    def is_met(requirement):
        version = pins.get(canonicalize_name(requirement.name))
        return version and requirement.specifier.contains(version, prereleases=True)

    return [text for text in wanted if not is_met(Requirement(text))]


@pytest.mark.parametrize("lock", sorted(FOLDER.iterdir()), ids=lambda path: path.stem)
def test_a_lock_holds_only_pins_and_no_address(lock):
    assert re.findall(r"(?m)^(?!#|[\w.-]+==[\w.]+( ;.*)?$).+|.*/.*", lock.read_text()) == []


@pytest.mark.parametrize("python", DEVELOPMENT_PYTHONS)
def test_the_lock_has_what_pyproject_asks_for(python):
    groups = pytest.importorskip("tomllib").loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]
    tools = [each for group in groups.values() for each in group if isinstance(each, str)]
    assert unmet([*requires("refpass"), *tools], "dev.txt", python) == [], "run `make lock ARGS=`"


@pytest.mark.parametrize("source", sorted(ROOT.glob(".ci/envs/*.txt")), ids=lambda path: path.stem)
def test_an_environments_lock_has_what_it_asks_for(source):
    python = source.read_text().split()[2]
    always = [each for each in requires("refpass") if "extra ==" not in each]
    assert unmet([*always, *lines_of(source)], source.name, python) == [], "run `make lock ARGS=`"


@pytest.mark.parametrize("source", sorted(ROOT.glob(".ci/images/*.txt")), ids=lambda path: path.stem)
def test_an_images_lock_has_what_it_asks_for(source):
    assert unmet(lines_of(source), f"image-{source.name}", "3.11") == [], "run `make lock ARGS=`"
