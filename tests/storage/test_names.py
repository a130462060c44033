import os
import stat
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import refpass
from refpass.storage import names, uri
from tests.rig import servers

IDS = st.text(st.characters(), min_size=1, max_size=250) | st.sampled_from(
    [".", "..", "a/../b", "manual__2026-01-31T00:00:00+00:00"]
)


@pytest.mark.parametrize(
    "given",
    [
        "",
        None,
        "s3:/typo",
        "s3//typo",
        "file://relative/a",
        "s3://",
        "s3://b/a?x=1",
        "s3://b/a#b",
        "zip::s3://b/a",
        "s3://b/../a",
        "/a\0",
        "/" + "a" * 256,
        "nosuch://b/a",
    ],
)
def test_a_bad_uri_is_a_config_error(given):
    with pytest.raises(refpass.ConfigError):
        refpass.save([1], given)


@pytest.mark.parametrize("given", ["s3://key:hunter2@b/a", "s3://key:hun/ter2@b/a", "abfs://c/a?sig=hunter2"])
def test_credentials_in_a_uri_are_refused_and_not_shown(given):
    with pytest.raises(refpass.ConfigError) as refusal:
        refpass.save([1], given)
    assert "ter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("given", "place", "suffix"),
    [
        ("s3://lake@bucket/a.Parquet", ("s3://bucket/a.Parquet", "s3", "lake"), ".parquet"),
        ("s3://my.bucket", ("s3://my.bucket", "s3", None), ""),
        ("gs://b/v1.2", ("gs://b/v1.2", "gs", None), ""),
        ("s3://b/a.json/", ("s3://b/a.json", "s3", None), ""),
        ("abfs://box@account.dfs.core.windows.net/a", ("abfs://box@account.dfs.core.windows.net/a", "abfs", None), ""),
        ("file:///data/a?b#c.json", ("/data/a?b#c.json", "file", None), ".json"),
    ],
)
def test_a_uri_has_one_meaning(given, place, suffix):
    found = uri.parse(given)
    assert ((found.uri, found.scheme.name, found.conn_id), uri.suffix(given)) == (place, suffix)


@given(IDS, IDS, IDS, IDS)
def test_any_ids_give_a_name_that_is_valid_stays_below_the_prefix_and_is_known_again(dag, run, task, key):
    owner = names.owner(dag, run, task)
    name = f"s3://b/p/{names.task_stem(owner, key, -1, 1)}.json"
    assert (uri.parse(name).uri, name.count("/"), len(name) < 700) == (name, 7, True)
    assert names.recognize(name).owner == owner


@given(IDS, IDS)
def test_distinct_ids_have_distinct_folders(one, other):
    assert (names.segment(one) == names.segment(other)) == (one == other)


def test_a_users_file_or_a_copy_elsewhere_is_not_ours():
    stem = names.task_stem(names.owner("d", "r", "t"), "return_value", -1, 1)
    lookalikes = [
        f"/p/{stem}.json.bak",
        f"/p/{stem}/notes.txt",
        f"/p/{stem.replace('/r/', '/kept/')}.json",
        f"/p/saved-{'0' * 24}.json",
    ]
    assert list(map(names.recognize, lookalikes)) == [None] * 4


def test_a_local_file_has_the_umasks_mode(tmp_path):
    before = os.umask(0o002)
    try:
        assert stat.S_IMODE(os.stat(refpass.save([1], tmp_path)["path"]).st_mode) == 0o664
    finally:
        os.umask(before)


@pytest.mark.parametrize(
    ("scheme", "package", "extra"), [("s3", "s3fs", "s3"), ("gs", "gcsfs", "gcs"), ("abfs", "adlfs", "azure")]
)
def test_a_missing_extra_names_its_install_command(scheme, package, extra):
    code = f"import sys, refpass; sys.modules['{package}'] = None; refpass.save([1], '{scheme}://bucket/a/')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (
        f"ConfigError: {scheme}:// needs a package that is not installed: pip install 'refpass[{extra}]'" in done.stderr
    )


@pytest.mark.parametrize("bucket", ["s3", "gcs"], indirect=True)
def test_a_missing_bucket_is_named(bucket):
    with pytest.raises(refpass.StorageError, match="bucket does not exist"):
        refpass.save([1], f"{bucket.uri}-not/a/", storage_options=bucket.options)


def test_a_denied_bucket_is_a_storage_error_without_the_secret(minio):
    with pytest.raises(refpass.StorageError, match="no permission to write") as denial:
        refpass.save([1], minio.uri, storage_options=minio.options | {"secret": servers.PASSWORD + "x"})
    assert servers.PASSWORD not in str(denial.getrepr(chain=True, style="short"))
