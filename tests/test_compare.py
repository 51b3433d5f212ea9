"""`compare` goes from a frame to a model, and says when its figures mislead."""

import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import blobs
from scipy import sparse
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score, confusion_matrix
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    LeaveOneGroupOut,
    cross_val_predict,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from sknondecomp import DAMEClassifier, PluginFClassifier
from sknondecomp.measures import RecallAtPrecision
from sknondecomp.model_selection import compare
from sknondecomp.model_selection._fitting import with_time
from sknondecomp.tables import TableTransformer

X, y = blobs(gap=2.0)
LINEAR = make_pipeline(TableTransformer(), LogisticRegression())


def orders(n=1200):
    rng = np.random.default_rng(0)
    x, day = rng.normal(size=n), rng.integers(300, size=n)
    returned = np.where(rng.random(n) < expit(2 * x - 2), "yes", "no")
    columns = {"x": x, "customer": rng.integers(120, size=n), "returned": returned}
    return pd.DataFrame(columns | {"placed": np.datetime64("2024-01-01") + day})


class Spy(ClassifierMixin, BaseEstimator):
    calls = []  # noqa: RUF012

    def __init__(self, time=None):
        self.time = time

    def fit(self, X, y, groups=None):
        self.seen_, self.classes_ = (X, groups), np.unique(y)
        return self

    def predict(self, X):
        self.calls.append((self.time, *self.seen_, X))
        return np.where(X["x"] > 1, "yes", "no")


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas])
def test_named_columns_are_no_features_and_the_winner_ignores_them(kind):
    frame = orders()
    found = compare(kind(frame), "returned", {"a": LINEAR}, groups="customer", refit=True)
    features, best = frame[["x", "placed"]], pickle.loads(pickle.dumps(found.best_estimator))
    expected = LINEAR.fit(features, frame.returned).predict_proba(features)
    for rows in (frame, features, frame.drop(columns="returned")):
        np.testing.assert_allclose(best.predict_proba(kind(rows)), expected)
    assert found.fold_scores["a"].mean() == found.table["score"][0]
    assert found.notes == []


def test_bad_requests_are_named():
    with pytest.raises(ValueError, match="y='label' must name a column"):
        compare(orders(), "label")
    with pytest.raises(ValueError, match="3 groups, too few"):
        compare(X, y, groups=np.arange(300) % 3)
    with pytest.raises(ValueError, match="undefined in every fold"):
        compare(X, y, cv=[(np.arange(300), np.flatnonzero(y == 0))])
    with pytest.raises(AttributeError, match="refit=True"):
        compare(X, y, [GaussianNB()]).best_estimator  # noqa: B018
    with pytest.raises(ValueError, match="Every model failed"):
        compare(X, y, [LogisticRegression(C=-1)], refit=True)


@pytest.mark.parametrize("as_name", [True, False])
@pytest.mark.parametrize("has_groups", [True, False])
def test_folds_go_forward_in_time_and_split_no_group(as_name, has_groups):
    frame, Spy.calls[:] = orders(), []
    time, groups = "placed" if as_name else frame.placed, frame.customer if has_groups else None
    assert compare(frame, "returned", [Spy()], time=time, groups=groups).n_folds == 5
    assert Spy.calls
    for told, train, given, test in Spy.calls:
        assert told == ("placed" if as_name else None)
        assert train.placed.is_monotonic_increasing
        assert train.placed.max() < test.placed.min()
        assert bool({*train.customer} & {*test.customer}) != has_groups
        assert given is None or (given == train.customer).all()


def test_the_time_reaches_a_model_inside_a_search_or_a_pipeline():
    assert with_time(GridSearchCV(DAMEClassifier(), {}), "day").estimator.time == "day"
    assert with_time(DAMEClassifier(time="own"), "day").time == "own"
    scaled = with_time(make_pipeline(StandardScaler(), DAMEClassifier()), "day")[-1]
    assert (scaled.time, scaled.cv.n_splits) == (None, 3)


@pytest.mark.parametrize("cv", [5, KFold(5, shuffle=True, random_state=0)])
def test_copies_stay_in_one_fold(cv):
    noise = np.random.default_rng(0).normal(size=X.shape)
    rows = np.r_[np.arange(300), np.tile(np.flatnonzero(y), 4)]
    found = compare(noise[rows], y[rows], [KNeighborsClassifier(1)], cv=cv, random_state=0)
    assert found.table["recall"][0] < 0.5
    assert "copies" in found.notes[0]


