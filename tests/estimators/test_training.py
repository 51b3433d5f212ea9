"""Stages, folds, users' modules, skorch's parts and progress."""

import copy

import numpy as np
import pytest
import sklearn
import torch
from helpers import NETWORKS, TRAINERS, Net, blobs, each, quick
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import f1_score, recall_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from skorch import callbacks
from torch import nn

from sknondecomp import DAMEClassifier, DENIMQuantifier, DUPLEClassifier
from sknondecomp._data import Folds
from sknondecomp.baselines import CrossEntropyClassifier, StructANNClassifier
from sknondecomp.metrics import f1_scorer

X, y = blobs()
X_new, y_new = blobs(1000, seed=1)


def seeded(make):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return make()


def changed(before, after):
    old = before.state_dict()
    return {
        name.split(".")[0] for name, new in after.state_dict().items() if (new != old[name]).any()
    }


@each(TRAINERS)
def test_history_has_the_true_measure_and_the_level_or_duals(kind):
    history = quick(kind, max_epochs=2, optimizer=torch.optim.Adam).fit(X, y).history_
    assert [(r["epoch"], r["stage"]) for r in history] == [
        *((epoch, "pretrain") for epoch in (1, 2, 3)),
        *((epoch, "measure") for epoch in (4, 5)),
    ]
    assert [r["steps"] for r in history] == [5, 10, 15, 20, 25]
    state = "level" if kind is DAMEClassifier else "duals"
    for key in ("train_loss", "valid_loss", "train_measure", "valid_measure", state):
        assert np.isfinite(history[-1][key]).all()


def test_the_logged_measure_is_that_of_all_rows_and_not_a_mean_over_batches():
    line = nn.Linear(4, 1)
    line.weight.data, line.bias.data = torch.tensor([[1.0, 0, 0, 0]]), torch.tensor([-1.0])
    split = [(np.arange(100, 300), np.arange(100))]
    model = quick(DAMEClassifier, module=line, lr=1e-12, batch_size=4, cv=split).fit(X, y)
    for key, rows in zip(("train_measure", "valid_measure"), split[0], strict=True):
        assert model.history_[0][key] == pytest.approx(f1_score(y[rows], X[rows, 0] > 1))


def test_dames_level_rises_from_round_to_round():
    options = {"pretrain_epochs": 0, "max_epochs": 8, "batch_size": 300, "lr": 0.05, "cv": False}
    history = quick(DAMEClassifier, module=Net, **options).fit(X, y).history_
    assert (np.diff([record["level"] for record in history]) > 0).all()


@pytest.mark.parametrize(
    "options, trained",
    [({}, {"head"}), ({"head": "head"}, {"head"}), ({"freeze_body": False}, {"body", "head"})],
)
def test_dame_trains_the_head_alone(options, trained):
    before, after = (
        quick(DAMEClassifier, module=Net, cv=False, **each).fit(X, y).module_
        for each in ({"max_epochs": 0}, {"max_epochs": 2} | options)
    )
    assert changed(before.members[0], after.members[0]) == trained


def test_dame_runs_the_body_once_however_many_rounds():
    def rows_through_body(rounds):
        seen, module = [], seeded(lambda: Net(4, 1))
        module.body.register_forward_hook(lambda _, rows, output: seen.append(len(output)))
        quick(DAMEClassifier, module=module, max_epochs=rounds).fit(X, y)
        return sum(seen)

    assert rows_through_body(1) == rows_through_body(5)


@pytest.mark.parametrize("head, message", [("tail", "Choose from"), ("body", "last part")])
def test_a_wrong_head_is_refused(head, message):
    with pytest.raises(ValueError, match=message):
        quick(DAMEClassifier, module=Net, head=head).fit(X, y)


