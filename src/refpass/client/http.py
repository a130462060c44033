"""Requests to one Airflow server. The token goes to no other address, and into no message."""

import base64
import http.client
import json
import re
import urllib.error
import urllib.request
from typing import Any
from urllib.parse import urlencode, urlsplit

from refpass.errors import ConfigError, StorageError, brief
from refpass.storage.uri import redact

# Every user who may read any DAG may read this.
_DAG_LIST_OF_AIRFLOW_2 = "/api/v1/dags"


class NotFound(Exception):
    pass


class Refused(Exception):
    """The server answered 400."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class Server:
    def __init__(self, url: str, token: str | None, auth: tuple[str, str] | None, seconds: float) -> None:
        parts = urlsplit(url.strip()) if isinstance(url, str) else None
        if not parts or parts.scheme not in ("http", "https") or not parts.hostname or parts.query:
            raise ConfigError(f"the URL must look like https://airflow.example.com, not {redact(brief(url))}.")
        if "@" in parts.netloc:
            raise ConfigError("the URL holds credentials. Give them as token= or auth= instead.")
        if token is not None and not (
            isinstance(token, str) and re.fullmatch(r"[!-~]+", token := token.strip().removeprefix("Bearer "))
        ):
            raise ConfigError("the token must be one line of text. Copy it again.")
        if auth is not None and (token or not isinstance(auth, tuple | list) or list(map(type, auth)) != [str, str]):
            raise ConfigError("give either token=, or auth=(user, password).")
        self.url = f"{parts.scheme}://{parts.netloc}" + re.sub(r"(/api/v[12]|/home)?/*$", "", parts.path, count=1)
        self._auth, self._seconds = auth, seconds
        self._authorization = token and f"Bearer {token}"
        self._opener = urllib.request.build_opener(_NoRedirects)
        self._version: int | None = None

    @property
    def version(self) -> int:
        """That of the REST API: 1 for Airflow 2, and 2 for Airflow 3."""
        for version in () if self._version else (2, 1):
            try:
                self._request(f"/api/v{version}/version", {})["version"]
            except (NotFound, Refused, KeyError, TypeError):
                continue
            self._version = version
            break
        if self._version is None:
            raise ConfigError(f"{self.url} has no REST API of Airflow 2.11 or 3. Give the address of Airflow's own UI.")
        return self._version

    def get(self, path: str, **query: object) -> Any:
        full = f"/api/v{self.version}{path}?{urlencode(query)}"
        if self._auth and self._authorization:
            try:
                return self._request(full, {"Authorization": self._authorization})
            except _Unauthorized:  # the token that signing in gave has expired
                self._authorization = None
        self._authorization = self._authorization or self._sign_in()
        return self._request(full, {"Authorization": self._authorization} if self._authorization else {})

    def _sign_in(self) -> str | None:
        if self._auth is None:
            return None
        if self.version == 1:
            return "Basic " + base64.b64encode(":".join(self._auth).encode()).decode()
        body = json.dumps(dict(zip(("username", "password"), self._auth, strict=True))).encode()
        try:
            return f"Bearer {self._request('/auth/token', {'Content-Type': 'application/json'}, body)['access_token']}"
        except (NotFound, Refused):
            raise ConfigError(
                f"{self.url} does not sign in with this user and password. Give token= instead."
            ) from None

    def _request(self, path: str, headers: dict[str, str], body: bytes | None = None) -> Any:
        request = urllib.request.Request(self.url + path, body, {"Accept": "application/json", **headers})
        try:
            with self._opener.open(request, timeout=self._seconds) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            with error:
                raise self._explain(error.code, error.read(2000), path.partition("?")[0]) from None
        except (json.JSONDecodeError, UnicodeDecodeError):  # such as the UI's own page
            raise NotFound from None
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", None) or type(error).__name__
            raise StorageError(
                f"cannot reach {self.url} within {self._seconds:g} seconds ({cause}). Check the URL, "
                "and that Airflow is up."
            ) from None

    def _explain(self, status: int, body: bytes, path: str) -> Exception:
        if status in (400, 404):
            return NotFound() if status == 404 else Refused()
        if status == 401 or (status == 403 and self._is_not_signed_in(body, path)):
            return _Unauthorized(
                f"{self.url} does not accept the {'user and password' if self._auth else 'token'}: it is missing, "
                "wrong or has expired. Give a new token=, or auth=(user, password)."
            )
        if status == 403:
            return ConfigError(
                f"this user has no permission for {path} at {self.url}. "
                "It needs to read the DAG, its runs, its task instances and its XComs."
            )
        if status < 400:
            return ConfigError(f"{self.url} redirects to another address, which gets no token. Give the final URL.")
        return StorageError(f"{self.url} answered {status} for {path}. Look at the API server's log, and try again.")

    def _is_not_signed_in(self, body: bytes, path: str) -> bool:
        """Airflow answers 403 both to wrong credentials and to a user who lacks a permission."""
        if b"JWT" in body or not (self._authorization or self._auth):
            return True
        if self._version != 1 or not self._authorization:
            return False
        if path == _DAG_LIST_OF_AIRFLOW_2:
            return True
        try:
            self._request(f"{_DAG_LIST_OF_AIRFLOW_2}?limit=1", {"Authorization": self._authorization})
        except _Unauthorized:
            return True
        return False


class _Unauthorized(ConfigError):
    pass


_Unauthorized.__name__ = ConfigError.__name__
