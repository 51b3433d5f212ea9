"""Training for the worst subgroup, and under bounds on the gaps between subgroups."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from fairlearn import metrics as fair
from helpers import Net, blobs, each, quick, tagged
from scipy.special import expit
from scipy.stats import binomtest
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, precision_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sknondecomp import DAMEClassifier, DENIMQuantifier, DUPLEClassifier, PluginFClassifier
from sknondecomp._data.subgroups import Subgroups
from sknondecomp.exceptions import ReliabilityWarning
from sknondecomp.measures import RateGap, WorstSubgroup
from sknondecomp.metrics import f1_scorer, make_subgroup_scorer, subgroup_rates
from sknondecomp.metrics._subgroups import rates_table
from sknondecomp.nn import DAMECriterion, DUPLECriterion
from sknondecomp.plotting import SubgroupRatesDisplay


def applicants(n, seed=0, n_subgroups=2):
    """Return rows whose second column hints at a subgroup with more positives."""
    rng = np.random.default_rng(seed)
    s = rng.integers(n_subgroups, size=n)
    X = rng.normal(size=(n, 3)) + np.outer(s, [0.5, -3, 0])
    return X, (rng.random(n) < expit(1.5 * X[:, 0] + X[:, 2] + s - 2)) * 1, s


X, y, s = applicants(8000)
NEW = applicants(40_000, seed=1)
FPR = [RateGap("fpr", 0.03)]


def rates_of(model, new=NEW):
    return subgroup_rates(new[1], model.predict(new[0]), sensitive_features=new[2])


def worst(rates):
    return min(*rates["tpr"], *(1 - rates["fpr"]))


@pytest.fixture(scope="module")
def free():
    return DAMEClassifier(random_state=0).fit(X, y, sensitive_features=s)


@pytest.fixture(scope="module")
def bounded():
    return DAMEClassifier(constraints=FPR, random_state=0).fit(X, y, sensitive_features=s)


def test_a_bound_holds_on_new_rows_at_the_price_of_two_thresholds(free, bounded):
    assert np.ptp(rates_of(free)["fpr"]) > 0.15
    assert np.ptp(rates_of(bounded)["fpr"]) < 0.045
    assert np.ptp(bounded.subgroup_rates_["fpr"]) <= 0.03
    # The best that a rule could do if it knew the subgroup and the true probabilities.
    rows, labels, group = NEW
    score = 1.5 * rows[:, 0] + rows[:, 2]
    cuts = [
        np.quantile(score[(group == g) & (labels == 0)], np.linspace(0.6, 0.95)) for g in (0, 1)
    ]
    best = max(f1_score(labels, score > pair[group]) for pair in np.transpose(cuts))
    assert bounded.score(rows, labels) > best - 0.015
    assert "multipliers" in bounded.history_[-1]
    assert bounded.predict_proba(rows)[:, 1].mean() == pytest.approx(labels.mean(), abs=0.015)


@pytest.mark.parametrize(
    ("kind", "names", "options"),
    [
        (DAMEClassifier, ["tpr", "fpr"], {}),
        (DUPLEClassifier, ["selection"], {}),
        (DAMEClassifier, ["fpr"], {"module": Net, "cv": 2}),
    ],
    ids=["equalised odds", "parity", "own module"],
)
def test_other_bounds(kind, names, options):
    model = kind(constraints=[RateGap(name, 0.05) for name in names], random_state=0, **options)
    rates = rates_of(model.fit(X, y, sensitive_features=s))
    assert all(np.ptp(rates[name]) < 0.075 for name in names)
    assert f1_score(NEW[1], model.predict(NEW[0])) > 0.62


def test_three_subgroups_from_two_columns_with_words_weights_and_groups():
    (X, y, s), new = applicants(9000, n_subgroups=3), applicants(40_000, 1, 3)
    columns = pd.DataFrame({"a": s > 0, "b": np.where(s > 1, "x", "y")})
    model = DAMEClassifier(constraints=[RateGap("fpr", 0.05)], pos_label="bad", random_state=0)
    weight = np.random.default_rng(0).uniform(0.5, 1.5, len(y))
    model.fit(
        X, np.where(y, "bad", "good"), weight, np.arange(len(y)) // 3, sensitive_features=columns
    )
    assert model.subgroup_rates_["subgroup"] == [(False, "y"), (True, "x"), (True, "y")]
    rates = subgroup_rates(new[1], model.predict(new[0]) == "bad", sensitive_features=new[2])
    assert np.ptp(rates["fpr"]) < 0.075
    assert rates["tpr"].min() > 0.5


@pytest.mark.parametrize("measure", ["min_tpr_tnr", "q_mean"])
def test_the_worst_subgroup_gains(measure):
    plain = DUPLEClassifier(measure=measure, random_state=0).fit(X, y)
    model = DUPLEClassifier(measure=WorstSubgroup(measure), random_state=0)
    score = model.fit(X, y, sensitive_features=s).score(*NEW[:2], sensitive_features=NEW[2])
    scorer = make_subgroup_scorer(WorstSubgroup(measure))
    assert score > scorer(plain, *NEW[:2], sensitive_features=NEW[2]) + 0.015
    assert measure == "q_mean" or score == pytest.approx(worst(rates_of(model)))


def test_the_worst_subgroup_with_three_classes():
    labels, new = (each[1] * (1 + (each[0][:, 2] > 0.5)) for each in ((X, y), NEW))
    scores = [
        make_subgroup_scorer(WorstSubgroup())(
            DUPLEClassifier(measure=measure, cv=2, random_state=0).fit(
                X, labels, sensitive_features=s
            ),
            NEW[0],
            new,
            sensitive_features=NEW[2],
        )
        for measure in ("min_recall", WorstSubgroup())
    ]
    assert scores[1] > scores[0] + 0.05


@pytest.mark.parametrize("is_bounded", [True, False])
def test_the_criteria_in_a_plain_loop(is_bounded):
    torch.manual_seed(0)
    totals = pd.crosstab(s, y).to_numpy()
    criterion = (
        DAMECriterion(constraints=FPR, subgroup_totals=totals)
        if is_bounded
        else DUPLECriterion(WorstSubgroup(), subgroup_totals=totals)
    )
    net, rows, labels, groups = torch.nn.Linear(3, 1).double(), *map(torch.tensor, (X, y, s))
    optimizer = torch.optim.Adam(net.parameters(), 0.02)
    for batch in torch.randint(len(y), (500, 512)):
        optimizer.zero_grad()
        criterion(net(rows[batch]), labels[batch], sensitive_features=groups[batch]).backward()
        optimizer.step()
    predicted = (net(torch.tensor(NEW[0]))[:, 0] > 0).numpy()
    rates = subgroup_rates(NEW[1], predicted * 1, sensitive_features=NEW[2])
    assert np.ptp(rates["fpr"]) < 0.06
    assert worst(rates) > 0.72


def test_rates_agree_with_fairlearn_and_scipy(free):
    rows, labels, group = applicants(900, 2, 3)
    predicted, weight = free.predict(rows), np.random.default_rng(0).random(900)
    metrics = {
        "tpr": fair.true_positive_rate,
        "fpr": fair.false_positive_rate,
        "selection": fair.selection_rate,
        "precision": precision_score,
    }
    data = {"y_true": labels, "y_pred": predicted, "sensitive_features": group}
    weights = {name: {"sample_weight": weight} for name in metrics}
    theirs = fair.MetricFrame(metrics=metrics, sample_params=weights, **data)
    ours = pd.DataFrame(subgroup_rates(**data, sample_weight=weight))
    np.testing.assert_allclose(ours[[*metrics]], theirs.by_group)
    gap = make_subgroup_scorer(RateGap("fpr", 0))(free, rows, labels, weight, group)
    assert -gap == pytest.approx(theirs.difference()["fpr"])
    wilson = binomtest(predicted[group == 1].sum(), (group == 1).sum()).proportion_ci(
        method="wilson"
    )
    display = SubgroupRatesDisplay.from_estimator(free, rows, labels, sensitive_features=group)
    assert [display.rates[f"selection_{end}"][1] for end in ("low", "high")] == pytest.approx(
        wilson
    )
    assert len(display.ax_.lines) == 3


def test_routing_through_a_pipeline_and_a_search():
    pipeline = make_pipeline(StandardScaler(), DAMEClassifier(cv=2, random_state=0))
    scorer = pickle.loads(
        pickle.dumps(make_subgroup_scorer("f1", constraints=[RateGap("fpr", 0.1)]))
    )
    grid = {"dameclassifier__constraints": [None, [RateGap("fpr", 0.05)]]}
    with config_context(enable_metadata_routing=True):
        scoring = {"bounded": scorer, "f1": f1_scorer}
        search = GridSearchCV(pipeline, grid, scoring=scoring, refit="bounded", cv=2)
        search.fit(X, y, sensitive_features=s)
    assert search.best_index_ == 1
    assert search.cv_results_["mean_test_bounded"][0] < 0 < search.best_score_


def test_a_stored_model_decides_alike(bounded):
    loaded = pickle.loads(pickle.dumps(bounded))
    np.testing.assert_array_equal(loaded.predict(NEW[0]), bounded.predict(NEW[0]))
    assert loaded.expected_score().value == pytest.approx(bounded.score(*NEW[:2]), abs=0.025)
    with pytest.raises(ValueError, match="update_threshold ignores the subgroups"):
        loaded.update_threshold(*NEW[:2])
    with pytest.raises(ValueError, match="partial_fit ignores the subgroups"):
        loaded.partial_fit(X, y)


@pytest.mark.parametrize("options", [{"constraints": FPR}, {"measure": WorstSubgroup()}], ids=str)
def test_a_tiny_subgroup_is_named_and_spoils_nothing(options):
    model = DUPLEClassifier(cv=2, random_state=0, **options)
    with pytest.warns(
        ReliabilityWarning, match=r"subgroups? \[?2.* too few rows to (tell|estimate)"
    ):
        model.fit(X, y, sensitive_features=np.where(np.arange(len(y)) < 14, 2, s))
    assert worst(rates_of(model)) > 0.72


def test_a_bound_that_cannot_be_met_is_named():
    model = DUPLEClassifier(constraints=[RateGap("selection", 0.05)], cv=2, random_state=0)
    with pytest.warns(
        ReliabilityWarning, match="cannot be met"
    ):  # The only column is the subgroup.
        model.fit(s[:, None], y, sensitive_features=s)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (None, "need each row's subgroup"),
        (s[:5], "one row for each of the 8000"),
        (np.where(s, np.nan, 1), "missing values"),
        (["", *"ab" * 3999, "a"], "missing values"),
        (np.where(y, s, 0), "subgroup 1 has no rows of the class 0"),
        (0 * s, "only one value"),
    ],
)
def test_bad_subgroups(given, message):
    with pytest.raises(ValueError, match=message):
        quick(DAMEClassifier, constraints=FPR).fit(X, y, sensitive_features=given)


@each([DENIMQuantifier, PluginFClassifier])
def test_estimators_that_cannot(kind):
    with pytest.raises(ValueError, match="cannot train for subgroups"):
        quick(kind).fit(X, y, sensitive_features=s)


def test_other_refusals(bounded):
    with pytest.raises(ValueError, match="Use DUPLEClassifier"):
        DAMEClassifier(measure=WorstSubgroup()).fit(X, y, sensitive_features=s)
    with pytest.raises(ValueError, match="Train for it with DUPLEClassifier"):
        PluginFClassifier(LogisticRegression(), measure=WorstSubgroup()).fit(X, y)
    with pytest.raises(ValueError, match="Use the DAMEClassifier by itself"):
        PluginFClassifier(bounded).fit(X, y)
    with pytest.raises(ValueError, match="RateGap is for two classes"):
        DAMEClassifier(constraints=FPR).fit(X, y + s, sensitive_features=s)
    with pytest.raises(ValueError, match="multi-label"):
        DAMEClassifier(constraints=FPR).fit(*tagged(), sensitive_features=s[:400])
    with pytest.raises(ValueError, match="takes a concave measure"):
        WorstSubgroup("f1")
    with pytest.raises(ValueError, match="constraints must be a list"):
        DAMEClassifier(constraints="fpr").fit(X, y)


@pytest.mark.parametrize("shared, rows_each", [(1.0, 15), (0.5, 15), (0.0, 100)])
def test_intervals_keep_their_level_with_groups_and_are_no_wider_than_needed(shared, rows_each):
    rng, covered, widths = np.random.default_rng(0), [], []
    who = np.arange(60).repeat(rows_each)
    for _ in range(300):
        scores = shared**0.5 * rng.normal(size=60)[who] + (1 - shared) ** 0.5 * rng.normal(
            size=len(who)
        )
        decided = np.ones(len(who), int), (scores > 0) * 1, np.ones(len(who))
        table = rates_table(Subgroups(who % 2, [0, 1]), *decided, np.arange(2), 0.95, who)
        covered += [*((table["tpr_low"] <= 0.5) & (table["tpr_high"] >= 0.5))]
        widths += [*(table["tpr_high"] - table["tpr_low"])]
    assert 0.93 < np.mean(covered) < 0.985
    assert np.mean(widths) < (0.4 if shared else 0.045)


def test_a_bound_counts_people_and_not_their_rows():
    rows, labels = blobs(300, gap=1.5)
    who = np.arange(300).repeat(15)
    copies = rows[who] + np.random.default_rng(0).normal(0, 0.05, (4500, 4))
    model = quick(DAMEClassifier, constraints=[RateGap("tpr", 0.1)])
    with pytest.warns(ReliabilityWarning, match="too few rows to tell.*one group count as one"):
        model.fit(copies, labels[who], groups=who, sensitive_features=who % 2)
    assert (model.subgroup_rates_["tpr_high"] - model.subgroup_rates_["tpr_low"]).min() > 0.2


@pytest.mark.parametrize("as_bound", [False, True])
def test_a_gap_that_cannot_be_measured_scores_nan(as_bound):
    rows, labels = blobs()
    gap = RateGap("tpr", 0.05)
    scorer = (
        make_subgroup_scorer("f1", constraints=[gap]) if as_bound else make_subgroup_scorer(gap)
    )
    names = np.where((labels == 0) & (rows[:, 1] > 0), "no positives", "rest")
    with pytest.warns(ReliabilityWarning, match="subgroups .'no positives'. have no rows"):
        assert np.isnan(scorer(quick(DAMEClassifier).fit(rows, labels), rows, labels, None, names))


@pytest.mark.parametrize(
    "move",
    [
        lambda model: model.set_params(measure="f2").update_threshold(),
        lambda model: model.partial_fit(*blobs(seed=1)),
        lambda model: setattr(model, "threshold_", 0.9),
    ],
)
def test_no_rates_are_left_of_an_earlier_threshold(move):
    rows, labels = blobs()
    model = quick(DAMEClassifier).fit(rows, labels, sensitive_features=rows[:, 1] > 0)
    assert model.subgroup_rates_["subgroup"] == [False, True]
    move(model)
    assert not hasattr(model, "subgroup_rates_")


def test_groups_count_whatever_their_codes():
    subgroups, labels, groups = (
        Subgroups(np.zeros(8, int), ["a"]),
        np.zeros(8, int),
        np.arange(8) // 4,
    )
    sizes = [subgroups.sizes(labels, np.ones(8), 1, groups + n, groups * 1.0) for n in (0, 6)]
    assert sizes[0] == sizes[1] == 2
