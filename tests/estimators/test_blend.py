import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
from helpers import blobs, quick, run_python
from joblib import parallel_config
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from sknondecomp import AdjustedQuantifier, BlendClassifier, DAMEClassifier, PluginFClassifier
from sknondecomp._data import FitData, OutOfFoldScores, Target
from sknondecomp._decision.calibration import fit_calibration
from sknondecomp._predictors.trees import Trees
from sknondecomp._training.blending import PENALTY, _best_weights
from sknondecomp._training.boosting import BoostingTrainer

X, y = blobs(600, gap=2)
NEW = blobs(4000, gap=2, seed=1)


class Spy(LogisticRegression):
    fits = []  # noqa: RUF012

    def fit(self, X, y, sample_weight=None):
        self.fits.append({*X[:, 0]})
        return super().fit(X, y, sample_weight)


@pytest.fixture
def fits():
    Spy.fits.clear()
    return Spy.fits


@pytest.mark.parametrize("n_classes", [2, 3])
def test_trees_as_arrays_give_lightgbms_own_scores(n_classes):
    rows = np.random.default_rng(0).normal(size=(500, 4)).round(1)
    labels = (3 * rows[:, 0] * rows[:, 1]).astype(int) % n_classes
    model = lightgbm.LGBMClassifier(n_estimators=20, num_leaves=16, min_split_gain=0.5, verbose=-1)
    dump = model.fit(rows, labels).booster_.dump_model()
    trees = Trees.of([t["tree_structure"] for t in dump["tree_info"]], dump["num_class"])
    rows[:, 0] = np.resize(trees.thresholds, 500)  # ties too
    np.testing.assert_allclose(trees(rows).squeeze(), model.booster_.predict(rows, raw_score=True))


def test_the_weights_minimise_the_penalised_log_loss():
    scores = [OutOfFoldScores(X[:, [0]] + k * X[:, [k]], y, np.ones(len(y))) for k in (1, 2, 3)]
    logits = np.hstack([fit_calibration(each).scaled(each.scores) for each in scores])

    def loss(w):
        return (
            log_loss(y, 1 / (1 + np.exp(-logits @ w)), normalize=False)
            + PENALTY * ((w - 1 / 3) ** 2).sum()
        )

    expected = minimize(loss, np.ones(3), bounds=[(0, None)] * 3).x
    np.testing.assert_allclose(_best_weights(scores), expected, atol=2e-3)


def test_a_member_that_memorises_or_knows_nothing_does_no_harm():
    members = [LogisticRegression(), KNeighborsClassifier(1), DummyClassifier()]
    model = BlendClassifier(members, random_state=0).fit(X, y)
    assert model.weights_.sum() == pytest.approx(1)
    assert model.weights_[0] > 3 * model.weights_[1]
    best = log_loss(NEW[1], LogisticRegression().fit(X, y).predict_proba(NEW[0]))
    assert log_loss(NEW[1], model.predict_proba(NEW[0])) < best + 0.01
    assert model.score(*NEW) == np.mean(model.predict(NEW[0]) == NEW[1])


@pytest.mark.parametrize("wrap", [lambda blend: blend, PluginFClassifier, AdjustedQuantifier])
def test_members_share_folds_and_a_wrapper_adds_none(wrap, fits):
    wrap(BlendClassifier([Spy(), Spy(C=2)], cv=KFold(3, shuffle=True))).fit(X, y)
    assert len(fits) == 6
    assert fits[:3] == fits[3:]


def test_groups_stay_together(fits):
    groups = np.arange(len(y)) // 20
    PluginFClassifier(BlendClassifier([Spy()]), cv=3).fit(X, y, groups=groups)
    for seen in fits:
        assert {*np.bincount(groups[np.isin(X[:, 0], [*seen])])} == {0, 20}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("shares", [(0.8, 0.2), (0.6, 0.3, 0.1)])
def test_the_default_takes_a_raw_frame_and_quantifies(shares):
    def table(shares, seed):
        rows, codes = blobs(900, shares, seed=seed)
        frame = pd.DataFrame({"a": rows[:, 0], "b": [f"bin {v:.1f}" for v in rows[:, 1]]})
        return frame.assign(c=np.where(rows[:, 2] > 0, np.nan, 1)), np.array([*"xyz"])[codes]

    model = AdjustedQuantifier(BlendClassifier(cv=3), random_state=0).fit(*table(shares, 0))
    np.testing.assert_allclose(model.quantify(table(shares[::-1], 1)[0]), shares[::-1], atol=0.07)
    assert model.estimators_[0].score(*table(shares, 1)) > 0.88


