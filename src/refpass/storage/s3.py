"""Speeds up S3 clients, mostly by sharing what each would load again, which saves 0.2 s at the start.

This reaches into aiobotocore. Every step may fail without harm: the client is then set up in the usual way.
"""

import inspect
import os
from functools import cache
from typing import Any

from fsspec import AbstractFileSystem

from refpass.storage.store import log

_CONNECTIONS = 32

_trusted_certificates: dict[object, object] = {}


def share_setup(fs: AbstractFileSystem) -> None:
    """What is shared is plain data, so unlike a client it survives a fork."""
    try:
        from aiobotocore.config import AioConfig
        from aiobotocore.session import AioSession

        session = fs.session or AioSession(**fs.kwargs)
        session.register_component("data_loader", _service_models())
        fs.session = session
        fs.config_kwargs = {"max_pool_connections": _CONNECTIONS, **fs.config_kwargs}
        if _is_plain_http(fs):
            of_s3 = {"payload_signing_enabled": False, **(fs.config_kwargs.get("s3") or {})}
            fs.config_kwargs = fs.config_kwargs | {"s3": of_s3}
        if "http_session_cls" in inspect.signature(AioConfig).parameters:
            fs.config_kwargs = {"http_session_cls": _http_session_class(), **fs.config_kwargs}
    except Exception as error:
        log.debug("S3 clients start more slowly with this aiobotocore: %r", error)


def _is_plain_http(fs: AbstractFileSystem) -> bool:
    """Only there does botocore hash each upload once more, to sign it. The reference's checksum covers accidents."""
    given = fs.endpoint_url or fs.client_kwargs.get("endpoint_url")
    return str(given or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")).startswith("http:")


@cache
def _service_models() -> object:
    from botocore.session import Session

    return Session().get_component("data_loader")


@cache
def _http_session_class() -> type:
    from aiobotocore.httpsession import AIOHTTPSession

    class Session(AIOHTTPSession):  # type: ignore[misc]
        def _build_ssl_contexts(self, *args: Any, **kwargs: Any) -> Any:
            """The same contexts for the same settings, so the trusted certificates are parsed once."""
            verify, has_own_certificate = getattr(self, "_verify", None), getattr(self, "_cert_file", True)
            # Any other call, such as one for a proxy or one from a changed aiobotocore, goes the usual way.
            if args != (None,) or kwargs or has_own_certificate or not isinstance(verify, bool | str):
                return super()._build_ssl_contexts(*args, **kwargs)
            if verify not in _trusted_certificates:
                contexts = super()._build_ssl_contexts(None)
                if not isinstance(contexts, tuple):
                    return contexts
                _trusted_certificates[verify] = contexts
            return _trusted_certificates[verify]

    return Session
