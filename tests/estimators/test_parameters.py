"""Every parameter of every estimator changes the result, or says why it cannot."""

import threading
from functools import cache

import numpy as np
import pytest
import torch
from helpers import NETWORKS, Net, blobs, quick, tagged
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from skorch.callbacks import Freezer

from sknondecomp import (
    AdjustedQuantifier,
    BlendClassifier,
    DAMEClassifier,
    DENIMQuantifier,
    DUPLEClassifier,
    PluginFClassifier,
)
from sknondecomp.baselines import CrossEntropyClassifier, StructANNClassifier
from sknondecomp.exceptions import ParameterWarning
from sknondecomp.extreme import FastXMLClassifier, PLTClassifier

X, y = blobs(gap=2)
DATA = {"classes": (X, y), "labels": tagged(200, 12)}
MODULE = {"module": Net}


def nested(n_features, n_outputs):
    last = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, n_outputs))
    return torch.nn.Sequential(torch.nn.Linear(n_features, 8), torch.nn.ReLU(), last)


# Another value for each parameter, and any settings that it needs beside it.
SHARED = {
    "module": (Net,),
    "module_params": ({"width": 3}, MODULE),
    "hidden_layer_sizes": ((5,),),
    "preprocess": (False,),
    "column_kinds": ({1: "drop"},),
    "monotonic_cst": ({1: 1},),
    "cv": (3,),
    "pretrain_epochs": (2,),
    "max_epochs": (3,),
    "lr": (0.01,),
    "batch_size": (20,),
    "optimizer": (torch.optim.Adam,),
    "optimizer_params": ({"weight_decay": 2.0},),
    "callbacks": ([Freezer("scale")],),
    "pos_label": (0,),
    "random_state": (1,),
    "warm_start": (True,),
    "verbose": (1,),
}
WRAPPER = {"estimator": (GaussianNB(),), "cv": (3,), "random_state": (1,)}
TREES = {"C": (0.3,), "n_estimators": (2,), "random_state": (1,), "verbose": (1,)}
OTHER_VALUES = {
    DAMEClassifier: SHARED
    | {
        "measure": ("f2",),
        "head": ("2", {"module": nested}),
        "freeze_body": (False,),
        "pretrain_class_weight": ("balanced",),
    },
    DUPLEClassifier: SHARED | {"measure": ("q_mean",), "reward": ("count",), "decay": (0.5,)},
    DENIMQuantifier: SHARED
    | {"measure": ("bakld",), "adjust": ("acc",), "reward": ("sigmoid",), "decay": (0.5,)},
    CrossEntropyClassifier: SHARED | {"measure": ("q_mean",), "class_weight": ("balanced",)},
    StructANNClassifier: SHARED | {"measure": ("q_mean",)},
    PluginFClassifier: WRAPPER
    | {
        "measure": ("q_mean",),
        "column_kinds": ({1: "drop"}, {"estimator": quick(CrossEntropyClassifier)}),
        "monotonic_cst": ({1: 1}, {"estimator": quick(CrossEntropyClassifier)}),
        "tuner": ("sto",),
        "grid": ([0.1], {"tuner": "fta"}),
        "top_k": (2, {"estimator": PLTClassifier()}),
        "pos_label": (0,),
        "verbose": (1,),
    },
    AdjustedQuantifier: WRAPPER | {"adjust": ("acc",)},
    BlendClassifier: {
        "estimators": ([GaussianNB()],),
        "column_kinds": ({1: "drop"}, {"estimators": None, "cv": 2}),
        "monotonic_cst": ({1: 1}, {"estimators": None, "cv": 2}),
        "cv": (3,),
        "random_state": (1,),
        "verbose": (1,),
    },
    PLTClassifier: TREES
    | {"arity": (4,), "max_leaves": (6,), "n_passes": (1,), "prune": (1.0,), "tree": ("random",)},
    FastXMLClassifier: TREES
    | {"l1_ratio": (1.0,), "max_leaf_labels": (1,), "max_leaf_size": (40,)},
}
# These choose where the work is done or need subgroups, dates or a Dataset,
# and have tests of their own.
TESTED_ELSEWHERE = {"constraints", "device", "distributed", "n_jobs", "time"}
TESTED_ELSEWHERE |= {"iterator_train_params", "iterator_valid_params"}


