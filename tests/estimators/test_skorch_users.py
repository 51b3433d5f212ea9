"""A skorch user's net, module, Dataset and names work as they are."""

import copy
import pickle
import sys
import warnings

import numpy as np
import pytest
import torch
from helpers import TRAINERS, blobs, each, quick
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from skorch import NeuralNetClassifier
from skorch.callbacks import EarlyStopping, EpochScoring, Freezer, LRScheduler
from skorch.helper import predefined_split
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import TensorDataset, default_collate

from sknondecomp import DAMEClassifier, DUPLEClassifier, PluginFClassifier
from sknondecomp.exceptions import ParameterWarning, ReliabilityWarning
from sknondecomp.nn import DAMECriterion, DUPLECriterion

X, y = blobs()
X = X.astype(np.float32)
SHORT = {"cv": 2, "max_epochs": 1, "random_state": 0}
ENDINGS = {
    "logits": lambda z: z,
    "softmax": lambda z: z.exp() / z.exp().sum(1, keepdim=True),
    "log_softmax": lambda z: z.log_softmax(1),
    "sigmoid": torch.sigmoid,
}


class Net(nn.Module):
    def __init__(self, width=8, n=2, ending="softmax", only_in_eval=False):
        super().__init__()
        self.ending, self.only_in_eval = ending, only_in_eval
        self.body, self.head = nn.Sequential(nn.Linear(4, width), nn.Tanh()), nn.Linear(width, n)

    def forward(self, x):
        z = self.head(self.body(x))
        return z if self.only_in_eval and self.training else ENDINGS[self.ending](z)


def model(module=Net, **params):
    settings = {"pretrain_epochs": 4, "lr": 0.05, "batch_size": 32}
    return DAMEClassifier(module=module, **SHORT | settings | params)


def assert_alike(first, second, atol=1e-4):
    np.testing.assert_allclose(first.predict_proba(X), second.predict_proba(X), atol=atol)


# Endings

TARGETS = {
    "two": y,
    "three": np.digitize(X[:, 0], [0, 1]),
    "labels": (X[:, :3] > 0.7).astype(int),
}


@pytest.mark.parametrize(
    "ending, target, n",
    [
        ("softmax", "two", 2),
        ("softmax", "three", 3),
        ("log_softmax", "three", 3),
        ("sigmoid", "two", 1),
        ("sigmoid", "two", 2),
        ("sigmoid", "three", 3),
        ("sigmoid", "labels", 3),
    ],
)
def test_probabilities_train_as_their_logits_do(ending, target, n):
    found, plain = (
        model(module__ending=each, module__n=n, optimizer=torch.optim.SGD).fit(X, TARGETS[target])
        for each in (ending, "logits")
    )
    assert (found.plan_.module_output, plain.plan_.module_output) == (ending, "logits")
    assert found.plan_.measure.head == "head"
    assert_alike(pickle.loads(pickle.dumps(found)), plain, 1e-3)


def test_a_softmax_that_only_predicts_is_undone_only_there():
    assert_alike(*(model(module__only_in_eval=flag).fit(X, y) for flag in (True, False)))


def test_logits_that_start_like_probabilities_are_logits():
    module = nn.Linear(4, 2)
    nn.init.zeros_(module.weight)
    nn.init.constant_(module.bias, 0.5)
    assert model(module).fit(X, y).plan_.module_output == "logits"


def test_a_softmax_cannot_give_many_labels():
    with pytest.raises(ValueError, match="ends in softmax.*sigmoid"):
        model(module__n=3).fit(X, TARGETS["labels"])


# A net as the module


@each(TRAINERS)
def test_a_net_brings_its_settings(kind):
    shared = {"optimizer": torch.optim.Adam, "optimizer__weight_decay": 0.1, "module__width": 5}
    shared |= {"lr": 0.2, "batch_size": 50, "callbacks": [Freezer("body.0.bias")]}
    net = NeuralNetClassifier(Net, max_epochs=3, iterator_train__shuffle=True, **shared)
    brought = kind(module=net, **SHORT).fit(X, y)
    assert_alike(brought, kind(module=Net, pretrain_epochs=3, **SHORT, **shared).fit(X, y), 0)
    assert (brought.plan_.pretrain.lr, brought.plan_.pretrain.batch_size) == (0.2, 50)
    assert not net.initialized_


def test_the_estimators_own_settings_win():
    net = NeuralNetClassifier(Net, optimizer__momentum=0.9, module__width=3, batch_size=-1)
    own = {"optimizer": torch.optim.Adam, "module__width": 6}
    assert_alike(model(net, **own).fit(X, y), model(**own).fit(X, y), 0)
    assert model(net, batch_size="auto").fit(X, y).plan_.pretrain.batch_size == 150