@pytest.mark.filterwarnings("ignore:The model predicts one class")
def test_weights_of_a_whole_class_move_only_the_odds():
    members = [GaussianNB(priors=[0.5, 0.5]), quick(DAMEClassifier)]
    plain, heavy = (
        BlendClassifier(members[:1], random_state=0).fit(X, y, w)
        for w in (None, 1 + 999 * (y == 0))
    )
    shift = heavy.decision_function(X) - plain.decision_function(X)
    np.testing.assert_allclose(np.median(shift), -np.log(1000), atol=0.15)
    one, other = (
        BlendClassifier(members, cv=2, random_state=0).fit(X, y, k * (1 + y)) for k in (1, 2**-20)
    )
    np.testing.assert_allclose(one.predict_proba(X), other.predict_proba(X))


def test_target_rates_do_not_flatter_the_trees():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({c: [f"u{i}" for i in rng.integers(100, size=2000)] for c in "ab"})
    labels = (rng.random(2000) < 0.2) * 1
    task = FitData(frame, Target(np.arange(2), 1), labels, np.ones(2000), 1.0, False, 0).split_by(4)
    held_out = BoostingTrainer().fit(task)[1]
    assert roc_auc_score(held_out.y, held_out.scores) < 0.54


def test_a_stored_blend_needs_neither_lightgbm_nor_torch_and_fitting_names_the_extra(tmp_path):
    model = PluginFClassifier(BlendClassifier(cv=2), random_state=0).fit(X[:100], y[:100])
    (tmp_path / "model").write_bytes(pickle.dumps((model, X)))
    code = """
import pickle, sys
sys.modules["lightgbm"] = None
model, X = pickle.load(open("model", "rb"))
print(model.predict_proba(X).sum(0), "torch" in sys.modules)
try:
    model.fit(X, X[:, 0] > 1)
except ImportError as error:
    print(error)
"""
    printed = run_python("-c", code, cwd=tmp_path)
    assert printed.startswith(f"{model.predict_proba(X).sum(0)} False\n")
    assert "extra `boost`" in printed


@pytest.mark.parametrize(
    "model",
    [
        BlendClassifier(cv=2),
        BlendClassifier([GaussianNB()]),
        PluginFClassifier(LogisticRegression()),
        AdjustedQuantifier(LogisticRegression()),
    ],
)
def test_n_jobs_changes_nothing(model):
    models = (clone(model).set_params(n_jobs=n, random_state=0) for n in (None, 2))
    with parallel_config("threading"):  # Other tests send models to other processes.
        one, two = (each.fit(X[:150], y[:150]).decision_function(X) for each in models)
    np.testing.assert_array_equal(one, two)


def test_a_grid_reaches_named_members():
    blend = BlendClassifier([("linear", LogisticRegression()), ("other", GaussianNB())], cv=2)
    grid = {"linear__C": [0.5], "other": [DummyClassifier()]}
    best = GridSearchCV(blend, grid, cv=2, error_score="raise").fit(X, y).best_estimator_
    assert (
        repr(best.estimators)
        == "[('linear', LogisticRegression(C=0.5)), ('other', DummyClassifier())]"
    )
    assert blend.estimators[0][1].C == 1


@pytest.mark.parametrize(
    "options, message",
    [
        ({"estimators": []}, "list of classifiers"),
        ({"estimators": GaussianNB()}, "list of classifiers"),
        ({"estimators": ["forest"]}, "with predict_proba"),
        ({"estimators": [("a", GaussianNB()), ("a", GaussianNB())]}, "must differ from each other"),
        ({"estimators": [("cv", GaussianNB())]}, "must differ from each other"),
        ({"n_jobs": 0}, "n_jobs must be"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        BlendClassifier(**options).fit(X, y)


def test_a_label_matrix_is_refused():
    with pytest.raises(ValueError, match="one label per row"):
        PluginFClassifier(BlendClassifier()).fit(X, X > 0)
