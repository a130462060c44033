"""What the docs show is run."""

import json
import re
import shlex

import numpy as np
import pytest

import refpass
from refpass import cli as command_line
from refpass import reference
from refpass.airflow.provider import OPTIONS
from tests.rig import airflow, database, policies
from tests.rig.servers import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


@pytest.mark.skipif(airflow.VERSION < (3, 0), reason="the docs use the imports of Airflow 3")
@pytest.mark.parametrize("bucket", ["s3"], indirect=True)
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_runs_and_its_dags_are_green(page, bucket, base, tmp_path, monkeypatch, request):
    """The blocks of a page are one DAG file. Those for a notebook or a test run after its DAGs."""
    if 'Connection.get("warehouse")' in page.read_text():
        url = database.create(request.getfixturevalue("postgres_server"))
        monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", url.replace("postgresql+psycopg2", "postgres"))
    listed = [block.replace("my-bucket", bucket.uri.removeprefix("s3://")) for block in blocks(page, "python")]
    later = [block for block in listed if block.startswith("# In a ") or "DAG(" not in "".join(listed)]
    (file := tmp_path / ("payments.py" if page.stem == "testing" else "page.py")).write_text(
        code := "\n".join(block for block in listed if block not in later)
    )
    monkeypatch.chdir(tmp_path)
    dags = airflow.parse(file) if code else {}
    for dag_id in re.findall(r'DAG\("(\w+)"', code):  # in the page's order, which the bag does not keep
        done = airflow.run(dags[dag_id])
        assert done.error("clean") if dag_id == "shop" else done.assert_green()
    monkeypatch.syspath_prepend(tmp_path)
    exec(compile("\n".join(later), page, "exec"), defined := {})
    for test in (value for name, value in defined.items() if name.startswith("test_")):
        test(*[tmp_path] * test.__code__.co_argcount)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_json_and_links_are_valid(page):
    for line in re.findall(r"(?m)^refpass (.*?)(?: <.*)?$", "".join(blocks(page, "sh"))):
        assert command_line._parser().parse_args(shlex.split(line, comments=True))
    assert all(map(json.loads, blocks(page, "json")))
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_every_setting_is_documented():
    assert set(OPTIONS) <= set(re.findall(r"`(\w+)`", (ROOT / "docs/storage.md").read_text()))


def test_the_example_of_a_reference_is_valid():
    assert reference.validate(json.loads(blocks(ROOT / "docs/format.md", "json")[0]))


def test_the_s3_policy_allows_everything_below_the_prefix_and_nothing_else(minio, setenv, cli):
    text = blocks(ROOT / "docs/rollout.md", "json")[0].replace("my-bucket", minio.uri.removeprefix("s3://"))
    setenv(policies.user_with(minio, json.loads(text)))
    assert cli("doctor", f"{minio.uri}/refpass", "--json")["ok"]
    in_several_requests = np.random.default_rng(0).bytes(40 * 2**20)
    assert refpass.load(refpass.save(in_several_requests, f"{minio.uri}/refpass/")) == in_several_requests
    with pytest.raises(refpass.StorageError, match="no permission"):
        refpass.save([1], f"{minio.uri}/elsewhere/")


def test_the_s3_lifecycle_rule_expires_only_the_prefix(minio):
    fs, name = minio.fs, minio.uri.removeprefix("s3://")
    rules = json.loads((ROOT / "examples/lifecycle/s3.json").read_text())
    fs.call_s3("put_bucket_lifecycle_configuration", Bucket=name, LifecycleConfiguration=rules)
    expires = []
    for prefix in ("refpass", "reports"):
        path = refpass.save([1], f"{minio.uri}/{prefix}/", storage_options=minio.options)["path"]
        expires.append("Expiration" in fs.call_s3("head_object", Bucket=name, Key=path.split("/", 3)[3]))
    assert expires == [True, False]