def made(kind, **params):
    if kind in NETWORKS:
        return quick(kind, **params)
    settings = {
        BlendClassifier: {"estimators": [LogisticRegression(), GaussianNB()]},
        PLTClassifier: {"max_leaves": 3, "arity": 2, "n_estimators": 1},
        FastXMLClassifier: {"n_estimators": 3},
    }
    return kind(
        **settings.get(kind, {"estimator": LogisticRegression()}) | {"random_state": 0} | params
    )


def result(model, twice):
    inner = getattr(model, "estimator", model)
    X, y = DATA["labels" if isinstance(inner, PLTClassifier | FastXMLClassifier) else "classes"]
    model = model.fit(X, y).fit(X, y) if twice else model.fit(X, y)
    parts = [model.predict_proba(X), model.predict(X), model.score(X, y)]
    parts += [getattr(model, "threshold_", 0), getattr(model, "pos_label_", None) or 0]
    return [
        np.asarray(part.toarray() if sparse.issparse(part) else part).tolist() for part in parts
    ]


@cache
def usual(kind):
    return result(made(kind), twice=False)


@pytest.mark.parametrize("kind", OTHER_VALUES, ids=lambda kind: kind.__name__)
@pytest.mark.filterwarnings("ignore:The model predicts one class")
def test_each_parameter_has_an_effect(kind, capsys):
    assert {*OTHER_VALUES[kind]} == {*made(kind).get_params(deep=False)} - TESTED_ELSEWHERE
    for name, (value, *needs) in OTHER_VALUES[kind].items():
        if name in SHARED and kind in NETWORKS[1:3]:  # These take the same path as in DAME.
            continue
        before = result(made(kind, **needs[0]), twice=False) if needs else usual(kind)
        after = result(made(kind, **dict(*needs), **{name: value}), twice=name == "warm_start")
        assert capsys.readouterr().err if name == "verbose" else after != before, name


class Where(GaussianNB):
    threads = frozenset()

    def fit(self, X, y):
        Where.threads |= {threading.get_ident()}
        return super().fit(X, y)


@pytest.mark.parametrize("kind", [PluginFClassifier, AdjustedQuantifier, BlendClassifier])
def test_n_jobs_fits_the_folds_in_workers(kind):
    from joblib import parallel_config

    Where.threads = frozenset()
    with parallel_config("threading"):
        kind([Where()] if kind is BlendClassifier else Where(), n_jobs=2).fit(X, y)
    assert Where.threads - {threading.get_ident()}


@pytest.mark.parametrize(
    "params, message",
    [
        ({"head": "nonsense"}, "head='nonsense'.*module is None"),
        ({"head": "head", "module": Net, "freeze_body": False}, "head=.*freeze_body=False"),
        ({"head": "head", "module": Net, "pretrain_epochs": 0}, "head=.*pretrain_epochs=0"),
        ({"pretrain_class_weight": "balanced", "pretrain_epochs": 0}, "pretrain_epochs=0 turns"),
    ],
)
def test_parameters_that_contradict_each_other_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        DAMEClassifier(**params).fit(X, y)
    with pytest.raises(ValueError, match=message):
        DAMEClassifier(**params).partial_fit(X, y, [0, 1])


@pytest.mark.parametrize(
    "model, labels, name",
    [
        (quick(DUPLEClassifier, max_epochs=0, decay=0.9), y, "decay"),
        (quick(DENIMQuantifier, max_epochs=0, reward="sigmoid"), y, "reward"),
        (quick(DAMEClassifier, max_epochs=0, freeze_body=False), y, "freeze_body"),
        (PluginFClassifier(GaussianNB(), tuner="sto"), y + 2 * (X[:, 1] > 1), "tuner='sto'"),
        (PluginFClassifier(quick(CrossEntropyClassifier), n_jobs=2), y, "n_jobs"),
        (PluginFClassifier(FrozenEstimator(GaussianNB().fit(X, y)), cv=3), y, "cv"),
    ],
)
def test_a_parameter_whose_part_is_switched_off_is_named(model, labels, name):
    with pytest.warns(ParameterWarning, match=f"{name} has no effect"):
        model.fit(X, labels)
