"""A map-style torch Dataset as X."""

import numpy as np
import pytest
import torch
from helpers import TRAINERS, Net, blobs, each, quick
from sklearn.naive_bayes import GaussianNB
from skorch import NeuralNetClassifier
from skorch.callbacks import Callback
from skorch.helper import SliceDataset
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from sknondecomp import DAMEClassifier, DUPLEClassifier, PluginFClassifier
from sknondecomp.metrics import f1_scorer

X, y = blobs(1000)
ROWS = torch.tensor(X, dtype=torch.float32)
PAIRS = TensorDataset(ROWS, torch.tensor(y))


class Counted(Dataset):
    def __init__(self, item=lambda i: ROWS[i]):
        self.item, self.reads = item, 0

    def __len__(self):
        return len(y)

    def __getitem__(self, i):
        self.reads += 1
        return self.item(i)


@each(TRAINERS)
def test_a_dataset_gives_what_its_array_does(kind):
    options = {"module": Net, "lr": 0.03} | (
        {"freeze_body": False} if kind is DAMEClassifier else {}
    )
    expected = quick(kind, **options).fit(X, y)
    for arguments in [(PAIRS,), (Counted(), y), (SliceDataset(PAIRS), y)]:
        model = quick(kind, **options).fit(*arguments)
        np.testing.assert_allclose(model.predict_proba(PAIRS), expected.predict_proba(X), atol=1e-4)
    assert model.score(PAIRS) == model.score(Counted(), y) == model.score(X, y)


@each([DAMEClassifier, DUPLEClassifier])
@pytest.mark.parametrize("module", [None, Net], ids=["built-in", "own"])
def test_it_is_read_anew_in_each_epoch_and_never_whole(kind, module):
    class Note(Callback):
        def on_batch_end(self, net, training, **kwargs):
            if training:
                reads.append((net.history[-1, "epoch"], dataset.reads))

    dataset, reads = Counted(lambda i: ROWS[i] + 0.05 * torch.randn(4)), []
    model = quick(kind, module=module, lr=0.03, max_epochs=2, callbacks=[Note()])
    model.set_params(optimizer=torch.optim.AdamW).fit(dataset, y)  # whose epochs are passes
    assert reads[0][1] < len(y)
    for epoch in range(1, 6):
        counts = [count for when, count in reads if when == epoch]
        assert counts[-1] - counts[0] > 500 > np.diff(counts).max()
    assert f1_scorer(model, X, y) > 0.8


def test_named_inputs_validation_items_streams_and_wrapped_nets():
    named = Counted(lambda i: ({"x": ROWS[i]}, y[i]))
    model = quick(DAMEClassifier, module=Net(4, 1), lr=0.03, cv="auto")
    assert model.fit(named, X_val=named).score(named) > 0.8
    assert quick(DAMEClassifier, lr=0.03).partial_fit(PAIRS, y, [0, 1]).score(PAIRS) > 0.7
    net = NeuralNetClassifier(Net(4, 2), criterion=torch.nn.CrossEntropyLoss, lr=0.5, max_epochs=3)
    plugin = PluginFClassifier(net.set_params(verbose=0), cv=2, random_state=0)
    assert plugin.fit(PAIRS).score(PAIRS) > 0.8


class Endless(IterableDataset):
    def __iter__(self):
        return iter(PAIRS)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ((DataLoader(PAIRS), y), "DataLoader.*loader.dataset"),
        ((Endless(), y), "map-style"),
        ((Counted(),), r"not \(x, y\) pairs"),
        ((Counted(lambda i: ROWS[i, : 3 + (i < 2)]), y), "one shape"),
        ((Counted(lambda i: ROWS[i] * (np.nan if i == 500 else 1)), y), "NaN"),
    ],
)
def test_what_cannot_be_read_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        quick(DAMEClassifier, module=Net).fit(*arguments)


def test_another_librarys_model_refuses_a_dataset():
    with pytest.raises(TypeError, match="only a network can read"):
        PluginFClassifier(GaussianNB()).fit(PAIRS)
