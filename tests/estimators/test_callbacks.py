"""Each of skorch's callbacks does what skorch says, or is refused by name."""

import pickle
import sys
import threading
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from helpers import CONSTANT_RATE, TRAINERS, Net, blobs, each, quick, tagged
from scipy import sparse
from sklearn.metrics import f1_score, make_scorer, recall_score
from skorch import callbacks as c
from torch import nn

from sknondecomp import DAMEClassifier, DUPLEClassifier
from sknondecomp.baselines import CrossEntropyClassifier
from sknondecomp.exceptions import ParameterWarning, ReliabilityWarning
from sknondecomp.metrics import f1_scorer, macro_f1_scorer

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X, y = blobs()
X_new, y_new = blobs(1000, seed=1)
with torch.random.fork_rng():
    torch.manual_seed(0)
    NET = Net(4, 1)


def model_with(*callbacks, kind=DUPLEClassifier, **params):
    return quick(kind, **{"module": NET, "lr": 0.03, "callbacks": [*callbacks]} | params)


def body_has_moved(model):
    return not torch.equal(model.module_.members[0].body[0].weight, NET.body[0].weight)


def assert_holds_the_fitted_weights(path, model):
    torch.testing.assert_close(torch.load(path), model.module_.state_dict(), rtol=0, atol=0)


def test_every_callback_of_skorchs_is_tested_here():
    with open(__file__, encoding="utf-8") as file:
        text = file.read()
    assert [name for name in c.__all__ if name not in text] == []


class Watch(c.Callback):
    def __init__(self, look):
        self.look = look

    def on_epoch_end(self, net, **kwargs):
        self.look(net)


@each(TRAINERS)
def test_an_initializer_acts_once_on_each_member(kind):
    calls = []
    start = c.Initializer(
        "*weight", fn=lambda weight: calls.append(nn.init.xavier_uniform_(weight))
    )
    model = model_with(start, CONSTANT_RATE, kind=kind).fit(X, y)
    assert len(calls) == 2 * 2
    assert f1_scorer(model, X_new, y_new) > 0.75


def test_a_stage_is_judged_by_the_whole_network_and_not_by_cached_features():
    wipe = c.ParamMapper("body*", fn=nn.init.zeros_, at=4)  # the first epoch on the measure
    model = model_with(wipe, kind=DAMEClassifier, pretrain_epochs=3, max_epochs="auto").fit(X, y)
    assert not model.measure_stage_kept_
    assert model.score(X_new, y_new) > 0.75


@pytest.mark.parametrize("pattern", ["body*", "members.*.body*", lambda name: name[:4] == "body"])
def test_a_freezer_matches_the_modules_own_names_in_a_fit_and_a_stream(pattern):
    assert not body_has_moved(model_with(c.Freezer(pattern)).fit(X, y))
    stream = model_with(c.Freezer(pattern)).partial_fit(X, y, [0, 1]).partial_fit(X, y)
    assert not body_has_moved(stream)


def test_the_built_in_network_stays_frozen_from_chunk_to_chunk():
    model = model_with(c.Freezer("scale"), module=None).partial_fit(X, y, [0, 1])
    assert (pickle.loads(pickle.dumps(model)).partial_fit(X, y).module_.scale == 1).all()


@pytest.mark.parametrize("at", [2, 5])
def test_an_unfreezer_counts_epochs_through_both_stages(at):
    moved, frozen = [], pickle.loads(pickle.dumps(NET))
    frozen.body.requires_grad_(False)
    watch = Watch(lambda net: moved.append(body_has_moved(net)))
    model_with(c.Unfreezer("body*", at=at), watch, module=frozen, max_epochs=2).fit(X, y)
    assert moved == [epoch >= at for epoch in range(1, 6)]


@pytest.mark.parametrize("monitor", ["valid_loss_best", "valid_measure_best"])
@pytest.mark.parametrize(
    "options", [{}, {"max_epochs": 0}, {"pretrain_epochs": 0}, {"module": None}]
)
@each([DAMEClassifier, DUPLEClassifier])
def test_checkpoints_hold_the_fitted_weights(kind, monitor, options, tmp_path):
    keep = c.Checkpoint(monitor, dirname=tmp_path, load_best=True)
    last = c.TrainEndCheckpoint(dirname=tmp_path)
    model = model_with(keep, last, kind=kind, **{"max_epochs": 3} | options).fit(X, y)
    for name in ("params.pt", "train_end_params.pt"):
        assert_holds_the_fitted_weights(tmp_path / name, model)


