"""The one table of what refpass knows about each kind of store. `dialects` has how each is asked."""

from typing import NamedTuple


class Scheme(NamedTuple):
    name: str
    aliases: tuple[str, ...] = ()
    extra: str | None = None  # the extra of refpass that installs its fsspec package
    provider: str | None = None  # the Airflow provider that opens its connections
    takes_connection: bool = False  # whether `scheme://name@bucket` names a connection
    needs_credentials: bool = True


LOCAL = Scheme("file", ("local",), needs_credentials=False)
MEMORY = Scheme("memory", needs_credentials=False)
S3 = Scheme("s3", ("s3a",), "s3", "amazon", takes_connection=True)
GCS = Scheme("gs", ("gcs",), "gcs", "google", takes_connection=True)
# In abfs://container@account, what precedes the @ is not a connection.
AZURE = Scheme("abfs", ("abfss", "az"), "azure", "microsoft-azure")
_OTHERS = [Scheme("sftp", ("ssh",)), *map(Scheme, ("http", "https", "ftp", "hdfs", "webhdfs"))]
KNOWN = {name: each for each in (LOCAL, MEMORY, S3, GCS, AZURE, *_OTHERS) for name in (each.name, *each.aliases)}
# For the clients of the clouds. A stale listing makes fsspec return a file cut to its old size.
FRESH = {"skip_instance_cache": True, "use_listings_cache": False}


def named(name: str) -> Scheme:
    return KNOWN.get(name) or Scheme(name)
