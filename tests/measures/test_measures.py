import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn import metrics

from sknondecomp import measures as m
from sknondecomp.measures import get_measure

ANY_SIZE = [
    m.FBeta(),
    m.FBeta(2, "macro"),
    m.FBeta(average="micro", background=0),
    m.Jaccard(),
    m.GowerLegendre(0.3),
    m.MinRecall(),
    m.QMean(),
    m.HMean(),
    m.GMean(),
    m.NegativeKLD(),
    m.BAKLD(0.3),
    m.NSS(),
    m.QMeasure(2),
    m.FBeta(average="weighted"),
    m.Jaccard("micro"),
    m.Accuracy(),
    m.BalancedAccuracy(),
    m.MatthewsCorrelation(),
    m.CohenKappa(),
    m.CohenKappa("quadratic", order=[1, 3, None, 0, 2]),
]
PRECISION = m.PseudoLinear((0, 0.2, 0), (0.8, 0.2, -0.8))  # at a positive share of 0.2
CASES = [(measure, k) for measure in ANY_SIZE for k in (2, 4)] + [(PRECISION, 2)]
AT_RATES = np.array([[0.8 * 0.9, 0.8 * 0.1], [0.2 * 0.3, 0.2 * 0.7]])  # TPR 0.7, TNR 0.9


def random_confusion(n_classes, seed=0):
    cells = np.random.default_rng(seed).random((n_classes, n_classes)) + np.eye(n_classes)
    return cells / cells.sum()


@pytest.mark.parametrize(
    "name, value, by_tpr, by_tnr",
    [
        ("f1", 0.66667, 0.63492, 1.26984),
        ("jaccard", 0.5, 0.71429, 1.42857),
        ("min_tpr_tnr", 0.7, 1, 0),
        ("q_mean", 0.77639, 0.67082, 0.22361),
        ("h_mean", 0.7875, 0.63281, 0.38281),
        ("g_mean", 0.79373, 0.56695, 0.44096),
        ("kld", -0.00119, -0.02331, 0.09324),
        ("bakld", 0.39940, 0.23834, 0.29662),
        ("nss", 1 - (0.02 / 0.8) ** 2, -0.0125, 0.05),
        ("q_measure", 0.88864, 0.30353, 0.32824),
        ("gower_legendre", 0.86 / 0.93, 0.1 / 0.93**2, 0.4 / 0.93**2),
    ],
)
def test_value_and_gradient_computed_by_hand(name, value, by_tpr, by_tnr):
    measure = get_measure(name)
    gains = measure.gradient(AT_RATES)
    slopes = 0.2 * (gains[1, 1] - gains[1, 0]), 0.8 * (gains[0, 0] - gains[0, 1])
    assert (measure.value(AT_RATES), *slopes) == pytest.approx((value, by_tpr, by_tnr), abs=1e-5)


@pytest.mark.parametrize(
    "measure, value",
    [
        (PRECISION, 14 / 22),
        (m.NegativeCQB(), -(0.08**2 - 0.06**2)),
        (m.RecallAtPrecision(0.6), 0.7),
        (m.RecallAtPrecision(0.7), 14 / 22 - 0.7),
        (m.PrecisionAtRecall(0.7), 14 / 22),
        (m.PrecisionAtRecall(0.9), -0.2),
        (m.TPRAtFPR(0.1), 0.7),
        (m.TPRAtFPR(0.04), -0.06),
    ],
)
def test_other_values_computed_by_hand(measure, value):
    assert measure.value(AT_RATES) == pytest.approx(value)


@pytest.mark.parametrize("measure, n_classes", CASES, ids=str)
def test_gradient_matches_finite_differences(measure, n_classes):
    confusion = random_confusion(n_classes)
    gains = measure.gradient(confusion, 100)
    for row, column in np.ndindex(n_classes, n_classes):
        move = np.zeros_like(confusion)
        move[row, column] += 1e-6
        move[row, 0] -= 1e-6
        change = measure.value(confusion + move, 100) - measure.value(confusion - move, 100)
        assert gains[row, column] - gains[row, 0] == pytest.approx(change / 2e-6, abs=1e-6)


