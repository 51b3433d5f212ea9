"""The criteria where BCEWithLogitsLoss or CrossEntropyLoss would stand."""

import copy

import pandas as pd
import pytest
import torch
from helpers import blobs, each
from sklearn.metrics import f1_score, recall_score
from skorch import NeuralNetBinaryClassifier, NeuralNetClassifier
from torch import nn
from torch.nn.functional import cross_entropy, one_hot, softplus
from torch.testing import assert_close

from sknondecomp.measures import ExpectedCost
from sknondecomp.nn import DAMECriterion, DENIMCriterion, DUPLECriterion

EACH = each([DAMECriterion, DUPLECriterion, DENIMCriterion])


def batch(*shape):
    return torch.randn(shape).requires_grad_(), (torch.rand(shape) < 0.2).long()


def losses(criterion, *arguments):
    """Return the losses of enough steps to show the running state too."""
    return torch.stack([criterion(*arguments).detach() for _ in range(12)])


def test_the_mixed_loss_of_f1_by_hand():
    (logits, y), criterion = batch(50), DAMECriterion(round_length=None)
    criterion.set_level(logits, y)
    size = (logits.sigmoid() + y).mean()
    level, wrong = 2 * (logits.sigmoid() * y).mean() / size, logits * (1 - 2 * y)
    costs = torch.where(y > 0, 2 - level, level)
    expected = (costs * (softplus(wrong) + 0.3 * wrong.sigmoid() / size)).mean()
    assert_close(criterion(logits, y), expected)


def test_duple_starts_as_logit_adjustment():
    logits, y, totals = batch(30, 3)[0], torch.arange(30) % 3, torch.tensor([90.0, 9, 1])
    expected = cross_entropy(logits + totals.log(), y)
    assert_close(DUPLECriterion(n_classes=3, class_totals=totals)(logits, y), expected)
    by_count = pd.Series([1, 90, 9], [2, 0, 1])
    assert_close(DUPLECriterion(n_classes=3, class_totals=by_count)(logits, y), expected)


def test_a_users_function_in_any_unit_gets_the_loss_of_the_same_measure():
    def percent_f1(c):
        return 200 * c[1, 1] / (c[1].sum() + c[:, 1].sum())

    rows = batch(200)
    assert_close(*(losses(DAMECriterion(m), *rows) for m in (percent_f1, "f1")), atol=1e-3, rtol=0)


@each([DAMECriterion, DUPLECriterion])
def test_the_best_logit_is_0_where_the_costs_break_even(kind):
    logit = torch.zeros(1, requires_grad=True)
    kind(ExpectedCost([[0, 1], [99, 0]]))(logit.expand(100), torch.arange(100) == 0).backward()
    assert abs(logit.grad) < 1e-6


@EACH
def test_masks_tokens_and_padding_count_as_their_rows(kind):
    (logits, y), weight = batch(4, 1, 6, 5), torch.rand(4, 1, 6, 5)
    expected = losses(kind(), logits.flatten(), y.flatten(), weight.flatten())
    for mask in (y, y[:, 0], y.bool(), y.to(torch.uint8), y.double()):
        assert_close(losses(kind(), logits, mask, weight), expected)
    for sample_weight in (weight[:, 0, 0, 0], weight[:, :, :1, :1]):
        spread = weight[:, :, :1, :1].expand_as(y)
        assert_close(*(losses(kind(), logits, y, each) for each in (sample_weight, spread)))
    is_kept = weight < 0.7
    padded = logits.masked_fill(~is_kept, torch.nan), y.masked_fill(~is_kept, 255)
    expected = losses(kind(), logits[is_kept], y[is_kept])
    assert_close(losses(kind(ignore_index=255), *padded), expected)
    (nothing := kind()(logits, torch.full_like(y, -100))).backward()
    assert nothing == 0 == logits.grad.abs().sum()


@EACH
@pytest.mark.parametrize("n_classes", [2, 3])
def test_classes_lie_on_the_second_axis_and_soft_labels_mix_hard_ones(kind, n_classes):
    logits, (y, other) = batch(4, n_classes, 7)[0], torch.randint(n_classes, (2, 4, 7))
    expected = losses(kind(n_classes=n_classes), logits.mT.flatten(0, 1), y.flatten())
    flags, other_flags = (one_hot(each, n_classes).mT.float() for each in (y, other))
    for labels in (y, flags):
        assert_close(losses(kind(n_classes=n_classes), logits, labels), expected)
    criterion = kind(n_classes=n_classes).eval()
    expected = 0.9 * criterion(logits, y) + 0.1 * criterion(logits, other)
    assert_close(criterion(logits, 0.9 * flags + 0.1 * other_flags), expected)