def test_rows_that_agree_by_accident_are_no_copies():
    flags = (X > 0) * 1
    found, folds = compare(flags, y, [GaussianNB()], cv=KFold(3)), KFold(3)
    expected = cross_val_score(GaussianNB(), flags, y, cv=folds, scoring="f1")
    np.testing.assert_allclose(found.fold_scores["GaussianNB"], expected)
    assert found.notes == []


@pytest.mark.parametrize(
    "measure", ["f1", "q_mean", "matthews_corrcoef", "cohen_kappa", "accuracy"]
)
def test_a_fold_in_which_the_measure_is_undefined_is_counted_and_left_out(measure):
    site = np.arange(500) % 5
    labels = ((site < 3) & (np.arange(500) % 3 == 0)) * 1
    rows = np.random.default_rng(0).normal(size=(500, 2)) + 20 * labels[:, None]
    found = compare(rows, labels, [GaussianNB()], measure, groups=site)
    assert [found.table["score"][0], found.table["recall"][0]] == pytest.approx([1, 1])
    n_left_out = 0 if measure == "accuracy" else 2
    assert np.isnan(found.fold_scores["GaussianNB"]).sum() == n_left_out
    assert ("2 of the 5 folds" in str(found)) == bool(n_left_out)


def test_the_default_models_take_few_groups_and_sparse_rows(monkeypatch):
    monkeypatch.setattr(HistGradientBoostingClassifier, "fit", None)  # It needs dense rows.
    found = compare(sparse.csr_array(X), y, cv=2, groups=np.arange(300) % 2, random_state=0)
    assert {*found.table["error"]} == {""}
    assert found.table["name"][-1] == "constant guess"


def test_no_model_is_clearly_ahead_of_one_that_failed():
    models = {"good": GaussianNB(), "poor": LogisticRegression(C=1e-9), "broken": SVC(C=-1)}
    said = str(compare(X, y, models, random_state=0))
    assert "Of those that ran, good beats poor." in said
    assert "clearly" not in said


def test_masks_and_kernels_give_the_figures_of_indices_and_features():
    splits = [*KFold(3).split(X)]
    masks = [[np.isin(np.arange(300), side) for side in split] for split in splits]
    plain = compare(X, y, [SVC(kernel="linear")], cv=splits).table
    other = compare(X @ X.T, y, [SVC(kernel="precomputed")], cv=masks).table
    for name in ("score", "low", "high"):
        assert other[name] == pytest.approx(plain[name])


@pytest.mark.filterwarnings("ignore:The constraint of")
def test_an_operating_points_interval_keeps_its_range_in_the_table_and_the_plot():
    measure = RecallAtPrecision(0.9)
    model = PluginFClassifier(GaussianNB(), measure=measure, random_state=0)
    found = compare(*blobs(gap=3.0), [model], measure, cv=2, random_state=0)
    ends = [found.table["low"][0], found.table["high"][0]]
    assert -0.9 <= ends[0] < found.table["score"][0] < ends[1] == 1
    np.testing.assert_allclose(found.plot().ax_.collections[0].get_segments()[0][:, 0], ends)


def test_ordered_classes_keep_their_order():
    grades = np.digitize(X[:, 0] + X[:, 1], [-1, 1]) ^ (np.arange(300) % 9 == 0) & (X[:, 0] < -1)
    words = pd.Categorical.from_codes(grades % 3, ["low", "medium", "high"], ordered=True)
    found = compare(X, words, [GaussianNB()], "quadratic_kappa", cv=[(range(200), range(200, 300))])
    predicted = GaussianNB().fit(X[:200], grades[:200] % 3).predict(X[200:])
    expected = cohen_kappa_score(grades[200:] % 3, predicted, weights="quadratic")
    assert found.table["score"][0] == pytest.approx(expected)


