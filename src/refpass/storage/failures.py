"""What went wrong in a store, by the class of its client's error and the store's own code. Its words are not read."""

import enum
from collections.abc import Iterator

from refpass.values.type_names import is_a


class Failure(enum.Enum):
    MISSING = enum.auto()
    DENIED = enum.auto()
    DAMAGED = enum.auto()  # the client compared a download with the store's own checksum
    OTHER = enum.auto()


# These libraries are optional, so their classes are known by name.
_BY_CLASS = {
    Failure.DAMAGED: ("botocore.FlexibleChecksumError", "botocore.ChecksumError", "gcsfs.ChecksumError"),
    Failure.DENIED: (
        *("botocore.NoCredentialsError", "botocore.PartialCredentialsError", "botocore.CredentialRetrievalError"),
        *("google.RefreshError", "google.DefaultCredentialsError", "azure.ClientAuthenticationError"),
        *("paramiko.AuthenticationException", "obstore.PermissionDeniedError", "obstore.UnauthenticatedError"),
    ),
    Failure.MISSING: ("obstore.NotFoundError",),
}
_BY_CODE = {
    **dict.fromkeys(["404", "NoSuchKey", "NoSuchBucket"], Failure.MISSING),
    **dict.fromkeys(["401", "403", "530", "532", "ExpiredToken", "InvalidToken"], Failure.DENIED),
}


def of(error: BaseException) -> Failure:
    """A client often wraps the store's error in one of Python's, and the innermost that says anything counts."""
    for each in reversed(list(_chain(error))):
        known = [failure for failure, classes in _BY_CLASS.items() if is_a(each, *classes)]
        if found := next(iter(known), None) or _BY_CODE.get(code_of(each)):
            return found
    if isinstance(error, PermissionError):
        return Failure.DENIED
    return Failure.MISSING if isinstance(error, FileNotFoundError) else Failure.OTHER


def code_of(error: BaseException) -> str:
    """An HTTP status, a reply of FTP, or the name that S3 gives the error."""
    if is_a(error, "botocore.ClientError"):
        return str(vars(error)["response"].get("Error", {}).get("Code"))
    if is_a(error, "ftplib.Error"):
        return str(error)[:3]
    if type(error) is OSError and str(error).startswith("Forbidden: "):  # all that gcsfs keeps of a 403
        return "403"
    return str(next(filter(None, (getattr(error, name, None) for name in ("status_code", "status", "code"))), ""))


def codes_of(error: BaseException) -> list[str]:
    return [code for code in map(code_of, _chain(error)) if code]


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is not None:
            yield error
            error = error.__cause__
