"""Training on the past, and predicting and forecasting the future."""

import copy
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import blobs, quick, tagged
from scipy.special import expit
from scipy.stats import t
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, log_loss, roc_auc_score
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from skorch.callbacks import Checkpoint, LoadInitState

from sknondecomp import (
    AdjustedQuantifier,
    BlendClassifier,
    DAMEClassifier,
    DENIMQuantifier,
    DUPLEClassifier,
    PluginFClassifier,
)
from sknondecomp.exceptions import DataWarning, ParameterWarning, ReliabilityWarning, ShiftWarning
from sknondecomp.extreme import PLTClassifier
from sknondecomp.measures import RecallAtBudget, RecallAtPrecision, WorstSubgroup
from sknondecomp.plotting import TradeOffDisplay
from sknondecomp.tables import TableTransformer

FORWARD = TimeSeriesSplit(3)


def linear(**options):
    return PluginFClassifier(
        make_pipeline(TableTransformer(), LogisticRegression()), random_state=0, **options
    )


MODELS = {
    "network": lambda **options: DAMEClassifier(random_state=0, **options),
    "blend": lambda **options: PluginFClassifier(BlendClassifier(**options), random_state=0),
    "wrapped": linear,
}


def weeks(seed=0, swing=1.5, n_weeks=60, size=60):
    """Return rows in time order, whose every week has a rate of its own."""
    rng, week = np.random.default_rng(seed), np.arange(n_weeks).repeat(size)
    X = pd.DataFrame(
        {"x": rng.normal(size=len(week)), "day": np.datetime64("2024-01-01") + 7 * week}
    )
    risk = 1.5 * X.x + swing * rng.normal(size=n_weeks)[week] - 3
    return X, (rng.logistic(size=len(week)) < risk).to_numpy() * 1


def with_new_channel():
    rng, n = np.random.default_rng(0), 3000
    X, _ = weeks(n_weeks=50)
    X["channel"] = np.where((np.arange(n) > 1600) & (rng.random(n) < 0.3), "app", "web")
    return X, (rng.logistic(size=n) < 6 * (X.channel == "app") + X.x - 4).to_numpy() * 1


@pytest.mark.parametrize("name", MODELS)
def test_the_deployed_model_has_learnt_from_the_newest_rows(name):
    X, y = with_new_channel()
    model = MODELS[name](cv=TimeSeriesSplit(2)).fit(X[:2000], y[:2000])
    assert model.score(X[2000:], y[2000:]) > 0.7
    assert model.backtest_scores_.min() < 0.5  # No backtest had seen the channel.


def test_so_has_one_whose_validation_rows_are_the_newest():
    X, y = with_new_channel()
    model = linear(time="day").fit(X[:1560], y[:1560], X_val=X[1560:2000], y_val=y[1560:2000])
    assert model.score(X[2000:], y[2000:]) > 0.7
    with pytest.raises(ValueError, match="must follow X in time"):
        model.fit(X[:2000:2], y[:2000:2], X_val=X[1:2000:2], y_val=y[1:2000:2])
    model.set_params(time=None).fit(X[:1560], y[:1560], X_val=X[1560:2000], y_val=y[1560:2000])
    assert not hasattr(model, "backtest_scores_")


def test_backtests_and_their_interval_by_hand():
    X, y = blobs(4000, gap=2)
    model = PluginFClassifier(LogisticRegression(), cv=FORWARD, random_state=0).fit(X, y)
    expected = []
    for train, test in FORWARD.split(X):
        earlier = PluginFClassifier(LogisticRegression(), random_state=0).fit(X[train], y[train])
        expected.append(f1_score(y[test], earlier.predict_proba(X[test])[:, 1] >= model.threshold_))
    np.testing.assert_allclose(scores := model.backtest_scores_, expected, atol=0.01)
    mean = scores @ [1, 4, 9] / 14
    variance = (2 * scores.var(ddof=1) + 0.08**2 * 4 * mean * (1 - mean)) / 3
    margin = t.ppf(0.95, 3) * (variance * 4 / 3) ** 0.5
    loaded = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(loaded.expected_score(), [mean, mean - margin, mean + margin])
    curve = TradeOffDisplay.from_estimator(model, measures=["f1"])
    np.testing.assert_allclose(
        curve.curves["f1"][:, curve.thresholds == curve.chosen].ravel(), model.expected_score()
    )


