"""The values that are measured. They are seeded, so every run sees the same data."""

import dataclasses
import datetime as dt
import enum
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pydantic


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


def database_rows(rows=200_000):
    """Rows as a driver returns them, each with a UUID, a time, a date and a Decimal."""
    rng, new_year = np.random.default_rng(16), dt.datetime(2026, 1, 1, tzinfo=dt.timezone.utc)
    return [
        {
            "id": uuid.UUID(int=number << 60 | n),
            "at": new_year + dt.timedelta(microseconds=number % (3 * 10**13)),
            "day": None if n % 9 == 0 else dt.date(2026, 1 + n % 12, 1 + n % 28),
            "amount": Decimal(number % 10**6) / 100,
            "login": f"acct{number % 10**6}",
            "count": n % 11,
        }
        for n, number in enumerate(rng.integers(2**60, size=rows).tolist())
    ]


@dataclasses.dataclass
class Account:
    id: int
    login: str
    rating: float
    paying: bool
    town: str | None


class ValidatedAccount(pydantic.BaseModel):
    id: int
    login: str
    rating: float
    paying: bool
    town: str | None


def models(cls, rows=200_000):
    return [cls(**record) for record in records(rows)]


class Plan(enum.Enum):
    FREE = "free"
    PAID = "paid"


@dataclasses.dataclass
class Subscriber(Account):
    plan: Plan | str


class ValidatedSubscriber(ValidatedAccount):
    plan: Plan | str


class ValidatedLogin(ValidatedAccount):
    at: dt.datetime


def models_with(cls, rows, **choices):
    """Models with one more field, which takes its choices in turn."""
    ((name, values),) = choices.items()
    return [cls(**record, **{name: values[n % len(values)]}) for n, record in enumerate(records(rows))]


def tuple_rows(rows=200_000):
    return [tuple(row.values()) for row in database_rows(rows)]


def categories(rows=3_000_000):
    """A categorical with a category for every five rows, beside four columns of floats."""
    codes = np.random.default_rng(17).integers(rows // 5, size=rows)
    return floats(rows, 4).assign(buyer=pd.Categorical.from_codes(codes, [f"buyer-{n:08}" for n in range(rows // 5)]))


def sparse(rows=1_000_000):
    """Ten columns in which one cell of a hundred has a value."""
    frame = floats(rows, 10)
    return frame.where(frame > 2.33, 0.0).astype(pd.SparseDtype("float64", 0.0))
