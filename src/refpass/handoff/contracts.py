"""What a result or an argument must be before anyone works with it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from refpass.errors import CheckFailed, ConfigError, EmptyData, brief, check_count

log = logging.getLogger("refpass")

_ON_EMPTY = ("warn", "fail", "skip", "allow")


class Skip(Exception):
    """The result is empty, and the task asked to be skipped then."""


@dataclass(frozen=True)
class Contract:
    min_rows: int | None = None
    on_empty: str = "warn"
    check: Callable[[Any], Any] | None = None
    promise: Callable[[Any], None] | None = None  # the check that the return annotation makes

    def __post_init__(self) -> None:
        check_count("min_rows", self.min_rows, least=0)
        if self.on_empty not in _ON_EMPTY:
            raise ConfigError(f"on_empty must be one of {', '.join(map(repr, _ON_EMPTY))}, not {brief(self.on_empty)}.")
        if self.check is not None and not callable(self.check):
            raise ConfigError(f"check must be a function that takes the result, not {brief(self.check)}.")

    @property
    def allows_empty(self) -> bool:
        return self.on_empty == "allow" or self.min_rows == 0

    @property
    def has_checks(self) -> bool:
        return self.check is not None or self.promise is not None

    def enforce_rows(self, rows: int, subject: str, *, quiet: bool = False) -> None:
        if not rows and self.on_empty == "skip":
            raise Skip(f"{subject} returned no rows, and on_empty is 'skip'.")
        if rows < (self.min_rows or 0) or (not rows and self.on_empty == "fail"):
            rule = f"min_rows is {self.min_rows:,}" if self.min_rows else "on_empty is 'fail'"
            raise EmptyData(
                f"it returned {rows_text(rows)}, and {rule}, so nothing was passed on. "
                "Look at this task's input and filters to see where the rows went."
            )
        if not rows and not self.allows_empty and not quiet:
            log.warning("%s returned no rows. Set on_empty to 'fail', 'skip' or 'allow' to decide.", subject)

    def enforce_check(self, value: Any) -> None:
        if self.promise is not None:
            self.promise(value)
        if self.check is None:
            return
        name = getattr(self.check, "__name__", type(self.check).__name__)
        advice = "Nothing was passed on. Fix the data, or the check."
        try:
            verdict = self.check(value)
        except MemoryError:
            raise
        except Exception as error:
            raise CheckFailed(f"the check {name} raised {type(error).__name__}: {error}\n{advice}") from error
        from refpass.handoff import verdicts  # not while a DAG is parsed

        passed = verdicts.read(verdict, value)
        if passed is None:
            raise CheckFailed(
                f"the check {name} returned a {type(verdict).__name__}, which says neither yes nor no. "
                "Have it return True or False, or raise."
            )
        if not passed:
            raise CheckFailed(f"the check {name} returned False. {advice}")


def enforce_received(rows: int, min_rows: int | None, subject: str, *, quiet: bool) -> None:
    if rows < (min_rows or 0):
        raise EmptyData(
            f"it has {rows_text(rows)}, and min_rows is {min_rows:,}. "
            "Look at the producing task, and at this argument's filters, to see where the rows went."
        )
    if not rows and min_rows is None and not quiet:
        log.warning(
            "%s has no rows. Set refpass.Read(min_rows=...) to 1 to fail, or to 0 to allow it.", subject or "The value"
        )


def rows_text(rows: int) -> str:
    return {0: "no rows", 1: "1 row"}.get(rows, f"{rows:,} rows")
