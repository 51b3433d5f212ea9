"""Copies of rows, the order of rows, and dates."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import (
    ALL_RULES,
    FOUR,
    ONE_OF_EACH,
    blobs,
    each,
    quick,
    real_data,
    reviews,
    run_python,
    tagged,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from imblearn.over_sampling import ADASYN, SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import FunctionTransformer

from sknondecomp import AdjustedQuantifier, DAMEClassifier, DENIMQuantifier, PluginFClassifier
from sknondecomp.exceptions import ReliabilityWarning, ShiftWarning
from sknondecomp.extreme import PLTClassifier
from sknondecomp.measures import ExpectedCost, RecallAtPrecision

pytestmark = pytest.mark.filterwarnings("error")

X, y = blobs()
X_new, y_new = blobs(3000, seed=1)
FORMS = {
    "array": np.asarray,
    "sparse": sparse.csr_array,
    "frame": lambda X: pd.DataFrame(X).astype({0: "float32"}).rename(columns=str),
    "list": np.ndarray.tolist,
}


@each(ONE_OF_EACH)
@settings(max_examples=3)
@given(times=st.integers(2, 5), form=st.sampled_from([*FORMS.values()]))
def test_repeating_every_row_changes_nothing(kind, times, form):
    with pytest.warns(ReliabilityWarning, match=f"{300 * times - 300:,} of .* are copies"):
        repeated = quick(kind).fit(form(X.repeat(times, 0)), y.repeat(times))
    expected = quick(kind).fit(form(X), y).decision_function(form(X_new))
    np.testing.assert_allclose(repeated.decision_function(form(X_new)), expected)


@each(ALL_RULES)
@pytest.mark.parametrize("ratio", [0.4, 1.0])
def test_an_oversampler_before_the_model_is_undone(kind, ratio):
    sampler = RandomOverSampler(sampling_strategy=ratio, random_state=0)
    with pytest.warns(ReliabilityWarning, match="oversampling.*not needed.*inside the wrapper"):
        model = make_pipeline(sampler, quick(kind)).fit(X, y)
    expected = quick(kind).fit(X, y).decision_function(X_new)
    np.testing.assert_allclose(model.decision_function(X_new), expected)


@pytest.mark.parametrize("cv", ["auto", StratifiedKFold(4)], ids=str)
def test_copies_do_not_flatter_a_forest(cv):
    X, y = blobs(1000, (0.9, 0.1), gap=2)
    rows = np.r_[np.arange(1000), np.flatnonzero(y).repeat(8)]
    model = AdjustedQuantifier(RandomForestClassifier(20), cv=cv, random_state=0)
    with pytest.warns(ReliabilityWarning, match="copies"):
        model.fit(X[rows], y[rows])
    low, high = model.quantify_interval(blobs(2000, (0.5, 0.5), gap=2, seed=1)[0], 0.99)[1]
    assert low < 0.5 < high < low + 0.35


def test_copies_of_texts_tags_and_a_bootstrap_are_found():
    texts, labels = reviews()
    model = PluginFClassifier(make_pipeline(CountVectorizer(), LogisticRegression()), cv=2)
    rows, (words, tags) = np.random.default_rng(0).integers(300, size=300), tagged(300)
    for fit in (
        lambda: model.fit(texts * 2, [*labels] * 2),
        lambda: PluginFClassifier(PLTClassifier()).fit(words[rows], tags[rows]),
        lambda: quick(DAMEClassifier).fit(X[rows], y[rows]),
    ):
        with pytest.warns(ReliabilityWarning, match="merged into weights"):
            fit()


@pytest.mark.parametrize("sampler", [SMOTE, ADASYN])
@each([DAMEClassifier, AdjustedQuantifier])
def test_interpolated_rows_are_announced(kind, sampler):
    warnings.filterwarnings("ignore", ".* are copies")
    with pytest.warns(ReliabilityWarning, match="class 1 lie exactly between.*SMOTE"):
        make_pipeline(sampler(random_state=0), quick(kind)).fit(X, y)


@pytest.mark.parametrize("sampler", [SMOTE, RandomOverSampler])
def test_a_sampler_inside_the_wrapper_is_fine(sampler):
    model = PluginFClassifier(make_pipeline(sampler(), LogisticRegression()), random_state=0)
    assert model.fit(X, y).predict_proba(X_new)[:, 1].mean() == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_features_of_few_values_repeat_by_nature(noise):
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(2000, 5))
    y = (X.sum(1) > 6) ^ (rng.random(2000) < noise)
    assert PluginFClassifier(GaussianNB()).fit(X, y).estimator_.class_count_.sum() == 2000


@pytest.mark.parametrize(
    "name", ["binary/mammography", "binary/wine_quality", "field/iranian_churn"]
)
def test_natural_repeats_are_kept(name):
    X = pd.read_csv(real_data() / f"{name}.csv.gz")
    y = X.pop("target")
    assert PluginFClassifier(GaussianNB()).fit(X, y).estimator_.class_count_.sum() == len(y)


def daily_rows(swing):
    """Return 30 days of rows, where each day has a rate of its own."""
    rng = np.random.default_rng(0)
    day, x = np.arange(30).repeat(60), rng.normal(size=1800)
    y = rng.logistic(size=1800) < 2 * x + swing * rng.normal(size=30)[day] - 2
    return pd.DataFrame({"x": x, "day": np.datetime64("2024-03-01") + day}), y, day < 20


def as_numbers(table):
    return np.c_[table.x, table.day.astype(str).str.count("1")]


SPELLINGS = {
    "dates": lambda day: day,
    "text": lambda day: day.dt.strftime("%d %b %Y"),
    "numbers": lambda day: day.dt.day,
    "YYYYMMDD": lambda day: day.dt.strftime("%Y%m%d").astype(int),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@each([DAMEClassifier, PluginFClassifier, AdjustedQuantifier])
def test_later_rows_are_announced_unless_our_encoding_knows_the_column_for_times(kind, spelling):
    warnings.filterwarnings("ignore", "The classifier is too weak")
    table, y, past = daily_rows(swing=2)
    table["day"] = SPELLINGS[spelling](table["day"])
    model = quick(kind)
    if kind is AdjustedQuantifier:
        model.estimator = make_pipeline(FunctionTransformer(as_numbers), model.estimator)
    model.fit(table[past], y[past]).predict(table[past][::-7])
    for later in (table[~past], table[-1:]):
        if kind is AdjustedQuantifier or spelling == "numbers":
            with pytest.warns(ShiftWarning, match="'day' lies beyond.*time="):
                model.predict(later)
        else:
            assert model.score(table[~past], y[~past]) > 0.4


@pytest.mark.parametrize("swing, cv", [(0, 2), (2, TimeSeriesSplit(2))])
def test_a_date_that_misleads_no_fold_gets_no_warning(swing, cv):
    table, y, past = daily_rows(swing)
    model = quick(DAMEClassifier, cv=cv).fit(table[past], y[past])
    assert model.score(table[~past], y[~past]) > 0.4


def test_interpolating_within_the_dates_keeps_its_gain():
    table, y, _ = daily_rows(swing=2)
    with_date, without = (
        DAMEClassifier(cv=3, random_state=0).fit(rows[::2], y[::2]).score(rows[1::2], y[1::2])
        for rows in (table, table[["x"]])
    )
    assert with_date > without + 0.03


def feed(model, X, y, size):
    for start in range(0, len(y), size):
        model.partial_fit(X[start : start + size], y[start : start + size], classes=[0, 1])
    return model


@pytest.mark.parametrize("model", [*map(quick, FOUR), PluginFClassifier(GaussianNB())], ids=str)
@pytest.mark.parametrize("sign, size", [(1, 60), (-1, 12), (1, 200)])
def test_a_stream_sorted_by_class_is_announced(model, sign, size):
    warnings.filterwarnings("ignore", "The column|divide by zero")
    rows = np.argsort(sign * y, stable=True)
    with pytest.warns(ShiftWarning, match="sorted by class"):
        feed(clone(model), X[rows], y[rows], size)


def test_chunks_that_are_sorted_within_themselves_are_fine():
    rows = np.lexsort((y_new, np.arange(3000) // 500))
    assert feed(quick(DAMEClassifier), X_new[rows], y_new[rows], 500).score(X, y) > 0.75


@each(FOUR)
@pytest.mark.parametrize(
    "change",
    [lambda X: X + 100, lambda X: 1000 * X, lambda X: X / 1000],
    ids=["shift", "up", "down"],
)
def test_scaling_follows_a_stream_that_leaves_its_range(kind, change):
    X, y = blobs(6000)
    model = feed(kind(random_state=0), X[:500], y[:500], 500)
    with pytest.warns(ShiftWarning, match="left the range.*rescaled"):
        feed(model, change(X[500:]), y[500:], 500)
    predicted = model.predict(change(X_new))
    assert (predicted == y_new).mean() > 0.91
    if kind is DENIMQuantifier:
        assert model.quantify(change(X_new))[1] == pytest.approx(0.2, abs=0.04)


def test_a_stream_sorted_by_a_feature_is_announced_and_one_in_time_order_is_not():
    rows = X_new[:, 0].argsort()
    with pytest.warns(ShiftWarning) as heard:
        feed(quick(DAMEClassifier), X_new[rows], y_new[rows], 500)
    assert any("sorted by the column(s) [0]" in str(warning.message) for warning in heard)
    table, y, _ = daily_rows(swing=0)
    assert feed(quick(DAMEClassifier), table, y, 300).score(table, y) > 0.5


def test_a_nearly_sorted_stream_is_announced():
    keys = np.where(np.arange(3000) % 10, y_new, np.random.default_rng(0).random(3000) < 0.2)
    rows = np.argsort(keys, stable=True)
    with pytest.warns(ShiftWarning, match="sorted by class"):
        feed(quick(DAMEClassifier), X_new[rows], y_new[rows], 300)


@pytest.mark.parametrize(
    "ids", [np.arange(480), [f"key{i}" for i in range(480)]], ids=["int", "str"]
)
def test_an_id_column_does_not_hide_copies(ids):
    rows, labels = RandomOverSampler(random_state=0).fit_resample(X, y)
    with pytest.warns(ReliabilityWarning, match="180 of 480 rows are copies"):
        quick(DAMEClassifier).fit(pd.DataFrame(rows, columns=[*"abcd"]).assign(id=ids), labels)


def test_copies_that_were_weighted_back_keep_their_share():
    rows, labels = RandomOverSampler(random_state=0).fit_resample(X, y)
    with pytest.warns(ReliabilityWarning, match="merged into weights"):
        model = quick(AdjustedQuantifier).fit(rows, labels, np.where(labels, 0.25, 1))
    assert model.predict_proba(X_new)[:, 1].mean() == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_templates_that_may_recur_are_kept(is_sorted):
    rng = np.random.default_rng(0)
    rows = np.r_[np.flatnonzero(y == 0), rng.choice(np.flatnonzero(y)[:20], 130)]
    rows = rows if is_sorted else rng.permutation(rows)
    with pytest.warns(ReliabilityWarning, match="fine if new rows repeat them"):
        model = PluginFClassifier(GaussianNB()).fit(X[rows], y[rows])
    assert model.estimator_.class_count_.tolist() == [240, 130]


def test_groups_or_a_frozen_model_leave_copies_alone():
    rows, labels = RandomOverSampler(random_state=0).fit_resample(X, y)
    grouped = PluginFClassifier(GaussianNB()).fit(rows, labels, groups=np.arange(480))
    assert grouped.estimator_.class_count_.tolist() == [240, 240]
    frozen = PluginFClassifier(FrozenEstimator(grouped.estimator_)).fit(rows, labels)
    assert frozen.predict_proba(rows)[:, 1].mean() == pytest.approx(0.5, abs=0.02)


def test_scaled_whole_numbers_and_columns_that_the_model_drops_are_fine():
    rows = np.random.default_rng(0).normal(50, 9, (3000, 3)).round() + 15 * y_new[:, None]
    assert PluginFClassifier(GaussianNB()).fit(rows / 7, y_new).score(rows / 7, y_new) > 0.7
    table, y, past = daily_rows(swing=2)
    inner = make_pipeline(make_column_transformer(("passthrough", ["x"])), GaussianNB())
    PluginFClassifier(inner).fit(table[past], y[past]).predict(table[~past])
    nested = pl.DataFrame({"x": table.x.to_numpy()}).with_columns(both=pl.struct("x", z=1))
    inner = make_pipeline(FunctionTransformer(lambda frame: frame.select("x")), GaussianNB())
    assert PluginFClassifier(inner).fit(nested, y).score(nested, y) > 0.4


@pytest.mark.parametrize("code", [0, 1])
def test_a_few_rows_that_repeat_very_often_are_natural(code):
    rng, own = np.random.default_rng(0), np.flatnonzero(y == code)
    rows = rng.permutation(np.r_[np.flatnonzero(y != code), own[rng.zipf(1.4, 333) % len(own)]])
    model = PluginFClassifier(GaussianNB(), pos_label=1).fit(X[rows], y[rows])
    assert model.estimator_.class_count_.sum() == len(rows)


def shops(n=900, seed=0):
    X, y = blobs(n, gap=1.5, seed=seed)
    return pd.DataFrame(X, columns=[*"abcd"]).assign(shop=np.resize([*"xyz"], n)), y


@pytest.mark.parametrize("cv", ["auto", False])
@pytest.mark.parametrize("measure", ["f1", RecallAtPrecision(0.5, confidence=0.8)])
def test_an_update_refuses_the_training_rows_and_changes_nothing(cv, measure):
    (X, y), (X_new, y_new) = shops(), shops(seed=1)
    model = DAMEClassifier(cv=cv, random_state=0).fit(X, y).set_params(measure=measure)
    before = model.threshold_
    with pytest.raises(ValueError, match="the table that was passed to fit"):
        model.update_threshold(X[::-1].astype({"shop": "category"}), y[::-1])
    with pytest.raises(ValueError, match="the table that was passed to fit"):
        model.update_threshold(X, np.r_[1 - y[0], y[1:]])
    assert model.threshold_ == before
    assert model.update_threshold(X_new, y_new).threshold_ != before


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("has_labels", [False, True])
def test_a_wrapper_knows_its_training_rows(form, has_labels):
    X, y = blobs()
    X, y = form(X), np.c_[y, X[:, 1] > 0] if has_labels else y
    model = PluginFClassifier(RandomForestClassifier(10), random_state=0).fit(X, y)
    with pytest.raises(ValueError, match="passed to fit"):
        model.update_threshold(X, y)


def test_another_process_knows_the_training_rows(tmp_path):
    X, y = shops(300)
    (path := tmp_path / "model").write_bytes(pickle.dumps((quick(DAMEClassifier).fit(X, y), X, y)))
    code = (
        f"import pickle\nm, X, y = pickle.load(open({str(path)!r}, 'rb'))\nm.update_threshold(X, y)"
    )
    with pytest.raises(AssertionError, match="passed to fit"):
        run_python("-c", code)


def test_an_update_takes_natural_repeats_and_the_same_rows_with_new_counts():
    X = blobs(2000)[0]
    coarse = X[:, :2].round()
    labels = (coarse[:, 0] > 1) * 1
    model = PluginFClassifier(LogisticRegression()).fit(coarse[:1000], labels[:1000])
    assert model.update_threshold(coarse[1000:], labels[1000:]).score(coarse, labels) == 1
    cells = np.tile(np.arange(30.0), 2)[:, None], np.repeat([0, 1], 30)
    counts = np.r_[np.arange(30)[::-1], np.arange(30)] + 1.0
    model = PluginFClassifier(LogisticRegression(), random_state=0).fit(*cells, counts)
    before = model.threshold_
    assert (
        model.update_threshold(*cells, sample_weight=counts * (1 + 9 * cells[1])).threshold_
        < before
    )


def test_a_part_of_the_training_rows_is_noticed_if_it_flatters_the_model():
    (X, y), new = blobs(4000, gap=1), blobs(2000, gap=1, seed=1)
    model = PluginFClassifier(RandomForestClassifier(20), random_state=0).fit(X, y)
    model.update_threshold(*new)
    with pytest.warns(ReliabilityWarning, match="held-out rows had only 0.[67]"):
        model.update_threshold(X[:2000], y[:2000])


@pytest.mark.parametrize("form", [int, float])
@pytest.mark.parametrize("n_rows, spread", [(700, 60), (3000, 150), (500, 10**5)])
def test_a_regression_target_in_whole_numbers_is_refused(form, n_rows, spread):
    X = np.random.default_rng(0).normal(size=(n_rows, 4))
    warnings.filterwarnings("ignore", "The number of unique classes")  # scikit-learn's
    with pytest.raises(ValueError, match="looks like a regression target"):
        DAMEClassifier().fit(X, (X[:, :2].sum(1) * spread).round().astype(form))


def test_a_thousand_small_classes_are_no_regression_target():
    rng = np.random.default_rng(0)
    codes = np.arange(3000) % 1000
    X = rng.normal(size=(1000, 8))[codes] + rng.normal(0, 0.01, (3000, 8))
    model = PluginFClassifier(
        GaussianNB(var_smoothing=0.01), cv=False, measure=ExpectedCost(1 - np.eye(1000))
    )
    assert np.mean(model.fit(X, 7 * codes).predict(X[:200]) == 7 * codes[:200]) > 0.9


@pytest.mark.parametrize("n_copies", [90, 740])
def test_what_becomes_of_copies_does_not_depend_on_their_order(n_copies):
    warnings.filterwarnings("ignore", ".*copies of other rows")
    (X, y), rng = blobs(1000, (0.87, 0.13)), np.random.default_rng(0)
    appended = np.r_[np.arange(1000), rng.choice(np.flatnonzero(y), n_copies)]
    counts = [
        PluginFClassifier(GaussianNB(), pos_label=1).fit(X[rows], y[rows]).estimator_.class_count_
        for rows in (appended, rng.permutation(appended))
    ]
    np.testing.assert_array_equal(*counts)
