"""What every estimator owes its users, whatever it trains for."""

import copy
import pickle
import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from helpers import ALL, FOUR, NETWORKS, ONE_OF_EACH, TRAINERS, Net, blobs, each, quick
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import Callback

from sknondecomp import (
    AdjustedQuantifier,
    DAMEClassifier,
    DENIMQuantifier,
    DUPLEClassifier,
    PluginFClassifier,
)
from sknondecomp.exceptions import ParameterWarning
from sknondecomp.metrics import f1_scorer, kld_scorer, min_tpr_tnr_scorer

X, y = blobs()
X_new, y_new = blobs(1000, seed=1)
NAMES = np.array(["ok", "fraud"])  # the positive class sorts first
WITH_NETWORK = [*NETWORKS, PluginFClassifier]
LIBRARIES = {
    "pandas": (pd.DataFrame, pd.Series),
    "polars": (pl.DataFrame, pl.Series),
    "pyarrow": (pa.table, lambda values: pa.chunked_array([values])),
}
SCORERS = {
    DUPLEClassifier: min_tpr_tnr_scorer,
    DENIMQuantifier: kld_scorer,
    AdjustedQuantifier: kld_scorer,
}


class Raise(Callback):
    def __init__(self, error):
        self.error = error

    def on_epoch_end(self, net, **kwargs):
        if len(net.history) == 2:
            raise self.error


@each(WITH_NETWORK)
def test_defaults_learn_from_rows_sorted_by_class_silently(kind, capsys):
    order = y.argsort()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = kind(random_state=0).fit(X[order], y[order])
    # F1 can reach 0.875, but only 0.85 at the equal recalls that DUPLE aims for.
    assert f1_scorer(model, X_new, y_new) > (0.8 if kind is DUPLEClassifier else 0.82)
    assert capsys.readouterr() == ("", "")


@each(ONE_OF_EACH)
@pytest.mark.filterwarnings("ignore:The model predicts one class")
def test_a_search_over_a_pipeline_with_string_labels(kind):
    scorer = SCORERS.get(kind, f1_scorer)
    grid = {f"{kind.__name__.lower()}__random_state": [0, 1]}
    search = GridSearchCV(make_pipeline(StandardScaler(), quick(kind)), grid, scoring=scorer, cv=2)
    assert np.isfinite(search.fit(X, NAMES[y]).cv_results_["mean_test_score"]).all()
    assert search.best_estimator_[-1].pos_label_ == "fraud"
    weight = np.where(X_new[:, 1] > 0, 3, 1)
    own = search.best_estimator_.score(X_new, NAMES[y_new], sample_weight=weight)
    assert own == scorer(search, X_new, NAMES[y_new], weight) != search.score(X_new, NAMES[y_new])


@each(ONE_OF_EACH)
@settings(max_examples=4)
@given(names=st.sampled_from([(-1, 1), (False, True), (2, 1), ("ok", "fraud"), ("a", "b")]))
def test_renaming_labels_renames_the_output(kind, names):
    names = np.array(names)
    plain, renamed = quick(kind).fit(X, y), quick(kind).fit(X, names[y])
    assert renamed.classes_.tolist() == sorted(names)
    np.testing.assert_array_equal(renamed.predict(X_new), names[plain.predict(X_new)])
    expected = plain.predict_proba(X_new)[:, names.argsort()]
    np.testing.assert_allclose(renamed.predict_proba(X_new), expected, atol=1e-6)


@each(WITH_NETWORK)
@settings(max_examples=4)
@given(seed=st.integers(0, 99), positive=st.integers(0, 1))
def test_the_three_outputs_agree_even_at_a_tie(kind, seed, positive):
    model = quick(kind, pos_label=positive, random_state=seed).fit(X, y)
    proba = model.predict_proba(X_new)
    np.testing.assert_allclose(proba.sum(1), 1)
    for threshold in (model.threshold_, proba[seed, positive]):
        model.threshold_ = threshold
        predicted = model.predict(X_new)
        np.testing.assert_array_equal(predicted == positive, proba[:, positive] >= model.threshold_)
        np.testing.assert_array_equal(predicted == 1, model.decision_function(X_new) > 0)


@each(WITH_NETWORK)
@settings(max_examples=4)
@given(name=st.sampled_from(["csr_matrix", "csc_array", "coo_array", "lil_matrix", "bsr_array"]))
def test_sparse_equals_dense(kind, name):
    dense = np.where(X > 0.5, X, 0)
    rows = getattr(sparse, name)(dense)
    expected = quick(kind).fit(dense, y).predict_proba(dense)
    np.testing.assert_allclose(quick(kind).fit(rows, y).predict_proba(rows), expected, atol=1e-9)