@pytest.mark.parametrize("kind", [c.EarlyStopping, c.Checkpoint])
def test_load_best_has_the_last_word(kind, tmp_path):
    if kind is c.Checkpoint:
        keep = kind(lambda net: len(net.history) == 2, dirname=tmp_path, load_best=True)
    else:  # by a score that is best in the second epoch
        keep = kind("distance", patience=3, load_best=True)
    distance = Watch(lambda net: net.history.record("distance", abs(len(net.history) - 2) + 1))
    stopped = model_with(CONSTANT_RATE, distance, keep, pretrain_epochs=8, max_epochs=0).fit(X, y)
    short = model_with(CONSTANT_RATE, pretrain_epochs=2, max_epochs=0).fit(X, y)
    np.testing.assert_array_equal(stopped.predict_proba(X), short.predict_proba(X))


@pytest.mark.parametrize("kind", [c.Checkpoint, c.TrainEndCheckpoint])
@pytest.mark.parametrize("pretrain_epochs", [0, 3])
def test_a_fit_resumes_from_a_checkpoint(kind, pretrain_epochs, tmp_path):
    keep = kind(dirname=tmp_path)
    model = model_with(keep, c.LoadInitState(keep), pretrain_epochs=pretrain_epochs, max_epochs=3)
    first = model.fit(X, y).history_
    resumed = model.fit(X, y).history_
    assert len(resumed) > len(first)
    assert [row["epoch"] for row in resumed] == [*range(1, len(resumed) + 1)]
    assert resumed[-len(first)]["train_loss"] < first[0]["train_loss"]


@pytest.mark.parametrize("labels, positive", [(1 - y, 0), (np.where(y, "fraud", "ok"), "fraud")])
def test_scoring_sees_the_users_labels(labels, positive):
    scorers = [
        c.EpochScoring(make_scorer(f1_score, pos_label=positive), name="given"),
        c.EpochScoring(f1_scorer, name="ours"),
        c.BatchScoring(make_scorer(f1_score, pos_label=positive), name="batch"),
        c.EpochScoring("roc_auc"),
        c.PassthroughScoring("train_batch_size", on_train=True),
    ]
    row = model_with(*scorers, kind=DAMEClassifier, pos_label=positive).fit(X, labels).history_[2]
    assert [row["given"], row["ours"], row["batch"]] == pytest.approx([row["valid_measure"]] * 3)
    assert row["roc_auc"] > 0.9
    assert 44 < row["train_batch_size"] < 64


def test_a_named_scorer_keeps_its_own_positive_label_where_that_is_one():
    scorers = c.EpochScoring("recall"), c.EpochScoring(make_scorer(recall_score, pos_label=1))
    row = model_with(*scorers, pos_label=0).fit(X, 1 - y).history_[0]
    assert row["recall"] == row["recall_score"]


def test_scoring_a_label_matrix():
    model = quick(CrossEntropyClassifier, callbacks=[c.EpochScoring(macro_f1_scorer)], lr=0.05)
    row = model.fit(*tagged()).history_[-1]
    assert row["macro_f1"] == pytest.approx(row["valid_measure"])