def test_the_measure_stage_is_kept_where_it_helps_a_linear_model():
    def data(seed):  # a third of the positives lie far off, and drag log loss with them
        X, y = blobs(2000, (0.85, 0.1, 0.05), seed=seed, n_features=2)
        X[y == 2] += [-4, 6]
        X[(y == 0) & (np.arange(2000) % 4 == 0)] += [-4, 9]
        return X, y > 0

    line = seeded(lambda: nn.Linear(2, 1))
    plain, whole = (
        DAMEClassifier(module=line, cv=2, max_epochs=n, random_state=0).fit(*data(0))
        for n in (0, "auto")
    )
    assert whole.measure_stage_kept_
    assert whole.score(*data(1)) > plain.score(*data(1)) + 0.02


@each(TRAINERS)
@pytest.mark.filterwarnings("ignore:The tuned model predicts one", "ignore:The classifier is too")
def test_a_harmful_measure_stage_is_undone(kind):
    class Spoil(callbacks.Callback):
        def on_batch_end(self, net, **kwargs):
            if hasattr(net.criterion_, "gains"):
                net.module_.weights[-1].data.zero_()

    assert quick(kind, callbacks=[Spoil()], max_epochs=1).fit(X, y).measure_stage_kept_
    spoiled = quick(kind, callbacks=[Spoil()]).fit(X, y)
    assert not spoiled.measure_stage_kept_
    expected = quick(kind, max_epochs=0).fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(spoiled.predict_proba(X), expected)


@pytest.mark.parametrize(
    "kind, options",
    [
        (DAMEClassifier, {}),
        (DAMEClassifier, {"pretrain_epochs": 5, "pretrain_class_weight": "balanced"}),
        (DUPLEClassifier, {"decay": 1}),
        (DUPLEClassifier, {"reward": "count", "measure": "q_mean"}),
        (DENIMQuantifier, {"measure": "bakld", "adjust": None}),
        (DENIMQuantifier, {"measure": "bakld", "adjust": None, "reward": "sigmoid"}),
        (StructANNClassifier, {}),
        (StructANNClassifier, {"measure": "min_tpr_tnr"}),
    ],
)
def test_the_published_forms_learn_with_nothing_held_out(kind, options):
    published = {"module": Net, "cv": False, "pretrain_epochs": 0, "random_state": 0}
    model = kind(**published | options).fit(X, y)
    assert model.threshold_ == 0.5
    assert recall_score(y_new, model.predict(X_new), average=None).min() > 0.7


def test_balanced_cross_entropy_keeps_its_plain_rule_and_gains_recall():
    X, y = blobs(1000, (0.9, 0.1), gap=1.5)
    recalls = []
    for weight in (None, "balanced", {0: 1, 1: 9}):
        model = CrossEntropyClassifier(class_weight=weight, cv=2, random_state=0).fit(X, y)
        logits = model.module_(torch.tensor(model.encoder_.transform(X)))[:, 0]
        np.testing.assert_array_equal(model.predict(X), logits >= 0)
        recalls.append(recall_score(y, model.predict(X)))
    assert recalls[0] + 0.25 < recalls[1] == pytest.approx(recalls[2], abs=0.03)


# Folds


@each(TRAINERS)
@pytest.mark.filterwarnings("ignore")
def test_calibration_uses_rows_that_were_not_trained_on(kind):
    noise = np.random.default_rng(0).normal(size=(300, 30))
    options = {"module_params": {"width": 128}, "lr": 0.02, "pretrain_epochs": 30}
    model = quick(kind, module=Net, **options).fit(noise, y)
    assert model.history_[29]["train_loss"] < 0.2  # it learnt the noise by heart
    assert model.predict_proba(noise)[:, 1] == pytest.approx(0.2, abs=0.12)


@pytest.mark.parametrize("cv, members", [("auto", 8), (3, 3), (0.25, 1), (GroupKFold(2), 2)])
def test_folds_and_groups(cv, members):
    groups = np.arange(300) // 25
    model = quick(DAMEClassifier, cv=cv).fit(X, y, groups=groups)
    assert model.module_.n_members == members
    for train, test in zip(*Folds.unpacked(model._fitted.predictor.folds), strict=True):
        assert not set(groups[train]) & set(groups[test])


