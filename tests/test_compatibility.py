"""This release beside an earlier one from git history, as on a deployment whose workers are half upgraded.

As a module, this is one worker: it writes every value, or reads what the other one wrote.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import refpass
from tests.rig import awkward, releases
from tests.rig.same import picture
from tests.rig.samples import SAMPLES, table_with_late_gaps
from tests.rig.servers import ROOT


def ordinary_values():
    return awkward.ORDINARY | {"a table in parts": table_with_late_gaps}


def write(folder, version):
    refs = {name: refpass.save(build(), folder) for name, build in ordinary_values().items()}
    for each in range(1, int(version) + 1):
        for name, (value, suffix) in SAMPLES[each].items():
            refs[f"{each} {name}"] = refpass.save(value, f"{folder}/{name}-{each}{suffix}")
    return refs


def read(folder, refs):
    return {name: _outcome(name, ref) for name, ref in json.loads(Path(refs).read_text()).items()}


def _outcome(name, ref):
    try:
        found = refpass.load(ref)
    except refpass.ConfigError as error:
        return "upgrade" if "upgrade refpass" in str(error) else str(error)
    if name in awkward.ORDINARY:
        return "exact" if picture(found) == picture(awkward.ORDINARY[name]()) else "changed"
    if name in ordinary_values():
        return "exact" if found.equals(ordinary_values()[name]()) else "changed"
    version, sample = name.split()
    return "exact" if picture(found) == picture(SAMPLES[int(version)][sample][0]) else "changed"


@pytest.fixture(params=releases.RELEASES)
def earlier(request, tmp_path):
    source, (_, version) = releases.source(request.param, tmp_path), releases.RELEASES[request.param]

    def run(job, argument):
        command = [sys.executable, "-m", "tests.test_compatibility", job, tmp_path, str(argument)]
        env = os.environ | {"PYTHONPATH": str(source)}
        return json.loads(subprocess.check_output(command, env=env, cwd=ROOT))

    return run, version


def test_what_the_earlier_release_writes_is_read_exactly(earlier, tmp_path):
    run, version = earlier
    (refs := tmp_path / "refs").write_text(json.dumps(run("write", version)))
    assert set(read(tmp_path, refs).values()) == {"exact"}


def test_the_earlier_release_reads_exactly_or_says_to_upgrade(earlier, tmp_path):
    run, version = earlier
    written = write(tmp_path, max(SAMPLES))
    (refs := tmp_path / "refs").write_text(json.dumps(written))
    assert run("read", refs) == {
        name: "exact" if ref["refpass"] <= version else "upgrade" for name, ref in written.items()
    }
    assert {ref["refpass"] for ref in written.values()} == set(SAMPLES)


if __name__ == "__main__":
    assert refpass.__file__.startswith(sys.argv[2]), "this must be the earlier release"
    print(json.dumps({"write": write, "read": read}[sys.argv[1]](*sys.argv[2:])))
