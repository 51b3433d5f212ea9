"""Quantifying samples in which the classes change too."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, each, quick
from sklearn import config_context
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold

from sknondecomp import AdjustedQuantifier, DENIMQuantifier, quantify, quantify_interval
from sknondecomp._data.folds import block_splits
from sknondecomp.exceptions import ParameterWarning, ReliabilityWarning, ShiftWarning
from sknondecomp.metrics import make_quantification_scorer
from sknondecomp.prevalence import Adjuster

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def samples(n_groups, drift, spread, seed=0, n_classes=2, size=150):
    """Draw groups whose shares `spread`, and whose rows all move by a `drift` of their own."""
    rng = np.random.default_rng(seed)
    odds = np.exp(spread * rng.normal(size=(n_groups, n_classes)) - np.arange(n_classes) / 2)
    y = np.concatenate([rng.choice(n_classes, size, p=each / each.sum()) for each in odds])
    groups = np.arange(n_groups).repeat(size)
    X = rng.normal(size=(len(y), 3)) + drift * rng.normal(size=(n_groups, 3))[groups]
    return X + 2 * np.eye(3)[y], y, groups


def judged(model, X, y, groups):
    """Return the mean error, and the share of 90% intervals that hold the truth."""
    with warnings.catch_warnings(action="ignore", category=ShiftWarning):
        shares = np.array([*quantify(model, X, groups=groups).values()])
        bounds = np.array([*model.quantify_interval(X, 0.9, groups=groups).values()])
    true = pd.crosstab(groups, y, normalize="index").to_numpy()
    np.testing.assert_allclose(shares.sum(1), 1)
    return abs(shares - true).mean(), np.mean((bounds[..., 0] <= true) & (true <= bounds[..., 1]))


def fitted(data, kind=AdjustedQuantifier, adjust="groups", **options):
    return quick(kind, adjust=adjust, **options).fit(*data[:2], groups=data[2])


@each([AdjustedQuantifier, DENIMQuantifier])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_changing_classes_are_learnt_from(kind, n_classes):
    train, test = (samples(n, 1, 0.2, seed, n_classes) for seed, n in enumerate((30, 100)))
    options = {"batch_size": 256} if kind is DENIMQuantifier else {}
    model = pickle.loads(pickle.dumps(fitted(train, kind, **options)))
    error, coverage = judged(model, *test)
    plain_error, plain_coverage = judged(fitted(train, kind, "pacc", **options), *test)
    assert error < plain_error / 2
    assert plain_coverage < 0.75 < coverage < 0.99
    assert model.trust_["training_share"] > 0.6
    assert sum(model.trust_.values()) == pytest.approx(1)


@pytest.mark.parametrize("spread", [0, 1])
def test_a_real_shift_is_followed_where_adjusting_has_worked(spread):
    model = fitted(samples(20, 0, spread))
    X, y, _ = samples(20, 0, 0, seed=1)
    rows = np.r_[np.flatnonzero(y)[:900], np.flatnonzero(y == 0)[:100]]
    assert model.quantify(X[rows])[1] == pytest.approx(0.9, abs=0.03)
    assert spread == 0 or model.trust_["adjusted"] > 0.7


def test_weights_and_the_names_of_groups_and_classes_do_not_matter():
    X, y, groups = samples(12, 0.5, 0.5)
    weeks = pd.Series(pd.Timestamp("2024") + pd.to_timedelta(7 * groups, "D"))
    expected = fitted((X, y, groups)).quantify_interval(X[:200])
    model = quick(AdjustedQuantifier, adjust="groups").fit(X, np.array(["z", "a"])[y], 0.01, weeks)
    np.testing.assert_allclose(model.quantify_interval(X[:200])[::-1], expected, atol=1e-6)
    assert [*quantify_interval(model, X, groups=weeks)] == [*weeks.unique()]


def test_blocks_are_runs_of_groups():
    groups = np.array([3, 0, 0, 1, 2, 2, 3, 1])
    held_out = [groups[test].tolist() for _, test in block_splits(groups, np.ones(8), 2)]
    assert held_out == [[0, 0, 1, 1], [3, 2, 2, 3]]
    assert block_splits(groups, np.ones(8), 0.25)[0][1].tolist() == [0, 6]


@pytest.mark.parametrize(
    "groups, options, message",
    [
        (None, {}, "Pass groups"),
        (np.arange(300) // 30, {"cv": False}, "neither cv=False nor X_val"),
        (np.arange(300) // 50, {}, "needs 8 held-out groups of at least 10 rows each; 6 of the 6"),
        (np.arange(300) // 5, {}, "0 of the 60 are that large"),
        (np.arange(300) % 10, {"cv": [*KFold(2).split(range(300))]}, "cv splits some"),
    ],
)
def test_groups_that_cannot_teach_are_refused(groups, options, message):
    with pytest.raises(ValueError, match=message):
        fitted((*blobs(), groups), **options)


def test_a_stream_has_no_groups():
    with pytest.raises(ValueError, match="partial_fit has no groups"):
        quick(DENIMQuantifier, adjust="groups").partial_fit(*blobs(), [0, 1])


@pytest.mark.parametrize("inner", [LogisticRegression(), RandomForestClassifier(10)])
@pytest.mark.parametrize("n_classes, size", [(2, 30), (2, 1000), (3, 300)])
def test_the_test_of_fit_is_quiet_where_only_shares_differ(inner, n_classes, size):
    model = AdjustedQuantifier(inner, cv=3, random_state=0).fit(*samples(4, 0, 0, 0, n_classes)[:2])
    with warnings.catch_warnings(record=True, action="always") as heard:
        for X in np.split(samples(40, 0, 1.5, 1, n_classes, size)[0], 40):
            model.quantify(X)
    assert len(heard) <= 2


@pytest.mark.parametrize("adjust", ["auto", "acc", "emq", "kdey"])
def test_the_test_of_fit_names_the_way_out(adjust):
    (X, y, _), (new, _, groups) = samples(20, 0, 0), samples(4, 0, 0, seed=1, size=500)
    model = quick(AdjustedQuantifier, adjust=adjust).fit(X, y)
    new[groups == 2] /= 3
    with pytest.warns(ShiftWarning, match="this sample.*fit with groups"):
        model.quantify(new[groups == 2])
    with pytest.warns(ShiftWarning, match="1 of the 4 groups") as heard:
        quantify_interval(model, new, groups=groups)
    assert len(heard) == 1
    quick(AdjustedQuantifier, adjust=None).fit(X, y).quantify(new[groups == 2])


def test_intervals_keep_their_level_where_few_positives_are_drawn_again_and_again():
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        y = np.arange(8000) < 400
        odds = 0.05 * np.exp(1.5 * (rng.normal(size=8000) + 1.5 * y) - 1.125)
        proba = np.c_[np.ones(8000), odds] / (1 + odds[:, None])
        adjuster = Adjuster().fit(proba[40:4000], y[40:4000] * 1)
        low, high = adjuster.interval(proba[np.r_[rng.integers(40, size=250), 4000:4250]], 0.9)[1]
        covered.append(low <= 0.5 <= high)
    assert 0.8 < np.mean(covered) < 0.97


def test_a_search_scores_natural_samples():
    X, y, groups = samples(20, 1, 0.2)
    scorer = pickle.loads(pickle.dumps(make_quantification_scorer("ae", protocol="groups")))
    model, grid = quick(AdjustedQuantifier), {"adjust": ["pacc", "groups"]}
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(model, grid, scoring=scorer, cv=GroupKFold(2), error_score="raise")
        search.fit(X, y, groups=groups)
    assert search.best_params_ == {"adjust": "groups"}
    assert -scorer(search, X, y, groups=groups) == pytest.approx(
        judged(search.best_estimator_, X, y, groups)[0]
    )
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        scorer(search, X, y)


def test_a_plain_classifier_says_that_it_only_counts():
    model = LogisticRegression().fit(*blobs())
    with pytest.warns(ParameterWarning, match="only counted"):
        assert quantify(model, blobs()[0])[1] == model.predict(blobs()[0]).mean()


def test_weights_that_only_balance_the_classes_are_announced():
    X, y, groups = samples(10, 0, 0)
    with pytest.warns(ReliabilityWarning, match="balances the classes"):
        quick(AdjustedQuantifier, adjust="groups").fit(X, y, 1 / np.bincount(y)[y], groups)
