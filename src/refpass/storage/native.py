"""obstore's S3 client, set up as s3fs would be. It moves bytes in a fraction of the CPU time, and starts at once.

Only what is listed here is known to mean the same to both. With any other option, variable or line in a profile,
there is no native client, and s3fs does the transfer.
"""

import os
import re
import sys
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta, timezone
from typing import Any

from refpass.storage.store import log

# Gives the botocore session from which credentials and the profile come.
GetSession = Callable[[], Any]

_OPTIONS = {
    *("key", "secret", "token", "anon", "profile", "endpoint_url", "requester_pays"),
    *("client_kwargs", "config_kwargs", "s3_additional_kwargs", "skip_instance_cache", "use_listings_cache"),
}
_CLIENT_OPTIONS = {"endpoint_url", "region_name", "verify"}
_CONFIG_OPTIONS = {"max_pool_connections", "retries"}  # s3fs does the last tries of a request, with its retries
_ENCRYPTION = {
    "ServerSideEncryption": "server_side_encryption",
    "SSEKMSKeyId": "sse_kms_key_id",
    "BucketKeyEnabled": "sse_bucket_key_enabled",
}
_VARIABLES = re.compile(
    "AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|(DEFAULT_)?(REGION|PROFILE)|ENDPOINT_URL(_S3|_STS)?|CONFIG_FILE"
    "|SHARED_CREDENTIALS_FILE|ROLE_.*|WEB_IDENTITY_TOKEN_FILE|STS_.*|CONTAINER_.*|EC2_METADATA_.*|METADATA_SERVICE_.*"
    "|MAX_ATTEMPTS|RETRY_MODE|EXECUTION_ENV|BATCH_.*|ACCOUNT_ID|CA_BUNDLE|DEFAULT_OUTPUT|PAGER)"
)
_PROFILE_LINES = re.compile(
    "aws_(access_key_id|secret_access_key|session_token)|region|endpoint_url|role_.*|source_profile|external_id"
    "|duration_seconds|credential_.*|sso_.*|web_identity_token_file|max_attempts|retry_mode|output|cli_.*"
)
# Other regions have another domain, and other names are access points or directory buckets.
_REGION = re.compile(r"(af|ap|ca|eu|il|me|mx|sa|us|us-gov)-(central|(north|south)?(east|west)?)-\d+")
_BUCKET = re.compile(r"(?!.*(--[a-z0-9-]*s3|\.mrap)$)[\w.-]+")
# obstore asks again five minutes before credentials expire, so this has it ask botocore each minute.
_CREDENTIALS_LAST = timedelta(minutes=6)

_is_usable = True


def _after_fork() -> None:
    """obstore's threads stay behind in the parent, and a request would wait for them for ever."""
    global _is_usable
    _is_usable = "obstore" not in sys.modules


os.register_at_fork(after_in_child=_after_fork)


class NotHonoured(Exception):
    """Its argument names the setting."""


def client(bucket: str, options: Mapping[str, Any], get_session: GetSession | None, timeout: float) -> Any | None:
    """`options` are those of s3fs."""
    try:
        settings = _settings(bucket, options, get_session, timeout)
    except NotHonoured as reason:
        log.debug("s3fs moves the data of the bucket %s, because of %s.", bucket, reason)
        return None
    from obstore.store import S3Store

    return S3Store(bucket, **settings)


def refuse_unknown(options: Mapping[str, Any]) -> None:
    """Raises NotHonoured. This much can be told without botocore."""
    given = {name: value for name, value in options.items() if value is not None}
    of_client = given.get("client_kwargs") or {}
    unknown = [
        *given.keys() - _OPTIONS,
        *of_client.keys() - _CLIENT_OPTIONS,
        *(given.get("config_kwargs") or {}).keys() - _CONFIG_OPTIONS,
        *(given.get("s3_additional_kwargs") or {}).keys() - _ENCRYPTION.keys(),
        *(name for name, value in os.environ.items() if name.startswith("AWS_") and not _VARIABLES.fullmatch(name)),
    ]
    if _has_own_authority(of_client.get("verify")) and not is_plain_http(given):
        unknown.append("an authority of its own")
    if given.get("s3_additional_kwargs") and "ServerSideEncryption" not in given["s3_additional_kwargs"]:
        unknown.append("a key without its kind of encryption")
    if given.get("endpoint_url") and of_client.get("endpoint_url"):
        unknown.append("two endpoints")
    unknown += [name for name in ("ALL_PROXY", "all_proxy") if os.environ.get(name)]  # botocore ignores it
    if not _is_usable:
        unknown.append("a fork")
    if unknown:
        raise NotHonoured(unknown[0])


