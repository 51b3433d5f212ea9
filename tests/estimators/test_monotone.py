"""Monotone columns hold for every input."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from helpers import Net, blobs, quick
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from scipy import sparse
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sknondecomp import BlendClassifier, DAMEClassifier, DUPLEClassifier, PluginFClassifier
from sknondecomp.exceptions import ParameterWarning

pytestmark = pytest.mark.filterwarnings(
    "ignore::sknondecomp.exceptions.ShiftWarning", "ignore:.*against the data.*flag"
)
CST = {"debt": 1, "income": -1, "code": 1, "flag": -1}


def loans(n, seed=0):
    """Return rows whose true risk breaks every constraint somewhere."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 3)), columns=["debt", "income", "age"])
    X = X.assign(
        code=rng.integers(40, size=n), flag=rng.integers(2, size=n), city=rng.choice([*"abc"], n)
    )
    risk = X.debt + np.sin(4 * X.debt) + X.income**2 - X.income + X.code % 2 + X.flag + X.age
    y = np.where(rng.random(n) < expit(risk - 4), "bad", "good")
    return X.assign(debt=X.debt.mask(rng.random(n) < 0.1)), y


X, y = loans(1500)


@cache
def fitted(name):
    options = {"monotonic_cst": CST, "random_state": 0}
    if name == "stream":
        model = DAMEClassifier(**options).partial_fit(X, y, ["bad", "good"])
        return pickle.loads(pickle.dumps(model)).partial_fit(X, y)
    if name == "wide":
        noise = pd.DataFrame(np.random.default_rng(1).normal(size=(300, 120))).add_prefix("n")
        return quick(DUPLEClassifier, **options).fit(X[:300].join(noise), y[:300])
    return {
        "default": DAMEClassifier(**options),
        "linear": DAMEClassifier(hidden_layer_sizes=(), **options),
        "cold": DUPLEClassifier(pretrain_epochs=0, hidden_layer_sizes=(7, 5, 3), **options),
        "blend": PluginFClassifier(BlendClassifier(cv=2), **options),
    }[name].fit(X, y)


@pytest.mark.parametrize("name", ["default", "linear", "cold", "blend", "stream", "wide"])
@settings(max_examples=8, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), size=st.sampled_from([1, 30, 1e6]))
def test_risk_follows_each_constrained_column(name, seed, size):
    model, rng = fitted(name), np.random.default_rng(seed)
    rows = loans(20, seed)[0].reindex(columns=model.feature_names_in_, fill_value=0.3)
    rows = rows.assign(age=size * rows.age).iloc[np.arange(20).repeat(30)]
    for column, sign in CST.items():
        values = np.sort(rng.normal(size=(20, 30)) * size).round(0 if column == "code" else 9)
        values = np.arange(30) >= 15 + 0 * values if column == "flag" else values
        risk = model.predict_proba(rows.assign(**{column: values.ravel()}))[:, 0].reshape(20, 30)
        assert (sign * np.diff(risk) >= -1e-12).all()


def test_a_free_model_breaks_the_constraint():
    model = DAMEClassifier(random_state=0).fit(X, y)
    rows = X.iloc[[0] * 30].assign(income=np.linspace(-3, 3, 30))
    assert np.diff(model.predict_proba(rows)[:, 0]).max() > 0.01


def test_other_columns_stay_flexible_and_interact():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(9000, 3))
    risk = 3 * rows[:, 0] * (rows[:, 1] > 0) + 2 * np.sin(3 * rows[:, 2]) - 2
    labels = rng.random(9000) < expit(risk)
    model = DAMEClassifier(monotonic_cst=[1, 0, 0], random_state=0).fit(rows[:4000], labels[:4000])
    best = roc_auc_score(labels[4000:], risk[4000:])
    assert roc_auc_score(labels[4000:], model.decision_function(rows[4000:])) > best - 0.01


