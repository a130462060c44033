"""Listings a page at a time. fsspec's `find` holds every object in memory before it returns the first."""

import time
from datetime import datetime
from typing import Any

from fsspec import AbstractFileSystem

from refpass.storage import schemes
from refpass.storage.store import ObjectInfo
from refpass.storage.uri import bucket_and_key, join

_TIMES = ("LastModified", "last_modified", "updated", "mtime", "created")


# Some objects, and the marker from which the listing goes on, if it does.
Page = tuple[list[ObjectInfo], str | None]


def page(fs: AbstractFileSystem, scheme: schemes.Scheme, prefix: str, marker: str | None) -> Page:
    return _PAGERS.get(scheme, _find)(fs, join(prefix, ""), marker)


def _s3(fs: AbstractFileSystem, folder: str, marker: str | None) -> Page:
    bucket, key = bucket_and_key(folder)
    going_on = {"ContinuationToken": marker} if marker else {}
    answer = fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=key, **going_on, **fs.req_kw)
    found = [
        entry(folder + item["Key"][len(key) :], item | {"size": item["Size"]}) for item in answer.get("Contents", ())
    ]
    return found, answer["NextContinuationToken"] if answer.get("IsTruncated") else None


def _gcs(fs: AbstractFileSystem, folder: str, marker: str | None) -> Page:
    bucket, key = bucket_and_key(folder)
    answer = fs.call("GET", "b/{}/o", bucket, prefix=key or None, pageToken=marker, json_out=True)
    found = [entry(folder + item["name"][len(key) :], item) for item in answer.get("items", ())]
    return found, answer.get("nextPageToken") or None


def _find(fs: AbstractFileSystem, folder: str, marker: str | None) -> Page:
    root = join(fs._strip_protocol(folder), "")
    fs.invalidate_cache()
    listed = fs.find(folder, detail=True).items()
    files = [(path, info) for path, info in listed if path.startswith(root) and info["type"] == "file"]
    return [entry(folder + path[len(root) :], info) for path, info in files], None


def entry(uri: str, info: dict[str, Any]) -> ObjectInfo:
    """Each store has its own name for the time. An object without one counts as new, so it is never pruned."""
    moment = next((info[key] for key in _TIMES if info.get(key)), time.time())
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment[:19] + "+00:00")
    return ObjectInfo(uri, int(info["size"]), moment.timestamp() if isinstance(moment, datetime) else float(moment))


_PAGERS = {schemes.S3: _s3, schemes.GCS: _gcs}
