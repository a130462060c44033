"""Where a run stands in a series that it builds on, so that no run drops out.

Runs do not always start in the order in which they fall due. So a run notes its place before it looks back:

- A new run goes to the end of the series, whatever its time.
- A run for an older date, such as a backfill or a cleared run, goes to that date. It changes no later run.
- A run that was still queued when a later one took its turn goes behind that one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from enum import Enum, auto
from itertools import takewhile

from refpass.airflow.compat.runs import Run
from refpass.airflow.history.index import TURN, Notes
from refpass.airflow.history.series import Reader, Series, Step
from refpass.errors import brief
from refpass.storage.store import log

_GAP = timedelta(milliseconds=1)


class Start(Enum):
    """How a run came about."""

    SCHEDULED = auto()
    BACKFILL = auto()
    FOR_A_DATE = auto()  # by hand, with a logical date
    WITHOUT_A_DATE = auto()  # by an asset, or by hand


@contextmanager
def taken(series: Series, run: Run, start: Start, *, is_cleared: bool) -> Iterator[Reader]:
    """Look back inside this block. A run that fails there has built on nothing, and gives a new turn up again."""
    own = series.step_of(run.run_id)
    place = _place(series, run, own, start, is_cleared)
    unfinished = {} if start is Start.BACKFILL else series.other_unfinished(Reader(run))
    queued = sorted(run_id for run_id, state in unfinished.items() if state == "queued")

    path = series.index.write(TURN, run._replace(due=place), Notes(run.run_id, series.task_id, waiting=queued))
    earlier_turns = [entry for entry in own.entries if entry.kind == TURN] if own else []
    series.index.delete(entry for entry in earlier_turns if entry.info.uri != path)
    series.reload()  # of two runs that come at once, at least one now sees the other
    try:
        yield Reader(run, goes_before=queued)
    except BaseException:
        if not earlier_turns:
            series.index.store.delete(path)
        raise
    if later := [step.run_id for step in series.noted_after(Reader(run))[::-1] if _has_built(step)]:
        log.warning(
            "This run sees its own past, and does not change the later runs %s. Clear those to build on it.",
            brief(later, 1000),
        )


def _place(series: Series, run: Run, own: Step | None, start: Start, is_cleared: bool) -> datetime:
    others = [step for step in series.steps[::-1] if step.run_id != run.run_id and _has_built(step)]
    if _is_new(run, own, others, start, is_cleared):
        return max([run.due, *(step.place + _GAP for step in others)])

    if own and own.turn:
        place = own.turn.time
    else:
        place = max([run.due, *(_behind(step, others) for step in others if step.due <= run.due)])
    later = [step for step in others if step.order > (place, run.run_id)]
    overtakers = list(takewhile(lambda step: step.turn and run.run_id in step.turn.notes.waiting, later))
    return _behind(overtakers[-1], others) if overtakers and start is not Start.BACKFILL else place


def _has_built(step: Step) -> bool:
    """The runs of 0.2 took no turns."""
    return step.turn is not None or any(entry.partition is None for entry in step.entries)


def _is_new(run: Run, own: Step | None, others: list[Step], start: Start, is_cleared: bool) -> bool:
    if start is Start.SCHEDULED:
        return not is_cleared and not (own and own.turn)
    if start is not Start.WITHOUT_A_DATE:
        return False
    # It has no date to go back to, so it is new until it has had a result.
    notes = [entry.notes for entry in own.instances.values()] if own else []
    is_older_than_the_index = is_cleared and bool(others) and run.due < others[0].due
    return not is_older_than_the_index and not any(each.has_any or each.had_result for each in notes)


def _behind(step: Step, others: list[Step]) -> datetime:
    """Between it and the next."""
    room = min((each.place - step.place for each in others if each.place > step.place), default=2 * _GAP)
    return step.place + min(_GAP, room / 2)
