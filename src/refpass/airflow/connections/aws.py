"""An AWS connection as S3Hook understands it. The provider's own file system leaves out `verify`, among others."""

from typing import Any

import fsspec

from refpass.airflow import compat
from refpass.storage import opening


def file_system(connection: Any) -> Any:
    """None without the amazon provider."""
    if (hook := compat.s3_hook(connection)) is None:
        return None
    extras, of_s3 = hook.conn_config.extra_config, hook.conn_config.get_service_config("s3")
    if of_s3.get("signer"):
        return compat.get_fs("s3", connection.conn_id, {})  # only the provider's own file system knows signers
    config = dict(extras.get("config_kwargs") or {})
    if proxy := of_s3.get("proxy-uri"):
        config["proxies"] = {"http": proxy, "https": proxy}
    is_unsigned = config.get("signature_version") == "unsigned"
    headers = of_s3.get("extra_args") or extras.get("extra_args") or extras.get("s3_additional_kwargs")
    return fsspec.get_filesystem_class("s3")(
        session=hook.get_session(deferrable=True),
        anon=is_unsigned,
        endpoint_url=hook.conn_config.get_service_endpoint_url("s3"),
        client_kwargs={} if hook.verify is None else {"verify": hook.verify},
        config_kwargs={
            name: value for name, value in config.items() if not (is_unsigned and name == "signature_version")
        },
        requester_pays=str(of_s3.get("requester_pays", extras.get("requester_pays"))).lower() == "true",
        s3_additional_kwargs=headers,
        **opening.FRESH,
    )
