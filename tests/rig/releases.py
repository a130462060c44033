"""Earlier releases, from git history."""

import subprocess

import pytest

from tests.rig.servers import ROOT

RELEASES = {"0.1": ("cb21210", 1), "0.2": ("1f5a666", 2)}  # the commit, and the newest format version that it reads


def source(release, folder):
    """A folder to put on PYTHONPATH."""
    archive = subprocess.run(["git", "archive", RELEASES[release][0], "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks the release in its git history")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=folder, check=True)
    return folder / "src"