@pytest.mark.parametrize("cv", ["auto", FORWARD], ids=["dates", "backtests"])
def test_the_forecast_holds_for_the_next_period(cv):
    covered = []
    for X, y in map(weeks, range(12)):
        model = linear(cv=cv).fit(X[:3000], y[:3000])
        _, low, high = model.expected_score()
        covered.append(low <= model.score(X[3000:], y[3000:]) <= high)
    assert sum(covered) >= 9


@pytest.mark.parametrize("name", ["network", "blend"])
def test_a_date_helps_within_its_range_and_does_no_harm_after_it(name):
    train, within, later = slice(0, 3600, 2), slice(1, 3600, 2), slice(3600, None)

    def figures(model, X, y):
        scores = [model.score(X[rows], y[rows]) for rows in (within, later)]
        loss = log_loss(y[later], model.predict_proba(X[later]))
        return np.array([*scores, loss, model.expected_score().value])

    changes = []
    for seed in range(12):  # The thresholds alone move one table's F1 by about 0.025.
        X, y = weeks(seed, swing=2, n_weeks=80)
        dated, plain = (MODELS[name](cv=3).fit(rows[train], y[train]) for rows in (X, X[["x"]]))
        changes.append(figures(dated, X, y) - figures(plain, X[["x"]], y))
    f1_within, f1_later, loss, forecast = np.mean(changes, axis=0)
    assert f1_within > 0.05
    assert f1_later > -0.02
    assert loss < 0.01
    assert abs(forecast) < 0.06
    np.testing.assert_array_equal(
        *(
            dated.predict_proba(X[later].assign(day=X.day[later] + pd.Timedelta(weeks=n)))
            for n in (0, 9)
        )
    )


def ending_in_a_rush():
    """Return 60 weeks of rows, of which the weeks 37 to 39 have a far higher rate."""
    rng, week = np.random.default_rng(0), np.arange(60).repeat(100)
    effects = np.where(abs(np.arange(60) - 38) < 2, 3.5, 1.5 * rng.normal(size=60))
    X = pd.DataFrame({"x": rng.normal(size=6000)})
    X["day"] = np.datetime64("2024-01-01") + 7 * week + rng.integers(7, size=6000)
    return X, (rng.random(6000) < expit(1.5 * X.x + effects[week] - 3.5)).to_numpy() * 1


def test_the_last_days_rate_is_not_passed_on_to_later_days():
    X, y = ending_in_a_rush()
    model = linear(cv=3).fit(X[:4000], y[:4000])
    assert y[3900:4000].mean() > 3 * y[:4000].mean()
    assert model.predict_proba(X[4000:])[:, 1].mean() == pytest.approx(y[:4000].mean(), abs=0.04)


def test_one_large_rush_does_not_hide_that_other_weeks_differ_too():
    X, y = ending_in_a_rush()
    model = quick(DAMEClassifier, pretrain_epochs=10).fit(X[:4000], y[:4000])
    _, low, high = model.expected_score()
    assert low < model.score(X[4000:], y[4000:]) < high
    assert high - low > 0.15


def test_a_date_of_birth_is_no_clock():
    rng = np.random.default_rng(0)
    days = rng.integers(20_000, size=2000)
    X, y = (
        pd.DataFrame({"born": np.datetime64("1940-01-01") + days}),
        rng.logistic(size=2000) < 2 - days / 1500,
    )
    model = quick(DAMEClassifier, pretrain_epochs=8).fit(X, y)
    assert np.ptp(model.expected_score()) < 0.1
    assert model.predict(
        pd.DataFrame({"born": pd.to_datetime(["1939-06-01", "1995-06-01"])})
    ).tolist() == [True, False]


