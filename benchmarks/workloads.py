"""The values that are measured. They are seeded, so every run sees the same data."""

import numpy as np
import pandas as pd


def orders(rows=2_000_000):
    """A typed table with numbers, times, repeated text and distinct text."""
    rng = np.random.default_rng(11)
    seconds = rng.integers(1_767_225_600, 1_793_145_600, rows)
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "buyer": rng.integers(200_000, size=rows),
            "at": pd.to_datetime(seconds, unit="s", utc=True).as_unit("us"),
            "price": np.round(rng.gamma(2, 30, rows), 2),
            "kilos": rng.uniform(size=rows),
            "market": np.array(["AU", "CA", "ES", "KE", "MX", "NO"])[rng.integers(6, size=rows)],
            "article": [f"ART-{number}" for number in rng.integers(10**12, size=rows).tolist()],
            "express": rng.integers(10, size=rows) == 0,
        }
    )


def floats(rows=1_000_000, columns=20):
    """Numbers that do not compress."""
    return pd.DataFrame(np.random.default_rng(12).normal(size=(rows, columns))).add_prefix("x")


def chunks(rows=8_000):
    """Records with some text and an embedding."""
    embeddings = np.random.default_rng(13).normal(size=(rows, 384)).astype("float32").tolist()
    return [
        {"id": f"page{n // 8}.{n % 8}", "text": 40 * f"excerpt {n} ", "embedding": each}
        for n, each in enumerate(embeddings)
    ]


def records(rows=300_000):
    """Many small, flat records."""
    rng = np.random.default_rng(14)
    numbers, ratings = rng.integers(10**6, size=rows).tolist(), rng.uniform(size=rows).tolist()
    towns = ["Kobe", "Graz", None]
    return [
        {"id": n, "login": f"acct{number}", "rating": ratings[n], "paying": number % 3 == 1, "town": towns[number % 3]}
        for n, number in enumerate(numbers)
    ]


ALL = {"orders": orders, "floats": floats, "chunks": chunks, "records": records}
