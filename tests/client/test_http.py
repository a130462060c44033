"""What `refpass.Client` does with wrong credentials, and with a server that is not Airflow."""

import socket
import ssl
import traceback

import pytest

import refpass
from tests.rig import airflow, api, servers

SECRET = "secret-4c1d"
CREDENTIALS = {"token": SECRET, "headers": {"X-Api-Key": SECRET}, "cookies": {"session": SECRET}}


def refusing(status, **options):
    return api.Gateway(None, lambda headers: False, refusal=status, **options)


def printed(failure):
    """The error and its causes, as a notebook shows them."""
    return "".join(traceback.format_exception(failure.value))


@pytest.fixture
def unused_url():
    return f"http://127.0.0.1:{servers.free_port()}"


@pytest.mark.parametrize("status", [301, 302, 307])
def test_a_redirect_is_not_followed(status):
    with (
        refusing(401) as other,
        refusing(status, adds={"Location": f"{other.url}/?token={SECRET}"}) as server,
        pytest.raises(refpass.ConfigError, match="redirects") as failure,
    ):
        refpass.Client(server.url, **CREDENTIALS).history("a", "b")
    assert other.requests == [] and SECRET not in printed(failure)


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("argument", CREDENTIALS)
def test_a_refusal_names_what_was_given_and_does_not_show_it(argument, status):
    with refusing(status) as server, pytest.raises(refpass.ConfigError, match=f"accept the {argument}") as failure:
        refpass.Client(server.url, **{argument: CREDENTIALS[argument]}).history("a", "b")
    assert SECRET not in printed(failure)


def test_a_refusal_says_when_nothing_was_given():
    with refusing(401) as server, pytest.raises(refpass.ConfigError, match="wants credentials"):
        refpass.Client(server.url).history("a", "b")


@pytest.mark.parametrize("status", [200, 404])
def test_a_server_that_is_not_airflow(status):
    with refusing(status) as server, pytest.raises(refpass.ConfigError, match="has no REST API"):
        refpass.Client(server.url).history("a", "b")


def test_a_stalled_server_times_out(monkeypatch):
    monkeypatch.setattr("refpass.client._TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(refpass.StorageError, match="cannot reach"):
        refpass.Client(f"http://127.0.0.1:{silent.getsockname()[1]}").history("a", "b")


def test_a_server_that_is_down(unused_url):
    with pytest.raises(refpass.StorageError, match=r"cannot reach .*refused"):
        refpass.Client(unused_url).history("a", "b")


@pytest.mark.parametrize(("is_trusted", "message"), [(True, "does not accept"), (False, "CERTIFICATE_VERIFY_FAILED")])
def test_a_certificate_is_checked_against_this_machines_authorities(is_trusted, message, tmp_path, monkeypatch):
    authority, context = pytest.importorskip("trustme").CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    if is_trusted:
        authority.cert_pem.write_to_path(tmp_path / "authority.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    server = refusing(401)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    with server, pytest.raises(refpass.RefpassError, match=message):
        refpass.Client(server.url.replace("http", "https"), token=SECRET).history("a", "b")


@pytest.mark.parametrize("end", ["", "/", "/home", "/api/v1", "/api/v2/", "/home#top"])
def test_the_repr_has_only_the_base_url(end, unused_url):
    assert repr(refpass.Client(f"{unused_url}/team{end}", **CREDENTIALS)) == f"refpass.Client('{unused_url}/team')"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"url": f"http://user:{SECRET}@127.0.0.1"}, "holds credentials"),
        ({"url": f"http://user:12/{SECRET}@127.0.0.1"}, "holds credentials"),
        ({"url": f"http://127.0.0.1/?key={SECRET}"}, "must look like"),
        ({"url": f"http://127.0.0.1:{SECRET}"}, "must look like"),
        ({"url": SECRET}, "must look like"),
        ({"url": None, "cookies": {"session": SECRET}}, "Give its URL"),
        ({"token": f"{SECRET}\nmore"}, "token= is empty, or is not one line"),
        ({"headers": {"X-Api-Key": f"{SECRET}\nmore"}}, "headers= is empty, or is not one line"),
        ({"headers": {"X-Api-Key": None}}, "headers= is empty"),
        ({"headers": {f"X-Api-Key: {SECRET}": "x"}}, "headers= must look like"),
        ({"cookies": {"session": f"{SECRET}…"}}, "ASCII"),
        ({"cookies": f"session={SECRET}"}, "cookies= must look like"),
        ({"auth": f"user:{SECRET}"}, "two strings"),
        ({"token": SECRET, "auth": ("user", SECRET)}, "given twice"),
        ({"token": SECRET, "headers": {"authorization": SECRET}}, "given twice"),
        ({"cookies": {"session": SECRET}, "headers": {"Cookie": SECRET}}, "given twice"),
    ],
)
def test_a_wrong_argument_is_refused_without_its_secret(given, message, unused_url):
    with pytest.raises(refpass.ConfigError, match=message) as failure:
        refpass.Client(**{"url": unused_url, **given})
    assert SECRET not in printed(failure)


def test_only_a_client_with_a_url_needs_httpx(unused_url):
    code = (
        "import sys; sys.modules['httpx'] = None; import refpass;"
        f"print(refpass.Client(db='sqlite://')); refpass.Client({unused_url!r})"
    )
    done = airflow.command("python", "-c", code, check=False)
    assert done.stdout == "refpass.Client(db=...)\n" and done.stderr.endswith("pip install httpx\n")