def test_a_nets_callbacks_keep_their_parameters_and_their_accuracy():
    stop = EarlyStopping("valid_acc", lower_is_better=False, threshold=9, sink=None)
    net = NeuralNetClassifier(Net, callbacks=[("stop", stop)], callbacks__stop__patience=2)
    history = model(net, pretrain_epochs=9, max_epochs=0).fit(X, y).history_
    assert (len(history), stop.patience) == (3, 5)
    assert history[-1]["valid_acc"] > 0.7


@pytest.fixture(scope="module")
def fitted_net():
    torch.manual_seed(0)
    rows, labels = blobs(400, seed=1)
    net = NeuralNetClassifier(
        Net, lr=0.5, verbose=0, callbacks=[LRScheduler("StepLR", step_size=9)]
    )
    return net.fit(rows.astype(np.float32), labels)


@pytest.mark.parametrize("pos_label", [0, 1])
def test_a_fitted_net_keeps_its_weights_in_a_search_and_never_changes(fitted_net, pos_label):
    before, params = fitted_net.predict_proba(X), fitted_net.get_params(deep=False)
    frozen = DAMEClassifier(module=fitted_net, cv=False, max_epochs=0, pos_label=pos_label)
    grid = {"module__lr": [1e-9], "module__max_epochs": [1]}
    best = GridSearchCV(frozen, grid, cv=2, error_score="raise").fit(X, y).best_estimator_
    np.testing.assert_allclose(best.predict_proba(X), before, atol=1e-5)
    assert fitted_net.get_params(deep=False) == params
    wider = clone(frozen).set_params(module__module__width=11).fit(X, y)
    assert wider.module_.members[0].head.in_features == 11
    np.testing.assert_array_equal(fitted_net.predict_proba(X), before)


def test_a_module_that_has_been_trained_is_named_once(fitted_net):
    for module in (fitted_net, fitted_net.module_, NeuralNetClassifier(fitted_net.module_)):
        with pytest.warns(ReliabilityWarning, match="already been trained") as heard:
            model(module).fit(*blobs(400, seed=1))
        assert len(heard) == 1
    model(fitted_net).fit(*blobs(400, seed=1), X_val=X, y_val=y)


def test_a_new_module_that_scores_well_by_luck_is_not_named():
    rows, labels = blobs(100, (0.5, 0.5), gap=10, n_features=1)
    for seed in range(8):
        torch.manual_seed(seed)
        model(nn.Linear(1, 1), max_epochs=0, pretrain_epochs=3, lr=1.0).fit(rows - 5, labels)


def test_what_cannot_carry_over_is_named():
    class Penalised(NeuralNetClassifier):
        def get_loss(self, *args, **kwargs):
            return 2 * super().get_loss(*args, **kwargs)

        def on_grad_computed(self, net, **kwargs):
            pass

    net = Penalised(
        Net,
        criterion__weight=torch.ones(2),
        train_split=predefined_split([]),
        iterator_train__sampler=[0],
        iterator_train__persistent_workers=True,
        criterion=nn.CrossEntropyLoss(label_smoothing=0.1),
    )
    with pytest.warns(ParameterWarning) as heard:
        model(net).fit(X, y)
    names = "train_split criterion__weight sampler persistent_workers get_loss on_grad_computed"
    assert all(name in str(heard[0].message) for name in (*names.split(), "criterion ("))
    model(NeuralNetClassifier(Net, criterion=nn.CrossEntropyLoss(), train_split=None)).fit(X, y)


# Names


def test_prefixes_work_in_the_constructor_and_change_no_object_of_the_users():
    stop, sizes = EarlyStopping(), {"n": 1}
    first = DAMEClassifier(
        module=Net,
        module_params=sizes,
        module__width=3,
        callbacks=[("stop", stop), EpochScoring("f1"), EpochScoring("recall")],
        callbacks__stop__patience=2,
    )
    params = clone(first).set_params(callbacks__EpochScoring_2__on_train=True).get_params()
    assert params["module_params"] == {"n": 1, "width": params["module__width"]}
    assert (params["callbacks__stop__patience"], stop.patience, sizes) == (2, 5, {"n": 1})
    assert [params[f"callbacks__EpochScoring_{i}__on_train"] for i in (1, 2)] == [False, True]
    assert copy.copy(first).set_params(**params).get_params().keys() == params.keys()
    with pytest.raises(ValueError, match="No callback is named 'halt'"):
        first.set_params(callbacks__halt__patience=1)


def test_the_optimizers_rate_is_the_rate():
    assert_alike(model(optimizer__lr=0.02).fit(X, y), model(lr=0.02).fit(X, y), 0)