def people(seed, kind):
    """Return rows whose date is no time of theirs, and whose risk follows an age."""
    rng = np.random.default_rng(seed)
    if kind == "sign-up":  # in the order of the customers' numbers
        age = np.sort(rng.integers(1500, size=2000))[::-1]
        X, risk = pd.DataFrame({"tenure": age}), 1.5 - age / 120
    else:
        age = rng.integers(6000, 30_000, size=2000)
        X, risk = pd.DataFrame(), ((age - 18_000) / 5000) ** 2 - 3.5
    X["since"] = np.datetime64("2024-01-01") - age
    return X, (rng.logistic(size=2000) < risk) * 1


@pytest.mark.parametrize("kind", ["sign-up", "birth"])
def test_a_date_that_starts_an_age_is_not_hidden_whatever_its_effect(kind):
    model = quick(DAMEClassifier, pretrain_epochs=10).fit(*people(0, kind))
    value, low, high = model.expected_score()
    assert value == pytest.approx(model.score(*people(1, kind)), abs=0.05)
    assert high - low < 0.1


def test_forward_splits_do_not_hide_a_date_of_birth_from_a_quantifier():
    model = quick(DENIMQuantifier, cv=TimeSeriesSplit(2), pretrain_epochs=10)
    X, y = people(1, "birth")
    assert roc_auc_score(y, model.fit(*people(0, "birth")).predict_proba(X)[:, 1]) > 0.8


def test_the_forecast_allows_for_a_sorted_date_that_may_be_no_clock():
    (X, y), (X_new, y_new) = people(0, "sign-up"), people(1, "sign-up")
    model = quick(DAMEClassifier, pretrain_epochs=10).fit(X[["since"]], y)
    _, low, high = model.expected_score()
    assert low < model.score(X_new[["since"]], y_new) < high + 0.05


@pytest.mark.parametrize(
    "name, options",
    [
        *((name, {}) for name in MODELS),
        *((name, {"time": "day"}) for name in ("network", "wrapped")),
    ],
)
def test_a_trend_carries_on_beyond_the_training_dates(name, options):
    X, _ = weeks()
    y = np.random.default_rng(0).logistic(size=3600) < 2 * X.x - np.arange(3600) / 900
    model = MODELS[name](**{"cv": 2} | options).fit(X[:3000], y[:3000])
    assert y[:3000].mean() > 0.27
    newest = expit(2 * X.x - np.arange(3600) / 900)[2700:3000].mean()
    assert model.predict_proba(X[3000:])[:, 1].mean() == pytest.approx(newest, abs=0.05)


def test_forward_splits_of_unsorted_rows_are_named():
    X, y = weeks()
    rows = np.random.default_rng(0).permutation(3600)
    with pytest.warns(DataWarning, match="their dates do not"):
        linear(cv=FORWARD).fit(X.iloc[rows], y[rows])


def test_backtests_are_in_the_order_of_their_dates():
    X, y = weeks()
    splits = [
        (np.arange(start - n, start), np.arange(start, start + 600))
        for start, n in [(1800, 1500), (2400, 900), (3000, 1200)]
    ]
    model = linear(cv=splits).fit(X, y)
    found = [period.prevalences()[1] for period in model._fitted.rule.later.periods]
    np.testing.assert_allclose(found, [y[test].mean() for _, test in splits])
    scores = [
        linear(time="day")
        .fit(X[:1800], y[:1800], X_val=X.iloc[rows], y_val=y[rows])
        .backtest_scores_
        for rows in (np.arange(1800, 3600), 1800 + np.argsort(y[1800:]))
    ]
    np.testing.assert_allclose(*scores, atol=0.03)


