"""What the conformance suite cannot ask of every store."""

import threading
import time
from contextlib import nullcontext

import fsspec
import numpy as np
import pandas as pd
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import refpass
from refpass.storage import opening, uri


@pytest.mark.parametrize("bucket", ["sftp", "ftp", "hdfs", "webhdfs"], indirect=True)
def test_a_file_that_is_read_in_several_ranges(bucket, tmp_path):
    (file := tmp_path / "a.bin").write_bytes(np.random.default_rng(0).bytes(24 * 10**6))
    ref = refpass.save(file, bucket.uri, storage_options=bucket.options)
    assert refpass.load(ref, storage_options=bucket.options).read_bytes() == file.read_bytes()


@pytest.mark.parametrize("bucket", ["sftp", "ftp"], indirect=True)
def test_a_wrong_password_is_named_and_not_shown(bucket):
    with pytest.raises(refpass.StorageError, match=r"(?i)authentication failed") as caught:
        refpass.save([1], bucket.uri, storage_options=bucket.options | {"password": "not-the-password"})
    assert "not-the-password" not in str(caught.value)


def test_ftp_connects_again_after_the_server_has_hung_up(ftp):
    store = opening.open_store(uri.parse(ftp.uri), ftp.options)
    store._fs.ftp.sendcmd("QUIT")
    with store.writer(f"{ftp.uri}/a.bin") as write:
        write(b"abc")
    assert store.read(f"{ftp.uri}/a.bin", 0, 9) == b"abc"


class Strict(MemoryFileSystem):
    """It takes no option, and breaks if two threads use it."""

    protocol = "strict"

    def __init__(self):
        super().__init__()
        self.busy = threading.Lock()

    @classmethod
    def _strip_protocol(cls, path):
        return "/" + path.removeprefix("strict://").strip("/")

    def _open(self, *args, **kwargs):
        assert self.busy.acquire(blocking=False)
        time.sleep(0.02)
        self.busy.release()
        return super()._open(*args, **kwargs)


def test_an_unknown_file_system_gets_one_request_at_a_time_and_no_options():
    fsspec.register_implementation("strict", Strict, clobber=True)
    frames = [pd.DataFrame({"n": [n]}) for n in range(8)]
    back = refpass.load(refpass.save(frames, "strict://host/r[1]/"))
    assert [frame.n[0] for frame in back] == list(range(8))


def test_an_azure_listing_goes_on_while_pages_arrive(azure, monkeypatch):
    from azure.storage.blob.aio import ContainerClient

    refs = [refpass.save([n], azure.uri, storage_options=azure.options) for n in range(4)]
    original = ContainerClient.list_blobs

    def slowly(*args, **kwargs):
        time.sleep(0.6)
        return original(*args, results_per_page=1, **kwargs)

    monkeypatch.setattr(ContainerClient, "list_blobs", slowly)
    listed = opening.open_store(uri.parse(azure.uri), azure.options, timeout=2).list(azure.uri)
    assert sorted(each.uri for each in listed) == sorted(ref["path"] for ref in refs)


@pytest.mark.parametrize("breaks", [False, True])
def test_a_zonal_bucket_keeps_the_previous_file_until_the_new_one_is_whole(breaks, gcs):
    """The emulator has no such buckets. This one writes in place, as gcsfs does there."""
    place, store = f"{gcs.uri}/a.bin", opening.open_store(uri.parse(gcs.uri), gcs.options)
    gcs.fs.pipe_file(place, b"old")
    fs, pipe_file = store._fs, store._fs.pipe_file

    async def is_zonal(bucket):
        return True

    def in_place(path, data):
        pipe_file(path, data[:1] if breaks else data)
        assert not breaks

    def move(source, target):
        pipe_file(target, fs.cat_file(source))
        fs.rm_file(source)

    vars(fs).update(_is_zonal_bucket=is_zonal, pipe_file=in_place, mv_file=move)
    with pytest.raises(refpass.StorageError) if breaks else nullcontext(), store.writer(place) as write:
        write(b"new")
    assert gcs.fs.cat_file(place) == (b"old" if breaks else b"new")


@pytest.mark.parametrize(
    "text", ["ftp://u:TOP SECRET@h/x", "s3://KEY:12/SECRET@b/x", "sftp://u:a b/SECRET c@h/x", "gs://u:SECRET@a@b/x"]
)
def test_credentials_in_a_uri_are_refused_and_not_shown(text):
    with pytest.raises(refpass.ConfigError, match="holds credentials") as caught:
        uri.parse(text)
    assert "SECRET" not in str(caught.value)
