"""The wrappers over other libraries' models, with scikit-learn's metadata routing on or off."""

import pickle
from typing import ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from catboost import CatBoostClassifier, Pool
from helpers import blobs, each, quick
from imblearn.pipeline import make_pipeline as with_sampler
from imblearn.under_sampling import RandomUnderSampler
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, pairwise_distances
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from skorch import NeuralNetClassifier
from torch import nn
from xgboost import XGBClassifier

from sknondecomp import AdjustedQuantifier, DAMEClassifier, PluginFClassifier
from sknondecomp.datasets import dump_xmc_file, load_xmc_file
from sknondecomp.exceptions import ParameterWarning

X, y = blobs(600)
X_new, y_new = blobs(1000, seed=1)
IDS = np.arange(600)
NAMES = np.array(["ok", "fraud", "late"])
wrappers = each([PluginFClassifier, AdjustedQuantifier])
either_way = pytest.mark.parametrize("routing", [False, True], ids=["unrouted", "routed"])

LIGHTGBM = LGBMClassifier(n_estimators=20, n_jobs=1, verbose=-1)
XGBOOST = XGBClassifier(n_estimators=20, n_jobs=1)
CATBOOST = CatBoostClassifier(20, 0.3, 3, thread_count=1, verbose=0, allow_writing_files=False)
LIBRARIES = {
    "LightGBM": LIGHTGBM,
    "XGBoost": XGBOOST,
    "CatBoost": CATBOOST,
    "imbalanced-learn": with_sampler(RandomUnderSampler(), LogisticRegression()),
}


def inner_of(model):
    return getattr(model, "estimator_", None) or model.estimators_[0]


@wrappers
@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.filterwarnings("error::UserWarning")
def test_any_library_with_string_labels_frames_groups_and_a_search(kind, library):
    shares = (0.6, 0.2, 0.2) if kind is AdjustedQuantifier else (0.8, 0.2)
    (X, y), (X_new, y_new) = blobs(600, shares), blobs(1000, shares[::-1], seed=1)
    X, X_new = (pd.DataFrame(rows, columns=[*"abcd"]) for rows in (X, X_new))
    search = GridSearchCV(kind(LIBRARIES[library], random_state=0), {"cv": [3]}, cv=2)
    model = pickle.loads(pickle.dumps(search.fit(X, NAMES[y]).best_estimator_))
    weight = None if library == "imbalanced-learn" else 1 + IDS % 2
    for fitted in (model, clone(model).fit(X, NAMES[y], weight, IDS % 12)):
        assert (fitted.predict(X_new) == NAMES[y_new]).mean() > 0.8
        if kind is AdjustedQuantifier:
            expected = np.array(shares[::-1])[NAMES[: len(shares)].argsort()]
            assert fitted.quantify(X_new) == pytest.approx(expected, abs=0.08)


@wrappers
@either_way
@pytest.mark.parametrize("labels", [np.array([0, 1]), NAMES], ids=["codes", "names"])
def test_boosters_get_their_own_arguments(kind, routing, labels):
    def fitted(model, rows, **params):
        model = clone(model)
        if routing and hasattr(model, "set_fit_request"):
            model.set_fit_request(**dict.fromkeys(params, True))
        return inner_of(kind(model, cv=2).fit(rows, labels[y], **params))

    with config_context(enable_metadata_routing=routing):
        stopping = clone(XGBOOST).set_params(n_estimators=200, early_stopping_rounds=3)
        model = fitted(stopping, X, eval_set=[(X_new, labels[y_new])], verbose=False)
        assert 2 < model.best_iteration < 50
        coded = np.c_[y * 3 + IDS % 3, X]
        booster = fitted(LIGHTGBM, coded, categorical_feature=[0]).booster_
        assert {*range(6)} <= {*booster.dump_model()["feature_infos"]["Column_0"]["values"]}
        frame = pd.DataFrame({"x": X[:, 0], "town": NAMES[IDS % 3]})
        assert fitted(CATBOOST, frame, cat_features=["town"]).get_cat_feature_indices() == [1]