@pytest.mark.parametrize(
    "name, ours", [("train_split", "cv"), ("criterion", "measure"), ("criterion__weight", "weight")]
)
def test_skorchs_other_arguments_name_ours(name, ours):
    with pytest.raises(TypeError, match=f"skorch's {name}.*{ours}"):
        DAMEClassifier(**{name: None})
    with pytest.raises(ValueError, match=f"skorch's {name}.*{ours}"):
        DAMEClassifier().set_params(**{name: None})


# Precision and compilation


def test_only_the_users_module_runs_under_autocast():
    seen = set()

    class Watched(Net):
        def forward(self, x):
            seen.add(self.body(x).dtype if self.training else torch.bfloat16)
            return self.head(self.body(x))

    with torch.autocast("cpu", dtype=torch.bfloat16):
        mixed, built_in = model(Watched).fit(X, y), model(None, pretrain_epochs=1).fit(X, y)
        assert roc_auc_score(y, mixed.predict_proba(X)[:, 1]) > 0.95
    assert seen == {torch.bfloat16}
    assert_alike(mixed, model(Watched).fit(X, y), 0.05)
    assert_alike(built_in, model(None, pretrain_epochs=1).fit(X, y), 0)


@pytest.mark.parametrize("kind", [DAMECriterion, DUPLECriterion])
def test_a_criterion_keeps_its_precision_under_autocast(kind):
    logits, labels = torch.tensor(X[:, :1]).bfloat16(), torch.tensor(y)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        loss = kind()(logits, labels)
    assert loss.item() == pytest.approx(kind()(logits.float(), labels).item(), rel=1e-5)