@pytest.mark.parametrize(
    "change",
    [
        pl.col("day").cast(pl.Date),
        pl.col("town").cast(pl.Categorical),
        pl.lit(None, pl.String).alias("gaps"),
    ],
)
def test_later_validation_rows_may_have_other_types(change):
    X, y = weeks()
    X = pl.DataFrame(
        {
            "x": X.x.to_numpy(),
            "day": X.day.to_numpy("datetime64[us]"),
            "town": ["a", "b"] * 1800,
            "gaps": [1.0, None, None] * 1200,
        }
    )
    with warnings.catch_warnings(action="ignore", category=ShiftWarning):
        model = linear(time="day").fit(
            X[:2400], y[:2400], X_val=X[2400:].with_columns(change), y_val=y[2400:]
        )
    assert model.backtest_scores_.min() > 0.2


@pytest.mark.parametrize("how", ["groups", "blend"])
def test_wrapped_models_forecast_the_next_period_with_groups_and_in_a_blend(how):
    X, y = weeks()
    model = linear()
    if how == "blend":
        model.set_params(estimator=BlendClassifier([model.estimator] * 2, cv=3))
    model.fit(X, y, groups=np.arange(3600) % 900 if how == "groups" else None)
    assert np.ptp(model.expected_score()) > 2 * np.ptp(linear().fit(X[["x"]], y).expected_score())


@pytest.mark.filterwarnings("ignore:The scores of this sample")  # They have moved, on purpose.
@pytest.mark.parametrize("adjust", ["acc", "pacc"])
def test_a_retuned_quantifier_still_adjusts_by_its_backtests(adjust):
    X, y = blobs(4000, gap=2)
    X[2000:, 0] += 1
    model = AdjustedQuantifier(LogisticRegression(), cv=FORWARD, adjust=adjust, random_state=0)
    before = model.fit(X[:3000], y[:3000]).quantify(X[3000:])
    model.update_threshold().update_threshold(X[3000:3005], y[3000:3005])
    np.testing.assert_allclose(model.quantify(X[3000:]), before, atol=0.01)


def test_a_backtest_is_skipped_if_it_has_not_met_every_subgroup():
    X, y = blobs(1800, gap=2)
    subgroups = np.arange(1800) % np.where(np.arange(1800) < 700, 2, 3)
    model = quick(DUPLEClassifier, measure=WorstSubgroup("q_mean"), cv=TimeSeriesSplit(2))
    model.fit(X, y, sensitive_features=subgroups)
    assert model.subgroup_rates_["n_rows"].sum() == 600


@pytest.mark.parametrize("order", ["splitter", "date"])
@pytest.mark.parametrize("step", [1, 1200], ids=["serial", "year"])
def test_a_column_that_only_counts_time_is_hidden_from_later_rows(order, step):
    X, y = weeks()
    X = X.assign(count=2000 + np.arange(len(y)) // step).drop(
        columns=["day"] * (order == "splitter")
    )
    model = quick(DAMEClassifier, cv=TimeSeriesSplit(2) if order == "splitter" else 2).fit(
        X[:3000], y[:3000]
    )
    assert model.columns_["count"].kind == (
        "dropped" if (order, step) == ("date", 1) else "time index"
    )
    later = X[3000:]
    np.testing.assert_array_equal(
        *(model.predict_proba(later.assign(count=later["count"] + n)) for n in (0, 9))
    )


def test_a_budget_follows_the_backtests():
    """Each period's scores run higher than those before, which shuffled folds would not show."""
    rng, n = np.random.default_rng(0), 10_000
    X = rng.normal(size=(n, 1)) + np.arange(n)[:, None] / n
    y = rng.logistic(size=n) < 2 * X[:, 0] - 4
    shuffled, forward = (
        PluginFClassifier(LogisticRegression(), cv=cv, measure=RecallAtBudget(0.05), random_state=0)
        .fit(X[:8000], y[:8000])
        .predict(X[2000:8000])
        .mean()
        for cv in ("auto", FORWARD)
    )
    assert 0.04 < forward < 0.055 < shuffled


