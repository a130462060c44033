"""The native client does what s3fs would have done, or else leaves the transfer to it."""

import json
import subprocess
import sys

import numpy as np
import pytest

import refpass
from refpass.storage import native, opening, uri
from refpass.values import collector
from tests.rig import servers
from tests.rig.proxy import Proxy

MB = 2**20
LARGE = np.random.default_rng(0).bytes(21 * MB)


@pytest.fixture
def proxy(s3, setenv):
    with Proxy(s3.options["endpoint_url"]) as started:
        setenv(s3.env | {"AWS_ENDPOINT_URL": started.url})
        yield started


def clients(proxy):
    return {
        "native" if "obstore" in each["user-agent"] or "object_store" in each["user-agent"] else "s3fs"
        for _, each in proxy.headers
    }


def signers(proxy):
    return {tuple(each["authorization"].partition("Credential=")[2].split("/")[0:3:2]) for _, each in proxy.headers}


def round_trip(s3, value=b"abc", **options):
    ref = refpass.save(value, f"{s3.uri}/a.bin", storage_options=options)
    assert refpass.load(ref, storage_options=options) == value


@pytest.mark.parametrize("value", [b"abc", LARGE], ids=["one request", "several"])
def test_bytes_go_through_the_native_client(value, s3, proxy):
    round_trip(s3, value)
    assert clients(proxy) == {"native"}


def test_a_hand_off_loads_no_botocore(s3, proxy):
    code = f"import refpass, sys; refpass.load(refpass.save([1], '{s3.uri}')); assert 'botocore' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "options",
    [
        {"s3_additional_kwargs": {"CacheControl": "no-store"}},
        {"config_kwargs": {"read_timeout": 9}},
        {"use_ssl": False},
    ],
    ids=str,
)
def test_an_option_that_it_cannot_honour_leaves_the_transfer_to_s3fs(options, s3, proxy):
    round_trip(s3, **options)
    assert clients(proxy) == {"s3fs"}


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT", "AWS_SKIP_SIGNATURE", "AWS_S3_US_EAST_1_REGIONAL_ENDPOINT"])
def test_so_does_a_variable_that_only_one_client_knows(variable, s3, proxy, setenv):
    setenv({variable: "regional"})
    round_trip(s3)
    assert clients(proxy) == {"s3fs"}


def test_a_key_without_its_kind_of_encryption_is_not_dropped(s3, proxy):
    proxy.fault = lambda method, path: (400, "InvalidArgument")
    with pytest.raises(refpass.StorageError):
        round_trip(s3, s3_additional_kwargs={"SSEKMSKeyId": "k"})
    assert {each.get("x-amz-server-side-encryption-aws-kms-key-id") for _, each in proxy.headers} == {"k"}


def test_an_endpoint_without_a_scheme_is_named(s3, proxy, setenv, capfd):
    setenv({"AWS_ENDPOINT_URL": proxy.url.removeprefix("http://")})
    with pytest.raises(refpass.RefpassError, match="Invalid endpoint"):
        round_trip(s3)
    assert "panicked" not in capfd.readouterr().err


def test_options_come_before_the_variables(s3, proxy, setenv, nowhere):
    setenv({"AWS_ENDPOINT_URL_S3": nowhere, "AWS_ACCESS_KEY_ID": "another", "AWS_SESSION_TOKEN": "of-the-other"})
    round_trip(s3, **s3.options | {"endpoint_url": proxy.url})
    assert (clients(proxy), signers(proxy)) == ({"native"}, {(servers.USER, "us-east-1")})
    assert not any("x-amz-security-token" in each for _, each in proxy.headers)


def test_fsspecs_own_configuration_counts(s3, proxy, setenv, nowhere, monkeypatch):
    setenv({"AWS_ENDPOINT_URL": nowhere})
    monkeypatch.setitem(sys.modules["fsspec.config"].conf, "s3", {"endpoint_url": proxy.url})
    round_trip(s3)
    assert clients(proxy) == {"native"}


