import re

import numpy as np
import pytest
from helpers import blobs, quick
from scipy.stats import binom, norm
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score
from sklearn.model_selection import KFold, StratifiedKFold

from sknondecomp import PluginFClassifier
from sknondecomp.exceptions import ReliabilityWarning
from sknondecomp.measures import PrecisionAtRecall, RecallAtPrecision, TPRAtFPR
from sknondecomp.thresholds._guarantees import Rows, guaranteed

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X, y = blobs(4000, gap=2.5)
NEW = blobs(40_000, gap=2.5, seed=1)
SHARE_OF_04 = blobs(20_000, (0.6, 0.4), gap=2, seed=99)
FROZEN = FrozenEstimator(LogisticRegression().fit(*blobs(2000, gap=2.5, seed=2)))
PRECISE = RecallAtPrecision(0.8, confidence=0.9)


def independent(labels, proba):
    return Rows(labels * 1, proba, np.ones(len(labels)), np.arange(len(labels)))


@pytest.mark.parametrize("gap", [0.0, 1.0, 3.0])
@pytest.mark.parametrize("decimals", [0, 9])
@pytest.mark.parametrize(
    "point", [RecallAtPrecision(0.31, 0.8), PrecisionAtRecall(0.9, 0.8), TPRAtFPR(0.05, 0.8)]
)
def test_the_bound_is_broken_no_more_often_than_promised(point, gap, decimals):
    rng, broken = np.random.default_rng(0), 0
    grid = np.linspace(-8, 11, 20_000)
    densities = [0.7 * norm.pdf(grid), 0.3 * norm.pdf(grid - gap)]
    grid = norm.cdf(grid.round(decimals), scale=3)
    for _ in range(300):
        labels = (rng.random(400) < 0.3) * 1
        proba = norm.cdf((rng.normal(size=400) + gap * labels).round(decimals), scale=3)
        flags = grid >= guaranteed(point, independent(labels, proba), np.ones(2)).threshold
        broken += flags.any() and point.value(np.array(densities) @ np.c_[~flags, flags]) < 0
    assert broken <= binom.ppf(0.99, 300, 0.2)


def test_a_recall_is_guaranteed_by_the_last_order_statistic_that_can():
    proba = np.arange(1, 101) / 101
    # Of 100 positives, at most 5 fall in the lowest tenth with chance 0.058, and 6 with 0.117.
    verdict = guaranteed(
        PrecisionAtRecall(0.9, 0.9), independent(np.ones(100, int), proba), np.ones(2)
    )
    assert verdict.threshold == pytest.approx(proba[5])


class Spy(LogisticRegression):
    seen = set()  # noqa: RUF012

    def fit(self, X, y):
        self.seen.update(X[:, 0])
        return super().fit(X, y)


@pytest.mark.parametrize("case", ["plain", "groups", "unshuffled"])
def test_the_rows_are_new_to_the_deployed_model(case):
    Spy.seen.clear()
    groups = np.arange(len(y)) // 2 if case == "groups" else None
    cv = KFold(2) if case == "unshuffled" else 2
    model = PluginFClassifier(Spy(), measure=PRECISE, cv=cv, random_state=0).fit(
        X, y, groups=groups
    )
    is_new = ~np.isin(X[:, 0], [*Spy.seen])
    assert is_new.sum() == 1000
    assert case != "groups" or (is_new[::2] == is_new[1::2]).all()
    assert is_new[3000:].mean() == pytest.approx(0.25, abs=0.06)
    scores = model._fitted.rule.reserve.scores[:, 0]
    logits = model.estimator_.decision_function(X[is_new])
    np.testing.assert_allclose(scores, logits, atol=logits.std() / 64)  # They are stored rounded.
    assert ((scores <= logits) == y[is_new]).all()
    assert 0.8 < precision_score(NEW[1], model.predict(NEW[0])) < 0.97


@pytest.mark.filterwarnings("ignore:No threshold is guaranteed")
@pytest.mark.parametrize("cv", [StratifiedKFold(2), KFold(3)])
@pytest.mark.parametrize("sorted_by", ["class", "feature"])
def test_a_guarantee_holds_as_often_as_it_claims_on_sorted_files(cv, sorted_by):
    point, broken, flagged = RecallAtPrecision(0.8, confidence=0.8), 0, 0
    for seed in range(30):
        rows, labels = blobs(1200, (0.6, 0.4), gap=2, seed=seed)
        order = np.argsort(labels if sorted_by == "class" else rows[:, 0], stable=True)
        model = PluginFClassifier(LogisticRegression(), measure=point, cv=cv, random_state=seed)
        rows, labels, model = *SHARE_OF_04, model.fit(rows[order], labels[order])
        flags = model.predict(rows) > 0
        broken += flags.any() and labels[flags].mean() < 0.8
        flagged += flags.any()
    assert broken <= binom.ppf(0.95, 30, 0.2)
    assert flagged >= 25