def test_no_guarantee_is_given_across_time():
    sure = RecallAtPrecision(0.3, confidence=0.8)
    for declared in ({"cv": FORWARD}, {"time": "day"}):
        with pytest.raises(ValueError, match="in time. Drop confidence="):
            linear(measure=sure, **declared).fit(*weeks())
    with pytest.warns(ReliabilityWarning, match="class rates change along .'day'"):
        linear(measure=sure).fit(*weeks())
    assert linear(measure=sure).fit(*weeks(swing=0)).threshold_ < 1


@pytest.mark.parametrize(
    "model",
    [
        quick(DENIMQuantifier, cv=FORWARD),
        AdjustedQuantifier(LogisticRegression(), cv=FORWARD, random_state=0),
    ],
)
def test_a_quantifiers_intervals_allow_for_the_periods(model):
    X, y = weeks(swing=0.7, n_weeks=36, size=250)
    X, week = X[["x"]], np.arange(9000) // 250
    bounds = model.fit(X[:4000], y[:4000]).quantify_interval(X[4000:], 0.9, groups=week[4000:])
    assert np.mean([b[1, 0] <= y[week == k].mean() <= b[1, 1] for k, b in bounds.items()]) >= 0.75


def test_more_classes_and_labels():
    X, y = blobs(1200, (0.6, 0.3, 0.1))
    model = quick(DAMEClassifier, cv=TimeSeriesSplit(2)).fit(X, y)
    assert model.expected_score().value == pytest.approx(
        model.score(*blobs(3000, (0.6, 0.3, 0.1), seed=1)), abs=0.06
    )
    tagger = PluginFClassifier(PLTClassifier(), cv=TimeSeriesSplit(2)).fit(*tagged(600, 6))
    assert tagger.score(*tagged(600, 6, seed=1)) > 0.6


def test_labelled_rows_become_the_newest_period():
    X, y = weeks()
    model = linear(cv=FORWARD).fit(X[:2400], y[:2400]).update_threshold(X[2400:3000], y[2400:3000])
    assert len(model.backtest_scores_) == 4
    assert model.backtest_scores_[-1] == pytest.approx(
        model.score(X[2400:3000], y[2400:3000]), abs=0.01
    )
    before = model.expected_score()
    model.update_threshold(X[3000:3001], y[3000:3001])  # which is no period yet
    np.testing.assert_allclose(model.expected_score(), before, atol=0.02)
    assert min(len(period.y) for period in model._fitted.rule.later.periods) > 500
    for start in range(3001, 3401, 100):
        model.update_threshold(X[start : start + 100], y[start : start + 100], half_life=2000)
    assert len(model.backtest_scores_) == 5


@pytest.mark.parametrize(
    "order, message",
    [
        (lambda y: np.arange(len(y))[::-1], "newest rows come first"),
        (np.argsort, "only one class|by class"),
    ],
)
def test_rows_in_another_order_are_refused(order, message):
    X, y = weeks()
    with pytest.raises(ValueError, match=message):
        linear(cv=FORWARD).fit(X.iloc[order(y)], y[order(y)])


def test_without_labels_moved_inputs_keep_the_threshold_and_widen_the_interval():
    rng = np.random.default_rng(0)

    def rows(centre, spread):
        X = rng.normal(size=(6000, 4)) * [spread, 1, 1, 1] + [centre, 2 * centre, 0, 0]
        return X, rng.logistic(size=6000) < X[:, 0] - 2

    model = PluginFClassifier(LogisticRegression(), random_state=0).fit(*rows(0, 1))
    X, y = rows(-0.7, 1.3)
    with warnings.catch_warnings(action="ignore"):
        assert copy.copy(model).update_threshold(X).threshold_ == pytest.approx(
            model.threshold_, rel=0.02
        )
        _, low, high = model.expected_score(X)
    assert low < model.score(X, y) < high
    assert high - low > 2 * np.ptp(model.expected_score(rows(0, 1)[0]))


