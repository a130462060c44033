"""What type checkers, editors and `help()` tell a user."""

import inspect
import pydoc
import re
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import refpass
import refpass.dags
from tests.rig import airflow

USER_CODE = Path(__file__).with_name("user_code.py")
PUBLIC = [(module, name) for module in (refpass, refpass.dags) for name in module.__all__]


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(["mypy", "--strict", "--config-file=", "--cache-dir=.cache/mypy-user"], marks=pytest.mark.slow),
        ["pyright", "--pythonpath", sys.executable],
    ],
    ids=["mypy", "pyright"],
)
def test_a_type_checker_finds_each_mistake_and_nothing_else(command):
    if not find_spec(command[0]):
        pytest.skip("only the development environment has the type checkers")
    printed = airflow.command(*command, USER_CODE, check=False).stdout
    found = {int(line) for line in re.findall(r"user_code\.py:(\d+)\S* (?:- )?error", printed)}
    assert found == {n for n, line in enumerate(USER_CODE.read_text().splitlines(), 1) if line.endswith("# error")}, (
        printed
    )


@pytest.mark.parametrize(("module", "name"), PUBLIC, ids=[name for _, name in PUBLIC])
def test_help_gives_the_arguments_and_an_example(module, name):
    public = getattr(module, name)
    assert "Example:" in public.__doc__ and "Example:" in pydoc.render_doc(public)
    if inspect.isfunction(public) or public is refpass.Read:
        assert set(re.findall(r"(?m)^ +\**(\w+): ", public.__doc__)) >= set(inspect.signature(public).parameters)
