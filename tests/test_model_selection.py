"""Searches contain the default, and comparisons are fair and say what they know."""

import numpy as np
import pandas as pd
import pytest
from helpers import CONSTANT_RATE, blobs, quick
from scipy import stats
from sklearn import config_context
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import (
    KFold,
    ParameterSampler,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch import NeuralNetClassifier
from skorch.callbacks import LRScheduler
from torch import nn

from sknondecomp import (
    AdjustedQuantifier,
    BlendClassifier,
    DAMEClassifier,
    DENIMQuantifier,
    DUPLEClassifier,
    PluginFClassifier,
)
from sknondecomp._predictors.forest import Forest
from sknondecomp.exceptions import ReliabilityWarning
from sknondecomp.inspection import explain
from sknondecomp.model_selection import compare, search_space
from sknondecomp.model_selection._comparison import corrected_interval
from sknondecomp.plotting import HistoryDisplay, ThresholdDisplay, TradeOffDisplay

X, y = blobs(gap=2.0)


@pytest.fixture(scope="module")
def default():
    return DAMEClassifier(random_state=0).fit(X, y)


def test_the_plans_own_values_train_the_default_again(default):
    stage = default.plan_.pretrain
    given = {"lr": stage.lr, "batch_size": "auto", "pretrain_epochs": stage.epochs}
    again = clone(default).set_params(hidden_layer_sizes=default.plan_.hidden_layer_sizes, **given)
    np.testing.assert_array_equal(again.fit(X, y).predict_proba(X), default.predict_proba(X))
    assert again.plan_ == default.plan_


def test_a_scheduler_gets_the_rate_as_it_is_in_both_stages():
    history = quick(DAMEClassifier, lr=0.02, callbacks=[CONSTANT_RATE]).fit(X, y).history_
    assert {row["stage"] for row in history} == {"pretrain", "measure"}
    assert {row["event_lr"] for row in history} == {0.02}


def test_a_fit_that_ends_while_improving_names_the_rate():
    with pytest.warns(ReliabilityWarning, match='still improving.*lr from 0.001; "auto" would be'):
        DAMEClassifier(lr=0.001, cv=2, random_state=0).fit(X, y)


@pytest.mark.parametrize(
    "model",
    [
        DUPLEClassifier(pretrain_epochs=0),
        make_pipeline(StandardScaler(), DENIMQuantifier(module=nn.Linear(4, 1))),
        PluginFClassifier(),
        make_pipeline(AdjustedQuantifier(DAMEClassifier(optimizer__lr=0.1))),
        BlendClassifier([("net", DAMEClassifier()), ("bayes", GaussianNB())]),
    ],
)
def test_each_candidate_reaches_the_network(model):
    space = search_space(model)
    assert any(name.endswith("lr") for name in space)
    for params in ParameterSampler(space, 3, random_state=0):
        found = clone(model).set_params(**clone(params, safe=False)).get_params()
        assert all(found[name] == value for name, value in params.items() if name != "estimator")


def test_the_space_holds_the_default_or_a_nets_own_settings(default):
    assert all(default.get_params()[k] in values for k, values in search_space(default).items())
    space = search_space(
        DAMEClassifier(module=NeuralNetClassifier(nn.Linear, lr=0.5, max_epochs=8))
    )
    assert (np.median(space["lr"]), space["pretrain_epochs"]) == (0.5, [4, 8, 16])
    with pytest.raises(ValueError, match="none of this library's networks"):
        search_space(GaussianNB())


def test_the_figures_are_those_of_scikit_learn_and_the_corrected_t_interval():
    folds, models = KFold(4), [DummyClassifier(strategy="constant", constant=1), GaussianNB()]
    found = compare(X, y, models, cv=folds)
    worse, best = (cross_val_score(each, X, y, cv=folds, scoring="f1") for each in models)
    half = stats.t.ppf(0.975, 3) * np.sqrt((1 / 4 + 1 / 3) * (worse - best).var(ddof=1))
    table = pd.DataFrame(found.table).set_index("name")
    np.testing.assert_allclose(table.score, [best.mean(), worse.mean()])
    assert table.difference_high.DummyClassifier == pytest.approx((worse - best).mean() + half)
    assert table.recall.DummyClassifier == 1
    assert "GaussianNB, is clearly ahead" in str(found)


def test_the_intervals_hold_their_level():
    """Each of two rules cuts one column midway between its class means, so the truth is known."""
    rng, labels, trials = np.random.default_rng(0), np.arange(200) % 2, 1000
    rows = rng.normal(size=(trials, 200, 2)) + labels[:, None]
    scores = []
    for train, test in KFold(5).split(labels):
        cut = rows[:, train].mean(1, keepdims=True)
        scores.append(((rows[:, test] > cut) == labels[test, None]).mean(1))
    first, second = np.transpose(scores)
    truth = stats.norm.cdf(0.5 + rng.normal(0, 160**-0.5, 10**5)).mean()
    for values, true in ((first, truth), (first - second, 0)):
        _, low, high = corrected_interval(values, 1 / 4)
        assert 0.95 <= ((low <= true) & (true <= high)).mean() < 0.995


def test_a_failure_is_reported_and_names_stay_text():
    models = [("<b>$x$", GaussianNB()), ("broken", LogisticRegression(C=-1)), GaussianNB()]
    found = compare(X, y, models, random_state=0)
    assert found.table["name"].tolist() == ["<b>$x$", "GaussianNB", "broken"]
    assert "cannot be told from GaussianNB" in str(found)
    assert "broken failed. InvalidParameterError" in str(found)
    assert "&lt;b&gt;" in found._repr_html_()
    assert "<b>" not in found._repr_html_()
    assert found.plot().ax_.get_yticklabels()[2].get_text() == "broken (failed)"


@pytest.mark.parametrize("routes", [False, True])
def test_groups_stay_in_one_fold_and_reach_a_models_own_folds(routes):
    class Checked(GaussianNB):
        def fit(self, X, y, groups):
            self.seen = {*groups}
            assert self.seen == {*X[:, 0]}
            return super().fit(X, y)

        def predict(self, X):
            assert not self.seen & {*X[:, 0]}
            return super().predict(X)

    with config_context(enable_metadata_routing=routes):
        model = make_pipeline(Checked().set_fit_request(groups=True) if routes else Checked())
        groups = np.arange(300) // 10
        assert compare(np.c_[groups, X], y, [model], groups=groups).table["error"][0] == ""


@pytest.mark.parametrize("measure, n_classes", [("f1", 2), ("q_mean", 3), ("kld", 2)])
def test_the_default_models_take_a_raw_table_and_beat_a_constant(measure, n_classes):
    rows, codes = blobs(400, (0.7, 0.3) if n_classes == 2 else (0.5, 0.3, 0.2))
    table = pd.DataFrame(
        {"a": rows[:, 0], "b": rows[:, 1], "c": np.where(rows[:, 2] > 0, "x", None)}
    )
    labels, splits = np.array(["ok", "fraud", "other"])[codes], [*TimeSeriesSplit(2).split(rows)]
    found = compare(table, labels, measure=measure, cv=splits[1:], random_state=0).table
    assert (found["name"][-1], {*found["error"]}) == ("constant guess", {""})
    assert ("recall" in found) == (measure == "f1")
    if measure == "f1":
        test = codes[splits[1][1]]
        assert found["score"][-1] == pytest.approx(f1_score(test, np.ones_like(test)))


@pytest.mark.parametrize("classes", [[0, 1], [0, 2, 3]])
def test_a_forest_as_arrays_is_scikit_learns(classes):
    codes, floor = np.resize(classes, 300), np.full(max(classes) + 1, 0.01)
    for least in (2, 300):  # The second gives trees that are one leaf.
        forest = ExtraTreesClassifier(5, min_samples_leaf=least, random_state=0).fit(X, codes)
        logs = np.log(forest.predict_proba(2 * X) + 0.01)
        found = Forest.of(forest, floor)(2 * X)
        expected = np.diff(logs) if len(classes) == 2 else logs
        np.testing.assert_allclose(
            found[:, classes[1:] if classes[2:] else 0].ravel(),
            expected[:, -len(classes) + 1 :].ravel(),
            atol=1e-5,
        )


def test_a_thorough_blend_is_monotone_and_explains_as_the_default_does(capsys):
    blend = BlendClassifier("thorough", monotonic_cst=[1, 0, 0, 0], verbose=1, n_jobs=2)
    model = PluginFClassifier(blend, cv=2, random_state=0).fit(X, y)
    assert "5/5" in capsys.readouterr().err
    assert (model.estimator_.weights_ > 0).all()
    rising = np.c_[np.linspace(-4, 6, 60), np.tile(X[0, 1:], (60, 1))]
    assert (np.diff(model.predict_proba(rising)[:, 1]) >= -1e-9).all()
    assert np.abs(explain(model, X[:20]).values).mean(0).argmax() == 0


def test_the_html_view_shows_the_decisions(default):
    html = default._repr_html_()
    for figure in (default.expected_score().low, default.expected_score(measure="recall").value):
        assert f"{figure:.3f}" in html
    assert f"{default.threshold_:.3g}" in html
    assert "Expected score" not in quick(DAMEClassifier, cv=False).fit(X, y)._repr_html_()


@pytest.mark.parametrize("kind", [ThresholdDisplay, TradeOffDisplay, HistoryDisplay])
def test_overlaid_curves_are_named_in_the_legend(default, kind):
    rows = (X, y) if kind is ThresholdDisplay else ()
    ax = kind.from_estimator(default, *rows, name="first").ax_
    kind.from_estimator(default, *rows, name="_second", ax=ax)
    names = {text.get_text().split(":")[0].strip() for text in ax.get_legend().get_texts()}
    assert {"first", "_second"} <= names


def test_a_models_positive_class_is_scored_and_no_interval_passes_the_measures_ends():
    rows, labels = blobs(120, gap=4.0)
    model = PluginFClassifier(LogisticRegression(), pos_label=0, random_state=0)
    table = compare(rows, 1 - labels, [model], cv=KFold(2)).table
    assert table["score"] == pytest.approx(
        cross_val_score(model, rows, 1 - labels, cv=KFold(2)).mean()
    )
    assert 0 <= table["low"] < table["score"] < table["high"] == 1


def test_trees_on_threads_print_nothing(capfd):
    BlendClassifier(cv=2, n_jobs=2, random_state=0).fit(X, y)
    assert capfd.readouterr().out == ""


def test_the_space_leaves_out_a_rate_that_does_nothing():
    module = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
    first, both = [("0.*", {"lr": 0.3})], [("0.*", {"lr": 0.3}), ("1.*", {"lr": 0.6})]
    assert "lr" in search_space(DAMEClassifier(module=module, optimizer__param_groups=first))
    model = DAMEClassifier(module=module, optimizer__param_groups=both)
    space = search_space(model)
    assert "lr" not in space
    assert both in space["optimizer__param_groups"]
    lowest = model.set_params(optimizer__param_groups=space["optimizer__param_groups"][0])
    assert [own["lr"] for _, own in lowest.optimizer_params["param_groups"]] == pytest.approx(
        [0.1, 0.2]
    )
    cyclic = [LRScheduler("OneCycleLR", max_lr=0.1, total_steps=9)]
    assert "lr" not in search_space(DAMEClassifier(callbacks=cyclic))
