"""Weights are relative, and a class that is weighted back is as good as the whole."""

import warnings

import numpy as np
import pytest
from helpers import ALL, ONE_OF_EACH, best_f1, blobs, each, quick, tagged, true_f1
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from sknondecomp import AdjustedQuantifier, DAMEClassifier, DENIMQuantifier, PluginFClassifier
from sknondecomp._data import OutOfFoldScores
from sknondecomp._decision.calibration import fit_calibration
from sknondecomp.exceptions import ReliabilityWarning
from sknondecomp.extreme import FastXMLClassifier, PLTClassifier
from sknondecomp.metrics import precision_at_k

pytestmark = pytest.mark.filterwarnings("error")

X, y = blobs()
ROWS, TAGS = tagged()
SCALES = st.sampled_from([2.0**-40, 2.0**-9, 2.0**20])  # which round nothing
TREES = pytest.mark.parametrize(
    "model", [PLTClassifier(), FastXMLClassifier(n_estimators=5)], ids=str
)


def plugin(**params):
    return PluginFClassifier(LogisticRegression(), random_state=0, **params)


@each(ONE_OF_EACH)
@settings(max_examples=2)
@given(scale=SCALES)
def test_scaling_all_weights_changes_nothing(kind, scale):
    def scores(factor):
        model = quick(kind).fit(X, y, factor * weight)
        for method in ("partial_fit", "update_threshold"):
            if hasattr(model, method):
                getattr(model, method)(X + 0.5, y, sample_weight=factor * weight)
        return model.decision_function(X)

    weight = np.random.default_rng(0).uniform(0.5, 3, 300)
    np.testing.assert_allclose(scores(scale), scores(1), atol=1e-6)


@TREES
@settings(max_examples=2)
@given(scale=SCALES)
def test_scaling_all_weights_changes_no_label_tree(model, scale):
    plain, scaled = (
        PluginFClassifier(model, cv=2, random_state=0)
        .fit(ROWS, TAGS, weight)
        .update_threshold(*tagged(seed=1), sample_weight=weight)
        .decision_function(ROWS)
        for weight in (None, np.full(400, scale))
    )
    np.testing.assert_allclose(scaled.toarray(), plain.toarray(), atol=1e-6)


@TREES
@pytest.mark.parametrize("outlier", ["cell", "column", "weight"])
def test_one_huge_value_does_not_spoil_a_label_tree(model, outlier):
    def precision(rows, weight=None):
        model.set_params(random_state=0).fit(sparse.csr_array(rows[:400]), TAGS, weight)
        return precision_at_k(new_tags, model.predict_proba(rows[400:], top_k=1), k=1)

    new_rows, new_tags = tagged(seed=1)
    rows, weight = sparse.vstack([ROWS, new_rows]).toarray(), np.ones(400)
    clean = precision(rows)
    if outlier == "cell":
        rows[0, rows[0].argmax()] = 1e5
    elif outlier == "column":
        rows[:, 0] *= 1e5
    else:
        weight[0] = 1e5
    assert precision(rows, weight) > clean - 0.05


def test_one_huge_cell_does_not_silence_its_column_for_a_network():
    wide = np.c_[y, np.zeros((300, 600))]
    wide[y.argmax(), 0] = 1e5
    model = quick(DAMEClassifier).fit(wide := sparse.csr_array(wide), y)
    assert model.score(wide, y) == 1


@given(factor=st.sampled_from([1e-6, 0.01, 0.5, 4, 300, 1e6]), n_classes=st.sampled_from([2, 3]))
def test_a_classs_weight_multiplies_its_odds(factor, n_classes):
    rows, codes = blobs(3000, (0.6, 0.2, 0.2)[:n_classes], gap=2)
    logits = rows[:, :1] if n_classes == 2 else rows[:, [3, 0, 1]] * [0, 1, 1]
    plain, weighted = (
        fit_calibration(OutOfFoldScores(logits, codes, np.where(codes == 0, each, 1.0)))(logits)
        for each in (1, factor)
    )
    odds = weighted[:, 0] / weighted[:, 1]
    # Not exact: a factor of up to 2 enters the fit as weights, and these logits are misspecified.
    assert np.abs(np.log(odds / (factor * plain[:, 0] / plain[:, 1]))).mean() < 0.2


@pytest.mark.parametrize("model", [plugin(), DAMEClassifier(cv=4, random_state=0)], ids=str)
@settings(max_examples=3)
@given(factor=st.sampled_from([10, 100, 1000]))
def test_a_class_that_is_weighted_back(model, factor):
    X, y = blobs(1200, (5 / 6, 1 / 6), gap=5)
    share = 1 / (1 + 5 * factor)
    model.fit(X, y, np.where(y, 1, factor))
    assert true_f1(model, share, gap=5) > best_f1(share, gap=5) - 0.2


@each([AdjustedQuantifier, DENIMQuantifier])
@pytest.mark.parametrize("adjust", ["auto", "emq", "hdy", "kdey"])
def test_shares_under_unequal_class_weights(kind, adjust):
    X, y = blobs(1200, (5 / 6, 1 / 6), gap=4)
    options = {"pretrain_epochs": "auto"} if kind is DENIMQuantifier else {}
    model = quick(kind, adjust=adjust, **options).fit(X, y, np.where(y, 1, 1000))
    assert model.quantify(blobs(2000, (0.5, 0.5), gap=4)[0])[1] == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("inner", [LogisticRegression(), quick(DAMEClassifier)], ids=str)
def test_a_quiet_spell_raises_the_threshold(inner):
    model = PluginFClassifier(inner, random_state=0).fit(*blobs(2000, (0.9, 0.1)))
    before, quiet = logit(model.threshold_), np.random.default_rng(1).normal(size=(40_000, 4))
    for rows in np.split(quiet, 20):
        model.update_threshold(rows, np.zeros(2000, int), half_life=2000)
        assert logit(model.threshold_) > before - 0.3
    assert model.predict(quiet).mean() < 0.001


@each(ALL)
def test_a_row_that_outweighs_its_class_is_announced(kind):
    warnings.filterwarnings("ignore", "The tuned model|The classifier is too weak")
    with pytest.warns(ReliabilityWarning, match="Row 7 has more sample_weight"):
        quick(kind).fit(X, y, np.where(np.arange(300) == 7, 1e5, 1))
