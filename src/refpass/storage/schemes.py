"""The one table of what refpass knows about each kind of store. Any other fsspec scheme works with the defaults."""

from typing import NamedTuple


class Scheme(NamedTuple):
    name: str
    aliases: tuple[str, ...] = ()
    extra: str | None = None  # the extra of refpass that installs its fsspec package
    provider: str | None = None  # the Airflow provider that opens its connections
    takes_connection: bool = False  # whether `scheme://name@bucket` names a connection
    is_atomic: bool = False  # whether an object appears only once its upload is complete
    needs_credentials: bool = True


LOCAL = Scheme("file", ("local",), needs_credentials=False)
MEMORY = Scheme("memory", is_atomic=True, needs_credentials=False)
S3 = Scheme("s3", ("s3a",), "s3", "amazon", takes_connection=True, is_atomic=True)
GCS = Scheme("gs", ("gcs",), "gcs", "google", takes_connection=True, is_atomic=True)
# In abfs://container@account, what precedes the @ is not a connection.
AZURE = Scheme("abfs", ("abfss", "az"), "azure", "microsoft-azure", is_atomic=True)
_OTHERS = [Scheme(name) for name in ("http", "https", "ftp", "sftp", "hdfs")]
KNOWN = {name: each for each in (LOCAL, MEMORY, S3, GCS, AZURE, *_OTHERS) for name in (each.name, *each.aliases)}


def named(name: str) -> Scheme:
    return KNOWN.get(name) or Scheme(name)
