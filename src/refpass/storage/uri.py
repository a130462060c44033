"""URIs as literal locations. fsspec reads meanings into `::`, `?`, `#` and typos, so those stop here."""

import os
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from refpass.errors import ConfigError, brief
from refpass.storage import schemes
from refpass.storage.schemes import Scheme

_REMOTE = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://([^/]*)(.*)", re.DOTALL)
_TYPO = re.compile(rf"(?i)({'|'.join(schemes.KNOWN.keys() - {'local'})})(:|//)|\w+::\w+://")
_SUFFIX = re.compile(r"[^/](\.[A-Za-z][A-Za-z0-9]{0,9})$")
_MAX_LENGTH = 4096
_MAX_FOLDERS = 500  # libraries recurse for each
_SEGMENT_BYTES = 255
# Each of these would be a relative path on the worker's own disk.
_MISTAKES = {
    r"[\"'`\u2018\u201c]": "it is still in its quotes. Remove them",
    r"(\w+://)?(\$[{\w]|%\w+%)": "refpass does not expand variables. Write the value, or use os.path.expandvars",
    r"[A-Za-z]:[\\/]|\\\\": "it is a Windows path. Write the path that the worker has, such as /data/orders.parquet",
}


class Location(NamedTuple):
    """A URI in its one plain spelling: an absolute path, or `scheme://host/path` with no connection in it."""

    uri: str
    scheme: Scheme
    conn_id: str | None = None

    @property
    def is_local(self) -> bool:
        return self.scheme == schemes.LOCAL

    @property
    def root(self) -> str:
        """The bucket or host, as a URI."""
        return "/" if self.is_local else "/".join(self.uri.split("/")[:3])

    @property
    def protocol(self) -> str:
        """The scheme as the URI spells it."""
        return self.uri.partition("://")[0]


def parse(given: Any) -> Location:
    text = str(given) if isinstance(given, os.PathLike) or hasattr(given, "protocol") else given
    if not isinstance(text, str) or not text.strip():
        raise ConfigError(f"the URI must be text, such as 's3://bucket/prefix/', not {redact(brief(given))}.")
    text = text.strip() if isinstance(given, str) else text
    check_length(text)
    for pattern, reason in _MISTAKES.items():
        if re.match(pattern, text):
            raise _refusal(text, reason)
    if re.search(r"[\0-\x1f\ud800-\udfff]", text):
        raise _refusal(text, "it has a control character. Remove it")
    if any(len(segment.encode()) > _SEGMENT_BYTES for segment in text.split("/")):
        raise _refusal(text, f"a name in it is longer than {_SEGMENT_BYTES} bytes. Shorten it")
    if match := _REMOTE.fullmatch(text):
        scheme, host, path = match[1].lower(), match[2], match[3]
        if schemes.named(scheme) != schemes.LOCAL:
            return _parse_remote(text, scheme, host, path)
        if host not in ("", "localhost") or not path:
            raise _refusal(text, "file:// needs an absolute path. Write file:///path, with three slashes")
        text = path
    elif _TYPO.match(text):
        raise _refusal(text, "it is neither scheme://host/path nor a plain path. Fix the scheme")
    return Location("/" + os.path.abspath(os.path.expanduser(text)).lstrip("/"), schemes.LOCAL)


def check_length(text: str) -> None:
    if len(text) > _MAX_LENGTH or text.count("/") > _MAX_FOLDERS:
        reason = f"it has more than {_MAX_LENGTH:,} characters or {_MAX_FOLDERS} folders. Shorten it"
        raise _refusal(redact(text)[:100] + "...", reason)


def _parse_remote(text: str, scheme: str, host: str, path: str) -> Location:
    known = schemes.named(scheme)
    user, _, bare = host.rpartition("@")
    has_port = re.search(r":\d+$", host) and not known.extra  # a bucket has none
    has_password_with_slash = re.match(r"[^/@]*:[^@]*@", host + path) and not has_port
    if ":" in user or has_password_with_slash:
        raise _refusal(text, "it holds credentials. Move them to a connection, or to storage_options")
    if re.search(r"[?#]|::", host + path):
        raise _refusal(text, "stores read their own meaning into '?', '#' and '::'. Remove them")
    conn_id, host = (user or None, bare) if known.takes_connection else (None, host)
    segments = [segment for segment in path.split("/") if segment not in ("", ".")]
    if ".." in segments:
        raise _refusal(text, "it has '..' in it. Write the path out")
    if not host and known == schemes.MEMORY:
        return Location(f"{scheme}://{'/'.join(segments)}", known, conn_id)
    if not host and (known.takes_connection or not segments):
        raise _refusal(text, f"it names no bucket. Write {scheme}://bucket/path")
    return Location(f"{scheme}://{'/'.join([host, *segments])}", known, conn_id)


def _refusal(text: str, reason: str) -> ConfigError:
    shown = redact(re.sub(r"(?s)(:/+)[^/@]*:.*@", r"\1***@", text))  # here all the text is one URI
    return ConfigError(f"the URI {brief(shown, 300)} cannot be used: {reason}.")


def suffix(given: Any) -> str:
    """The file suffix that makes a URI a fixed file path, or nothing for a prefix."""
    location = parse(given)
    match = _SUFFIX.search(location.uri.split("://", 1)[-1].partition("/")[2])
    if not match or str(given).rstrip().endswith("/"):
        return ""
    return "" if location.is_local and os.path.isdir(location.uri) else match[1].lower()


def join(prefix: str, *names: str) -> str:
    return prefix + ("" if prefix.endswith("/") else "/") + "/".join(names)


def is_below(uri: str, prefixes: Iterable[str]) -> bool:
    """Whether a URI lies inside one of these folders. A symbolic link counts as where it leads."""
    return any(_real(uri).startswith(join(_real(prefix), "")) or uri == prefix for prefix in prefixes)


def _real(uri: str) -> str:
    return os.path.realpath(uri) if uri.startswith("/") else uri


def bucket_and_key(uri: str) -> tuple[str, str]:
    if uri.startswith("/"):
        raise ConfigError(f"{uri} is on a local disk, which has no bucket or key. Use ['path'], or an object store.")
    host, _, key = uri.partition("://")[2].partition("/")
    return host.partition("@")[0], key


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Text that is fit for a log: without these secrets, passwords in URIs, query strings or signatures."""
    for secret in secrets:
        text = text.replace(secret, "***")
    text = re.sub(r"(:/+)[^\s/@]*:(\S*|[^\n/]*)@", r"\1***@", text)
    text = re.sub(r"(:/\S*?\?)[^\s'\"]+", r"\1***", text)
    return re.sub(r"(?i)\b(sig|signature|accountkey|password|token)=[^\s&;'\"]+", r"\1=***", text)