def test_without_labels_a_shift_is_doubted_where_the_backtests_show_false_ones():
    """The main input drifts from period to period, and the class rate stays."""
    X, y = blobs(15_000, gap=2)
    X[:, 0] += np.repeat([0, 0.4, -0.4, 0.4, 0.5], 3000)
    moves = []
    for cv in ("auto", FORWARD):
        model = PluginFClassifier(LogisticRegression(), cv=cv, random_state=0).fit(
            X[:12_000], y[:12_000]
        )
        shifted, _ = blobs(600, (0.7, 0.3), gap=2, seed=1)
        with warnings.catch_warnings(action="ignore"):
            after = copy.copy(model).update_threshold(shifted + 0.1 * np.eye(4)[0]).threshold_
        moves.append(model.update_threshold().threshold_ - after)
    assert moves[0] > 0.03 > abs(moves[1])


@pytest.mark.parametrize("oddity", ["early flag", "falling price", "placeholders"])
def test_other_falling_columns_and_placeholder_dates_leave_the_clock(oddity):
    X, y = weeks()
    if oddity == "placeholders":
        X.loc[::30, "day"] = np.datetime64("1900-01-01")
    else:
        X["other"] = np.arange(3600) < 900 if oddity == "early flag" else 500 - X.index / 20
    assert np.ptp(linear().fit(X, y).expected_score()) > 0.15


def test_newest_first_is_refused_beside_a_row_number():
    X, y = weeks()
    with pytest.raises(ValueError, match="newest rows come first"):
        linear(cv=FORWARD).fit(X[::-1].assign(number=np.arange(3600)), y[::-1])


def test_splits_choose_among_dates_and_a_short_last_one_counts():
    X, y = weeks()
    rows = (rng := np.random.default_rng(0)).permutation(3600)
    X = X.assign(expiry=X.day + pd.to_timedelta(rng.integers(900, size=3600), "D")).iloc[rows]
    ends = (1800, 2400), (2400, 3420), (3420, 3600)
    splits = [(np.flatnonzero(rows < a), np.flatnonzero((rows >= a) & (rows < b))) for a, b in ends]
    assert len(linear(cv=splits).fit(X, y[rows]).backtest_scores_) == 3


def test_a_stream_keeps_the_periods_of_its_fit():
    X, y = weeks()
    model = quick(DAMEClassifier, cv=FORWARD).fit(X[:3000], y[:3000])
    width = np.ptp(model.expected_score())
    assert np.ptp(model.partial_fit(X[3000:3020], y[3000:3020]).expected_score()) > 0.7 * width


@pytest.mark.parametrize(
    "time, cv, n_tested",
    [("day", "auto", 2700), (1, 4, 2880), ("day", 0.2, 720), (1, FORWARD, 2700)],
)
def test_a_declared_time_gives_backtests_in_any_order_of_the_rows(time, cv, n_tested):
    X, y = weeks()
    X["day"] = X.day if time == "day" else np.arange(3600) // 60 / 7
    rows = np.random.default_rng(0).permutation(3600)
    model = linear(time=time, cv=cv).fit(X.iloc[rows], y[rows])
    assert (np.isfinite(model.out_of_fold_proba_[:, 0]) == (rows >= 3600 - n_tested)).all()
    expected = linear(time=time, cv=cv).fit(X, y).expected_score()
    np.testing.assert_allclose(model.expected_score(), expected, atol=0.04)