@each(NETWORKS)
@pytest.mark.filterwarnings("ignore:The model predicts one class")
def test_warm_start_goes_on_with_the_same_encoder_and_folds(kind):
    model = quick(kind, warm_start=True, random_state=None).fit(X, y)
    first = copy.copy(model)
    model.set_params(lr=1e-9).fit(X, y)
    assert model.encoder_ is first.encoder_
    assert (model._fitted.predictor.folds == first._fitted.predictor.folds).all()
    assert len(model.history_) == 2 * len(first.history_)
    np.testing.assert_allclose(model.predict_proba(X), first.predict_proba(X), atol=0.01)
    with pytest.warns(UserWarning, match="rows have changed"):
        model.fit(X_new, y_new)
    with pytest.raises(ValueError, match="hidden_layer_sizes has changed"):
        model.set_params(hidden_layer_sizes=[3]).fit(X, y)


# Users' modules


@each(NETWORKS)
@pytest.mark.filterwarnings("ignore::sknondecomp.exceptions.ReliabilityWarning")  # of a tiny rate
def test_an_instance_is_copied_and_training_starts_from_it(kind):
    module = Net(4, 1)
    before = copy.deepcopy(module)
    assert changed(module, quick(kind, module=module).fit(X, y).module_.members[0])
    assert not changed(before, module)
    unmoved = quick(kind, module=module, lr=1e-20).fit(X, y).module_.members[1]
    assert not changed(module, unmoved)


@pytest.mark.filterwarnings("ignore:Training ended no better than chance")
def test_module_arguments_survive_clone_and_a_parallel_search_of_a_local_class():
    class Local(Net):
        pass

    params = {"dropout": 0.1}
    model = quick(DAMEClassifier, module=Local, module_params=params)
    assert clone(model.set_params(module__width=3)).module_params == {"dropout": 0.1, "width": 3}
    assert params == {"dropout": 0.1}
    grid = {"module__width": [2, 32]}
    serial, parallel = (GridSearchCV(model, grid, cv=2, n_jobs=n).fit(X, y) for n in (1, 2))
    assert serial.best_estimator_.module_.members[0].head.in_features == 32
    np.testing.assert_array_equal(*(s.cv_results_["mean_test_score"] for s in (serial, parallel)))


@each(NETWORKS)
def test_batch_norm_survives_a_last_batch_of_one_row(kind):
    module = seeded(lambda: nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 2)))
    model = quick(kind, module=module, cv=False, lr=0.05).fit(X[:289], y[:289])
    assert model.predict(X[:1]).shape == (1,)
    assert f1_scorer(model, X_new, y_new) > 0.6


def test_a_module_gets_float32_of_any_shape_or_ids_for_an_embedding():
    images = X.reshape(-1, 1, 2, 2)
    convolution = seeded(lambda: nn.Sequential(nn.Conv2d(1, 1, 2), nn.Flatten(0)))
    assert quick(DAMEClassifier, module=convolution, lr=0.2).fit(images, y).score(images, y) > 0.7
    ids = np.c_[y, y]
    for make in (lambda: nn.EmbeddingBag(2, 1), lambda: nn.Linear(2, 1)):
        assert quick(DAMEClassifier, module=seeded(make), lr=0.5).fit(ids, y).score(ids, y) == 1


@pytest.mark.parametrize(
    "module, rows, message",
    [
        (Net, np.where(X > 3, np.nan, X), "X contains NaN.*preprocess=True"),
        (Net, np.full((300, 2), "a", object), "must be numeric"),
        (nn.Linear(3, 1), X, r"fails on a batch of shape \(2, 4\)"),
        (nn.Linear(4, 3), X, "must return logits of shape"),
        (nn.Linear, X, "module_params do not fit"),
        (nn.Identity(), X, "parameters to train"),
    ],
)
def test_a_module_that_does_not_fit_is_refused(module, rows, message):
    with pytest.raises(ValueError, match=message):
        quick(DAMEClassifier, module=module).fit(rows, y)