@pytest.mark.parametrize(("line", "client"), [("", "native"), ("s3 =\n  addressing_style = path", "s3fs")])
def test_a_profile_gives_the_endpoint_the_region_and_the_credentials(line, client, s3, proxy, tmp_path, monkeypatch):
    keys = json.dumps({"Version": 1, "AccessKeyId": servers.USER, "SecretAccessKey": servers.PASSWORD})
    (tmp_path / "keys").write_text(keys)
    profile = (
        f"[profile lake]\nendpoint_url = {proxy.url}\nregion = eu-west-1\ncredential_process = cat {tmp_path}/keys"
    )
    (tmp_path / "config").write_text(f"{profile}\n{line}\n")
    for name in (*s3.env, "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    round_trip(s3, profile="lake")
    assert (clients(proxy), signers(proxy)) == ({client}, {(servers.USER, "eu-west-1")})


def test_without_an_endpoint_it_is_awss_own(setenv, monkeypatch):
    """The client is only made, and sends nothing."""
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    options = {"key": "a", "secret": "b", "client_kwargs": {"region_name": "eu-west-1"}}
    config = native.client("lake", options, None, 1).config
    assert (config["region"], config["virtual_hosted_style_request"], "endpoint" in config) == (
        "eu-west-1",
        "true",
        False,
    )
    assert native.client("lake", options | {"client_kwargs": {"region_name": "cn-north-1"}}, None, 1) is None


@pytest.mark.parametrize("size", [3, len(LARGE)], ids=["one request", "several"])
def test_encryption_headers_are_sent_and_a_missing_key_is_named(size, s3, proxy):
    proxy.fault = lambda method, path: (400, "KMS.NotFoundException")
    headers = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "alias/gone"}
    with pytest.raises(refpass.StorageError, match=r"cannot write .*KMS\.NotFoundException"):
        round_trip(s3, LARGE[:size], s3_additional_kwargs=headers)
    assert {each["x-amz-server-side-encryption-aws-kms-key-id"] for _, each in proxy.headers} == {"alias/gone"}
    assert clients(proxy) == {"native", "s3fs"}


@pytest.mark.parametrize(
    ("status", "code", "message"), [(400, "KMS.NotFoundException", "KMS"), (400, "ExpiredToken", "no permission")]
)
def test_an_error_is_known_by_its_code(status, code, message, s3, proxy):
    ref = refpass.save([1], f"{s3.uri}/NotFound/denied/")
    proxy.fault = lambda method, path: (status, code)
    with pytest.raises(refpass.StorageError, match=message) as caught:
        refpass.load(ref)
    assert ("no permission" in str(caught.value)) == (code == "ExpiredToken")


def test_s3fs_takes_over_where_only_the_native_client_fails(s3, proxy):
    proxy.fault = lambda method, path: (400, "AuthorizationHeaderMalformed") if clients(proxy) == {"native"} else None
    round_trip(s3, LARGE)
    assert clients(proxy) == {"native", "s3fs"}


@pytest.mark.parametrize("algorithm", ["CRC32", "SHA256"])
def test_a_checksum_algorithm_in_an_upload_of_several_requests(algorithm, minio):
    round_trip(minio, LARGE, **minio.options, s3_additional_kwargs={"ChecksumAlgorithm": algorithm})


@pytest.mark.parametrize("options", [{}, {"use_ssl": False}], ids=["native", "s3fs"])
def test_the_chunks_of_a_huge_file_are_equal_and_few_enough(options, s3, proxy):
    with opening.open_store(uri.parse(s3.uri), options).writer(f"{s3.uri}/a.bin", size=10_000 * 9 * MB) as write:
        write(LARGE)
    sizes = [
        each.get("x-amz-decoded-content-length", each["content-length"])
        for method, each in proxy.headers
        if method == "PUT"
    ]
    assert sorted(map(int, sizes)) == [3 * MB, 9 * MB, 9 * MB]


@pytest.mark.parametrize("fault", ["producer", "503", "stall"])
@collector.paused()  # a long collection would let the native client's own timeout come first
def test_an_upload_that_breaks_off_leaves_the_previous_file(fault, s3, proxy):
    previous = refpass.save(b"old", place := f"{s3.uri}/a.bin")
    proxy.fault = lambda method, path: fault if method == "PUT" and fault != "producer" else None
    store = opening.open_store(uri.parse(s3.uri), {}, timeout=4)
    with pytest.raises(KeyError if fault == "producer" else refpass.StorageError), store.writer(place, 2**30) as write:
        write(LARGE)
        if fault == "producer":
            # obstore does not wait for chunks before it aborts, and the store keeps one that arrives afterwards.
            servers.wait_for(lambda: sum(method == "PUT" for method, *_ in proxy.requests) == 3, 30)
            raise KeyError
    assert (refpass.load(previous), clients(proxy)) == (b"old", {"native"})
    if fault == "producer":
        assert not s3.fs.call_s3("list_multipart_uploads", Bucket=s3.uri[5:], Prefix="a.bin").get("Uploads")


def test_a_forked_process_does_not_wait_for_the_parents_threads(s3, proxy, setenv):
    """In a new process, since this one has used s3fs, which an old fsspec does not let survive a fork either."""
    setenv({"AIRFLOW__REFPASS__TIMEOUT": 20})
    code = f"""
import multiprocessing, refpass
ref = refpass.save([1], {s3.uri!r})
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply(refpass.load, [ref]))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[1]\n"


def test_a_certificate_is_verified_unless_that_is_turned_off(start, setenv):
    pytest.importorskip("trustme")
    url, _ = start(servers.minio_with_tls)
    options = {"endpoint_url": url, "key": servers.USER, "secret": servers.PASSWORD}
    with pytest.raises(Exception, match=r"(?i)certificate"):
        native.client("lake", options, None, 0.1).put("a", b"")
    native.client("lake", options | {"client_kwargs": {"verify": False}}, None, 5).put("a", b"")
