"""An AWS connection as S3Hook understands it. The provider's own file system leaves out `verify`, among others."""

from typing import Any

from refpass.airflow import compat
from refpass.storage import opening, s3

_PLAIN_EXTRAS = {"endpoint_url", "region_name", "aws_session_token"}
# These would otherwise come from fsspec's configuration, and win over the connection.
_NO_CREDENTIALS = {
    "key": None,
    "secret": None,
    "token": None,
    "username": None,
    "password": None,
    "profile": None,
    "anon": False,
}


def client(connection: Any) -> Any:
    """None if it needs the amazon provider, and that is not installed."""
    extras = connection.extra_dejson
    has_only_keys = connection.login and connection.password and extras.keys() <= _PLAIN_EXTRAS
    if has_only_keys and not compat.conf().get("aws", "session_factory", fallback=None):
        return _of_keys(connection, extras)  # importing the hook would take most of a task's CPU time
    hook = compat.s3_hook(connection)
    return hook and _of_hook(hook, connection)


def _of_keys(connection: Any, extras: dict[str, Any]) -> s3.Client:
    keys = {"key": connection.login, "secret": connection.password, "token": extras.get("aws_session_token") or None}
    region = {"region_name": extras["region_name"]} if extras.get("region_name") else {}
    return s3.Client(
        _NO_CREDENTIALS | keys | {"endpoint_url": extras.get("endpoint_url") or None, "client_kwargs": region}
    )


def _of_hook(hook: Any, connection: Any) -> Any:
    extras, of_s3 = hook.conn_config.extra_config, hook.conn_config.get_service_config("s3")
    if of_s3.get("signer"):
        # Only the provider's own file system knows signers.
        return opening.without_listings_cache(compat.get_fs("s3", connection.conn_id, {}))
    config = dict(extras.get("config_kwargs") or {})
    if proxy := of_s3.get("proxy-uri"):
        config["proxies"] = {"http": proxy, "https": proxy}
    is_unsigned = config.get("signature_version") == "unsigned"
    if is_unsigned:
        del config["signature_version"]
    options = {
        "anon": is_unsigned,
        "endpoint_url": hook.conn_config.get_service_endpoint_url("s3"),
        "client_kwargs": {} if hook.verify is None else {"verify": hook.verify},
        "config_kwargs": config,
        "requester_pays": str(of_s3.get("requester_pays", extras.get("requester_pays"))).lower() == "true",
    }
    if headers := of_s3.get("extra_args") or extras.get("extra_args") or extras.get("s3_additional_kwargs"):
        options["s3_additional_kwargs"] = headers
    return s3.Client(_NO_CREDENTIALS | options, lambda: hook.get_session()._session, hook.get_session(deferrable=True))
