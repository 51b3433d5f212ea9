"""A user's module: named inputs, outputs with logits, parameter groups, and failed training."""

import pickle
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import FOUR, Net, blobs, each, quick
from scipy import sparse
from sklearn.model_selection import cross_val_score
from skorch import NeuralNetClassifier
from skorch.helper import SliceDict

from sknondecomp import DAMEClassifier, DUPLEClassifier, PluginFClassifier
from sknondecomp.exceptions import ReliabilityWarning

X, y = blobs()


class Halves(Net):
    def __init__(self, n_outputs=1):
        super().__init__(4, n_outputs)

    def forward(self, left, right, ids, mask):
        assert (right.dtype, ids.dtype, mask.dtype) == (torch.float32, torch.int64, torch.bool)
        return SimpleNamespace(logits=super().forward(torch.cat([left, right], 1)))


def named(X, kind=dict):
    halves = {"right": X[:, 2:], "left": torch.tensor(X[:, :2])}
    return kind(**halves, ids=np.zeros(len(X), np.int16), mask=X > 0)


@each(FOUR)
@pytest.mark.parametrize("container", [dict, SliceDict])
def test_named_inputs_give_what_one_array_gives(kind, container):
    plain = quick(kind, module=Net).fit(X, y)
    model = quick(kind, module=Halves).fit(named(X, container), y)
    np.testing.assert_allclose(model.predict_proba(named(X)), plain.predict_proba(X), atol=1e-6)
    model = pickle.loads(pickle.dumps(model)).partial_fit(named(X), y)
    np.testing.assert_allclose(
        model.predict_proba(named(X)), plain.partial_fit(X, y).predict_proba(X), atol=1e-5
    )


def test_named_inputs_in_searches_and_validation_rows():
    model = quick(DAMEClassifier, module=Halves, lr=0.03)
    assert cross_val_score(model, named(X, SliceDict), y, cv=2).min() > 0.7
    X_val, y_val = blobs(seed=1)
    assert model.fit(named(X), y, X_val=named(X_val), y_val=y_val).score(named(X), y) > 0.7


class PlainHalves(Halves):
    def forward(self, **inputs):
        return super().forward(**inputs).logits.softmax(1)


def test_named_inputs_reach_a_wrapped_skorch_net():
    net = NeuralNetClassifier(PlainHalves(2), lr=0.3, train_split=None, verbose=0)
    assert PluginFClassifier(net, cv=2).fit(named(X), y).score(named(X), y) > 0.7


@pytest.mark.parametrize(
    "module, inputs, message",
    [
        (None, named(X), "set module"),
        (Halves, {"x": X}, r"inputs \['x'\].*by name"),
        (Halves, named(X) | {"mask": X[1:]}, "lengths"),
        (Halves, named(X) | {"right": X * np.nan}, r"X\['right'\].*NaN"),
    ],
)
def test_bad_named_inputs(module, inputs, message):
    with pytest.raises(ValueError, match=message):
        quick(DAMEClassifier, module=module).fit(inputs, y)


@pytest.mark.parametrize("lr", ["auto", 0.01])
def test_each_parameter_group_keeps_its_own_rate(lr):
    module = Net(4, 1)
    model = quick(DUPLEClassifier, module=module, lr=lr)
    model.set_params(optimizer__param_groups=[("body.*", {"lr": 0})])
    for member in model.fit(X, y).partial_fit(X, y).partial_fit(X, y).module_.members:
        torch.testing.assert_close(member.body[0].weight, module.body[0].weight)
        assert (member.head.weight != module.head.weight).any()
    with pytest.raises(ValueError, match="'bdy.*' of param_groups matches no parameter"):
        model.set_params(optimizer__param_groups=[("bdy.*", {})]).fit(X, y)


@pytest.mark.parametrize("shares", [(0.8, 0.2), (0.4, 0.3, 0.3)])
def test_training_that_ends_at_chance_warns(shares):
    model, (X, y) = quick(DUPLEClassifier, module=Net), blobs(600, shares)
    with pytest.warns(ReliabilityWarning, match="no better than chance"):
        model.fit(X, np.random.default_rng(1).permutation(y))
    with warnings.catch_warnings(action="error"):
        model.fit(X, y)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no CUDA device")
def test_a_module_predicts_on_the_cpu_where_its_device_is_absent():
    expected = (model := quick(DAMEClassifier, module=Net).fit(X, y)).predict_proba(X)
    np.testing.assert_array_equal(model.set_params(device="cuda").predict_proba(X), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_module_predicts_on_its_device():
    model, seen = quick(DAMEClassifier, module=Net).fit(X, y), []
    model.module_.members[0].register_forward_pre_hook(lambda _, x: seen.append(x[0].is_cuda))
    model.set_params(device="cuda").predict(X)
    assert seen == [True]


def test_dense_columns_are_not_lost_among_sparse_ones():
    def rows(seed):
        dense, y = blobs(600, gap=2, seed=seed, n_features=70)
        words = np.random.default_rng(seed).random((600, 800)) < 0.01
        words[::2, 0] = y[::2]
        return sparse.csr_array(np.c_[dense, words]), y

    model = quick(DAMEClassifier, pretrain_epochs=8, warm_start=True).fit(*rows(0))
    assert model.encoder_.transform(rows(1)[0]).shape == (600, 71)
    assert model.score(*rows(1)) > 0.72  # the best on the dense columns alone is 0.70
    with warnings.catch_warnings(action="error"):
        assert pickle.loads(pickle.dumps(model)).fit(*rows(0)).partial_fit(*rows(2))
