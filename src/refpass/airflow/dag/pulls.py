"""One call of `xcom_pull`, in a template or in Python, as far as it is known before it runs."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from refpass.airflow.compat import Operator
from refpass.airflow.compat.xcoms import RETURN_KEY

# Stands for whatever part of a text is computed while the task runs.
UNKNOWN = "\0"
_POSITIONAL = ("task_ids", "dag_id", "key", "include_prior_dates")


class Argument(NamedTuple):
    texts: list[str]  # what it may be, or what it lists; none for None and False
    is_list: bool = False


class Pull(NamedTuple):
    task_ids: tuple[str, ...] = (UNKNOWN,)
    dag_id: str | None = None  # None is the reader's own DAG
    key: str | None = RETURN_KEY  # None is any key
    is_list: bool = False  # it gives a list with a result for each task
    picks_an_instance: bool = False
    reads_earlier_runs: bool = False

    @property
    def is_certain(self) -> bool:
        return not any(UNKNOWN in text for text in (*self.task_ids, self.dag_id or ""))

    def may_read(self, producer: Operator, reader: Operator | None, reader_dag_id: str) -> bool:
        if not _fits(self.dag_id or reader_dag_id, producer.dag_id):
            return False
        if producer.task_id in self.task_ids:
            return True
        # A name that is not known yet is surely that of a task which runs before the reader.
        is_upstream = reader is None or producer.task_id in reader.get_flat_relative_ids(upstream=True)
        return is_upstream and any(_fits(each, producer.task_id) for each in self.task_ids)


def from_arguments(positional: Sequence[Argument], named: Mapping[str, Argument]) -> Pull:
    given = dict(zip(_POSITIONAL, positional, strict=False)) | dict(named)
    task_ids, dag_id, prior = (given.get(name, Argument([])) for name in ("task_ids", "dag_id", "include_prior_dates"))
    keys = given.get("key", Argument([RETURN_KEY])).texts
    indexes = given.get("map_indexes", Argument([]))
    return Pull(
        tuple(task_ids.texts or [UNKNOWN]),
        next(iter(dag_id.texts), None),
        keys[0] if len(keys) == 1 and UNKNOWN not in keys[0] else None,
        is_list=task_ids.is_list or indexes.is_list,
        picks_an_instance=bool(indexes.texts),
        reads_earlier_runs=bool(prior.texts),
    )


def constant(value: object) -> Argument:
    return Argument([] if value is None or value is False else [str(value)])


def _fits(text: str, name: str) -> bool:
    return re.fullmatch(".*".join(map(re.escape, text.split(UNKNOWN))), name) is not None
