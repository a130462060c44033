"""The shared test data, where it stands beside the checkout. It only adds to the values in awkward.py."""

import json
import runpy
from functools import cache

import pyarrow.parquet as pq
import pytest

from tests.rig.servers import ROOT

FOLDER = ROOT.parent / "shared"


@cache
def module(name):
    path = FOLDER / "corpus" / f"{name}.py"
    return runpy.run_path(path) if path.exists() else {}


def cases(group):
    return module("cases").get(group, {})


def prefixed(group):
    return {f"shared_{name}": build for name, build in cases(group).items()}


def or_skipped(parameters):
    """Without the corpus there is one case that skips, so that a test never shrinks unseen."""
    skip = pytest.mark.skip(reason="the shared test data is not beside this checkout")
    return list(parameters) or [pytest.param("shared", marks=skip)]


def difference(expected, actual):
    return module("compare")["difference"](expected, actual)


def public():
    return sorted([*FOLDER.glob("public/json/*.json"), *FOLDER.glob("public/parquet/*.parquet")])


def read(path):
    return json.loads(path.read_bytes()) if path.suffix == ".json" else pq.read_table(path)