def test_each_cause_of_a_flattering_figure_gets_a_note_until_it_is_remedied():
    frame, rng = orders(), np.random.default_rng(1)

    def notes(rows, labels, **options):
        return compare(rows, labels, [LINEAR], cv=2, random_state=0, **options).notes

    assert notes(frame, "returned") == []
    assert "'returned'" in notes(frame, frame.returned)[0]
    habit = (rng.random(120) < 0.2)[frame.customer] ^ (rng.random(1200) < 0.04)
    assert "groups='customer'" in notes(frame, habit)[0]
    assert notes(frame, habit, groups="customer") == []
    rising = rng.random(1200) < expit((frame.placed.dt.day_of_year - 250) / 40)
    assert "time='placed'" in notes(frame, rising)[0]
    assert notes(frame, rising, time="placed") == []
    assert notes(frame.assign(placed=frame.placed.dt.day_of_year), rising) == []  # a quantity


def test_the_page_counts_the_winners_decisions_and_needs_no_other_file():
    labels = np.where(y, "<i>é", "ok")
    found = compare(X, labels, {"<script>": GaussianNB()}, cv=KFold(3))
    page = found.to_html()
    predicted = cross_val_predict(GaussianNB(), X, y, cv=KFold(3))
    (_, alarms), (missed, hits) = confusion_matrix(y, predicted) / 0.3
    assert f"{hits:.0f} rightly, and {alarms:.0f} as false alarms. It misses {missed:.0f}." in page
    assert page == found._repr_html_()
    assert page.isascii()
    assert page.count("<svg") == 2
    assert not re.search("<script|<i>|src=|href=|url\\(", page)


@pytest.mark.parametrize("time", [None, "placed"])
def test_the_peers_of_a_dated_table_are_tuned_for_the_rows_that_are_scored(monkeypatch, time):
    seen, frame, rng = [], orders(), np.random.default_rng(0)
    monkeypatch.setattr(PluginFClassifier, "fit", lambda m, *_: seen.append((m.time, m.cv)))
    monkeypatch.setattr(DAMEClassifier, "fit", None)  # It is not the subject, and fails at once.
    in_a_rush = rng.random(1200) < np.where(frame.placed.dt.month % 3, 0.05, 0.6)
    compare(frame, in_a_rush, time=time)
    assert [told for told, _ in seen] == [time, time]
    assert all(cv == "auto" if time else cv.shuffle for _, cv in seen)


def test_false_alarms_count_in_a_fold_that_has_no_positive_row():
    site = np.arange(300) % 10
    always = DummyClassifier(strategy="constant", constant=1)
    found = compare(X, (site < 3) * 1, [always], groups=site, cv=LeaveOneGroupOut())
    # The seven negative sites are shared out among the three positive ones.
    assert found.table["score"][0] == pytest.approx(np.mean([2 / 5, 2 / 4, 2 / 4]))


def test_a_model_is_tuned_for_the_class_that_is_scored():
    labels = np.where(X[:, 1] + X[:, 0] > np.linspace(-1, 3.5, 300), "late", "ok")
    own, told = (
        PluginFClassifier(GaussianNB(), pos_label=k, random_state=0) for k in (None, "late")
    )
    assert np.mean(labels[:75] == "late") > 0.6 > 0.4 > np.mean(labels == "late")
    first, second = (compare(X, labels, [m], cv=3, time=np.arange(300)) for m in (own, told))
    assert first.table["score"] == second.table["score"]


def test_leaks_are_named_in_any_form_of_the_table():
    def notes(rows, labels, **options):
        return " ".join(compare(rows, labels, [DummyClassifier()], **options).notes)

    rare, person = (np.arange(300) < 10) * 1, np.arange(300) % 60
    for form in (np.ndarray.tolist, sparse.csr_array):
        assert "decided by the column 4" in notes(form(np.c_[X, rare]), rare)
    assert "groups='id'" in notes(
        pd.DataFrame({"id": [f"c{k}" for k in person], "x": X[:, 1]}), person % 4 == 0
    )
    assert "also train on" in notes(X, y, groups=person, cv=[*KFold(3).split(X)])
    rows = np.r_[np.arange(300), np.tile(np.flatnonzero(y), 4)]
    mislabelled = np.where(np.arange(len(rows)) >= len(rows) - 6, 0, y[rows])
    assert "copies" in notes(X[rows], mislabelled)


def test_the_constant_guess_is_not_refitted_when_all_other_models_fail():
    with pytest.raises(ValueError, match="Every model failed"):
        compare([f"text {k}" for k in y], y, refit=True)
