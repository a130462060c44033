"""The scikit-learn recipe of the manual, with the estimators that people use."""

import numpy as np
import pandas as pd
import pytest

import refpass
from refpass.values import registry
from tests.rig.servers import ROOT
from tests.test_docs import blocks

pytest.importorskip("skops")
pytestmark = pytest.mark.filterwarnings("ignore:::sklearn")
FEATURES = pd.DataFrame(np.random.default_rng(0).random((60, 3)), columns=["a", "b", "c"])
LABELS = (FEATURES.a > 0.5).astype(int)


@pytest.fixture(autouse=True)
def recipe(monkeypatch, tmp_path):
    registry.find(object)  # loads the entry points, which happens once
    monkeypatch.setattr(registry, "_registrations", dict(registry._registrations))
    monkeypatch.chdir(tmp_path)
    code = blocks(ROOT / "docs/own-types.md", "python")[0]
    exec(code.partition("\nforest =")[0], {})
    yield
    registry._find.cache_clear()


def estimators():
    from scipy.stats import uniform
    from sklearn import (
        cluster,
        compose,
        decomposition,
        ensemble,
        impute,
        linear_model,
        model_selection,
        neighbors,
        neural_network,
        pipeline,
        preprocessing,
        svm,
    )

    scaled = compose.make_column_transformer((preprocessing.StandardScaler(), ["a"]), remainder="passthrough")
    return [
        linear_model.LogisticRegression(),
        ensemble.RandomForestClassifier(3),
        ensemble.GradientBoostingRegressor(n_estimators=3),
        ensemble.HistGradientBoostingClassifier(max_iter=3),
        ensemble.IsolationForest(n_estimators=3),
        neighbors.KNeighborsClassifier(),
        neural_network.MLPRegressor(max_iter=3),
        model_selection.GridSearchCV(svm.SVC(), {"C": [1, 2]}, cv=2),
        model_selection.RandomizedSearchCV(svm.SVC(), {"C": uniform(1, 2)}, n_iter=2, cv=2, scoring="f1"),
        impute.SimpleImputer(),
        cluster.KMeans(2),
        decomposition.PCA(2),
        pipeline.make_pipeline(scaled, linear_model.Ridge()),
    ]


@pytest.mark.parametrize("model", estimators(), ids=lambda model: type(model).__name__)
def test_a_fitted_estimator_gives_the_same_answers(model, through):
    back = through(model.fit(FEATURES, LABELS))
    method = "predict" if hasattr(model, "predict") else "transform"
    assert type(back) is type(model)
    np.testing.assert_array_equal(getattr(back, method)(FEATURES), getattr(model, method)(FEATURES))


def halved(values):
    return values / 2


def test_a_model_that_the_consumer_would_not_trust_fails_its_producer(tmp_path):
    from sklearn.preprocessing import FunctionTransformer

    with pytest.raises(Exception, match=r"halved.*add it to TRUSTED"):
        refpass.save(FunctionTransformer(halved), tmp_path)