def _has_own_authority(verify: object) -> bool:
    """obstore could trust one only beside those of the system, where botocore trusts it alone."""
    bundle = os.environ.get("AWS_CA_BUNDLE") or os.environ.get("REQUESTS_CA_BUNDLE") if verify is None else verify
    if isinstance(bundle, bool | None):
        return False
    import ssl

    return os.path.realpath(str(bundle)) != os.path.realpath(ssl.get_default_verify_paths().cafile or "")


def _settings(bucket: str, options: Mapping[str, Any], get_session: GetSession | None, timeout: float) -> Any:
    refuse_unknown(options)
    keys, of_client = _fixed_keys(options, from_variables=get_session is None), options.get("client_kwargs") or {}
    needs_botocore = get_session or options.get("profile") or _has_a_profile() or not (keys or options.get("anon"))
    session = (get_session() if get_session else _session(options.get("profile"))) if needs_botocore else None
    profile = session.get_scoped_config() if session else {}
    if unknown := [name for name in profile if not _PROFILE_LINES.fullmatch(name)]:
        raise NotHonoured(f"{unknown[0]} in the profile")

    endpoint = _endpoint(options) or profile.get("endpoint_url")
    region = of_client.get("region_name") or (session and session.get_config_variable("region"))
    region = region or os.environ.get("AWS_DEFAULT_REGION") or os.environ.get("AWS_REGION") or "us-east-1"
    if not _BUCKET.fullmatch(bucket) or not (endpoint or _REGION.fullmatch(region)):
        raise NotHonoured("its name or its region")
    if endpoint and not re.fullmatch(r"https?://[!-~]+", endpoint):  # obstore would panic
        raise NotHonoured("an endpoint that is no URL")

    config: dict[str, Any] = {"region": region, "unsigned_payload": True, "disable_bulk_delete": True}
    if endpoint:  # the second name would win if the environment had it
        config |= dict.fromkeys(["endpoint", "aws_endpoint_url_s3"], endpoint.rstrip("/"))
    else:  # a bucket with Object Lock refuses an upload without a checksum
        config |= {"virtual_hosted_style_request": "." not in bucket, "checksum_algorithm": "CRC64NVME"}
    config |= {_ENCRYPTION[name]: value for name, value in (options.get("s3_additional_kwargs") or {}).items()}
    config |= {"request_payer": bool(options.get("requester_pays")), "skip_signature": bool(options.get("anon"))}
    patience = timedelta(seconds=2 * timeout)  # refpass' own timeout comes first
    return {
        "config": config,
        "credential_provider": _provider(keys, None if options.get("anon") else session),
        "client_options": {
            "allow_http": str(endpoint).startswith("http:"),
            "allow_invalid_certificates": of_client.get("verify") is False,
            "timeout": patience,
            "connect_timeout": patience,
        },
        "retry_config": {"max_retries": 4, "retry_timeout": patience},
    }


def _endpoint(options: Mapping[str, Any]) -> str:
    given = options.get("endpoint_url") or (options.get("client_kwargs") or {}).get("endpoint_url")
    return str(given or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or "")


def is_plain_http(options: Mapping[str, Any]) -> bool:
    return _endpoint(options).startswith("http:")


def _fixed_keys(options: Mapping[str, Any], *, from_variables: bool) -> list[Any] | None:
    """The first two places of botocore's chain. Most tasks need no more of it, which takes 0.15 s to load."""
    keys = [options.get(name) for name in ("key", "secret", "token")]
    if not any(keys) and from_variables and not options.get("profile"):
        keys = [os.environ.get(f"AWS_{name}") for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")]
    if any(keys) and not (all(keys[:2]) and re.fullmatch("[!-~]+", "".join(filter(None, keys)))):
        raise NotHonoured("an incomplete or malformed key")
    return keys if any(keys) else None


def _has_a_profile() -> bool:
    files = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}
    paths = (os.path.expanduser(os.path.expandvars(os.environ.get(name, usual))) for name, usual in files.items())
    return any(map(os.path.isfile, paths)) or "AWS_PROFILE" in os.environ or "AWS_DEFAULT_PROFILE" in os.environ


def _session(profile: str | None) -> Any:
    from botocore.session import Session

    return Session(profile=profile)


def _provider(keys: list[Any] | None, session: Any) -> Callable[[], dict[str, Any]]:
    """There is always one, so that obstore never looks for credentials in its own way."""
    chain = session.get_credentials() if session and not keys else None
    if session and not keys and chain is None:
        raise NotHonoured("missing credentials")

    def provide() -> dict[str, Any]:
        key, secret, token = chain.get_frozen_credentials()[:3] if chain else keys or ["", "", None]
        expires = datetime.now(timezone.utc) + _CREDENTIALS_LAST if chain else None
        return {"access_key_id": key, "secret_access_key": secret, "token": token or None, "expires_at": expires}

    return provide