@pytest.mark.parametrize(
    "options, day, message",
    [
        ({"time": "when"}, None, "one of the columns .'x', 'day'"),
        ({}, [None, *range(3599)], "1 row.s. have no time"),
        ({}, "spring", "cannot be read as dates"),
        ({}, 7, "the same time"),
        ({"cv": False}, None, "cv=False"),
    ],
)
def test_a_time_that_cannot_order_the_rows_is_refused(options, day, message):
    X, y = weeks()
    with pytest.raises(ValueError, match=message):
        linear(**{"time": "day"} | options).fit(X if day is None else X.assign(day=day), y)


def test_the_deployed_model_has_the_window_of_its_backtests():
    X, y = blobs(3000)
    windowed = TimeSeriesSplit(3, max_train_size=500, test_size=300)
    model = PluginFClassifier(LogisticRegression(), cv=windowed).fit(X, y)
    np.testing.assert_allclose(
        model.estimator_.coef_, LogisticRegression().fit(X[-500:], y[-500:]).coef_
    )


@pytest.mark.parametrize("name", ["network", "wrapped"])
@pytest.mark.parametrize(
    "risk",
    [
        lambda age: age / 8 - 9,
        lambda age: 4.0 * (age < 25) - 3,
        lambda age: 4.0 * (age < 25) + 2 * np.exp(-(((age - 48) / 5) ** 2)) - 3.5,
    ],
)
def test_a_table_whose_only_date_is_a_birth_is_forecast_well(name, risk):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=24_000)})
    age = rng.uniform(18, 80, 24_000)
    X["born"] = np.datetime64("2024-01-01") - (365 * age).astype(int)
    y = rng.logistic(size=24_000) < X.x + risk(age)
    model, by_age = (MODELS[name](cv=3).fit(t[:6000], y[:6000]) for t in (X, X.assign(born=age)))
    assert model.expected_score() == pytest.approx(by_age.expected_score(), abs=0.015)
    assert (
        model.score(X[6000:], y[6000:]) > by_age.score(X.assign(born=age)[6000:], y[6000:]) - 0.02
    )


def test_the_time_of_a_model_inside_a_pipeline_or_a_blend_is_heeded():
    X, y = weeks(n_weeks=20, swing=0)
    own = linear(time="day", cv=2)
    for inner in (make_pipeline("passthrough", own), BlendClassifier([own], cv=2)):
        assert len(PluginFClassifier(inner, cv=2).fit(X, y).backtest_scores_) > 2


def test_a_checkpoint_cannot_bring_later_rows_into_a_backtest(tmp_path):
    resume = LoadInitState(Checkpoint(dirname=tmp_path))
    with pytest.raises(ValueError, match="LoadInitState would give a backtest"):
        quick(DAMEClassifier, time="day", callbacks=[resume]).fit(*weeks(n_weeks=20))


def test_a_window_that_no_backtest_has_reached_limits_the_deployed_model():
    X, y = blobs(600)
    model = PluginFClassifier(LogisticRegression(), cv=TimeSeriesSplit(2, max_train_size=500))
    expected = LogisticRegression().fit(X[100:], y[100:]).coef_
    np.testing.assert_allclose(model.fit(X, y).estimator_.coef_, expected)


def test_a_time_may_be_a_category_and_old_rows_may_have_no_weight():
    X, y = weeks(n_weeks=20)
    as_levels = X.assign(day=X.day.astype(str).astype("category"))
    model = linear(time="day").fit(as_levels, y, sample_weight=np.arange(1200) >= 400)
    assert len(model.backtest_scores_) > 2
    with pytest.warns(ParameterWarning, match="there are no backtests"):
        linear(time="day", cv=KFold(2)).fit(X, y)


def test_rows_of_one_time_are_cut_into_periods_at_random():
    X, y = blobs(1200)
    rows = np.lexsort((y, year := np.arange(1200) // 600))
    model = PluginFClassifier(LogisticRegression(), time=4, random_state=0)
    assert model.fit(np.c_[X, year][rows], y[rows]).backtest_scores_.min() > 0.5
