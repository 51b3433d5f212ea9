"""The rule is tuned for the mean of the members, which is what scores new rows."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, each, quick
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, TimeSeriesSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.class_weight import compute_sample_weight

from sknondecomp import DAMEClassifier, DUPLEClassifier, PluginFClassifier
from sknondecomp._data.ensembles import OtherMembers
from sknondecomp.exceptions import ReliabilityWarning
from sknondecomp.measures import ExpectedCost, RecallAtBudget, RecallAtPrecision, TPRAtFPR

X, y = blobs(2000, (0.9, 0.1), gap=2)
X_new, y_new = blobs(10_000, (0.9, 0.1), gap=2, seed=1)


def test_corrected_scores_are_spread_as_the_mean_is_even_if_members_memorise():
    rng, n = np.random.default_rng(0), 20_000
    labels, owner = 1 * (rng.random(n) < 0.2), rng.integers(8, size=n)
    fresh = (labels + rng.normal(size=n))[:, None] + rng.normal(size=(n, 8))
    seen = fresh + (2 * labels[:, None] - 1) * (np.arange(8) != owner[:, None])
    own = seen[np.arange(n), owner, None]
    found = OtherMembers.of(seen[..., None], owner).corrected(own, labels)[:, 0]
    for rows in (labels == 0, labels == 1):
        expected = np.quantile(fresh.mean(1)[rows], levels := [0.02, 0.5, 0.98])
        np.testing.assert_allclose(np.quantile(found[rows], levels), expected, atol=0.15)
        assert np.quantile(own[rows], 0.98) > expected[-1] + 0.5


def weak(n, seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n, 30))
    return rows, 1 * (rng.random(n) < expit(-3.2 + 0.7 * rows[:, 0] + 0.5 * rows[:, 1]))


@cache
def weak_models():
    return [pickle.dumps(DAMEClassifier(random_state=s).fit(*weak(4000, s))) for s in range(4)]


@pytest.mark.parametrize("point", [RecallAtBudget(0.04), TPRAtFPR(0.04)], ids=str)
def test_a_weak_signal_spends_its_budget(point):
    rows, models = weak(10_000, 99)[0], map(pickle.loads, weak_models())
    spent = [m.set_params(measure=point).update_threshold().predict(rows).mean() for m in models]
    assert 0.85 < np.mean(spent) / 0.04 < 1.15


def test_probabilities_add_up_to_the_training_prevalence():
    rows, models = weak(10_000, 99)[0], map(pickle.loads, weak_models())
    ratios = [
        m.predict_proba(rows)[:, 1].mean() / weak(4000, s)[1].mean() for s, m in enumerate(models)
    ]
    assert np.mean(ratios) == pytest.approx(1, abs=0.02)


def test_out_of_fold_probabilities_are_in_the_order_of_the_rows():
    folds, names = StratifiedKFold(4), np.where(y, "fraud", "ok")
    model = PluginFClassifier(LogisticRegression(), cv=folds).fit(X, names)
    expected = cross_val_predict(LogisticRegression(), X, names, cv=folds, method="predict_proba")
    np.testing.assert_allclose(model.out_of_fold_proba_, expected, atol=0.04)
    weight = np.arange(2000) != 1500
    later = PluginFClassifier(LogisticRegression(), cv=TimeSeriesSplit(3)).fit(X, y, weight)
    assert np.flatnonzero(np.isnan(later.out_of_fold_proba_[:, 0])).tolist() == [*range(500), 1500]
    assert not hasattr(PluginFClassifier(GaussianNB(), cv=False).fit(X, y), "out_of_fold_proba_")


@pytest.mark.filterwarnings("ignore:The tuned model predicts one class")
def test_a_networks_out_of_fold_probabilities_do_not_know_their_labels():
    noise = np.random.default_rng(0).normal(size=(2000, 30))
    model = quick(DAMEClassifier, cv=4, pretrain_epochs=8, batch_size=128).fit(noise, y)
    assert roc_auc_score(y, model.out_of_fold_proba_[:, 1]) < 0.58


@each([DAMEClassifier, DUPLEClassifier])
def test_operating_points_and_costs_can_be_trained_for(kind):
    model = quick(kind).fit(X, y).set_params(measure=RecallAtBudget(0.05)).update_threshold()
    fitted = clone(model).fit(X, y)
    assert fitted.history_[-1]["stage"] == "measure"
    assert fitted.predict(X_new).mean() == pytest.approx(0.05, abs=0.015)
    assert clone(model).partial_fit(X, y, [0, 1]).partial_fit(X, y).predict(X_new).mean() < 0.12
    costs = pd.DataFrame([[0, 1], [9, 0]], ["ok", "fraud"], ["ok", "fraud"])
    names = np.array(["ok", "fraud"])
    costly = quick(kind, measure=ExpectedCost(costs)).fit(X, names[y])
    assert costly.threshold_ == pytest.approx(0.1, abs=0.04)  # 1 / (1 + 9)
    flagged = costly.predict(X_new) == "fraud"
    assert costly.score(X_new, names[y_new]) == pytest.approx(
        -np.where(y_new, 9 * ~flagged, flagged).mean()
    )


def test_an_operating_point_forecasts_its_objective_and_its_chance():
    model = PluginFClassifier(LogisticRegression(), measure=RecallAtPrecision(0.7), random_state=0)
    score = model.fit(X, y).expected_score()
    assert score == pytest.approx(model.expected_score(measure="recall"), abs=0.01)
    assert 0.4 < score.bound_probability < 0.95
    assert model.expected_score(measure=RecallAtPrecision(0.95)).bound_probability < 0.01
    assert model.expected_score(measure="f1").bound_probability is None


def test_weights_that_balance_the_classes_are_named_where_they_move_the_decision():
    weight = compute_sample_weight("balanced", y)
    with pytest.warns(ReliabilityWarning, match="sample_weight balances.*drop them"):
        PluginFClassifier(GaussianNB()).fit(X, y, weight)
    PluginFClassifier(GaussianNB(), measure="q_mean").fit(X, y, weight)


def test_uneven_repeats_at_a_round_ratio_keep_their_rows_and_share_a_fold():
    rng, counts = np.random.default_rng(0), [1] * 45 + [2] * 10 + [3, 4, 6, 8, 14]
    rows = np.r_[rng.normal(size=(1000, 5)), rng.normal(1, 1, (60, 5)).repeat(counts, 0)]
    order = rng.permutation(1100)
    model = PluginFClassifier(GaussianNB(), random_state=0).fit(rows[order], 1 * (order >= 1000))
    assert model.estimator_.class_count_.tolist() == [1000, 100]
    scored = np.c_[rows[order], model.out_of_fold_proba_][order >= 1000]
    assert len(np.unique(scored, axis=0)) == 60