@each(ONE_OF_EACH)
@pytest.mark.parametrize("library", LIBRARIES)
def test_frames_and_lists_equal_arrays_and_names_are_checked(kind, library):
    table, series = LIBRARIES[library]
    frame = table(columns := dict(zip("abcd", X.T, strict=True)))
    model = quick(kind).fit(frame, series(y), series(np.ones(300)))
    expected = quick(kind).fit(X.tolist(), y.tolist()).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(frame), expected, atol=1e-6)
    assert model.feature_names_in_.tolist() == [*"abcd"]
    with pytest.raises(ValueError, match="same order"):
        model.predict(table(dict(reversed(columns.items()))))


@each(FOUR)
@pytest.mark.parametrize("dtype", ["boolean", "Int64", "category"])
def test_nullable_labels_keep_their_kind(kind, dtype):
    labels = pd.Series(y).astype(dtype)
    predicted = quick(kind).fit(X, labels).predict(X)
    assert predicted.dtype.kind == ("b" if dtype == "boolean" else "i")


@each(FOUR)
def test_inside_calibration_and_one_vs_rest(kind):
    calibrated = CalibratedClassifierCV(quick(kind), cv=2).fit(X, NAMES[y])
    assert roc_auc_score(y_new, calibrated.predict_proba(X_new)[:, 0]) > 0.9
    model = OneVsRestClassifier(quick(kind)).fit(X, np.c_[y, X[:, 1] + X[:, 2] > 1.5])
    each_label = [inner.predict(X_new) for inner in model.estimators_]
    np.testing.assert_array_equal(model.predict(X_new).T, each_label)


@each(ALL)
def test_weights_reach_the_model_and_rows_of_no_weight_do_not(kind):
    X, y = blobs(600, gap=1)
    plain, heavy = (quick(kind).fit(X, y, weight).predict_proba(X) for weight in (None, 1 + 5 * y))
    assert heavy[:, 1].mean() > plain[:, 1].mean() + 0.15
    weight = np.arange(600) < 400
    kept, spoiled = (quick(kind).fit(X, labels, weight) for labels in (y, np.where(weight, y, 1)))
    np.testing.assert_allclose(kept.predict_proba(X), spoiled.predict_proba(X), atol=1e-6)
    assert kept.threshold_ == pytest.approx(spoiled.threshold_)


# With no seed, so brief a fit of an untuned baseline sometimes learns nothing, and rightly warns.
@pytest.mark.filterwarnings(
    "ignore:The model predicts one class",
    "ignore:The classifier is too weak",
    "ignore:Training ended no better",
)
@each(WITH_NETWORK)
@pytest.mark.parametrize("module", [None, Net], ids=["built-in", "own"])
def test_one_seed_covers_everything_in_any_thread_and_nothing_global_changes(kind, module):
    def fitted(seed):
        own = {"module": module, "module_params": {"dropout": 0.3}} if module else {}
        return quick(kind, random_state=seed, **own).fit(X, y).predict_proba(X).tolist()

    def global_state():
        states = torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()  # noqa: NPY002
        return pickle.dumps((states, torch.get_num_threads(), X, y))

    before = global_state()
    with ThreadPoolExecutor(3) as pool:
        first, second, unseeded = pool.map(fitted, [0, 0, None])
    assert first == second == fitted(0) != unseeded
    assert global_state() == before


@each(ALL)
def test_predicting_from_several_threads(kind):
    model, parts = quick(kind).fit(X, y), np.split(X_new, 20)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(
            [*pool.map(model.predict_proba, parts)], [*map(model.predict_proba, parts)]
        )


@each(WITH_NETWORK)
@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_an_interrupted_fit_leaves_the_estimator_as_it_was(kind, error):
    model = quick(kind, callbacks=[Raise(error)])
    with pytest.raises(error):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)
    assert not [name for name in vars(model) if name.endswith("_")]

    fitted = quick(kind).fit(X, y)
    expected = fitted.predict_proba(X)
    inner = getattr(fitted, "estimator", fitted)
    inner.set_params(callbacks=[Raise(error)], warm_start=True)
    with pytest.raises(error):
        fitted.fit(X, y)
    np.testing.assert_array_equal(fitted.predict_proba(X), expected)