def test_a_compiled_module_trains_compiled_and_is_kept_plain():
    module, graphs = Net(), []
    compiled = torch.compile(module, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    found = model(compiled, batch_size=50).fit(X, y)
    assert graphs
    assert type(found.module_.members[0]) is Net
    assert_alike(found, model(module, batch_size=50).fit(X, y))


# Datasets


class Items:
    """Inherits from nothing, and reads only in batches."""

    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitems__(self, rows):
        return [self.items[i] for i in rows]


@pytest.mark.parametrize("workers", [0, 1] if sys.platform == "linux" else [0])  # Items needs fork.
def test_a_dataset_is_read_as_torch_reads_it(workers):
    items = Items([[row, label] for row, label in zip(X, y, strict=True)])
    found = model(iterator_train__num_workers=workers, max_epochs=0).fit(items)
    assert_alike(found, model(max_epochs=0).fit(X, y), 1e-6)
    np.testing.assert_array_equal(found.predict(items), found.predict(X))


def test_a_search_takes_a_dataset():
    scores = [
        GridSearchCV(model(max_epochs=0), {"lr": [0.05]}, cv=2, refit=False)
        .fit(rows, y)
        .best_score_
        for rows in (TensorDataset(torch.tensor(X), torch.tensor(y)), X)
    ]
    assert scores[0] == pytest.approx(scores[1])


@pytest.mark.parametrize("fields", [(X, X, y), (X, X), (X, X[:, 0]), (X, np.arange(300) % 7)])
def test_further_inputs_are_never_dropped(fields):
    with pytest.raises(ValueError, match="several inputs by name"):
        model().fit(TensorDataset(*map(torch.tensor, fields)), y)


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(5, 1, padding_idx=0)

    def forward(self, x):
        return self.words(x).sum(1)


def padded(items):
    sequences, labels = zip(*items, strict=True)
    return pad_sequence(sequences, batch_first=True), torch.tensor(labels)


@pytest.mark.parametrize("wrap", [lambda each: each, lambda each: PluginFClassifier(each, cv=2)])
def test_a_collate_fn_pads_each_batch(wrap):
    items = [(torch.tensor([1 + label] + [3] * (i % 5)), label) for i, label in enumerate(y)]
    found = wrap(model(Bag, lr=0.3, iterator_train__collate_fn=padded)).fit(Items(items))
    np.testing.assert_array_equal(found.predict(Items(items[2:])), y[2:])


def test_a_collate_fn_that_reorders_is_refused():
    items = Items([(torch.tensor([1 + label]), label) for label in y])
    with pytest.raises(ValueError, match="keep the order"):
        model(Bag, iterator_train__collate_fn=lambda batch: padded(batch[::-1])).fit(items)
    with pytest.raises(ValueError, match="iterator_train__sampler cannot be set"):
        model(iterator_train__sampler=[0]).fit(items)


def test_a_one_cycle_schedule_lasts_through_each_stage():
    X, y = blobs()
    cycle = LRScheduler(
        torch.optim.lr_scheduler.OneCycleLR,
        max_lr=0.05,
        epochs=8,
        steps_per_epoch=2,
        step_every="batch",
    )
    net = NeuralNetClassifier(
        nn.Linear(4, 2), optimizer=torch.optim.Adam, max_epochs=8, batch_size=32, callbacks=[cycle]
    )
    with warnings.catch_warnings(action="ignore"):
        model = DAMEClassifier(module=net, cv=2, random_state=0).fit(X, y)
    assert model.history_[-1]["steps"] > 16
    assert model.score(*blobs(seed=1)) > 0.8


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("wrap", [nn.utils.weight_norm, torch.jit.script])
def test_modules_that_deepcopy_mishandles(wrap):
    model = quick(DUPLEClassifier, module=wrap(nn.Linear(4, 1)), pretrain_epochs="auto")
    assert model.fit(*blobs()).score(*blobs(seed=1)) > 0.85


def test_a_second_input_of_integers_is_refused_and_finer_classes_are_not():
    X, y = blobs()
    rows, model = torch.tensor(X, dtype=torch.float32), quick(DAMEClassifier)
    with pytest.raises(ValueError, match="second field is not y"):
        model.fit(TensorDataset(rows, torch.randint(50, (300, 3))), y)
    assert (
        model.fit(TensorDataset(rows, torch.tensor(10 * y + np.arange(300) % 5)), y).score(X, y)
        > 0.8
    )


def noisy(items):
    rows, labels = default_collate(items)
    noisy.calls += 1
    return rows + torch.randn_like(rows), labels


def test_the_training_loaders_augmentation_stays_in_training():
    noisy.calls, items = 0, TensorDataset(torch.tensor(X), torch.tensor(y))
    loaders = {"iterator_train__collate_fn": noisy, "iterator_valid__collate_fn": default_collate}
    for found in (model(**loaders), model(NeuralNetClassifier(Net, **loaders))):
        noisy.calls = 0
        found.fit(items)
        assert noisy.calls == found.history_[-1]["steps"]
        np.testing.assert_allclose(found.predict_proba(items), found.predict_proba(X), atol=1e-6)
    with pytest.warns(ReliabilityWarning, match="iterator_valid__collate_fn"):
        model(iterator_train__collate_fn=noisy).fit(items)


@pytest.mark.parametrize("ending", ["softmax", "log_softmax"])
def test_a_class_that_is_told_its_outputs_gets_two_for_a_softmax(ending):
    assert model(lambda n_outputs: Net(n=n_outputs, ending=ending)).fit(X, y).score(X, y) > 0.8
    with pytest.raises(ValueError, match="softmax over one output"):
        model(Net(n=1, ending=ending)).fit(X, y)


def test_a_softmax_that_saturates_keeps_its_logits():
    plain = nn.Linear(4, 2)
    plain.weight.data = 100 * torch.tensor([[1.0, 0, 0, 0], [-1, 0, 0, 0]]).roll(1, 1)
    options = {"optimizer": torch.optim.LBFGS, "lr": 1.0, "batch_size": -1, "max_epochs": 0}
    found = model(nn.Sequential(plain, nn.Softmax(1)), **options).fit(X, y)
    assert_alike(found, model(plain, **options).fit(X, y))
    assert found.score(X, y) > 0.8


def test_a_module_with_its_own_autocast_sees_its_new_weights():
    class Mixed(Net):
        @torch.autocast("cpu", dtype=torch.bfloat16)
        def forward(self, x):
            return self.head(self.body(x)).float()

    fits = (model(each, module__ending="logits", max_epochs=0).fit(X, y) for each in (Mixed, Net))
    mixed, plain = ([row["train_loss"] for row in each.history_] for each in fits)
    np.testing.assert_allclose(mixed, plain, atol=0.01)


# Automatic length


def checkerboard(n, seed):
    rows = np.random.default_rng(seed).uniform(-2, 2, (n, 2))
    return rows, (np.floor(rows).sum(1) % 2 == 0) & (rows[:, 0] > -1)


def deep():
    return nn.Sequential(
        *(m for n in (2, 48, 48) for m in (nn.Linear(n, 48), nn.ReLU())), nn.Linear(48, 1)
    )


def test_a_module_trains_until_it_has_learnt_and_no_longer():
    hard = DAMEClassifier(module=deep, cv=0.2, random_state=0).fit(*checkerboard(3000, 0))
    assert hard.score(*checkerboard(2000, 1)) > 0.93
    easy = DAMEClassifier(module=Net, cv=0.2, max_epochs=0, random_state=0).fit(*blobs(3000))
    assert len(easy.history_) < sum(row["stage"] == "pretrain" for row in hard.history_)


def test_a_cap_that_ends_training_while_it_gains_is_named_once(monkeypatch):
    monkeypatch.setattr("sknondecomp._training.network.defaults.MAX_HELD_EPOCHS", 8)
    with pytest.warns(ReliabilityWarning, match="still improving, at the automatic limit") as heard:
        DAMEClassifier(module=deep, cv=0.2, random_state=0).fit(*checkerboard(3000, 0))
    assert len(heard) == 1
