"""The shared test data, where it stands beside the checkout. As a program, it reads and stores values again."""

import json
import runpy
import sys
from functools import cache
from pathlib import Path

import pyarrow.parquet as pq

import refpass
from tests.rig.servers import ROOT

FOLDER = ROOT.parent / "shared"


@cache
def module(name):
    path = FOLDER / "corpus" / f"{name}.py"
    return runpy.run_path(path) if path.exists() else {}


def cases(group):
    return module("cases").get(group, {})


def difference(expected, actual):
    return module("compare")["difference"](expected, actual)


def public():
    return sorted([*FOLDER.glob("public/json/*.json"), *FOLDER.glob("public/parquet/*.parquet")])


def read(path):
    return json.loads(path.read_bytes()) if path.suffix == ".json" else pq.read_table(path)


if __name__ == "__main__":
    index = Path(sys.argv[1], "refs.json")
    refs = json.loads(index.read_text())
    index.write_text(json.dumps({name: refpass.save(refpass.load(ref), index.parent) for name, ref in refs.items()}))