@pytest.mark.parametrize("module", [None, Net], ids=["built-in", "own"])
def test_wide_sparse_input_is_never_densified_whole(module, monkeypatch):
    rows = sparse.hstack([sparse.csr_array(X > 1.5), sparse.eye_array(300, 20_000)], format="csr")
    heights, densify = [0], sparse.csr_array.toarray
    monkeypatch.setattr(
        sparse.csr_array, "toarray", lambda self: heights.append(self.shape[0]) or densify(self)
    )
    model = quick(DAMEClassifier, module=module, lr=0.05, batch_size=8).fit(rows, y)
    assert model.score(rows, y) > 0.75
    assert max(heights) <= (32 if module else 0)


# skorch's parts


@each(TRAINERS)
@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.LBFGS])
def test_own_optimizer(kind, optimizer):
    class Spy(callbacks.Callback):
        def on_train_begin(self, net, **kwargs):
            used.append(type(net.optimizer_))

    used = []
    options = {"momentum": 0.5} if optimizer is torch.optim.SGD else {"max_iter": 3}
    model = quick(kind, module=Net, optimizer=optimizer, optimizer_params=options, lr=0.2)
    model.set_params(measure="bakld" if kind is DENIMQuantifier else model.measure)
    assert f1_scorer(model.set_params(callbacks=[Spy()]).fit(X, y), X_new, y_new) > 0.75
    assert used == [optimizer] * 2


def test_skorch_callbacks(tmp_path):
    used = [
        callbacks.EarlyStopping(patience=2, threshold=0.5, load_best=True),
        callbacks.EpochScoring("roc_auc", lower_is_better=False, name="roc_auc"),
        callbacks.EpochScoring("f1", on_train=True, name="train_f1"),
        callbacks.LRScheduler("StepLR", step_size=1, gamma=0.5),
        callbacks.GradientNormClipping(5),
        callbacks.ProgressBar(),
        callbacks.EpochScoring(f1_scorer),
        callbacks.Checkpoint(dirname=tmp_path),
    ]
    model = quick(DAMEClassifier, callbacks=used, pretrain_epochs=50, lr=0.04)
    model.set_params(optimizer=torch.optim.AdamW).fit(X, y)
    first = [record for record in model.history_ if record["stage"] == "pretrain"]
    assert 2 < len(first) < 10
    assert [record["event_lr"] for record in first[:2]] == [0.04, 0.02]
    assert first[-2]["roc_auc"] > 0.9
    assert first[-2]["train_f1"] == pytest.approx(first[-2]["train_measure"])
    assert first[-2]["f1"] == pytest.approx(first[-2]["valid_measure"])
    assert (tmp_path / "params.pt").exists()
    assert model.score(X_new, y_new) > 0.75


# Progress


def test_verbose_shows_a_bar_with_the_held_out_measure_and_the_time_left(capsys):
    model = quick(DAMEClassifier, verbose=1).fit(X, y)
    shown = capsys.readouterr().err
    assert "pretrain: 100%" in shown
    assert "<00:00" in shown
    assert f"held-out f1 {model.history_[-1]['valid_measure']:.3f}" in shown


@pytest.mark.skipif(not hasattr(sklearn, "callback"), reason="needs scikit-learn's callback API")
def test_scikit_learns_callbacks_see_each_epoch_and_can_stop_the_fit():
    class StopAtTwo:
        def setup(self, estimator, context):
            pass

        teardown = on_fit_task_begin = setup

        def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
            scores.append(fitted_estimator.score(X_new, y_new))
            return len(scores) == 2

    scores = []
    model = quick(DAMEClassifier).set_callbacks(StopAtTwo()).fit(X, y)
    assert len(model.history_) == 2
    assert len(scores) == 3
    assert scores[-1] == model.score(X_new, y_new) > 0.7
