"""Columns that have changed since `fit`, and labels that do not match."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import FOUR, NETWORKS, blobs, each, quick, tagged
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression

from sknondecomp import DAMEClassifier, PluginFClassifier, metrics
from sknondecomp.exceptions import DataWarning, ParameterWarning, ReliabilityWarning, ShiftWarning
from sknondecomp.extreme import PLTClassifier
from sknondecomp.measures import RecallAtPrecision
from sknondecomp.tables import TableEncoder

pytestmark = pytest.mark.filterwarnings("error")

X, y = blobs()
ZIPS, DOSES = ["01234", "02110", "90210", "10001"], [0.1, 0.2, 0.35, 2.0]


@pytest.mark.parametrize(
    "levels, later",
    [
        (ZIPS, [*map(int, ZIPS)]),
        (ZIPS, [*map(float, ZIPS)]),
        ([*map(int, ZIPS)], ZIPS),
        (DOSES, np.float32(DOSES)),
        (np.float32(DOSES), DOSES),
        (["0.10", "0.20", "0.35", "2.00"], np.float32(DOSES)),
    ],
)
@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_the_same_levels_in_another_type_give_the_same_answer(levels, later, table):
    fitted = pd.DataFrame({"code": pd.Categorical(np.tile(levels, 5))})
    encoder = TableEncoder(fitted)
    expected = encoder.transform(fitted)
    assert len(np.unique(expected, axis=0)) == 4
    for rows in (20, 2):
        found = encoder.transform(table({"code": np.tile(later, 5)[:rows]}))
        np.testing.assert_array_equal(found, expected[:rows])


def test_text_stays_text():
    encoder = TableEncoder(pd.DataFrame({"code": pd.Categorical(["007", "A7", "B7"] * 5)}))
    known, other = encoder.transform(pd.DataFrame({"code": ["007", "7"]}))
    assert (known != other).any()


@each([*NETWORKS, PluginFClassifier])
def test_a_column_that_is_lost_or_recoded_is_named(kind):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "x": X[:, 0],
            "often missing": np.where(X[:, 1] > 0, np.nan, X[:, 2]),
            "city": [f"town {k}" for k in rng.zipf(1.5, 300)],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=300), "D"),
        }
    )
    model = quick(kind).fit(table, y)
    for size in (1, 3, 10, 100):
        model.predict(table[:size])
    for name, later in [*((name, None) for name in table), ("city", "old " + table.city)]:
        with pytest.warns(ShiftWarning, match=f"Column '{name}' is mostly missing"):
            model.predict(table.assign(**{name: later}))


def test_a_lost_column_of_an_array_is_named():
    with pytest.warns(ShiftWarning, match="Column 2 is mostly missing"):
        quick(DAMEClassifier).fit(X, y).predict(X * [1, 1, np.nan, 1])


SCORERS = [
    metrics.f1_scorer,
    metrics.q_mean_scorer,
    metrics.ae_scorer,
    metrics.make_measure_scorer("f1", at_best_threshold=True),
]


@pytest.mark.parametrize("scorer", SCORERS, ids=str)
@pytest.mark.parametrize("recoded", [2 * y - 1, y + 1, 2 * y], ids=["-1, 1", "1, 2", "0, 2"])
def test_scorers_refuse_recoded_labels(scorer, recoded):
    with pytest.raises(ValueError, match="not among the classes .0, 1.. Write them as"):
        scorer(LogisticRegression().fit(X, y), X, recoded)


def test_a_class_that_training_lacked_counts_as_errors_with_a_warning():
    X, y = blobs(shares=(0.6, 0.2, 0.2))
    with pytest.warns(DataWarning, match=r"labels \[3\] are not among"):
        assert metrics.min_tpr_tnr_scorer(LogisticRegression().fit(X, y), X, np.r_[3, y[1:]]) == 0


@pytest.mark.parametrize("scorer", [metrics.q_mean_scorer, metrics.min_tpr_tnr_scorer], ids=str)
def test_a_fold_of_one_class_is_announced(scorer):
    with pytest.warns(ReliabilityWarning, match="hold one class"):
        scorer(DummyClassifier().fit(X, y), X[y == 0], y[y == 0])


@each(FOUR)
def test_a_list_of_strings_and_numbers_is_refused(kind):
    with pytest.raises(ValueError, match="mixes strings and numbers"):
        quick(kind).fit(X, ["1", *y[1:].tolist()])


@each([DAMEClassifier, PluginFClassifier])
def test_a_vote_that_recodes_the_labels_is_announced(kind):
    def vote(**params):
        return VotingClassifier([("only", quick(kind, **params))]).fit(X, names)

    names = np.where(y, "fraud", "ok")
    with pytest.warns(ParameterWarning, match="80% of the rows.*VotingClassifier"):
        vote()
    with pytest.raises(ValueError, match="VotingClassifier encode the sorted labels"):
        vote(pos_label="fraud")
    np.testing.assert_array_equal(
        vote(pos_label=0).predict(X), quick(kind).fit(X, names).predict(X)
    )


@pytest.mark.parametrize("measure", ["f2", "q_mean", RecallAtPrecision(0.7)])
@pytest.mark.parametrize("method", ["update_threshold", "partial_fit"])
def test_a_changed_measure_is_used(measure, method):
    X, y = blobs(2000)
    changed, expected = (
        getattr(model.fit(X[:1000], y[:1000]).set_params(measure=measure), method)(
            X[1000:], y[1000:]
        )
        for model in (quick(PluginFClassifier), quick(PluginFClassifier, measure=measure))
    )
    assert changed.threshold_ == pytest.approx(expected.threshold_)
    assert changed.score(X, y) == expected.score(X, y)


def test_label_thresholds_refuse_a_changed_measure():
    model = PluginFClassifier(PLTClassifier(), cv=2).fit(*tagged()).set_params(measure="micro_f1")
    with pytest.raises(ValueError, match="measure has changed.*call fit"):
        model.update_threshold(*tagged(seed=1))


def test_a_flag_that_is_coded_anew_is_named():
    table = pd.DataFrame({"x": X[:, 1], "flag": np.float32(0.1) + y})
    model = quick(DAMEClassifier).fit(table, y)
    model.predict(table.astype("float32"))
    with pytest.warns(ShiftWarning, match="'flag' had two values"):
        model.predict(table.assign(flag=table.flag - 1))


@pytest.mark.parametrize("factor", [1000, 0.001])
def test_a_change_of_unit_shows_in_amounts_that_act_as_codes_too(factor):
    rng = np.random.default_rng(0)
    step = rng.integers(60, size=4000)
    frame = pd.DataFrame({"loan": 1000 + 100 * step, "other": rng.normal(size=4000)})
    labels = rng.random(4000) < rng.choice([0.03, 0.6], 60, p=[0.7, 0.3])[step]
    model = quick(DAMEClassifier).fit(frame, labels)
    assert model.columns_["loan"].kind == "number and category"
    with pytest.warns(ShiftWarning, match="'loan' mostly holds values far"):
        model.predict(frame.assign(loan=frame.loan * factor))


def test_rows_of_one_class_are_no_change_but_a_lost_column_is():
    rng, labels = np.random.default_rng(0), np.arange(8000) % 125 == 0
    is_known = rng.random((2, 8000)) > np.where(labels, 0.8, 0.05)
    frame = pd.DataFrame(
        {
            "amount": rng.lognormal(5 * labels),
            "income": np.where(is_known[0], rng.normal(size=8000), np.nan),
            "job": np.where(is_known[1], rng.choice([*"abc"], 8000), None),
        }
    )
    model = quick(DAMEClassifier).fit(frame, labels)
    assert model.predict(frame[labels]).mean() > 0.7
    for name, lost in (("amount", frame.amount * 1e4), ("income", np.nan), ("job", "other")):
        with pytest.warns(ShiftWarning, match=name):
            model.predict(frame.assign(**{name: lost}))


def test_scores_are_of_the_present_measure_even_before_a_retuning():
    model = PluginFClassifier(LogisticRegression()).fit(X, y)
    expected = model.expected_score(measure="q_mean")
    model.set_params(measure="q_mean")
    assert model.score(X, y) == metrics.q_mean_score(y, model.predict(X))
    assert model.expected_score() == expected


def test_an_update_cannot_change_the_positive_class():
    model = PluginFClassifier(LogisticRegression()).fit(X, y)
    model.set_params(pos_label=1).update_threshold()
    with pytest.raises(ValueError, match="pos_label has changed to 0, but"):
        model.set_params(pos_label=0).update_threshold()


@pytest.mark.parametrize(
    "model, message",
    [
        (PluginFClassifier(LogisticRegression), r"as in LogisticRegression\(\)"),
        (PluginFClassifier(LogisticRegression()), "TableTransformer"),
        (DAMEClassifier(measure=RecallAtPrecision), "Pass an instance"),
        (DAMEClassifier(measure="precision"), r"RecallAtPrecision\(0.8\)"),
        (DAMEClassifier(pos_label="1"), "another type"),
    ],
)
def test_a_first_users_slips_name_the_fix(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(pd.DataFrame({"a": X[:, 0], "b": np.resize([*"xy"], len(X))}), y)


def test_a_measure_in_place_of_the_rows_names_the_keyword():
    with pytest.raises(TypeError, match="measure='precision'"):
        PluginFClassifier(LogisticRegression()).fit(X, y).expected_score("precision")