@pytest.mark.parametrize("step_every, steps", [("epoch", 1), ("batch", 3)])
def test_a_scheduler_goes_on_across_chunks(step_every, steps):
    rates, halve = [], c.LRScheduler("StepLR", step_every=step_every, step_size=2, gamma=0.5)
    watch = Watch(lambda net: rates.append(net.optimizer_.param_groups[0]["lr"]))
    model = model_with(halve, watch, lr=0.01, batch_size=100)
    for _ in range(4):
        model.partial_fit(X, y, [0, 1])
    assert rates == pytest.approx([0.01 * 0.5 ** (steps * chunk // 2) for chunk in range(1, 5)])


@pytest.mark.parametrize("policy", [c.WarmRestartLR, "ReduceLROnPlateau"])
def test_a_scheduler_starts_anew_in_each_stage_and_can_stream(policy):
    model = model_with(c.LRScheduler(policy, monitor="valid_loss")).fit(X, y)
    assert model.history_[0]["event_lr"] == model.history_[3]["event_lr"]
    assert "event_lr" in model.partial_fit(X, y).partial_fit(X, y).history_[-1]


def test_a_stream_is_validated_on_each_chunk_before_it_trains_on_it(tmp_path):
    callbacks = c.EarlyStopping(), c.Checkpoint(dirname=tmp_path), c.EpochScoring("accuracy")
    model = model_with(*callbacks, cv=0.3).fit(X, y)
    logits = model.module_(torch.tensor(X_new, dtype=torch.float32))[:, 0]
    assert model.partial_fit(X_new, y_new).history_[-1]["accuracy"] == np.mean(
        (logits > 0).numpy() == y_new
    )


@pytest.mark.parametrize("is_sparse", [False, True])
def test_gradients_are_clipped(is_sparse):
    class Norm(c.Callback):
        def on_grad_computed(self, net, named_parameters, **kwargs):
            gradients = [
                p.grad.to_dense().ravel() for _, p in named_parameters if p.grad is not None
            ]
            norms.append(torch.cat(gradients).norm().item())

    norms, rows = [], sparse.hstack([X, sparse.csr_array((300, 600))], "csr") if is_sparse else X
    model_with(c.GradientNormClipping(1e-3), Norm(), module=None).fit(rows, y)
    assert max(norms) == pytest.approx(1e-3, rel=0.01)


def test_the_log_is_printed_and_epochs_are_timed(capsys):
    model = model_with(c.PrintLog(), c.EpochTimer).fit(X, y)
    shown = capsys.readouterr().out
    assert f"{model.history_[-1]['valid_measure']:.4f}" in shown
    assert [line.split()[0] for line in shown.splitlines() if line.split()[0].isdigit()] == [
        *"1234"
    ]
    assert model.history_[0]["dur"] > 0


@pytest.mark.parametrize(
    "options", [{}, {"pretrain_epochs": "auto", "max_epochs": "auto"}, {"cv": False}]
)
def test_a_progress_bar_knows_its_total(options):
    class Bar(c.ProgressBar):
        def on_epoch_end(self, net, **kwargs):
            ends.add(self.pbar_.n / self.pbar_.total)
            super().on_epoch_end(net, **kwargs)

    ends = set()
    model_with(Bar(), **options).fit(X[:289], y[:289])
    assert ends == {1}


class Service(MagicMock):
    """Stands in for a logger's connection, which cannot be copied."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.lock = threading.Lock()

    def __deepcopy__(self, memo):
        raise TypeError("cannot copy a connection")


@pytest.mark.parametrize(
    "make, logs, closes",
    [
        (lambda s: c.TensorBoard(s), "add_scalar", "close"),
        (lambda s: c.SacredLogger(s), "log_scalar", None),
        (lambda s: c.WandbLogger(s, save_model=False), "log", None),
        (lambda s: c.MlflowLogger(s, s, create_artifact=False), "log_metric", "set_terminated"),
    ],
)
def test_loggers_get_numbers_for_every_epoch_and_are_closed_once(make, logs, closes):
    service = Service()
    model_with(make(service)).fit(X, y)
    calls = str(getattr(service, logs).call_args_list)
    assert calls.count("valid_measure") == 4
    assert "pretrain" not in calls
    assert closes is None or getattr(service, closes).call_count == 1


def test_neptune_is_stopped_once(monkeypatch):
    for name in ("neptune", "neptune.types", "neptune.handler"):
        monkeypatch.setitem(sys.modules, name, MagicMock(Handler=Service))
    service = Service()
    model_with(c.NeptuneLogger(service, close_after_train=True)).fit(X, y)
    assert service.get_root_object().stop.call_count + service.stop.call_count == 1


@pytest.mark.parametrize(
    "callback, options, message",
    [
        (c.InputShapeSetter(), {}, "drop InputShapeSetter"),
        (c.EpochScoring("f1", use_caching=False), {}, "leave use_caching=True"),
        (c.Checkpoint(f_pickle="net.pickle"), {}, "Checkpoint cannot take f_pickle"),
        (c.WandbLogger(None), {}, "WandbLogger cannot take save_model"),
        (c.EarlyStopping(), {"cv": False}, "EarlyStopping monitors.*monitor='train_loss'"),
        (c.Checkpoint(), {"cv": False}, "Checkpoint monitors.*Set cv"),
    ],
)
def test_what_cannot_work_is_refused_by_name(callback, options, message):
    with pytest.raises(ValueError, match=message):
        model_with(callback, **options).fit(X, y)


def test_unfreezing_a_body_that_dame_keeps_frozen_is_refused():
    with pytest.raises(ValueError, match="Unfreezer.*freeze_body=False"):
        model_with(c.Freezer("body*"), c.Unfreezer("body*", at=4), kind=DAMEClassifier).fit(X, y)


def test_what_would_do_nothing_or_mislead_is_announced(tmp_path):
    with pytest.warns(ParameterWarning, match="match no parameter.*body.0.weight"):
        model_with(c.Freezer("encoder*")).fit(X, y)
    with pytest.warns(ParameterWarning, match="Freezer acts at epoch 1.*Set at=5"):
        model_with().fit(X, y).set_params(callbacks=[c.Freezer("body*")]).partial_fit(X, y)
    with pytest.warns(ParameterWarning, match="EpochScoring has no rows to score"):
        model_with(c.EpochScoring("f1"), cv=False).fit(X, y)
    with pytest.warns(ReliabilityWarning, match="LoadInitState needs the same folds"):
        model_with(c.LoadInitState(c.Checkpoint(dirname=tmp_path)), random_state=None).fit(X, y)


def test_a_checkpoint_in_safetensors_loads(tmp_path):
    keep = c.Checkpoint(dirname=tmp_path, use_safetensors=True, f_optimizer=None, load_best=True)
    assert quick(DAMEClassifier, callbacks=[keep]).fit(X, y).score(X, y) > 0.7