@each(ALL)
@pytest.mark.parametrize(
    "arguments, message",
    [
        ((X, 0 * y), "only one class"),
        ((X, y, y), "only one class"),
        ((X, np.where(y, np.nan, 0)), "y contains NaN"),
        ((X, [None, *NAMES[y[1:]]]), "missing labels"),
        ((X, X[:, 0]), "continuous"),
        ((np.where(X > 3, np.inf, X), y), "infinity"),
        ((X[:, 0], y), "2D array"),
        ((X, y[1:]), "inconsistent numbers of samples"),
        ((X, np.arange(300) == 5), "only 1 sample.*cv=False"),
        ((X, y, -y), "sample_weight must be finite and not negative"),
        ((X, y, None, y[1:]), "groups must hold one value for each"),
    ],
)
def test_bad_data_is_refused_by_name(kind, arguments, message):
    with pytest.raises(ValueError, match=message):
        quick(kind).fit(*arguments)


@each(WITH_NETWORK)
def test_bad_parameters_are_refused_by_name(kind):
    bad = {
        "measure": "f-one",
        "lr": -1,
        "batch_size": 0.5,
        "max_epochs": -1,
        "pretrain_epochs": "many",
        "cv": 1,
        "hidden_layer_sizes": (0,),
        "module": "mlp",
        "module_params": {"width": 3},
        "optimizer": "adam",
        "optimizer_params": {"speed": 1},
        "callbacks": print,
        "device": "tpu",
        "pos_label": 7,
        "preprocess": "yes",
        "random_state": "seed",
        "verbose": -1,
    }
    for name, value in bad.items():
        with pytest.raises(ValueError, match=name):
            quick(kind, **{name: value}).fit(X, y)


@pytest.mark.parametrize(
    "kind, measure, right",
    [
        (DAMEClassifier, "q_mean", "DUPLEClassifier"),
        (DUPLEClassifier, "kld", "DENIMQuantifier"),
        (DENIMQuantifier, "f1", "DAMEClassifier"),
        (DENIMQuantifier, "cqb", "PluginFClassifier"),
    ],
)
def test_a_measure_of_another_family_names_its_estimator(kind, measure, right):
    with pytest.raises(ValueError, match=f"Use {right}"):
        kind(measure=measure).fit(X, y)


@each(WITH_NETWORK)
def test_a_diverging_loss_is_an_error(kind):
    with pytest.raises(ValueError, match="diverged.*Lower lr"):
        quick(kind, module=Net, optimizer=torch.optim.SGD, lr=1e20).fit(X, y)


@each(WITH_NETWORK)
def test_separable_data_stays_finite(kind):
    X, y = blobs(gap=100)
    model = quick(kind, module=Net, lr=0.5, max_epochs="auto" if kind in TRAINERS else 0).fit(X, y)
    assert (model.predict(X) == y).all()
    assert np.isfinite(model.predict_proba(X * 1e3)).all()


@each(FOUR)
@pytest.mark.filterwarnings("ignore:The classifier is too weak on")
def test_thirty_rows_with_three_positives(kind):
    model = kind(random_state=0).fit(*blobs(30, (0.9, 0.1), gap=6))
    assert f1_scorer(model, *blobs(500, (0.9, 0.1), gap=6, seed=1)) > 0.7


@each([DAMEClassifier, PluginFClassifier])
@pytest.mark.filterwarnings("ignore:X has no usable column")
def test_guesses_and_useless_rules_are_announced(kind):
    X, y = blobs(shares=(0.55, 0.45))
    with pytest.warns(UserWarning, match="Set pos_label"):
        quick(kind).fit(X, NAMES[y])
    with pytest.warns(UserWarning, match="predicts one class"):
        quick(kind).fit(0 * X, y)


@each(FOUR)
@pytest.mark.parametrize("slip", ["OK", " ok", "ok."])
@pytest.mark.filterwarnings("ignore:The classifier is too weak")
@pytest.mark.filterwarnings("ignore:A class has no held-out rows")
def test_a_label_that_is_spelt_in_two_ways_is_announced(kind, slip):
    with pytest.warns(UserWarning, match="count as two classes"):
        quick(kind).fit(X, [slip, *NAMES[y[1:]]])


@each(ALL)
def test_a_refit_forgets_the_first_fit(kind):
    first = quick(kind).fit(pd.DataFrame(X[:, :2], columns=[*"ab"]), NAMES[y])
    refitted, fresh = copy.deepcopy(first).fit(X, y), quick(kind).fit(X, y)
    assert vars(refitted).keys() == vars(fresh).keys()
    np.testing.assert_array_equal(refitted.predict_proba(X), fresh.predict_proba(X))


@each([DAMEClassifier, PluginFClassifier])
def test_a_warning_has_a_category_and_points_at_the_users_line(kind):
    X, y = blobs(shares=(0.55, 0.45))
    with pytest.warns(ParameterWarning) as heard:
        make_pipeline(StandardScaler(), quick(kind)).fit(X, NAMES[y])
    assert [warning.filename for warning in heard] == [__file__]