def test_a_network_keeps_half_of_the_validation_rows_and_a_plain_model_all():
    network = quick(PluginFClassifier, measure=PRECISE)
    for model, size in ((network, 2000), (PluginFClassifier(Spy(), measure=PRECISE), 4000)):
        assert len(model.fit(*blobs(seed=3), X_val=X, y_val=y)._fitted.rule.reserve.y) == size


def test_a_network_with_validation_rows_keeps_its_guarantee():
    """The promise is for 9 fits in 10, so one fit alone could not test it."""
    network, training = quick(PluginFClassifier, measure=PRECISE), blobs(seed=3)
    validation = (blobs(2000, gap=2.5, seed=seed) for seed in range(10, 30))
    models = (network.fit(*training, X_val=X, y_val=y) for X, y in validation)
    found = np.array([precision_score(NEW[1], model.predict(NEW[0])) for model in models])
    assert np.count_nonzero(found < 0.8) <= binom.ppf(0.95, 20, 0.1)
    assert np.median(found) < 0.9


def test_precision_is_that_of_the_weighted_population():
    weight = np.where(y, 1, 5.0)
    model = PluginFClassifier(FROZEN, measure=PRECISE).fit(X, y, weight)
    found = precision_score(NEW[1], model.predict(NEW[0]), sample_weight=np.where(NEW[1], 1, 5))
    assert 0.8 < found < 0.97


def test_effective_sizes_by_hand():
    rows = Rows(np.ones(4), np.ones(4), np.array([1, 1, 2, 1.0]), np.array([7, 3, 7, 5]))
    np.testing.assert_allclose(rows.effective_sizes(), [1, 4 / 2, 16 / 10, 25 / 11])


@pytest.mark.parametrize(
    "point",
    [RecallAtPrecision(0.6, 0.9), PrecisionAtRecall(0.7, 0.9), TPRAtFPR(0.15, 0.9)],
    ids=str,
)
def test_uneven_groups_get_a_useful_guarantee_that_keeps_its_level(point):
    rng = np.random.default_rng(0)

    def rows(n_groups):
        groups = np.arange(n_groups).repeat(np.ceil(rng.lognormal(2, 1, n_groups)).astype(int))
        labels = 1 * (rng.random(len(groups)) < rng.beta(2, 5, n_groups)[groups])
        scores = (
            2.5 * labels
            + 0.9 * rng.normal(size=n_groups)[groups]
            + 0.4 * rng.normal(size=len(groups))
        )
        return Rows(labels, 1 / (1 + np.exp(-scores)), np.ones(len(groups)), groups)

    y, proba, *_ = rows(10_000)
    verdicts = [guaranteed(point, rows(100), np.ones(2)) for _ in range(200)]
    useful = [each.threshold for each in verdicts if each.shortfall is None]
    values = [
        point.value(np.bincount(2 * y + (proba >= t), minlength=4).reshape(2, 2)) for t in useful
    ]
    assert len(useful) > 160
    assert np.less(values, 0).sum() <= 20


@pytest.mark.parametrize(
    "point, flagged",
    [
        (RecallAtPrecision(0.85, 0.99), 0),
        (PrecisionAtRecall(0.97, 0.9), 1),
        (TPRAtFPR(0.005, 0.9), 0),
    ],
)
def test_too_few_rows_get_the_safe_rule_and_a_number_that_is_about_enough(point, flagged):
    model = PluginFClassifier(FROZEN, measure=point)
    with pytest.warns(ReliabilityWarning, match="No threshold is guaranteed") as heard:
        assert (model.fit(X[:200], y[:200]).predict(NEW[0]) == flagged).all()
    needed = int(re.search(r"about ([\d,]+) such", str(heard[0].message))[1].replace(",", ""))
    assert len(heard) == 1
    assert 200 < needed < 1500
    assert 0 < model.fit(X[: 2 * needed], y[: 2 * needed]).predict(X).mean() < 1


def test_a_bound_out_of_reach_says_so():
    with pytest.warns(ReliabilityWarning, match="More rows would not help"):
        PluginFClassifier(FROZEN, measure=PRECISE).fit(X, y[::-1])


def test_updates_keep_the_guarantee_or_refuse():
    model = PluginFClassifier(FROZEN).fit(X, y).set_params(measure=PRECISE)
    with pytest.raises(ValueError, match="set none aside"):
        model.update_threshold()
    expected = PluginFClassifier(FROZEN, measure=PRECISE).fit(*NEW).predict(X)
    np.testing.assert_array_equal(model.update_threshold(*NEW).predict(X), expected)
    with pytest.raises(ValueError, match="no unlabelled sample can guarantee"):
        model.update_threshold(X)
    model.set_params(measure=TPRAtFPR(0.01, 0.9)).update_threshold()
    assert 0.008 < model.predict(NEW[0])[NEW[1] == 0].mean() < 0.01
    with pytest.raises(ValueError, match="partial_fit changes it"):
        quick(PluginFClassifier, measure=PRECISE).partial_fit(X, y, [0, 1])


@pytest.mark.parametrize("confidence", [0, 1, 90, "high"])
def test_a_confidence_is_a_chance(confidence):
    with pytest.raises(ValueError, match="confidence must be"):
        RecallAtPrecision(0.8, confidence)