@pytest.mark.parametrize("measure, n_classes", CASES, ids=str)
def test_a_stack_of_tensors_gives_what_single_arrays_do(measure, n_classes):
    stack = np.stack([random_confusion(n_classes, seed) for seed in range(3)])
    for method in (measure.value, measure.gradient):
        np.testing.assert_allclose(method(torch.tensor(stack)), [*map(method, stack)], atol=1e-12)


@pytest.mark.parametrize("measure", ANY_SIZE, ids=str)
@given(arrays(int, (3, 3), elements=st.integers(0, 2)).filter(np.any), st.sampled_from([2, 3]))
def test_finite_at_the_boundary(measure, counts, size):
    counts = counts[:size, :size]
    assert np.isfinite(measure.value(counts, 10))
    assert np.isfinite(measure.gradient(counts, 10)).all()


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1), st.floats(0.2, 5))
def test_overlap_measures_match_scikit_learn(pairs, beta):
    y, predicted = np.array(pairs).T
    confusion = metrics.confusion_matrix(y, predicted, labels=range(4))
    assert m.FBeta(beta).value(confusion) == pytest.approx(
        metrics.fbeta_score(y, predicted, beta=beta, average="macro", zero_division=0)
    )
    assert m.Jaccard().value(confusion) == pytest.approx(
        metrics.jaccard_score(y, predicted, average="macro", zero_division=0)
    )
    assert m.FBeta(average="micro", background=0).value(confusion) == pytest.approx(
        metrics.f1_score(y, predicted, labels=[1, 2, 3], average="micro", zero_division=0)
    )


def test_means_of_recalls_skip_a_class_without_rows():
    confusion = [[9, 1, 0], [0, 0, 0], [3, 3, 4]]
    values = [measure().value(confusion) for measure in (m.MinRecall, m.GMean, m.HMean, m.QMean)]
    assert values == pytest.approx([0.4, 0.6, 0.72 / 1.3, 1 - (0.37 / 2) ** 0.5])


def test_a_function_gets_the_gradient_of_the_measure_that_it_spells_out():
    custom = get_measure(lambda c: np.mean(2 * c.diagonal() / (c.sum(0) + c.sum(1))))
    found, exact = (each.gradient(random_confusion(3)) for each in (custom, m.FBeta()))
    np.testing.assert_allclose(found - found[:, :1], exact - exact[:, :1], atol=1e-5)


def test_a_function_that_divides_by_zero_counts_as_worst():
    precision = get_measure(lambda c: c[1, 1] / c[:, 1].sum())
    assert precision.value([[3, 0], [1, 0]]) == -np.inf
    assert np.isfinite(precision.gradient([[3, 0], [1, 0]])).all()


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: get_measure("F-one"), "Unknown measure 'F-one'.*'f1'"),
        (lambda: get_measure(m.QMean), "Pass an instance"),
        (lambda: get_measure(metrics.f1_score), "one argument, the confusion matrix"),
        (lambda: m.FBeta(0), "beta must be a number above 0"),
        (lambda: m.BAKLD(2), r"C must be a number in \[0, 1\]"),
        (lambda: m.TPRAtFPR(5), "max_fpr"),
        (lambda: m.PseudoLinear((0, 1), (1, 0, 0)), "3 finite numbers"),
        (lambda: m.PseudoLinear((0, 1, 0), (0, -1, 0)), "denominator"),
        (lambda: m.QMean().value([1, 2]), "square"),
        (lambda: m.NegativeCQB().value(np.eye(3)), "two classes"),
        (lambda: m.NegativeCQB().gradient(np.eye(2)), "no gradient"),
        (lambda: get_measure(np.diagonal).value(np.eye(2)), "one number"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
