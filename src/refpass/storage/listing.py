"""Listings a page at a time. fsspec's `find` holds every object in memory before it returns the first."""

import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from fsspec import AbstractFileSystem

from refpass.storage import schemes
from refpass.storage.store import ObjectInfo
from refpass.storage.uri import bucket_and_key, join

_TIMES = ("LastModified", "last_modified", "updated", "mtime", "created")


def pages(fs: AbstractFileSystem, scheme: schemes.Scheme, prefix: str) -> Iterator[list[ObjectInfo]]:
    return _PAGERS.get(scheme, _find)(fs, join(prefix, ""))


def _s3(fs: AbstractFileSystem, folder: str) -> Iterator[list[ObjectInfo]]:
    bucket, key = bucket_and_key(folder)
    marker: dict[str, str] = {}
    while True:
        page = fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=key, **marker, **fs.req_kw)
        yield [
            entry(folder + item["Key"][len(key) :], item | {"size": item["Size"]}) for item in page.get("Contents", ())
        ]
        if not page.get("IsTruncated"):
            return
        marker = {"ContinuationToken": page["NextContinuationToken"]}


def _gcs(fs: AbstractFileSystem, folder: str) -> Iterator[list[ObjectInfo]]:
    bucket, key = bucket_and_key(folder)
    marker = None
    while True:
        page = fs.call("GET", "b/{}/o", bucket, prefix=key or None, pageToken=marker, json_out=True)
        yield [entry(folder + item["name"][len(key) :], item) for item in page.get("items", ())]
        if not (marker := page.get("nextPageToken")):
            return


def _find(fs: AbstractFileSystem, folder: str) -> Iterator[list[ObjectInfo]]:
    root = join(fs._strip_protocol(folder), "")
    fs.invalidate_cache()
    yield [
        entry(folder + path[len(root) :], info)
        for path, info in fs.find(folder, detail=True).items()
        if path.startswith(root) and info["type"] == "file"
    ]


def entry(uri: str, info: dict[str, Any]) -> ObjectInfo:
    """Each store has its own name for the time. An object without one counts as new, so it is never pruned."""
    moment = next((info[key] for key in _TIMES if info.get(key)), time.time())
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment[:19] + "+00:00")
    return ObjectInfo(uri, int(info["size"]), moment.timestamp() if isinstance(moment, datetime) else float(moment))


_PAGERS = {schemes.S3: _s3, schemes.GCS: _gcs}
