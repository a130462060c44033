"""What each new S3 client would load again, in 0.2 s. It is plain data, so unlike a client it survives a fork."""

from functools import cache
from typing import Any

from aiobotocore.httpsession import AIOHTTPSession
from aiobotocore.session import AioSession
from botocore.session import Session

_trusted: dict[Any, Any] = {}


def share_setup(fs: Any) -> None:
    fs.session = fs.session or AioSession(**fs.kwargs)
    fs.session.register_component("data_loader", _service_models())
    if hasattr(AIOHTTPSession, "_build_ssl_contexts"):  # only recent releases have it
        fs.config_kwargs = {"http_session_cls": _Session, **fs.config_kwargs}


@cache
def _service_models() -> Any:
    return Session().get_component("data_loader")


class _Session(AIOHTTPSession):  # type: ignore[misc]
    def _build_ssl_contexts(self, proxy_url: str | None) -> Any:
        """The same contexts for the same settings, so the trusted certificates are parsed once."""
        if proxy_url or self._cert_file:
            return super()._build_ssl_contexts(proxy_url)
        if self._verify not in _trusted:
            _trusted[self._verify] = super()._build_ssl_contexts(None)
        return _trusted[self._verify]