class Spy(GaussianNB):
    """Checks that what it is given for each row belongs to the rows of X, which hold their ids."""

    calls: ClassVar[list] = []

    def fit(self, X, y, sample_weight=None, ids=None, note=None):
        for given in (ids, sample_weight):
            if given is not None:
                assert np.corrcoef(given, X[:, -1])[0, 1] == pytest.approx(1)
        self.calls.append((sample_weight is not None, ids is not None, note))
        return super().fit(X, y)


@pytest.fixture
def calls():
    Spy.calls.clear()
    return Spy.calls


@wrappers
@either_way
@pytest.mark.parametrize("form", [np.asarray, list, pd.Series])
def test_arguments_with_a_value_for_each_row_are_cut_with_the_folds(kind, routing, form, calls):
    with config_context(enable_metadata_routing=routing):
        inner = Spy().set_fit_request(ids=True, note=True) if routing else Spy()
        kind(inner, cv=3).fit(np.c_[X, IDS], y, 600 + IDS, ids=form(IDS), note=("a", "b"))
    assert calls == [(True, True, ("a", "b"))] * (3 + (kind is PluginFClassifier))


@wrappers
def test_requests_aliases_and_refusals_are_followed(kind, calls):
    rows = np.c_[X, IDS]
    with config_context(enable_metadata_routing=True):
        model = kind(
            Spy().set_fit_request(sample_weight=False, ids="row_ids"), cv=2, random_state=0
        )
        cross_validate(model, rows, y, params={"row_ids": IDS}, cv=2, error_score="raise")
        weighted = model.fit(rows, y, 1 + 8 * y, row_ids=IDS)
        assert {*calls} == {(False, True, None)}
        assert weighted.predict_proba(rows)[:, 1].mean() > 0.3  # They still reach the calibration.
        with pytest.raises(UnsetMetadataPassedError):
            kind(Spy()).fit(rows, y, ids=IDS)
        with pytest.raises(TypeError, match="colour"):
            kind(Spy()).fit(rows, y, colour="red")


def test_a_network_can_refuse_the_weights_too():
    with config_context(enable_metadata_routing=True):
        inner = quick(DAMEClassifier).set_fit_request(sample_weight=False)
        model = PluginFClassifier(inner, cv=2).fit(X, y, 1 + 8 * y)
    np.testing.assert_array_equal(
        model.estimator_.predict_proba(X), inner.fit(X, y).predict_proba(X)
    )


@wrappers
@either_way
def test_a_model_without_weights_is_announced_once(kind, routing):
    with config_context(enable_metadata_routing=routing), pytest.warns(ParameterWarning) as heard:
        kind(make_pipeline(KNeighborsClassifier())).fit(X, y, 1 + y)
    assert len(heard) == 1


@wrappers
@either_way
@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline], ids=["bare", "piped"])
@pytest.mark.filterwarnings("ignore:sample_weight balances")
def test_groups_and_weights_reach_an_inner_search(kind, routing, wrap):
    with config_context(enable_metadata_routing=routing):
        inner = GaussianNB()
        if routing:
            inner.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        search = GridSearchCV(inner, {}, cv=GroupKFold(3))
        model = inner_of(kind(wrap(search), cv=2).fit(X, y, 1 + 3 * y, IDS % 12))
    search = model[-1] if wrap is make_pipeline else model
    assert search.n_splits_ == 3
    assert search.best_estimator_.class_prior_[1] == pytest.approx(0.5, abs=0.05)


@wrappers
@pytest.mark.parametrize("inner", [XGBOOST, LogisticRegression()], ids=["XGBoost", "logistic"])
@pytest.mark.filterwarnings("ignore:The tuned model predicts one class")
def test_folds_that_lack_a_class(kind, inner):
    X, y = blobs(600, (0.6, 0.2, 0.2))
    model = kind(inner, random_state=0).fit(X, y, groups=np.where(y == 1, 0, 1 + IDS % 9))
    assert (model.predict(X) == y)[y != 1].mean() > 0.7
    y = np.where(IDS < 160, 0, y == 2)  # The first fold trains on negatives alone.
    assert kind(inner, cv=TimeSeriesSplit(3)).fit(X, y).predict(X)[y == 1].mean() > 0.6


