"""An Azure connection as WasbHook and the Data Lake hook understand it. The provider's own file system needs more."""

from typing import Any
from urllib.parse import urlsplit

import fsspec

from refpass.errors import ConfigError
from refpass.storage import schemes

_IDENTITY = ("managed_identity_client_id", "workload_identity_tenant_id")


def file_system(connection: Any) -> Any:
    options = options_of(connection)
    fs = fsspec.get_filesystem_class("abfs")(**options, **schemes.FRESH)
    if "connection_string" not in options and (fs.connection_string or fs.account_key or fs.sas_token):
        raise ConfigError(
            f"an AZURE_STORAGE_* variable would override the connection {connection.conn_id!r}. Unset it."
        )
    return fs


def options_of(connection: Any) -> dict[str, Any]:
    prefix = f"extra__{connection.conn_type}__"
    extras = {name.removeprefix(prefix): value for name, value in connection.extra_dejson.items() if value}
    if "connection_string" in extras:
        return {"connection_string": extras["connection_string"]}
    endpoint, account = _endpoint(connection, extras)
    by_identity = {"account_name": account, "account_host": endpoint.partition("://")[2], "anon": False}
    if "tenant_id" in extras:
        from azure.identity.aio import ClientSecretCredential

        principal = (extras["tenant_id"], connection.login, connection.password)
        return by_identity | {
            "credential": ClientSecretCredential(*principal, **extras.get("client_secret_auth_config", {}))
        }
    secret = (
        extras.get("shared_access_key") or extras.get("sas_token") or connection.password or extras.get("account_key")
    )
    if not secret:
        return by_identity | {name: extras[name] for name in (*_IDENTITY, "anon") if name in extras}
    if "sig=" not in secret:
        return {"connection_string": f"BlobEndpoint={endpoint};AccountName={account};AccountKey={secret}"}
    url, _, signature = secret.rpartition("?")
    return {"connection_string": f"BlobEndpoint={url or endpoint};SharedAccessSignature={signature}"}


def _endpoint(connection: Any, extras: dict[str, Any]) -> tuple[str, str]:
    """The account's URL and its name. The host may be a URL, a DNS name, or for a Data Lake the account's name."""
    host = extras.get("account_host") or connection.host or ""
    url = urlsplit(host if "://" in host else f"https://{host}")
    if "." in url.netloc:
        # An emulator has the account in its path.
        account = extras.get("account_name") or url.path.strip("/") or url.netloc.partition(".")[0]
        return url.geturl().rstrip("/").replace(".dfs.", ".blob.", 1), account
    account = extras.get("account_name") or (host if connection.conn_type == "adls" else connection.login)
    if not account and not str(extras.get("sas_token")).startswith("https"):
        raise ConfigError(f"the connection {connection.conn_id!r} names no storage account. Give it a login or a host.")
    return f"https://{account}.blob.core.windows.net", account
