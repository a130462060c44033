"""Requests to one Airflow server. Credentials go with each of them, to no other address, and into no message."""

import base64
import re
import ssl
import weakref
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from refpass.errors import ConfigError, StorageError

try:
    import httpx
except ModuleNotFoundError:
    raise ConfigError("the REST API is read with httpx, which is not installed. Run: pip install httpx") from None

# Every user who may read any DAG may read this.
_DAG_LIST_OF_AIRFLOW_2 = "/api/v1/dags"


class NotFound(Exception):
    """The server answered 400 or 404, or with something other than JSON."""


class _NotSignedIn(ConfigError):
    pass


_NotSignedIn.__name__ = ConfigError.__name__


class Server:
    def __init__(
        self,
        url: str,
        token: str | None,
        auth: tuple[str, str] | None,
        seconds: float,
        headers: Mapping[str, str] | None = None,
        cookies: Mapping[str, str] | None = None,
    ) -> None:
        self.url, self._auth, self._seconds = _base_url(url), auth, seconds
        self._headers = _credentials(token, auth, headers or {}, cookies or {})
        given = {"token": token, "user and password": auth, "headers": headers, "cookies": cookies}
        self._given = " or the ".join(name for name, value in given.items() if value)
        self._http = httpx.Client(
            headers={"Accept": "application/json"},
            timeout=seconds,
            follow_redirects=False,  # httpx would take the user's headers and cookies along to any host
            verify=ssl.create_default_context(),  # this machine's authorities, which may include a company's own
            limits=httpx.Limits(keepalive_expiry=1),  # so that no request meets a connection that the server is closing
        )
        weakref.finalize(self, self._http.close)

    @cached_property
    def version(self) -> int:
        """That of the REST API: 1 for Airflow 2, and 2 for Airflow 3."""
        for version in (2, 1):
            try:
                self._get(f"/api/v{version}/version")["version"]
            except (NotFound, KeyError, TypeError):
                continue
            return version
        raise ConfigError(f"{self.url} has no REST API of Airflow 2.11 or 3. Give the address of Airflow's own UI.")

    def get(self, path: str, **query: object) -> Any:
        return self._get(f"/api/v{self.version}{path}", params=query)

    def _get(self, path: str, **options: Any) -> Any:
        try:
            return self._request("GET", path, **options)
        except _NotSignedIn:
            if self._auth is None or path.startswith("/api/v1/"):
                raise
        # Airflow 2 takes a password with each request. Airflow 3 exchanges it for a token, which expires.
        user, password = self._auth
        try:
            answer = self._request("POST", "/auth/token", json={"username": user, "password": password})
        except NotFound:
            raise ConfigError(f"{self.url} does not sign in with this user and password. Give token=.") from None
        self._headers = {**self._headers, "authorization": f"Bearer {answer['access_token']}"}
        return self._request("GET", path, **options)

    def _request(self, method: str, path: str, **options: Any) -> Any:
        try:
            response = self._http.request(
                method, self.url + path, headers=self._headers, extensions={"trace": _hide_response}, **options
            )
        except httpx.RequestError as error:
            # The text of the other errors may quote a header.
            cause = error if isinstance(error, httpx.ConnectError) else type(error).__name__
            raise StorageError(
                f"cannot reach {self.url} within {self._seconds:g} seconds ({cause}). Check the URL, "
                "and that Airflow is up."
            ) from None
        if not response.is_success:
            raise self._explain(response, path)
        try:
            return response.json()
        except ValueError:  # such as the UI's own page
            raise NotFound from None

    def _explain(self, response: httpx.Response, path: str) -> Exception:
        status = response.status_code
        if status in (400, 404):
            return NotFound()
        if status == 401 or (status == 403 and not self._is_signed_in(response, path)):
            problem = f"does not accept the {self._given}" if self._given else "wants credentials"
            return _NotSignedIn(f"{self.url} {problem}. Give a valid token=, auth=, headers= or cookies=.")
        if status == 403:
            return ConfigError(
                f"this user has no permission for {path} at {self.url}. "
                "It needs to read the DAG, its runs, its task instances and its XComs."
            )
        if status < 400:
            return ConfigError(
                f"{self.url} redirects to another address, which gets no credentials. Give the final URL. "
                "If that is a sign-in page, give a valid token=, headers= or cookies=."
            )
        return StorageError(f"{self.url} answered {status} for {path}. Look at the API server's log, and try again.")

    def _is_signed_in(self, refusal: httpx.Response, path: str) -> bool:
        """Airflow answers 403 both to wrong credentials and to a user who lacks a permission."""
        needs_no_permission = path in ("/api/v1/version", "/api/v2/version", "/auth/token", _DAG_LIST_OF_AIRFLOW_2)
        if needs_no_permission or not self._given or "JWT" in refusal.text:
            return False
        if self.version == 1:
            try:
                self._request("GET", _DAG_LIST_OF_AIRFLOW_2, params={"limit": 1})
            except _NotSignedIn:
                return False
        return True


def _hide_response(event: str, details: dict[str, Any]) -> None:
    """At DEBUG, httpx logs these details after this call. A response's headers may renew a session cookie."""
    details.pop("return_value", None)


def _base_url(text: str) -> str:
    """httpx logs each URL, so it may hold no secret. Nor is a wrong one shown: it may be a misplaced token."""
    if re.search(r"[^/]@", str(text)):
        raise ConfigError("the URL holds credentials. Give them as token= or auth= instead.")
    try:
        url = httpx.URL(str(text).strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.query or url.userinfo:
        raise ConfigError("the URL must look like https://airflow.example.com, with no query after it.")
    return re.sub(r"(/api/v[12]|/home)?/*\??(#.*)?$", "", str(url), count=1)


def _credentials(
    token: str | None, auth: tuple[str, str] | None, headers: Mapping[str, str], cookies: Mapping[str, str]
) -> dict[str, str]:
    """The headers of every request, with names in lower case."""
    pairs = _checked("headers", headers)
    if token is not None:
        [(_, token)] = _checked("token", {"token": token})
        pairs.append(("Authorization", f"Bearer {token.removeprefix('Bearer ')}"))
    if auth is not None:
        if not isinstance(auth, tuple | list) or list(map(type, auth)) != [str, str]:
            raise ConfigError("auth= must be two strings, as in auth=(user, password).")
        pairs.append(("Authorization", "Basic " + base64.b64encode(":".join(auth).encode()).decode()))
    if cookies:  # not in httpx's jar, which would send a cookie twice once the server has set it too
        pairs.append(("Cookie", "; ".join(map("=".join, _checked("cookies", cookies)))))
    merged = {name.lower(): value for name, value in pairs}
    if len(merged) < len(pairs):
        raise ConfigError(
            "a header is given twice. Give one of token=, auth= and an Authorization header, "
            "and one of cookies= and a Cookie header."
        )
    return merged


def _checked(argument: str, values: Mapping[str, str]) -> list[tuple[str, str]]:
    """httpx would refuse a line break too, but with the secret in its message."""
    if not isinstance(values, Mapping) or not all(re.fullmatch(r"[!-9<>-~]+", str(name)) for name in values):
        raise ConfigError(f'{argument}= must look like {{"name": "value"}}, with no space, ":" or "=" in a name.')
    if not all(isinstance(value, str) and re.fullmatch(r"[ -~]+", value.strip()) for value in values.values()):
        raise ConfigError(f"a value in {argument}= is empty, or is not one line of ASCII text. Copy it again.")
    return [(str(name), value.strip()) for name, value in values.items()]
