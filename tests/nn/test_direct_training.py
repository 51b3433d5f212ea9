"""Stable duals, and measures and their criterion on a matrix of labels."""

import numpy as np
import pytest
import torch
from helpers import CONSTANT_RATE, Net, blobs, quick, tagged
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.metrics import balanced_accuracy_score, f1_score, jaccard_score, precision_score

from sknondecomp import DAMEClassifier, DENIMQuantifier, DUPLEClassifier, PluginFClassifier
from sknondecomp.extreme import PLTClassifier
from sknondecomp.measures import RecallAtPrecision
from sknondecomp.metrics import measure_score
from sknondecomp.nn import DAMECriterion, DUPLECriterion
from sknondecomp.text import AttentionModule
from sknondecomp.thresholds import tune_label_thresholds

X, Y = tagged(600, 12)
X_new, Y_new = tagged(400, 12, seed=1)
COLD = {"module": Net, "optimizer": torch.optim.Adam, "cv": False, "batch_size": 128}


def test_the_duals_of_a_minimum_are_a_softmax_of_the_recalls():
    logits, y = torch.tensor([-2.0, 0.5, 1.0, 0.0], requires_grad=True), torch.tensor([0, 0, 1, 1])
    recalls = np.array([expit([2, -0.5]).mean(), expit([1, 0]).mean()])
    for decay, expected in (("auto", softmax(-recalls / 0.3)), (0.9, [0, 1]), (1, [0, 1])):
        (criterion := DUPLECriterion(decay=decay, surrogate="sigmoid"))(logits, y)
        np.testing.assert_allclose(criterion.duals[0], expected, atol=1e-6)


def test_a_rare_class_is_remembered_for_more_batches():
    criterion, y = DUPLECriterion(), torch.tensor([0] * 200 + [1] * 2)
    for logit in (9.0, -9.0):
        criterion(torch.full((202,), logit, requires_grad=True), y)
    first, second = criterion.rewards[0].T.flip(0)
    np.testing.assert_allclose(first / second, np.exp([-200 / 40, -2 / 40]), atol=2e-3)


@pytest.mark.parametrize("lr", [0.001, 0.01])
@pytest.mark.parametrize("seed", range(3))
def test_a_cold_start_does_not_collapse(lr, seed):
    model = DUPLEClassifier(pretrain_epochs=0, max_epochs=20, lr=lr, random_state=seed, **COLD)
    model.set_params(callbacks=[CONSTANT_RATE]).fit(*blobs(2000, (0.95, 0.05), seed=seed))
    assert model.score(*blobs(4000, (0.5, 0.5), seed=9)) > 0.85  # the best rule has 0.933


def test_denim_keeps_the_classifier_and_matches_the_share():
    model = DENIMQuantifier(pretrain_epochs=10, max_epochs=15, lr=0.01, random_state=0, **COLD)
    rows, y = blobs(4000, gap=2, seed=1)
    predicted = model.fit(*blobs(2000, gap=2)).predict(rows)
    assert predicted.mean() == pytest.approx(0.2, abs=0.03)
    assert balanced_accuracy_score(y, predicted) > 0.78


@pytest.mark.parametrize("measure, axis", [("f1", 0), ("micro_f1", None)])
def test_each_label_has_its_level_and_the_gradient_is_that_of_soft_f(measure, axis):
    truth = torch.tensor(Y.toarray(), dtype=torch.float64)
    logits = torch.randn(truth.shape, generator=torch.Generator().manual_seed(0)).double()
    proba = logits.requires_grad_().sigmoid()
    soft_f = 2 * (proba * truth).sum(axis) / (proba + truth).sum(axis)
    criterion = DAMECriterion(measure, n_labels=12, round_length=None, surrogate="sigmoid")
    criterion.set_level(logits, truth)
    np.testing.assert_allclose(criterion.level[0], soft_f.detach().ravel())
    found, expected = (
        torch.autograd.grad(loss, logits)[0] for loss in (criterion(logits, truth), -soft_f.mean())
    )
    assert torch.cosine_similarity(found.ravel(), expected.ravel(), 0) > 1 - 1e-9


def test_the_criterion_learns_labels_in_a_plain_loop():
    rows, truth = (torch.tensor(part.toarray(), dtype=torch.float32) for part in (X, Y))
    module, criterion = torch.nn.Linear(36, 12), DAMECriterion(n_labels=12)
    optimizer = torch.optim.Adam(module.parameters(), lr=0.1)
    for _ in range(150):
        optimizer.zero_grad()
        criterion(module(rows), truth).backward()
        optimizer.step()
    assert f1_score(truth, module(rows) > 0, average="macro") > 0.7
    with pytest.raises(ValueError, match="n_labels"):
        DAMECriterion("macro_f1")(module(rows), truth)


@pytest.mark.parametrize("measure, average", [("f1", "macro"), ("micro_f1", "micro")])
@pytest.mark.parametrize("cv", [3, False])
def test_dame_fits_a_label_matrix(measure, average, cv):
    model = DAMEClassifier(measure=measure, cv=cv, random_state=0).fit(X, Y)
    predicted = model.predict(X_new)
    assert sparse.issparse(predicted)
    assert model.score(X_new, Y_new) == pytest.approx(f1_score(Y_new, predicted, average=average))
    assert model.score(X_new, Y_new) > 0.55
    assert "level" in model.history_[-1]
    expected = model.predict_proba(X_new) >= model.threshold_
    np.testing.assert_array_equal(predicted.toarray(), expected)


def test_dame_streams_a_label_matrix():
    model = DAMEClassifier(random_state=0)
    for rows in np.tile(np.arange(600).reshape(3, -1), (8, 1)):
        model.partial_fit(X[rows], Y[rows].toarray())
    assert model.score(X_new, Y_new) > 0.5


def own_jaccard(confusion):
    return confusion[1, 1] / (confusion.sum() - confusion[0, 0])


@pytest.mark.parametrize("measure", ["jaccard", own_jaccard])
def test_any_measure_works_for_each_label(measure):
    model = quick(DAMEClassifier, measure=measure, pretrain_epochs=8).fit(X, Y)
    expected = jaccard_score(Y_new, predicted := model.predict(X_new), average="macro")
    assert measure_score(Y_new, predicted, measure=measure) == pytest.approx(expected)
    assert expected > 0.35


def test_label_thresholds_follow_the_measure():
    truth = (rng := np.random.default_rng(0)).random((20_000, 2)) < (
        proba := rng.random((20_000, 2)) ** [3, 9]
    )
    # For balanced accuracy, the best threshold is each label's share.
    found = tune_label_thresholds(
        truth, proba, measure=lambda c: (c.diagonal() / c.sum(1)).mean(), tuner="sto"
    )
    np.testing.assert_allclose(found, [0.25, 0.1], atol=0.05)


def test_a_least_precision_holds_over_all_labels():
    model = PluginFClassifier(PLTClassifier(), measure=RecallAtPrecision(0.9), random_state=0)
    rows, truth = tagged(3000, 12, seed=2)
    predicted = model.fit(*tagged(3000, 12)).predict(rows)
    assert 0.88 < precision_score(truth, predicted, average="micro") < 0.94


def test_feed_forward_attention_ignores_padding():
    module = AttentionModule(9, score="feed-forward").eval()
    weights = module.attention(torch.tensor([[3, 4, 0, 0], [5, 6, 7, 8]]))
    np.testing.assert_allclose(weights.sum(1).detach(), 1, rtol=1e-6)
    torch.testing.assert_close(weights[:1, :2], module.attention(torch.tensor([[3, 4]])))
