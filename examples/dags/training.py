"""A model is trained and evaluated: a named tuple of frames, a sparse matrix, a fitted pipeline and a picture pass.

It needs scikit-learn, skops and matplotlib. The handwritten digits ship with scikit-learn.
"""

from __future__ import annotations

import io
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from airflow.configuration import AIRFLOW_HOME

import refpass

try:
    from airflow.sdk import DAG
except ImportError:  # Airflow 2.11
    from airflow import DAG

if TYPE_CHECKING:
    import pandas as pd
    from scipy.sparse import csr_array
    from sklearn.pipeline import Pipeline


TRUSTED = ("sklearn.", "scipy.stats.", "numpy.dtype")


def types_to_trust(data):
    import skops.io

    names = skops.io.get_untrusted_types(data=data)
    if others := [name for name in names if not name.startswith(TRUSTED)]:
        raise ValueError(f"The model uses {others}. If you trust that code, add it to TRUSTED.")
    return names


def dump_model(model):
    import skops.io

    data = skops.io.dumps(model)
    types_to_trust(data)  # so that training fails, and not a later task
    return data


def load_model(data):
    import skops.io

    return skops.io.loads(data, trusted=types_to_trust(data))


refpass.register("sklearn.base.BaseEstimator", dump=dump_model, load=load_model)


class Splits(NamedTuple):
    train: pd.DataFrame
    test: pd.DataFrame


def pixels(digits: pd.DataFrame) -> csr_array:
    from scipy.sparse import csr_array

    return csr_array(digits.drop(columns="target").to_numpy())


with DAG("training", schedule=None):

    @refpass.task(min_rows=100)
    def split() -> Splits:
        from sklearn.datasets import load_digits
        from sklearn.model_selection import train_test_split

        return Splits(*train_test_split(load_digits(as_frame=True).frame, random_state=0))

    @refpass.task
    def features(splits: Splits) -> csr_array:
        return pixels(splits.train)

    @refpass.task
    def train(matrix: csr_array, splits: Splits) -> Pipeline:
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import MaxAbsScaler

        return make_pipeline(MaxAbsScaler(), LogisticRegression(max_iter=500)).fit(matrix, splits.train.target)

    @refpass.task
    def evaluate(model: Pipeline, splits: Splits) -> dict:
        from matplotlib.figure import Figure
        from sklearn.metrics import ConfusionMatrixDisplay, accuracy_score

        predicted, figure, picture = model.predict(pixels(splits.test)), Figure(), io.BytesIO()
        ConfusionMatrixDisplay.from_predictions(splits.test.target, predicted, ax=figure.subplots())
        figure.savefig(picture, format="png")
        return {"accuracy": accuracy_score(splits.test.target, predicted), "picture": picture}

    @refpass.task
    def report(accuracy: float, picture: bytes) -> str:
        Path(AIRFLOW_HOME, "confusion.png").write_bytes(picture)
        return f"{accuracy:.0%} of the digits were read correctly"

    splits = split()
    scores = evaluate(train(features(splits), splits), splits)
    report(scores["accuracy"], scores["picture"])
