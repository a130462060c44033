"""A stream is cut into chunks, each instance of a mapped task reads only its own, and one task takes all results."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import refpass

try:
    from airflow.sdk import dag
except ImportError:  # Airflow 2.11
    from airflow.decorators import dag

if TYPE_CHECKING:
    import pandas as pd

PAGE_ROWS = 500


@dag(schedule=None, params={"pages": 8})
def fan_out():
    @refpass.task(chunk_rows=2 * PAGE_ROWS)
    def download(params=None) -> Iterator[pd.DataFrame]:
        """Made-up pages of an API. Only one chunk is in memory at a time."""
        import pandas as pd

        for page in range(params["pages"]):
            yield pd.DataFrame({"id": range(page * PAGE_ROWS, (page + 1) * PAGE_ROWS)})

    @refpass.task
    def score(chunk: pd.DataFrame) -> pd.DataFrame:
        return chunk.assign(score=chunk.id % 10)

    @refpass.task
    def total(scored: pd.DataFrame) -> dict[str, int]:
        """`list[pd.DataFrame]` would give a frame for each instance, and `Iterator[pd.DataFrame]` one at a time."""
        return {"rows": len(scored), "score": int(scored.score.sum())}

    total(score.expand(chunk=download()))


fan_out()