def test_an_error_about_the_labels_is_not_hidden_by_recoding_them():
    with pytest.raises(ValueError, match="class_weight"):
        PluginFClassifier(LogisticRegression(class_weight={0: 1, 1: 5})).fit(X, NAMES[y])


@wrappers
def test_pairwise_input_gives_what_the_rows_do(kind):
    on_rows = kind(KNeighborsClassifier(15), random_state=0).fit(X, y)
    model = kind(KNeighborsClassifier(15, metric="precomputed"), random_state=0)
    found = model.fit(pairwise_distances(X), y).predict_proba(pairwise_distances(X_new, X))
    np.testing.assert_allclose(found, on_rows.predict_proba(X_new))
    assert len(cross_validate(model, pairwise_distances(X), y, error_score="raise")) == 3
    with pytest.raises(ValueError, match="X must be square"):
        model.fit(X, y)


@wrappers
def test_an_arrow_table_reaches_a_model_that_takes_one(kind):
    table = pa.table(dict(zip("abcd", X.T, strict=True)))
    assert (kind(LIGHTGBM, cv=2).fit(table, y).predict(table) == y).mean() > 0.9


@pytest.mark.parametrize("form", [np.asarray, np.int8, np.bool_, sparse.csr_array])
def test_one_vs_rest_past_128_labels(form):
    Y = (np.random.default_rng(0).random((200, 130)) < 0.2) * 1
    model = PluginFClassifier(OneVsRestClassifier(BernoulliNB()), cv=0.3, random_state=0)
    assert f1_score(Y, model.fit(Y, form(Y)).predict(Y), average="macro") > 0.95


def test_a_loaded_label_matrix_is_safe_for_one_vs_rest(tmp_path):
    Y = (np.random.default_rng(0).random((200, 130)) < 0.2) * 1
    dump_xmc_file(Y, Y, tmp_path / "rows.txt")
    rows, labels = load_xmc_file(tmp_path / "rows.txt")
    assert OneVsRestClassifier(BernoulliNB()).fit(rows, labels).classes_.tolist() == [*range(130)]


@wrappers
@pytest.mark.parametrize(
    "inner, reason",
    [
        (LIBRARIES["imbalanced-learn"], "A sampler"),
        (OneVsRestClassifier(GaussianNB()), "routing on"),
    ],
)
@pytest.mark.filterwarnings("ignore:sample_weight balances")
def test_weights_that_cannot_be_handed_on_still_reach_the_calibration(kind, inner, reason):
    with pytest.warns(ParameterWarning, match=reason):
        model = kind(inner, random_state=0).fit(X, y, 1 + 3 * y)
    assert np.average(model.predict_proba(X)[:, 1], weights=1 + 3 * y) == pytest.approx(
        0.5, abs=0.03
    )


def test_a_validation_set_is_never_cut_even_if_it_is_as_long_as_x():
    model = PluginFClassifier(CATBOOST, cv=2).fit(X, y, eval_set=Pool(X_new[:600], y_new[:600]))
    assert "validation" in model.estimator_.evals_result_


@wrappers
def test_what_the_inner_model_or_the_splitter_requests_is_routed_to_the_wrapper(kind, calls):
    with config_context(enable_metadata_routing=True):
        model = kind(Spy().set_fit_request(sample_weight=True), cv=GroupKFold(2))
        make_pipeline(model).fit(np.c_[X, IDS], y, sample_weight=600 + IDS, groups=IDS % 6)
    assert {*calls} == {(True, False, None)}


class OnOneColumn(DAMEClassifier):
    def fit(self, X, y):
        return super().fit(X[:, :1], y)

    def predict_proba(self, X):
        return super().predict_proba(X[:, :1])