def test_a_missing_value_is_its_own_case():
    rows, labels = blobs(1000)
    rows[(labels == 1) & (np.arange(1000) % 2 == 0), 0] = np.nan
    model = DAMEClassifier(monotonic_cst={0: 1}, random_state=0).fit(sparse.csr_array(rows), labels)
    assert model.predict([[np.nan, 0, 0, 0], [0.5, 0, 0, 0]]).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({"monotonic_cst": {"dept": 1}}, y, "'dept', which X lacks"),
        ({"monotonic_cst": {"city": 1}}, y, "'city', which is not read as numbers"),
        ({"monotonic_cst": CST, "column_kinds": {"code": "category"}}, y, "'code', which is not"),
        ({"monotonic_cst": {"debt": 2}}, y, "must be 1, -1 or 0"),
        ({"monotonic_cst": [1, 0]}, y, "each of the 6 columns"),
        ({"monotonic_cst": CST, "module": Net}, y, "your own module"),
        ({"monotonic_cst": CST}, np.arange(len(y)) % 3, "for two classes"),
    ],
)
def test_refusals(options, labels, message):
    with pytest.raises(ValueError, match=message):
        DAMEClassifier(**options).fit(X, labels)


def test_a_series_of_constraints_goes_by_its_index():
    series, named = (
        quick(DAMEClassifier, monotonic_cst=form(CST)).fit(X, y) for form in (pd.Series, dict)
    )
    np.testing.assert_array_equal(series.predict_proba(X), named.predict_proba(X))


SIGNED = {
    "network": lambda sign: quick(DAMEClassifier, monotonic_cst={"debt": sign}),
    "blend": lambda sign: BlendClassifier(cv=2, monotonic_cst=[sign, 0]),
    "scikit-learn": lambda sign: PluginFClassifier(
        HistGradientBoostingClassifier(monotonic_cst={"debt": sign}, max_iter=10), cv=2
    ),
    "LightGBM": lambda sign: PluginFClassifier(
        make_pipeline(
            StandardScaler(),
            LGBMClassifier(monotone_constraints=[sign, 0], n_estimators=10, n_jobs=1, verbose=-1),
        ),
        cv=2,
    ),
}


@pytest.mark.parametrize("name", SIGNED)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_a_sign_that_runs_against_the_data_is_named_with_its_class(name):
    rows, codes = blobs(600, n_features=2)
    rows = pd.DataFrame({"debt": rows[:, 0], "income": rows[:, 1] - 2 * codes})
    labels = np.array(["ok", "fraud"])[codes]
    SIGNED[name](1).fit(rows, labels)
    with pytest.warns(
        ParameterWarning, match=r"against the data .*\[('debt'|0)\].* class 'fraud' rises"
    ):
        SIGNED[name](-1).fit(rows, labels)


def test_a_sign_that_holds_beside_the_other_columns_is_not_named():
    rng = np.random.default_rng(0)
    income = rng.normal(size=2000)
    rows = pd.DataFrame({"debt": income + rng.normal(0, 0.5, 2000), "income": income})
    labels = rng.logistic(size=2000) < rows.debt - 3 * income - 2
    assert np.corrcoef(rows.debt, labels)[0, 1] < -0.3
    assert SIGNED["network"](1).fit(rows, labels).score(rows, labels) > 0.5


def test_correlated_columns_that_all_have_the_wrong_sign_are_named():
    rng = np.random.default_rng(0)
    size = rng.normal(size=2000)
    bills, labels = (
        size[:, None] + 0.2 * rng.normal(size=(2000, 4)),
        rng.logistic(size=2000) < size - 2,
    )
    with pytest.warns(ParameterWarning, match=r"against the data in the column.s. .0, 1, 2, 3"):
        quick(DAMEClassifier, monotonic_cst=[-1] * 4 + [0]).fit(
            np.c_[bills, labels + rng.normal(size=2000)], labels
        )
