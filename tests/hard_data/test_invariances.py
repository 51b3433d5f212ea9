"""A change to a table that says nothing moves a model by no more than another seed does."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline

from sknondecomp import BlendClassifier, DAMEClassifier, PluginFClassifier
from sknondecomp.exceptions import ReliabilityWarning
from sknondecomp.tables import TableTransformer

START, PAST = np.datetime64("2024-01-01"), 2400
RNG, WEEK = np.random.default_rng(0), np.arange(60).repeat(60)
X = pd.DataFrame({"x": RNG.normal(size=3600), "day": START + 7 * WEEK + RNG.integers(7, size=3600)})
X["days_ago"], X["shop"] = (X.day[PAST] - X.day).dt.days, RNG.choice([*"abc"], 3600)
# Each week has a rate of its own, and the training rows end in a rush.
EFFECT = np.where(abs(np.arange(60) - 38) < 2, 3, 1.5 * RNG.normal(size=60))
y = RNG.logistic(size=3600) < 1.5 * X.x.to_numpy() + EFFECT[WEEK] - 3
KINDS = pytest.mark.parametrize("kind", ["network", "blend", "wrapped"])


def fitted(kind, table, rows=np.s_[:PAST], groups=None, column_kinds=None):
    options = {"cv": 3, "random_state": 0}
    if kind == "wrapped":
        trees = HistGradientBoostingClassifier(max_iter=25, max_leaf_nodes=8)
        model = PluginFClassifier(
            make_pipeline(TableTransformer(column_kinds=column_kinds), trees), **options
        )
    elif kind == "blend":
        model = PluginFClassifier(BlendClassifier(), column_kinds=column_kinds, **options)
    else:
        model = DAMEClassifier(column_kinds=column_kinds, **options)
    return model.fit(table.iloc[rows], y[rows], groups=groups)


@cache
def plain(kind):
    return fitted(kind, X)


def permuted(rng):
    return X, rng.permutation(PAST)


def with_noise(rng):
    return (X.assign(number=rng.random(3600), date=START + rng.integers(900, 2000, 3600)),)


def with_a_stray_date(rng):
    stray = pd.Timestamp(rng.choice(["1970-01-01", "2099-12-31"]))
    return (X.assign(day=X.day.mask(X.index == rng.integers(PAST), stray)),)


@KINDS
@pytest.mark.parametrize("change", [permuted, with_noise, with_a_stray_date])
@settings(max_examples=2, phases=[Phase.generate])
@given(seed=st.integers(0, 2**30))
def test_order_noise_and_a_stray_cell_move_neither_later_scores_nor_the_forecast(
    kind, change, seed
):
    table, *rows = change(np.random.default_rng(seed))
    model = fitted(kind, table, *rows)
    before, after = (
        log_loss(y[PAST:], each.predict_proba(rows[PAST:]))
        for each, rows in ((plain(kind), X), (model, table))
    )
    assert after == pytest.approx(before, abs=0.03)
    assert model.expected_score().value == pytest.approx(
        plain(kind).expected_score().value, abs=0.05
    )


@KINDS
def test_a_group_for_each_row_restated_kinds_and_a_dropped_column_change_nothing(kind):
    restated = {name: column.kind for name, column in plain(kind).columns_.items()}
    assert restated["days_ago"] == "time index"
    more = X.assign(leak=y * 1.0, due=X.day + pd.Timedelta(days=9))
    for model, table in (
        (fitted(kind, X, groups=np.arange(PAST)), X),
        (fitted(kind, X, column_kinds=restated), X),
        (fitted(kind, more, column_kinds={"leak": "drop", "due": "drop"}), more),
    ):
        np.testing.assert_allclose(
            model.predict_proba(table), plain(kind).predict_proba(X), atol=1e-6
        )
        np.testing.assert_allclose(model.expected_score(), plain(kind).expected_score(), atol=1e-6)


def test_row_numbers_are_told_from_the_column_alone():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"id": rng.permutation(3000), "cents": np.sort(rng.integers(5e6, size=3000))}
    )
    for labels in (rng.random(3000) < 0.1, table.cents > 4.5e6):
        assert [c.used for c in TableTransformer().fit(table, labels).columns_.values()] == [
            False,
            True,
        ]


@pytest.mark.parametrize("spelling", [int, "P{:05}".format])
def test_an_id_of_a_few_rows_that_decides_the_label_is_named_and_stays(spelling):
    rows = np.random.default_rng(0).permutation(1500)
    table = pd.DataFrame({"patient": [*map(spelling, rows // 3)], "x": X.x[:1500]})
    with pytest.warns(ReliabilityWarning, match="'patient'.*decide the label") as heard:
        model = DAMEClassifier(cv=2, random_state=0).fit(table, rows >= 1200)
    assert (len(heard), model.columns_["patient"].used) == (1, True)
