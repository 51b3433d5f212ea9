"""Scores from any framework, as X."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import blobs, tagged
from scipy import sparse
from scipy.special import logit
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from sknondecomp import AdjustedQuantifier, PluginFClassifier
from sknondecomp.exceptions import DataWarning, ShiftWarning
from sknondecomp.measures import RecallAtPrecision

NAMES = np.array(["ok", "fraud", "other"])
FORMS = {
    "probabilities": lambda p, names: p,
    "logits": lambda p, names: torch.tensor(np.log(p) + 3, requires_grad=True),
    "named columns": lambda p, names: pd.DataFrame(p, columns=names).iloc[:, ::-1],
    "one probability": lambda p, names: pd.Series(p[:, 0]),
    "one logit": lambda p, names: logit(p[:, 0]).tolist(),
}


def scored(shares):
    X, y = blobs(1500, shares, gap=2)
    rows, labels = blobs(500, shares, gap=2, seed=1)
    return LogisticRegression().fit(rows, NAMES[labels]), X, NAMES[y]


@pytest.mark.parametrize(
    "shares, measure, form",
    [
        *(((0.8, 0.2), "f1", form) for form in FORMS),
        ((0.8, 0.2), RecallAtPrecision(0.7, confidence=0.8), "one logit"),
        *(((0.6, 0.3, 0.1), "q_mean", form) for form in [*FORMS][:3]),
    ],
)
def test_scores_get_what_their_frozen_model_gets(shares, measure, form):
    inner, X, y = scored(shares)

    def answers(estimator, read):
        model = PluginFClassifier(estimator, measure=measure, random_state=0)
        model = pickle.loads(
            pickle.dumps(model.fit(read(X[:900]), y[:900], groups=np.arange(900) // 2))
        )
        first = model.predict_proba(read(X)), model.expected_score(), model.score(read(X), y)
        cheapest = model.predict(read(X), costs=1 - np.eye(len(shares))) == "fraud"
        model.update_threshold(read(X[900:]), y[900:])
        return *first, cheapest.mean(), model.score(read(X), y)

    found = answers("precomputed", lambda X: FORMS[form](inner.predict_proba(X), inner.classes_))
    for each, expected in zip(found, answers(FrozenEstimator(inner), np.asarray), strict=True):
        np.testing.assert_allclose(each, expected, atol=0.01)


def test_a_quantifier_and_many_labels():
    inner, X, y = scored((0.8, 0.2))
    model = AdjustedQuantifier("precomputed").fit(inner.predict_proba(X), y)
    shifted = inner.predict_proba(blobs(2000, (0.4, 0.6), gap=2, seed=2)[0])
    np.testing.assert_allclose(model.quantify(shifted), [0.6, 0.4], atol=0.04)
    (X, Y), (rows, labels) = tagged(300, 6), tagged(300, 6, seed=1)
    inner = OneVsRestClassifier(LogisticRegression()).fit(rows, labels)
    expected = PluginFClassifier(FrozenEstimator(inner), random_state=0).fit(X, Y).predict(X)
    for form in (np.asarray, logit, sparse.csr_array):
        scores = form(inner.predict_proba(X))
        found = PluginFClassifier("precomputed", random_state=0).fit(scores, Y).predict(scores)
        assert (found != expected).nnz == 0


def test_scores_that_cannot_be_meant_are_refused():
    inner, X, y = scored((0.8, 0.2))
    proba, model = inner.predict_proba(X), PluginFClassifier("precomputed")
    for scores, message in (
        (proba[:, 1], "'fraud' seem to be another class's"),
        (600 + 70 * logit(proba[:, 1]), "'fraud' seem to be another class's"),
        (X, "4 column.s. of scores"),
        (np.where(proba > 0.9, np.nan, proba), "NaN"),
    ):
        with pytest.raises(ValueError, match=message):
            model.fit(scores, y)
    with pytest.raises(ValueError, match="fit was given probabilities"):
        model.fit(proba, y).predict(np.log(proba))
    with pytest.warns(ShiftWarning, match="fit was given logits"):
        model.fit(np.log(proba), y).predict(proba)


def test_columns_keep_the_order_of_their_names_and_a_wrong_order_is_refused():
    rng, levels = np.random.default_rng(0), ["bronze", "silver", "gold", "platinum"]
    x = rng.normal(size=(3000, 1))
    grades = np.digitize(x[:, 0] + 0.5 * rng.normal(size=3000), [0, 0.8, 1.5])
    proba, y = LogisticRegression().fit(x, grades).predict_proba(x), np.array(levels)[grades]
    model = PluginFClassifier("precomputed").fit(named := pd.DataFrame(proba, columns=levels), y)
    with pytest.warns(DataWarning, match="feature names"):
        np.testing.assert_array_equal(model.predict(proba), model.predict(named))
    with pytest.raises(ValueError, match="another class's"):
        model.fit(proba, y)
