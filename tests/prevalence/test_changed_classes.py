"""The default quantifier allows for classes that have changed, and uses a few labels."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import blobs, reviews
from scipy import sparse
from scipy.stats import betabinom
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sknondecomp import AdjustedQuantifier, DENIMQuantifier, quantify, quantify_interval
from sknondecomp.exceptions import ParameterWarning, ReliabilityWarning
from sknondecomp.plotting import GroupSharesDisplay
from sknondecomp.prevalence import labels_needed

pytestmark = pytest.mark.filterwarnings("ignore::sknondecomp.exceptions.ShiftWarning")


def weeks(n_weeks, drift=0.3, size=300, seed=0, n_classes=2):
    """Return rows, labels and weeks; each week moves all its rows by about `drift`."""
    rng, week = np.random.default_rng(seed), np.arange(n_weeks).repeat(size)
    prevalences = rng.dirichlet(np.arange(n_classes, 0, -1) * 4, n_weeks)
    y = (rng.random((len(week), 1)) > prevalences.cumsum(1)[week]).sum(1)
    X = rng.normal(size=(len(week), 8)) + 1.8 * np.eye(8)[y]
    return X + rng.normal(0, drift, (n_weeks, 8))[week], y, week


def plain():
    return AdjustedQuantifier(LogisticRegression(), random_state=0)


def judged(model, X, y, week, labels=None):
    """Return the mean error, the coverage and the mean width of class 1."""
    true = np.array([np.mean(y[week == each] == 1) for each in np.unique(week)])
    found = np.array([*quantify(model, X, labels, groups=week).values()])[:, 1]
    bounds = quantify_interval(model, X, labels, confidence=0.9, groups=week)
    low, high = np.array([*bounds.values()])[:, 1].T
    return np.abs(found - true).mean(), np.mean((low <= true) & (true <= high)), np.mean(high - low)


def some(y, n_labels, size=300):
    return np.where(np.arange(len(y)) % size < n_labels, y, np.nan)


X, y, week = weeks(30)
NEW = weeks(60, seed=1)


@pytest.fixture(scope="module")
def model():
    return plain().fit(X, y, groups=week)


@pytest.mark.parametrize("make", [plain, lambda: DENIMQuantifier(random_state=0)])
def test_auto_learns_from_groups_that_are_samples(make):
    auto = make().fit(X, y, groups=week)
    asked = make().set_params(adjust="groups").fit(X, y, groups=week)
    assert auto.trust_ == asked.trust_
    assert judged(auto, *NEW)[1] >= 0.85


@pytest.mark.parametrize("groups", [np.arange(9000) // 4, np.arange(9000) // 15, "by class"])
def test_groups_that_are_no_samples_do_no_harm(groups):
    (X, y, _), shifted = weeks(30, 0), weeks(40, 0, seed=1)
    groups = np.argsort(y, stable=True).argsort() // 50 if isinstance(groups, str) else groups
    model = plain().fit(X, y, groups=groups)
    assert not hasattr(model, "trust_")
    error, _, width = judged(plain().fit(X, y), *shifted)
    assert judged(model, *shifted)[::2] == pytest.approx((error, width), rel=0.15)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pl.DataFrame])
def test_without_groups_the_features_show_the_change(form):
    model = plain().fit(form(X), y)
    fixed = plain().set_params(adjust="pacc").fit(form(X), y)
    new = form(NEW[0]), *NEW[1:]
    assert judged(fixed, *new)[1] < 0.5 < 0.85 < judged(model, *new)[1]
    assert judged(pickle.loads(pickle.dumps(model)), *new) == judged(model, *new)


def test_intervals_stay_narrow_where_only_the_prevalences_change():
    X, y, _ = weeks(30, 0)
    rows, labels, week = weeks(60, 0, seed=1)
    numbered = (
        pd.DataFrame(each).assign(id=np.arange(len(each)) + start)
        for each, start in ((X, 0), (rows, 9000))
    )
    X, rows = (each.rename(columns=str) for each in numbered)
    inner = make_pipeline(
        make_column_transformer(("drop", ["id"]), remainder="passthrough"), LogisticRegression()
    )
    model, fixed = (AdjustedQuantifier(inner, adjust=name).fit(X, y) for name in ("auto", "pacc"))
    _, covered, width = judged(model, rows, labels, week)
    assert covered >= 0.8
    assert width < 1.15 * judged(fixed, rows, labels, week)[2]


def test_a_new_topic_widens_the_interval_of_a_wrapped_text_pipeline():
    inner = make_pipeline(TfidfVectorizer(), LogisticRegression())
    model, texts = AdjustedQuantifier(inner).fit(*reviews(2000)), reviews(500, seed=1)[0]
    other = [text.replace("film", "cast") for text in texts]
    usual, changed = (np.ptp(model.quantify_interval(each)[0]) for each in (texts, other))
    assert changed > 3 * usual


@pytest.mark.parametrize("n_classes", [2, 3])
def test_twenty_labels_beat_the_model_and_the_labels_alone(n_classes):
    (X, y, week), new = weeks(30, n_classes=n_classes), weeks(100, seed=1, n_classes=n_classes)
    model, is_one = plain().fit(X, y, groups=week), new[1].reshape(100, -1) == 1
    error, covered, width = judged(model, *new, some(new[1], 20))
    assert error < 0.75 * np.abs(is_one[:, :20].mean(1) - is_one.mean(1)).mean()
    assert covered >= 0.85
    assert width < judged(model, *new)[2]


@pytest.mark.parametrize("n_classes", [2, 3])
def test_with_every_label_the_answer_is_exact(n_classes):
    X, y, _ = weeks(3, n_classes=n_classes)
    names = np.array(["ok", "fraud", "late"])[y]
    model = plain().fit(X, names)
    true = (names[:77, None] == model.classes_).mean(0)
    np.testing.assert_allclose(model.quantify(X[:77], names[:77]), true)
    np.testing.assert_allclose(model.quantify_interval(X[:77], y=names[:77]), np.c_[true, true])


@pytest.mark.filterwarnings("ignore:The classifier is too weak", "ignore:The tuned model")
def test_a_model_that_knows_nothing_gives_the_interval_of_the_labels():
    model = AdjustedQuantifier(DummyClassifier()).fit(X, y)
    labels = np.r_[np.ones(12), np.zeros(28), np.full(960, np.nan)]
    expected = (12 + betabinom(960, 13, 29).ppf([0.05, 0.95])) / 1000
    np.testing.assert_allclose(
        model.quantify_interval(X[:1000], 0.9, y=labels)[1], expected, atol=0.01
    )


def test_labels_overrule_a_model_that_is_sure_and_wrong(model):
    rows, labels, week = NEW
    rows = 3 * np.random.default_rng(0).permutation(rows)
    error, covered, _ = judged(model, rows, labels, week, some(labels, 50))
    by_week = labels.reshape(60, -1)
    assert error < 1.15 * np.abs(by_week[:, :50].mean(1) - by_week.mean(1)).mean()
    assert covered >= 0.8


def test_any_missing_value_marks_an_unlabelled_row(model):
    rows, labels = X[:300], [*y[:20].tolist(), *[None] * 280]
    expected = model.quantify(rows, some(y[:300], 20))
    for given in (
        labels,
        pd.Series(labels, dtype="Int64"),
        pl.Series(labels),
        pd.Categorical(labels),
    ):
        np.testing.assert_array_equal(model.quantify(rows, y=given), expected)
    np.testing.assert_array_equal(model.quantify(rows, [None] * 300), model.quantify(rows))


def test_bad_labels_are_named(model):
    with pytest.raises(ValueError, match=r"labels \[-1\] are not among .* None or NaN"):
        model.quantify(X[:3], [0, 1, -1])
    with pytest.raises(ValueError, match="one value for each of the 300 rows"):
        model.quantify_interval(X[:300], y=y[:20])
    with pytest.raises(TypeError, match="cannot use labels. Wrap"):
        quantify(LogisticRegression().fit(X, y), X, y)


def test_the_labels_that_a_width_needs(model):
    rows, labels, week = NEW
    each = [labels_needed(model, rows[week == w], 0.1, confidence=0.9) for w in range(8)]
    given, needed = some(labels, np.mean(each)), each[0]
    # The answer allows for a model that knows less than it says, which this one does not.
    assert 0.075 < judged(model, rows, labels, week, given)[2] <= 0.1
    assert model.labels_needed(rows[:300], 0.99) == 0
    assert needed < model.labels_needed(rows[:300], 0.05, 0.9) < model.labels_needed(rows[:300], 0)


def test_update_threshold_points_to_quantify():
    model = plain().fit(X, y, groups=week)
    before, (rows, labels) = model.quantify(X[:300]), blobs(n_features=8)
    with pytest.raises(ValueError, match=r"quantify\(X, y\)"):
        model.update_threshold(rows, some(labels, 20))
    with pytest.warns(ParameterWarning, match=r"only the decisions .* quantify\(X, y\)"):
        model.update_threshold(rows, labels)
    np.testing.assert_array_equal(model.quantify(X[:300]), before)


def test_the_display_shows_the_labelled_estimate(model):
    display = GroupSharesDisplay.from_estimator(model, X, labels := some(y, 20), groups=week)
    assert display.shares[0, 0] == pytest.approx(model.quantify(X[:300], labels[:300])[1])
    assert display.true is None


@pytest.mark.parametrize("kind", ["number", "period", "date"])
def test_a_shuffled_column_that_moves_on_changes_nothing(kind):
    def framed(rows, start):
        ids = np.random.default_rng(5).permutation(len(rows)) + start
        days = (pd.Timestamp("2024-01-01") + pd.to_timedelta(ids // 100, "D")).astype(str)
        extra = {"number": ids, "period": ids // 100, "date": days}[kind]
        return pd.DataFrame(rows).add_prefix("x").assign(id=extra)

    (X, y), (rows, _) = blobs(3000, gap=1.5), blobs(1000, (0.2, 0.8), 1.5, seed=1)
    drop = make_column_transformer(("drop", ["id"]), remainder="passthrough")
    model = AdjustedQuantifier(make_pipeline(drop, LogisticRegression()), random_state=0)
    found = model.fit(framed(X, 0), y).quantify_interval(framed(rows, 3000))
    np.testing.assert_allclose(found, plain().fit(X, y).quantify_interval(rows), atol=0.01)


@pytest.mark.filterwarnings("ignore:.*are copies of other rows")
def test_rows_of_another_length_are_not_compared():
    texts, labels = reviews(400)
    inner = make_pipeline(TfidfVectorizer(analyzer=list), LogisticRegression())
    model = AdjustedQuantifier(inner).fit(
        [sorted(t.split() * 2, key=len)[-6:] for t in texts], labels
    )
    assert model.quantify([["awful"], ["a", "dull", "plot"]])[0] > 0.9


def test_a_masked_label_is_missing(model):
    masked = np.ma.array(np.r_[y[:20], np.zeros(280, int)], mask=np.arange(300) >= 20)
    np.testing.assert_array_equal(
        *(model.quantify(X[:300], given) for given in (masked, some(y[:300], 20)))
    )


@pytest.mark.parametrize("before, after", [(-6.3, -4.8), (-5, -6.3)])
def test_intervals_with_labels_hold_where_a_rare_classs_labelling_drifts(before, after):
    rng = np.random.default_rng(0)

    def rows(n, intercept):
        X = rng.normal(size=(n, 4))
        return X, (rng.logistic(size=n) < 2 * X[:, 0] + intercept) * 1

    model = AdjustedQuantifier(LogisticRegression(), random_state=0).fit(*rows(6000, before))
    (X, y), (samples, place) = rows(100 * 3000, after), np.divmod(np.arange(100 * 3000), 3000)
    for n_labels in (20, 200):
        labels = np.where(place < n_labels, y, np.nan)
        bounds = model.quantify_interval(X, 0.9, y=labels, groups=samples)
        low, high = np.array([each[1] for each in bounds.values()]).T
        true = y.reshape(100, -1).mean(1)
        assert np.mean((low <= true) & (true <= high)) >= 0.85


@pytest.mark.parametrize("chosen", ["positives", "unsure"])
def test_labels_that_were_not_drawn_at_random_are_noticed(chosen):
    model = AdjustedQuantifier(LogisticRegression(), random_state=0).fit(*blobs(2000))
    X, y = blobs(2000, seed=1)
    rows = np.argsort(-y if chosen == "positives" else np.abs(X[:, 0] - 2))[:20]
    with pytest.warns(ReliabilityWarning, match="not drawn at random"):
        model.quantify(X, np.where(np.isin(np.arange(2000), rows), y, np.nan))
