"""The measures that scikit-learn has too, ordered classes, and the rule for them."""

import pickle
from functools import partial
from itertools import product

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from helpers import blobs, quick, tagged
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from sknondecomp import DAMEClassifier, DUPLEClassifier, PluginFClassifier
from sknondecomp.export import to_onnx
from sknondecomp.inspection import explain
from sknondecomp.measures import ExpectedCost, Jaccard, get_measure
from sknondecomp.metrics import make_measure_scorer, measure_score

AVERAGED = {
    f"{name}_{average}": partial(getattr(metrics, f"{name}_score"), average=average)
    for name, average in product(("f1", "jaccard"), ("macro", "micro", "weighted"))
}
SAME_AS = AVERAGED | {
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "matthews_corrcoef": metrics.matthews_corrcoef,
    "cohen_kappa": metrics.cohen_kappa_score,
    "linear_kappa": partial(metrics.cohen_kappa_score, weights="linear"),
    "quadratic_kappa": partial(metrics.cohen_kappa_score, weights="quadratic"),
}
LEVELS = ["none", "mild", "moderate", "severe"]


@pytest.mark.filterwarnings("ignore")
@given(st.lists(st.tuples(*[st.integers(0, 4)] * 2, st.integers(1, 4)), min_size=1))
def test_values_equal_scikit_learns_with_weights_and_absent_classes(rows):
    y, predicted, weight = np.array(rows).T
    for name, score in SAME_AS.items():
        found = measure_score(y, predicted, measure=name, sample_weight=weight)
        expected = score(y, predicted, sample_weight=weight)
        assert found == pytest.approx(expected, nan_ok=True), name


def test_averages_over_labels_equal_scikit_learns():
    Y, other = (tagged(100, 5, seed)[1].toarray() for seed in (0, 1))
    for name, score in AVERAGED.items():
        assert measure_score(Y, Y | other, measure=name) == pytest.approx(score(Y, Y | other))
    with pytest.raises(ValueError, match="all right"):
        measure_score(Y, other, measure="accuracy")


@pytest.mark.parametrize(
    "name",
    ["accuracy", "balanced_accuracy", "matthews_corrcoef", "cohen_kappa", "f1_weighted", "iou"],
)
@pytest.mark.parametrize("shares", [(0.85, 0.15), (0.6, 0.3, 0.1)])
def test_each_serves_for_training_the_rule_and_the_forecast(name, shares):
    model = quick(DAMEClassifier, measure=name, max_epochs=2).fit(*blobs(800, shares))
    score = model.score(*blobs(3000, shares, seed=1))
    assert score > 0.65
    assert model.expected_score().value == pytest.approx(score, abs=0.07)


@pytest.mark.parametrize(
    "theirs, ours",
    [
        (metrics.matthews_corrcoef, "'matthews_corrcoef'"),
        (metrics.get_scorer("f1_macro"), "'f1_macro'"),
        (SAME_AS["linear_kappa"], "'linear_kappa'"),
        (metrics.make_scorer(metrics.fbeta_score, beta=2), r"FBeta\(2\)"),
        (metrics.roc_auc_score, "no measure of the confusion matrix"),
    ],
)
def test_scikit_learns_functions_and_scorers_name_ours(theirs, ours):
    with pytest.raises(ValueError, match=ours):
        get_measure(theirs)


def grades(n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2))
    return X, np.digitize(X[:, 0] + 1.2 * rng.normal(size=n), [0.3, 1.2, 2.2])


def test_the_order_comes_from_a_categorical_and_never_from_the_alphabet():
    (X, y), (X_new, y_new) = grades(1500, 0), grades(1500, 1)
    model = PluginFClassifier(LogisticRegression(), measure="quadratic_kappa", random_state=0)
    expected = model.fit(X, y).score(X_new, y_new)
    words, new_words = np.take(LEVELS, y), np.take(LEVELS, y_new)
    for ordered in (pd.Categorical(words, LEVELS, True), pl.Series(words, dtype=pl.Enum(LEVELS))):
        loaded = pickle.loads(pickle.dumps(model.fit(X, ordered)))
        assert loaded.classes_.tolist() == sorted(LEVELS)
        assert loaded.score(X_new, new_words) == pytest.approx(expected, abs=0.02)
        scorer = make_measure_scorer("quadratic_kappa")
        assert scorer(loaded, X_new, new_words) == loaded.score(X_new, new_words)
    for unordered in (words, pd.Categorical(words, LEVELS)):
        with pytest.raises(ValueError, match="ordered=True"):
            model.fit(X, unordered)
    with pytest.raises(ValueError, match="Use DAMEClassifier"):
        DUPLEClassifier(measure="quadratic_kappa").fit(X, y)


def test_the_gain_matrix_nears_the_best_cut_points_and_is_exported_and_explained():
    X, y = grades(20_000, 1)
    model = quick(DAMEClassifier, measure="quadratic_kappa").fit(*grades(2000, 0))
    kappa, cuts = get_measure("quadratic_kappa"), np.arange(0, 2.2, 0.3)
    best = max(
        kappa.value(np.bincount(4 * y + np.digitize(X[:, 0], each), minlength=16).reshape(4, 4))
        for each in product(cuts, repeat=3)
        if each[0] < each[1] < each[2]
    )
    assert model.score(X, y) > best - 0.015
    expected = (model.predict_proba(X := X[:200]) @ model.decision_weights_).argmax(1)
    session = onnxruntime.InferenceSession(to_onnx(model, X).SerializeToString())
    np.testing.assert_array_equal(session.run(["label"], {"X": X})[0], expected)
    np.testing.assert_array_equal(explain(model, X, verbose=0).predicted, expected)


def test_costs_can_choose_a_class_that_no_weight_would():
    """The last class is a cheap way out where the first two cannot be told apart."""
    costs = np.array([[0, 10, 1], [10, 0, 1], [1, 1, 0]])
    X, y = blobs(3000, (0.49, 0.49, 0.02), gap=2)
    model = PluginFClassifier(LogisticRegression(), measure=ExpectedCost(costs)).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), (model.predict_proba(X) @ costs).argmin(1))


def test_the_mean_jaccard_can_leave_a_background_out():
    y, predicted = np.random.default_rng(0).integers(4, size=(2, 200))
    expected = metrics.jaccard_score(y, predicted, labels=[1, 2, 3], average="macro")
    assert measure_score(y, predicted, measure=Jaccard("macro", 0)) == pytest.approx(expected)
