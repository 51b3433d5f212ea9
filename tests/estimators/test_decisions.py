"""Expected scores, retuning, following shifted shares, budgets and costs."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import FOUR, best_f1, blobs, each, quick, tagged
from scipy.stats import beta
from sklearn import config_context
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, precision_score, recall_score
from sklearn.model_selection import GridSearchCV, KFold, RepeatedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sknondecomp import AdjustedQuantifier, DAMEClassifier, DENIMQuantifier, PluginFClassifier
from sknondecomp.exceptions import ReliabilityWarning, ShiftWarning
from sknondecomp.extreme import PLTClassifier
from sknondecomp.measures import RecallAtBudget, RecallAtPrecision
from sknondecomp.metrics import make_cost_scorer, make_measure_scorer, mean_cost

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X, y = blobs(3000, (0.9, 0.1), gap=2)
NEW = blobs(20_000, (0.9, 0.1), gap=2, seed=1)
COMMONER = blobs(4000, (0.5, 0.5), gap=2, seed=2)
FROZEN = FrozenEstimator(LogisticRegression().fit(*blobs(3000, (0.9, 0.1), gap=2, seed=3)))
NAMES = np.array(["ok", "fraud"])


def linear(**options):
    return PluginFClassifier(LogisticRegression(), random_state=0, **options)


@each(FOUR)
def test_the_expected_score_is_that_of_new_rows_and_of_a_shifted_sample(kind):
    model = quick(kind, batch_size=128).fit(X, NAMES[y])
    scores = {"f1": f1_score, "precision": precision_score, "recall": recall_score}
    scores["flagged_share"] = lambda _, predicted: predicted.mean()
    for sample, (rows, labels) in ((None, NEW), (COMMONER[0], COMMONER)):
        for name, score in scores.items():
            _, low, high = model.expected_score(sample, measure=name, confidence=0.99)
            assert low - 0.005 <= score(labels, model.predict(rows) == "fraud") <= high + 0.005, (
                name
            )
            assert high - low < 0.2


def test_the_interval_of_a_recall_is_jeffreys():
    model = PluginFClassifier(FROZEN, measure=RecallAtPrecision(0.5), tuner="fta", grid=[0.3])
    hits = (model.fit(X, y).predict(X) @ y, (1 - model.predict(X)) @ y)
    expected = beta.ppf([0.5, 0.1, 0.9], *np.add(hits, 0.5))
    found = model.expected_score(measure="recall", confidence=0.8)
    np.testing.assert_allclose([found.value, found.low, found.high], expected, atol=0.003)


def test_tuning_on_the_same_rows_is_allowed_for():
    gaps = []
    for seed in range(25):
        rows, labels = blobs(150, (0.9, 0.1), gap=2, seed=seed)
        model = PluginFClassifier(FROZEN, tuner="sto").fit(rows, labels)
        gaps.append(
            np.subtract(
                [model.score(rows, labels), model.expected_score().value], model.score(*NEW)
            )
        )
    in_sample, expected = np.mean(gaps, 0)
    assert in_sample > 0.04 > 0.025 > abs(expected)


def test_groups_repeated_folds_and_weights_add_no_certainty():
    def width(model, *data, **options):
        return np.ptp(model.fit(*data, **options).expected_score())

    plain, copies = width(linear(), X[:600], y[:600]), np.arange(600).repeat(5)
    assert width(linear(), X[copies], y[copies], groups=copies) == pytest.approx(plain, rel=0.15)
    repeated = linear(cv=RepeatedKFold(n_repeats=4, random_state=0))
    assert width(repeated, X[:600], y[:600]) == pytest.approx(plain, rel=0.15)
    uneven = np.where(np.arange(3000) < 600, 1, 1e-4)
    assert width(linear(), X, y, uneven) == pytest.approx(plain, rel=0.2)


@each(FOUR)
def test_an_operating_point_changes_on_a_loaded_model_with_no_refit(kind):
    model = pickle.loads(pickle.dumps(quick(kind, batch_size=128).fit(X, y)))
    before = model.predict_proba(X)
    model.set_params(measure=RecallAtPrecision(0.75)).update_threshold()
    assert 0.7 < precision_score(NEW[1], model.predict(NEW[0])) < 0.87
    np.testing.assert_array_equal(model.predict_proba(X), before)


def test_retuning_gives_what_a_fit_for_that_measure_does():
    retuned = linear().fit(X, y).set_params(measure="f2").update_threshold()
    assert retuned.threshold_ == pytest.approx(
        linear(measure="f2").fit(X, y).threshold_, rel=0.01
    )  # Stored scores are rounded.


@each([DAMEClassifier, PluginFClassifier, AdjustedQuantifier])
def test_following_a_shift_gains_and_does_not_compound(kind):
    model = quick(kind) if kind is AdjustedQuantifier else quick(kind, batch_size=128)
    fitted = model.fit(X, y).threshold_
    assert f1_score(COMMONER[1], model.predict(COMMONER[0])) < 0.78
    once = model.update_threshold(COMMONER[0]).threshold_
    assert f1_score(COMMONER[1], model.predict(COMMONER[0])) > best_f1(0.5, 2) - 0.02
    assert model.update_threshold(COMMONER[0]).threshold_ == once
    assert model.update_threshold().threshold_ == once
    assert model.update_threshold(NEW[0]).threshold_ == pytest.approx(fitted, rel=0.1)


def test_a_few_rows_are_no_evidence_of_a_shift():
    model = linear().fit(X, y)
    moved = [
        copy.copy(model).update_threshold(rows).threshold_ for rows in np.split(NEW[0][:400], 20)
    ]
    assert np.mean(np.equal(moved, model.update_threshold().threshold_)) >= 0.75


def test_more_classes_are_followed_and_forecast():
    model = linear().fit(*blobs(3000, (0.8, 0.15, 0.05), gap=2))
    rows, labels = blobs(4000, (0.1, 0.3, 0.6), gap=2, seed=1)
    before = model.score(rows, labels)
    assert (after := model.update_threshold(rows).score(rows, labels)) > before + 0.08
    _, low, high = model.expected_score(rows, confidence=0.99)
    assert after - 0.1 < low < after < high < after + 0.1


def test_a_counting_quantifier_keeps_its_adjustment_in_step():
    model = quick(DENIMQuantifier, adjust="acc", batch_size=128).fit(X, y)
    assert model.update_threshold(COMMONER[0]).quantify(NEW[0])[1] == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("change", [lambda rows: rows / 3, lambda rows: rows + 1])
def test_a_sample_whose_classes_have_changed_is_announced(change):
    model = linear().fit(X, y)
    for method in (model.update_threshold, model.expected_score):
        with pytest.warns(ShiftWarning, match="more than the prevalence has changed"):
            method(change(NEW[0]))


def test_a_budget_is_kept_scored_and_spent_on_a_sample():
    budget = RecallAtBudget(0.05)
    assert budget.value([[85, 5], [6, 4]]) == pytest.approx(-0.04)
    model = linear(measure=budget).fit(X, y)
    assert 0.04 < model.predict(NEW[0]).mean() < 0.055
    assert model.update_threshold(COMMONER[0]).predict(COMMONER[0]).sum() == 200
    top = np.argsort(-model.decision_function(X))[:150]
    scorer = make_measure_scorer(budget, at_best_threshold=True)
    assert scorer(model, X, y) == pytest.approx(y[top].sum() / y.sum())


@each(FOUR)
@pytest.mark.parametrize("shares", [(0.8, 0.2), (0.5, 0.3, 0.2)])
def test_costs_give_the_least_expected_cost(kind, shares):
    rows, codes = blobs(200, shares, gap=2)
    model = quick(kind).fit(rows, np.array(["c", "b", "a"])[codes])
    costs = np.random.default_rng(0).random((200, len(shares), len(shares)))
    for given in (costs, costs[0]):
        each_row = zip(model.predict_proba(rows), np.broadcast_to(given, costs.shape), strict=True)
        expected = [model.classes_[np.argmin(proba @ matrix)] for proba, matrix in each_row]
        assert model.predict(rows, costs=given).tolist() == expected
    frame = pd.DataFrame(costs[0], model.classes_, model.classes_).iloc[::-1]
    assert model.predict(rows, costs=frame).tolist() == expected


def test_costs_follow_the_shares_that_the_rule_does():
    model, errors = linear().fit(X, y), 1 - np.eye(2)
    assert np.mean(model.predict(COMMONER[0], costs=errors) == COMMONER[1]) < 0.76
    model.update_threshold(COMMONER[0])
    assert np.mean(model.predict(COMMONER[0], costs=errors) == COMMONER[1]) > 0.83  # 0.84 at best


def test_costs_are_routed_through_pipelines_and_to_the_scorer():
    costs = np.zeros((len(y), 2, 2))
    costs[:, 0, 1], costs[:, 1, 0] = 1, np.exp(2 + X[:, 3])
    pipeline, expected = make_pipeline(StandardScaler(), linear()), []
    for train, test in KFold(2).split(X):
        predicted = pipeline.fit(X[train], y[train]).predict(X[test], costs=costs[test])
        expected.append(
            -np.mean([c[t, p] for c, t, p in zip(costs[test], y[test], predicted, strict=True)])
        )
    scorer = pickle.loads(pickle.dumps(make_cost_scorer()))
    with config_context(enable_metadata_routing=True):
        np.testing.assert_array_equal(pipeline.predict(X[test], costs=costs[test]), predicted)
        found = cross_val_score(
            pipeline, X, y, cv=KFold(2), scoring=scorer, params={"costs": costs}
        )
        search = GridSearchCV(pipeline, {}, scoring=scorer, cv=KFold(2)).fit(X, y, costs=costs)
    np.testing.assert_allclose(found, expected)
    assert search.best_score_ == pytest.approx(np.mean(expected))
    with pytest.raises(ValueError, match="given no costs"):
        scorer(pipeline, X, y)


def test_one_matrix_needs_no_routing_and_scores_any_classifier():
    matrix, weight = [[0, 1], [9, 0]], 1 + X[:, 1] ** 2
    paid = (FROZEN.predict(X) != y) * (1 + 8 * y)
    assert make_cost_scorer(matrix)(FROZEN, X, y, weight) == pytest.approx(
        -np.average(paid, weights=weight)
    )
    assert mean_cost(["a"], ["b"], costs=matrix, labels=["b", "a"]) == 9


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda m: m.predict(X, costs=[1, 5]), r"shape \(2, 2\), or \(3000, 2, 2\)"),
        (lambda m: m.predict(X, costs=np.ones((5, 2, 2))), r"got shape \(5, 2, 2\)"),
        (lambda m: m.predict(X, costs={"ok": 1}), "costs must be numbers"),
        (lambda m: m.predict(X, costs=[[0, np.inf], [1, 0]]), "must be finite"),
        (lambda m: m.predict(X, costs=pd.DataFrame(np.eye(2))), "must have the classes"),
        (lambda m: m.expected_score(measure="auc"), "Unknown measure"),
        (lambda m: m.expected_score(confidence=90), "confidence must be"),
        (lambda m: m.update_threshold(X[:0]), "sample is empty"),
        (lambda m: m.update_threshold(X[:, :2]), "has 2 features"),
        (lambda m: m.update_threshold(y=y), "Pass X and y"),
        (lambda m: m.update_threshold(X, half_life=10), "Pass X and y"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, message):
    stored = pickle.dumps(model := linear().fit(X, NAMES[y]))
    with pytest.raises(ValueError, match=message):
        call(model)
    assert pickle.dumps(model) == stored


@pytest.mark.parametrize("model", [linear(cv=False), quick(DAMEClassifier, cv=False)])
def test_a_model_with_no_held_out_rows_says_so_until_it_gets_some(model):
    model.fit(X[:300], y[:300])
    for call in (model.expected_score, model.update_threshold, lambda: model.update_threshold(X)):
        with pytest.raises(ValueError, match="no held-out rows"):
            call()
    assert model.update_threshold(*NEW).expected_score().value == pytest.approx(
        model.score(*NEW), abs=0.02
    )


def test_a_label_matrix_is_refused():
    rows, labels = tagged(100, 4)
    model = PluginFClassifier(PLTClassifier(), cv=2).fit(rows, labels)
    for call in (
        model.expected_score,
        model.update_threshold,
        lambda: model.predict(rows, costs=1),
    ):
        with pytest.raises(ValueError, match="needs one class per row"):
            call()


def test_labelled_rows_move_a_quantifiers_adjustment_too():
    model, (rows, labels) = quick(AdjustedQuantifier).fit(X, y), COMMONER
    model.update_threshold(rows[:3000] + 1, labels[:3000], half_life=300)
    assert model.quantify(rows[3000:] + 1)[1] == pytest.approx(labels[3000:].mean(), abs=0.05)


def test_rows_with_no_weight_are_as_good_as_absent():
    rows, labels = blobs(600, seed=4)
    weighted = linear().fit(X, y).update_threshold(rows, labels, sample_weight=1 - labels)
    dropped = linear().fit(X, y).update_threshold(rows[labels == 0], labels[labels == 0])
    assert weighted.expected_score() == pytest.approx(dropped.expected_score(), abs=0.005)


def test_a_budget_forgets_earlier_samples_and_names_ties():
    model = linear(measure=RecallAtBudget(0.05)).fit(X, y).update_threshold(COMMONER[0])
    assert model.update_threshold().predict(COMMONER[0]).mean() == pytest.approx(0.05, abs=0.025)
    assert model.update_threshold(NEW[0]).update_threshold().predict(NEW[0]).mean() > 0.04
    coarse = PluginFClassifier(KNeighborsClassifier(3), measure=RecallAtBudget(0.1), random_state=0)
    with pytest.warns(ReliabilityWarning, match="share the highest score"):
        coarse.fit(X, y).update_threshold(COMMONER[0])