@wrappers
def test_a_networks_subclass_keeps_its_overrides(kind):
    model = kind(quick(OnOneColumn), cv=2).fit(X, y)
    assert inner_of(model).n_features_in_ == 1
    assert (model.predict(X_new) == y_new).mean() > 0.9


@pytest.mark.parametrize("inner", [LIGHTGBM, XGBOOST, CATBOOST], ids=lambda m: type(m).__name__)
@pytest.mark.parametrize("names", [("ok", "fraud"), (2, 1), ("a", "b")])
def test_the_inner_positive_class_is_the_outer_one(inner, names):
    inner, labels = clone(inner).set_params(scale_pos_weight=9), np.array(names)[y]
    model = PluginFClassifier(inner, pos_label=names[1], cv=2, random_state=0).fit(X, labels)
    alone = clone(inner).set_params(random_state=model.estimator_.get_params()["random_state"])
    np.testing.assert_allclose(
        model.estimator_.predict_proba(X_new), alone.fit(X, y).predict_proba(X_new)
    )


def test_eval_y_is_recoded():
    inner = clone(LIGHTGBM).set_params(n_estimators=200, early_stopping_rounds=10)
    model = PluginFClassifier(inner, cv=2, random_state=0)
    rounds = [
        model.fit(X, names[y], eval_X=X_new, eval_y=names[y_new]).estimator_.best_iteration_
        for names in (IDS, NAMES)
    ]
    assert rounds[0] == rounds[1] > 5


@pytest.mark.parametrize(
    ("inner", "name"), [(LIGHTGBM, "init_score"), (XGBOOST, "base_margin"), (CATBOOST, "baseline")]
)
def test_row_offsets_are_refused(inner, name):
    with pytest.raises(ValueError, match=f"{name} would be .* a column of X"):
        PluginFClassifier(inner).fit(X, y, **{name: X[:, 0]})


@pytest.mark.parametrize("forms", [(sparse.csr_matrix, np.array), (np.array, sparse.csr_matrix)])
def test_a_model_gets_the_form_that_it_was_fitted_on(forms):
    model = PluginFClassifier(XGBOOST, cv=2).fit(forms[0](X.clip(0)), y)
    np.testing.assert_array_equal(*(model.predict_proba(form(X_new.clip(0))) for form in forms))


@pytest.mark.filterwarnings("ignore:Cannot compute class probabilities")
def test_a_custom_objective_names_the_way_out():
    inner = clone(LIGHTGBM).set_params(objective=lambda y, raw: (raw - y, raw * 0 + 1))
    with pytest.raises(ValueError, match="custom objective"):
        PluginFClassifier(inner, cv=2).fit(X, y)


def test_tuning_rows_that_lack_a_class_of_a_frozen_model():
    frozen = FrozenEstimator(LogisticRegression().fit(*blobs(300, (0.6, 0.2, 0.2))))
    with pytest.raises(ValueError, match=r"no rows of the classes \[2\]"):
        PluginFClassifier(frozen).fit(X, y)


def test_catboost_is_seeded_unless_it_has_a_seed():
    def proba(inner, seed):
        model = PluginFClassifier(inner, cv=2, random_state=seed).fit(X, y)
        return model.estimator_.predict_proba(X_new)

    assert not np.allclose(proba(CATBOOST, 0), proba(CATBOOST, 1))
    seeded = clone(CATBOOST).set_params(random_seed=3)
    np.testing.assert_array_equal(proba(seeded, 0), proba(seeded, 1))


def test_catboost_class_weights_name_the_way_out():
    with pytest.raises(ValueError, match="set scale_pos_weight"):
        PluginFClassifier(clone(CATBOOST).set_params(class_weights=[1, 5])).fit(X, y)


def test_a_skorch_net_keeps_its_class_numbers():
    net = NeuralNetClassifier(
        nn.Linear(4, 2), criterion=nn.CrossEntropyLoss, lr=0.3, train_split=None, verbose=0
    )
    inner = PluginFClassifier(net, pos_label=0, cv=2, random_state=0).fit(X, 1 - y).estimator_
    assert np.mean(inner.predict(X_new.astype("float32")) == 1 - y_new) > 0.85
