"""Explanations are Shapley values of the log-odds."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import shap
from helpers import blobs, quick, reviews, run_python, tagged
from lightgbm import LGBMClassifier
from scipy.special import logit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, OneHotEncoder, PolynomialFeatures, StandardScaler

from sknondecomp import BlendClassifier, DAMEClassifier, PluginFClassifier
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ShiftWarning
from sknondecomp.inspection import explain
from sknondecomp.plotting import ExplanationDisplay


def raw(n, seed=0):
    rng, (texts, _) = np.random.default_rng(seed), reviews(n, seed)
    X = pd.DataFrame(rng.normal(size=(n, 7))).add_prefix("noise")
    X["amount"] = np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(size=n))
    X["city"] = pd.Categorical(rng.choice(["Oslo", "Rome", "Lima"], n, p=[0.6, 0.25, 0.15]))
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=n), "D")
    X["note"] = texts
    return X, np.where((X.amount > 4) | (X.city == "Lima"), "fraud", "ok")


X, y = raw(800)
MODELS = {
    "network": lambda: DAMEClassifier(random_state=0),
    "blend": lambda: PluginFClassifier(BlendClassifier(cv=2), random_state=0),
    "search": lambda: GridSearchCV(
        make_pipeline(quick(PluginFClassifier, pretrain_epochs=8)), {}, cv=2
    ),
    "wrapped": lambda: PluginFClassifier(
        make_pipeline(make_column_transformer((OneHotEncoder(), ["city"])), LogisticRegression())
    ),
}


def brute_force(log_odds, row, background):
    values, orders = np.zeros(len(row)), [*permutations(range(len(row)))]
    for order in orders:
        mixed = background.copy()
        for j in order:
            before = log_odds(mixed).mean(0)
            mixed[:, j] = row[j]
            values[j] += (log_odds(mixed).mean(0) - before) / len(orders)
    return values


@pytest.mark.parametrize("name", MODELS)
def test_values_add_up_on_raw_frames_and_ignore_the_batch(name):
    model = MODELS[name]().fit(X, y)
    options = {"background": X[100:105]} if name == "wrapped" else {}
    found = explain(model, X[:30], **options)
    assert (found.feature_names, found.output_names) == ([*X.columns], ["fraud"])
    proba = model.predict_proba(X[:30])
    own = np.log(proba[:, 0] / proba[:, 1])
    np.testing.assert_allclose(found.base_values + found.values.sum(1), own, atol=1e-6)
    np.testing.assert_allclose(
        explain(model, X[7:8], **options).values[0], found.values[7], atol=1e-9
    )
    row = np.flatnonzero((X.city == "Lima") & (X.amount < 2))[0]
    assert explain(model, X.iloc[[row]], **options).top_reasons(1)[0][0][:2] == ("city", "Lima")


@pytest.mark.parametrize("shares", [(0.8, 0.2), (0.5, 0.3, 0.2)], ids=["two", "three"])
@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, pl.DataFrame])
def test_agreement_with_brute_force(shares, form):
    rows, labels = blobs(shares=shares)
    model = quick(DAMEClassifier).fit(form(rows), labels)
    found = explain(model, form(rows[:1]), background=form(rows[5:9]))
    expected = brute_force(
        lambda each: logit(model.predict_proba(form(each))[:, -1]), rows[0], rows[5:9]
    )
    np.testing.assert_allclose(found.of_class(len(shares) - 1).values[0], expected, atol=1e-6)


def test_the_own_reference_is_one_typical_row():
    rows, labels = blobs(2000)
    model = make_pipeline(StandardScaler(), quick(DAMEClassifier)).fit(rows, labels)
    found, like = (
        explain(model, rows[:20]),
        explain(model, rows[:20], background=[np.median(rows, 0)]),
    )
    np.testing.assert_allclose(found.values, like.values, atol=0.3)
    assert np.abs(found.values).max() > 2


def test_sampled_orders_are_exact_for_pairwise_interactions():
    rows, labels = blobs(n_features=12)
    model = make_pipeline(PolynomialFeatures(), LogisticRegression(C=0.1)).fit(rows, labels)
    row, reference = rows[:1], rows[1:2]
    step = 1e-4 * np.eye(12)  # For a quadratic, a value is the change times the slope halfway.
    slopes = np.subtract(
        *(model.decision_function((row + reference) / 2 + s) for s in (step, -step))
    )
    found = explain(model, row, background=reference)
    np.testing.assert_allclose(found.values, (row - reference) * slopes / 2e-4, atol=1e-6)


def test_a_loaded_model_explains_without_torch(tmp_path):
    rows, labels = blobs()
    model = quick(DAMEClassifier).fit(rows, labels)
    (tmp_path / "model").write_bytes(pickle.dumps(model))
    code = (
        "import pickle, sys; from sknondecomp.inspection import explain;"
        "found = explain(pickle.load(open('model', 'rb')), [[3, 0, 0, 0]]);"
        "assert 'torch' not in sys.modules; print(found.values[0, 0])"
    )
    expected = explain(model, [[3, 0, 0, 0]]).values[0, 0]
    assert float(run_python("-c", code, cwd=tmp_path)) == pytest.approx(expected)


def test_pictures_and_shap():
    found = explain(quick(DAMEClassifier, pretrain_epochs=8).fit(X, y), X[:40])
    bars = ExplanationDisplay(found, row=3, max_columns=4).plot().ax_.patches
    assert sum(bar.get_width() for bar in bars) == pytest.approx(found.values[3].sum())
    assert ExplanationDisplay(found).plot().ax_.get_yticklabels()[0].get_text() in (
        "city",
        "amount",
    )
    np.testing.assert_array_equal(found.to_shap()[3, "city"].values, found.values[3, 8])


def test_refusals():
    rows, labels = blobs()
    with pytest.raises(ValueError, match="background=X_train"):
        explain(PluginFClassifier(LogisticRegression()).fit(rows, labels), rows)
    with pytest.raises(ValueError, match="background=X_train"):
        explain(make_pipeline(Normalizer(), quick(DAMEClassifier)).fit(rows, labels), rows)
    with pytest.raises(ValueError, match="same columns"):
        explain(LogisticRegression().fit(rows, labels), rows, background=rows[:, :2])
    with pytest.raises(ValueError, match="multi-label"):
        explain(DAMEClassifier(random_state=0).fit(*tagged()), tagged()[0])


def test_a_row_whose_types_differ_from_the_backgrounds():
    rows, labels = blobs()
    frame = pd.DataFrame(
        {"size": pd.cut(rows[:, 0], [-9, 0, 2, 9], labels=["s", "m", "l"]), "b": rows[:, 1]}
    )
    model = LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1).fit(frame, labels)
    narrow = frame[:1].assign(size=frame["size"][:1].cat.remove_unused_categories())
    np.testing.assert_allclose(
        *(explain(model, row, background=frame).values for row in (narrow, frame[:1]))
    )

    table = pl.DataFrame(rows)
    model, row = LogisticRegression().fit(table, labels), table[:1].cast(pl.Int64)
    np.testing.assert_allclose(
        *(explain(model, r, background=table).values for r in (row, row.cast(pl.Float64)))
    )


@pytest.mark.parametrize("usual", [np.nan, 0.0])
@pytest.mark.parametrize("name", ["network", "blend"])
def test_a_mostly_empty_column_can_be_the_top_reason(name, usual):
    rng = np.random.default_rng(0)
    has, debt = rng.random(2000) < 0.12, rng.normal(size=2000)
    rows = pd.DataFrame({"months": np.where(has, rng.integers(1, 60, 2000), usual), "debt": debt})
    model = MODELS[name]().fit(rows, rng.logistic(size=2000) < 4 * has + debt - 4)
    reasons = explain(model, rows[has][:50]).top_reasons(1)
    assert np.mean([each[0][0] == "months" for each in reasons]) > 0.9


def test_reasons_are_for_the_predicted_class_and_not_the_likeliest():
    rows, labels = blobs(1000, (0.9, 0.05, 0.05), gap=1.5)
    model = PluginFClassifier(LogisticRegression(), measure="q_mean").fit(rows, labels)
    rows = rows[(model.predict(rows) == 1) & (model.predict_proba(rows).argmax(1) == 0)][:20]
    found = explain(model, rows, background=np.zeros((1, 4)))
    assert len(rows) == 20
    assert found.top_reasons() == found.of_class(1).top_reasons()
    assert ExplanationDisplay(found, row=0).plot().ax_.get_xlabel().endswith("class 1")


def test_either_of_two_classes_and_the_models_own_by_default():
    rows, codes = blobs()
    labels = np.array(["ok", "fraud"])[codes]
    linear = LogisticRegression().fit(rows, labels)
    found = explain(linear, rows[:3], background=rows[9:10]).of_class("fraud")
    np.testing.assert_allclose(found.values, (rows[9] - rows[:3]) * linear.coef_)
    np.testing.assert_allclose(found.base_values, -linear.decision_function(rows[[9] * 3]))
    fixed = FixedThresholdClassifier(linear, threshold=0.3, pos_label="fraud").fit(rows, labels)
    assert explain(fixed, rows[:3], background=rows[9:10]).output_names == ["fraud"]


def test_a_forests_zero_stands_for_half_a_tree():
    rows, labels = blobs(gap=6)
    forest = RandomForestClassifier(100, random_state=0).fit(rows, labels)
    reference = rows[forest.predict_proba(rows)[:, 1] == 0][:1]
    found = explain(forest, rows[labels == 1][:5], background=reference)
    np.testing.assert_allclose(found.base_values, np.log(0.005))


def test_shaps_plots_take_dates_texts_and_gaps():
    rows = X[["amount", "city", "day"]].assign(count=pd.array([None, *range(799)], "Int64"))
    rows.loc[1, ["city", "day"]] = None
    found = explain(quick(DAMEClassifier, pretrain_epochs=8).fit(rows, y), rows[:40]).to_shap()
    assert found.data[0, 2] == pytest.approx(2024 + rows.day[0].dayofyear / 366, abs=0.01)
    assert found.display_data[0, 1] == rows.city[0]
    for plot, parts in {
        shap.plots.waterfall: [found[1]],
        shap.plots.bar: [found[0], found],
        shap.plots.beeswarm: [found],
        shap.plots.scatter: [found[:, name] for name in rows],
    }.items():
        for part in parts:
            plot(part, show=False)
            plt.close("all")


def test_warnings_are_muted_for_the_mixed_rows_alone():
    rows, labels = blobs()
    filters, heard = [], []

    class Watched(LogisticRegression):
        def predict_proba(self, X):
            filters.append([*warnings.filters])
            with ThreadPoolExecutor(1) as pool:
                heard.append(pool.submit(warn, "from another thread", ShiftWarning).exception())
            return super().predict_proba(X)

    explain(Watched().fit(rows, labels), rows[:1], background=rows[:5])
    assert all(each == filters[0] for each in filters)
    assert len(heard) > 1
    assert all(isinstance(each, ShiftWarning) for each in heard)  # which the tests make an error


def test_reasons_keep_long_integers_and_take_numbers_for_booleans():
    rows, labels = blobs()
    frame = pl.DataFrame(
        {"x": rows[:, 0], "flag": rows[:, 1] > 0, "key": 2**60 + 1 + 2**10 * labels}
    )
    model = quick(DAMEClassifier).fit(frame, labels)
    found = explain(model, frame[:1].cast({"flag": pl.Int8}), background=frame[1:5])
    np.testing.assert_allclose(
        found.values, explain(model, frame[:1], background=frame[1:5]).values
    )
    assert found.data[0, 2] == frame["key"][0]