def test_labels_lie_on_the_second_axis_and_may_be_smoothed_or_ignored():
    logits, y = batch(4, 3, 9)
    y[0, 1] = -100
    flat = (each.mT.flatten(0, 1) for each in (logits, y))
    assert_close(*(losses(DAMECriterion(n_labels=3), *each) for each in ((logits, y), flat)))
    (logits, y), criterion = batch(40), DAMECriterion().eval()
    expected = 0.95 * criterion(logits, y) + 0.05 * criterion(logits, 1 - y)
    assert_close(criterion(logits, 0.05 + 0.9 * y), expected)


@pytest.mark.parametrize(
    "logits, y, weight, message",
    [
        ((64, 1), (32,), None, "shape"),
        ((8, 5, 2), (8, 5), None, "movedim"),
        ((8, 4), (4, 8), None, "shape"),
        ((8, 4), (8, 4), (4,), "sample_weight"),
    ],
)
def test_shapes_that_do_not_match_are_refused(logits, y, weight, message):
    with pytest.raises(ValueError, match=message):
        DAMECriterion()(torch.zeros(logits), torch.zeros(y), weight and torch.ones(weight))


@EACH
@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.filterwarnings("error")
def test_an_overflow_leaves_the_state_as_it_was(kind, bad):
    (logits, y), criterion = batch(50), kind()
    losses(criterion, logits, y)
    before = copy.deepcopy(criterion.state_dict())
    criterion(logits.index_fill(0, torch.tensor(3), bad), y)
    criterion(logits, torch.full_like(y, -100))
    assert_close(criterion.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_counts_stay_exact_in_half_precision(dtype):
    (logits, y), criterion = batch(1, 1, 1001, 1001), DAMECriterion().to(dtype)
    for _ in range(3):
        criterion(logits.to(dtype), y).backward()
    expected = 1 + 3 * y.flatten().bincount().double()
    assert_close(criterion.class_totals[0], expected, atol=1e-6, rtol=0)


@EACH
def test_a_compiled_step_has_the_plain_gradient_and_compiles_once(kind):
    graphs, plain, other = [], kind(), kind()
    step = torch.compile(
        lambda logits, y: other(2 * logits, y),
        backend=lambda graph, _: graphs.append(graph) or graph.forward,
    )
    for logits, y in (batch(64) for _ in range(12)):
        pair = step(logits, y), plain(2 * logits, y)
        assert_close(*(torch.autograd.grad(loss, logits) for loss in pair))
    assert len(graphs) == 1


def trained(criterion, bias=0.0, balanced=False):
    X, y = map(torch.tensor, blobs(4000, (0.95, 0.05), gap=2))
    module, chance = nn.Linear(4, 1).double(), (1 / y.bincount())[y] ** balanced
    nn.init.constant_(module.bias, bias)
    optimizer = torch.optim.SGD(module.parameters(), lr=0.3)
    for rows in torch.multinomial(chance, 64 * 900, replacement=True).split(64):
        optimizer.zero_grad()
        criterion(module(X[rows]), y[rows]).backward()
        optimizer.step()
    return y, module(X)[:, 0] > 0


@EACH
def test_the_default_recovers_from_a_start_that_flags_nothing(kind):
    assert recall_score(*trained(kind(), bias=-12)) > 0.3
    assert recall_score(*trained(DAMECriterion(surrogate="sigmoid"), bias=-12)) == 0


@each([DAMECriterion, DUPLECriterion])
def test_a_balancing_sampler_moves_no_decision(kind):
    plain = trained(kind())[1].sum().item()
    balanced = trained(kind(class_totals=[3800, 200]), balanced=True)[1].sum().item()
    assert balanced == pytest.approx(plain, rel=0.3)


@pytest.mark.parametrize("net, width", [(NeuralNetBinaryClassifier, 1), (NeuralNetClassifier, 2)])
def test_both_of_skorchs_classifiers_take_a_criterion(net, width):
    X, y = blobs(1000)
    options = {"criterion": DAMECriterion, "predict_nonlinearity": DAMECriterion.probabilities}
    model = net(nn.Linear(4, width), lr=0.5, max_epochs=15, verbose=0, **options)
    model.fit(X := X.astype("f4"), y.astype("f4" if width == 1 else "i8"))
    assert_close(torch.tensor(model.predict_proba(X)).sum(1), torch.ones(1000))
    assert f1_score(y, model.predict(X)) > 0.8


@pytest.mark.parametrize("dtype", [torch.long, torch.bool])
def test_one_hot_labels_of_any_type_are_classes(dtype):
    logits, y = batch(30, 3)[0][:, :2], torch.arange(30) % 5 // 4
    assert_close(DAMECriterion()(logits, torch.eye(2)[y].to(dtype)), DAMECriterion()(logits, y))


def test_errors_name_the_shape_of_the_totals_and_the_other_criterion():
    with pytest.raises(ValueError, match=r"shape \(2, 2\)"):
        DAMECriterion("macro_f1", n_labels=2, class_totals=[30, 5])
    with pytest.raises(ValueError, match="DUPLECriterion in your own loop"):
        DAMECriterion("min_recall")
