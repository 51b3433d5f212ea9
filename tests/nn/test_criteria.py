import copy

import numpy as np
import pytest
import torch
from helpers import blobs
from skorch import NeuralNet
from torch import nn

from sknondecomp.measures import FBeta
from sknondecomp.metrics import measure_score
from sknondecomp.nn import DAMECriterion, DENIMCriterion, DUPLECriterion

CRITERIA = [DAMECriterion, DUPLECriterion, DENIMCriterion]
# Sigmoid rewards: TPR 0.7, TNR 0.9. Count rewards: 1 and 1.
Y = torch.tensor([1, 1, 0, 0])
LOGITS = torch.logit(torch.tensor([0.8, 0.6, 0.15, 0.05], dtype=torch.float64))
# The paper's loss, on so many rows that KLD's smoothing is nil.
TOTALS = {"class_totals": [8e8, 2e8], "surrogate": "sigmoid"}


def test_dame_level_and_costs_by_hand():
    criterion = DAMECriterion(FBeta(2), round_length=None, **TOTALS)
    criterion.set_level(LOGITS, Y)
    level = 5 * 0.14 / (4 * 0.2 + 0.14 + 0.08)
    assert criterion.level.item() == pytest.approx(level)
    logits = LOGITS.clone().requires_grad_()
    criterion(logits, Y).backward()
    weights = torch.tensor([5 - level, 5 - level, -level, -level], dtype=torch.float64)
    torch.testing.assert_close(logits.grad, -weights * LOGITS.sigmoid() * (-LOGITS).sigmoid() / 4)


def test_dame_holds_its_level_for_a_round():
    criterion = DAMECriterion(round_length=2, **TOTALS)
    start = criterion.level.item()
    criterion.update(LOGITS[:2], Y[:2])
    assert criterion.level.item() == start
    criterion.update(LOGITS[2:], Y[2:])
    assert criterion.level.item() == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    "measure, duals",
    [("min_tpr_tnr", [0, 1]), ("q_mean", [0.22361, 0.67082]), ("h_mean", [0.38281, 0.63281])],
)
def test_duple_dual_step_by_hand(measure, duals):
    criterion = DUPLECriterion(measure, decay=0.9, **TOTALS)
    assert criterion.duals[0].tolist() == pytest.approx([0.5, 0.5])
    criterion.update(LOGITS[:2], Y[:2])  # one class is not enough to move
    assert criterion.duals[0].tolist() == pytest.approx([0.5, 0.5])
    criterion.update(LOGITS[2:], Y[2:])
    assert criterion.duals[0].tolist() == pytest.approx(duals, abs=1e-5)
    objective = duals[0] * 1.8 / (4 * 0.8) + duals[1] * 1.4 / (4 * 0.2)
    assert -criterion(LOGITS, Y).item() == pytest.approx(objective, abs=1e-4)


@pytest.mark.parametrize("decay, tpr", [(1, 2 / 3), (0.5, 1 / 2)])
def test_duple_ns_keeps_running_counts(decay, tpr):
    criterion = DUPLECriterion("g_mean", reward="count", decay=decay, **TOTALS)
    criterion.update(LOGITS, Y)
    criterion.update(torch.tensor([-0.1]), torch.tensor([1]))
    assert criterion.duals[0].tolist() == pytest.approx([tpr**0.5 / 2, tpr**-0.5 / 2])


def test_denim_duals_of_kld_by_hand_and_of_both_signs():
    for decay, accuracy in ((0.9, 0), ("auto", 0.3)):  # whose duals are the class shares
        criterion = DENIMCriterion(reward="sigmoid", decay=decay, **TOTALS)
        criterion.update(LOGITS, Y)
        expected = [0.09324 + 0.8 * accuracy, -0.02331 + 0.2 * accuracy]
        assert criterion.duals[0].tolist() == pytest.approx(expected, abs=1e-5)


def test_denim_takes_the_outer_dual_at_the_linearised_inner_values():
    criterion = DENIMCriterion("q_measure", reward="sigmoid", decay=1, **TOTALS)
    criterion.update(LOGITS, Y)
    # NSS is linearised at rates of 1/2, where 0.3 too many are predicted; now it is 0.02.
    accuracy, nss = 0.8, 1 - 0.09 / 0.64 + 0.6 / 0.64 * 0.28
    assert criterion.inner_mean[0].tolist() == pytest.approx([accuracy, nss])
    outer = 2 * np.array([1, accuracy**2]) / (accuracy + 1) ** 2  # NSS is clipped to 1
    inner = np.array([[0.5, 0.5], [0.05, -0.0125]])
    assert criterion.duals[0].tolist() == pytest.approx(outer @ inner)


@pytest.mark.parametrize("kind", CRITERIA)
@pytest.mark.parametrize("n_classes, columns", [(2, 1), (2, 2), (3, 3)])
@pytest.mark.parametrize("surrogate", ["mixed", "sigmoid"])
def test_gradient_matches_finite_differences(kind, n_classes, columns, surrogate):
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(12, columns, dtype=torch.float64, generator=generator, requires_grad=True)
    y, weight = torch.arange(12) % n_classes, torch.linspace(0.5, 1.5, 12)
    criterion, y[5] = kind(n_classes=n_classes, auto_update=False, surrogate=surrogate), -100
    criterion.update(logits, y, weight)
    assert torch.autograd.gradcheck(lambda z: criterion(z, y, weight), logits)
    assert torch.autograd.gradgradcheck(lambda z: criterion(z, y, weight), logits)


@pytest.mark.parametrize("kind", CRITERIA)
def test_members_keep_their_own_state(kind):
    packed, alone = kind(n_members=2, **TOTALS), [kind(**TOTALS), kind(**TOTALS)]
    for _ in range(10):
        packed.update(torch.cat([LOGITS, LOGITS - 1]), Y.repeat(2))
        for shift, criterion in enumerate(alone):
            criterion.update(LOGITS - shift, Y)
    torch.testing.assert_close(packed.gains, torch.cat([criterion.gains for criterion in alone]))


@pytest.mark.parametrize(
    "kind, measure",
    [
        (DAMECriterion, "f1"),
        (DUPLECriterion, "g_mean"),
        (DUPLECriterion, "h_mean"),
        (DENIMCriterion, "kld"),
    ],
)
def test_one_class_batches_and_saturated_scores_stay_finite(kind, measure):
    criterion = kind(measure)
    for label, value in [(0, 0.0), (1, -1e4), (0, -1e4), (1, 1e4), (0, 1e4)] * 5:
        logits = torch.full((1,), value, requires_grad=True)
        (loss := criterion(logits, torch.tensor([label]))).backward()
        assert torch.isfinite(loss + logits.grad + criterion.gains.sum())


def test_a_single_row_gives_a_useful_gradient():
    logits = torch.zeros(1, requires_grad=True)
    DUPLECriterion(**TOTALS)(logits, torch.tensor([1])).backward()
    assert logits.grad.item() == pytest.approx(-0.5 / 0.2 / 4)


@pytest.mark.parametrize("kind", CRITERIA)
def test_validation_leaves_the_state_alone_and_the_state_can_be_restored(kind):
    criterion = kind()
    for _ in range(10):
        criterion(LOGITS.clone().requires_grad_(), Y)
    restored = kind()
    restored.load_state_dict(copy.deepcopy(criterion.state_dict()))
    criterion.eval()(-LOGITS.clone().requires_grad_(), Y)
    for each in (criterion, restored):
        each.update(LOGITS - 1, Y)
    torch.testing.assert_close(restored.gains, criterion.gains)


COLD = [
    (DAMECriterion, "f1", {}, 0.7),
    (DUPLECriterion, "min_tpr_tnr", {}, 0.8),
    (DUPLECriterion, "q_mean", {"reward": "count"}, 0.85),
    (DENIMCriterion, "bakld", {}, 0.4),
    (DENIMCriterion, "q_measure", {"reward": "sigmoid"}, 0.92),
]


def cold_start():
    X, y = blobs(2000, (0.9, 0.1), gap=2.5)
    module = nn.Linear(4, 1)
    module.weight.data, module.bias.data = torch.tensor([[-0.1, 0.3, 0.2, -0.2]]), torch.zeros(1)
    return torch.tensor(X, dtype=torch.float32), torch.tensor(y), module


def value_of(module, X, y, measure):
    return measure_score(y.numpy(), (module(X)[:, 0] > 0).numpy() * 1, measure=measure)


@pytest.mark.parametrize("kind, measure, options, least", COLD)
def test_a_plain_torch_loop_improves_the_measure_from_a_cold_start(kind, measure, options, least):
    X, y, module = cold_start()
    criterion, optimizer = kind(measure, **options), torch.optim.Adam(module.parameters(), 0.05)
    assert value_of(module, X, y, measure) < least - 0.25
    for rows in torch.arange(2000).repeat(20).split(200):
        optimizer.zero_grad()
        criterion(module(X[rows]), y[rows]).backward()
        optimizer.step()
    assert value_of(module, X, y, measure) > least


@pytest.mark.parametrize("kind, measure, options, least", [COLD[0], COLD[1], COLD[3]])
def test_a_plain_skorch_net_does_too(kind, measure, options, least):
    X, y, module = cold_start()
    settings = {"optimizer": torch.optim.Adam, "lr": 0.05, "max_epochs": 12, "verbose": 0}
    NeuralNet(module, kind, criterion__measure=measure, **settings).fit(X, y)
    assert value_of(module, X, y, measure) > least


def test_errors_name_the_cause():
    with pytest.raises(ValueError, match="classes from 0 to 1"):
        DAMECriterion()(LOGITS, 2 * Y - 1)
    with pytest.raises(ValueError, match="Set n_classes"):
        DAMECriterion()(torch.zeros(4, 3), Y)
    with pytest.raises(ValueError, match="Use DUPLEClassifier"):
        DAMECriterion("q_mean")
