"""Down to one positive in 10,000, and bounds that few rows support."""

import pickle
import warnings

import numpy as np
import pytest
from helpers import FOUR, best_f1, blobs, each, quick, true_f1
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit, logit
from scipy.stats import norm
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from sknondecomp import AdjustedQuantifier, DAMEClassifier, DENIMQuantifier, PluginFClassifier
from sknondecomp._data.out_of_fold import thin
from sknondecomp.exceptions import ReliabilityWarning
from sknondecomp.measures import PrecisionAtRecall, RecallAtPrecision, TPRAtFPR
from sknondecomp.tables import TableEncoder
from sknondecomp.thresholds import ofo_threshold

pytestmark = pytest.mark.filterwarnings("error")

SHARES = [1 / 2, 1 / 10, 1 / 100, 1 / 1000, 1 / 10_000]


def rare(share, gap, n_positive=20, seed=0):
    return blobs(max(n_positive / share, 1000), (1 - share, share), gap, seed, n_features=2)


@pytest.mark.parametrize("share", SHARES)
@pytest.mark.parametrize("tuner", ["auto", "ofo"])
@settings(max_examples=1)
@given(seed=st.integers(0, 99))
def test_the_plugin_comes_near_the_best_rule(share, tuner, seed):
    model = PluginFClassifier(LogisticRegression(), tuner=tuner, cv=2, random_state=0)
    assert true_f1(model.fit(*rare(share, 5, seed=seed)), share, 5) > best_f1(share, 5) - 0.08


@pytest.mark.parametrize("share", SHARES)
def test_a_network_comes_near_the_best_rule(share):
    model = DAMEClassifier(cv=4, random_state=0).fit(*rare(share, 5))
    assert true_f1(model, share, 5) > best_f1(share, 5) - 0.2


@pytest.mark.parametrize("share", SHARES)
def test_ofo_finds_half_the_best_f1(share):
    X, y = rare(share, 4, n_positive=50)
    proba = expit(4 * X[:, 0] - 8 + logit(share))
    assert ofo_threshold(y, proba) == pytest.approx(best_f1(share, 4) / 2, abs=0.07)


@each(FOUR)
def test_a_stream_with_one_positive_in_a_thousand(kind):
    X, y = rare(1 / 1000, 5)
    model = quick(kind, pretrain_epochs="auto", max_epochs="auto", batch_size="auto", cv=3)
    for rows in np.split(np.arange(20_000), 4):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[rows], y[rows], classes=[0, 1])))
    X_new, y_new = blobs(4000, (0.5, 0.5), 5, seed=1, n_features=2)
    if kind is DENIMQuantifier:
        assert model.quantify(X_new)[1] == pytest.approx(0.5, abs=0.06)
    elif model.measure == "f1":
        assert true_f1(model, 1 / 1000, 5) > best_f1(1 / 1000, 5) - 0.2
    else:
        assert model.score(X_new, y_new) > 0.93


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_rare_streams_sample_is_bounded_and_is_dropped_once_the_class_is_common(form):
    def chunk(share, seed):
        X, y = blobs(40_000, (1 - share, share), seed=seed)
        return form(X), y

    model = quick(DAMEClassifier, batch_size=4000)
    sizes = [len(pickle.dumps(model.partial_fit(*chunk(0.001, seed), [0, 1]))) for seed in range(3)]
    assert sizes[2] < 1.05 * sizes[0]
    assert model.partial_fit(*chunk(0.2, 3))._fitted.predictor.reservoir is None


def test_a_summary_keeps_its_total_weight_and_its_extreme_rows():
    scores = np.random.default_rng(0).normal(size=1_000_000)
    kept, weight = thin(scores, np.ones(len(scores)), 4000)
    assert weight.sum() == pytest.approx(1e6)
    for cut in (0, 3, 4, 4.4):
        assert weight @ (scores[kept] > cut) == pytest.approx((scores > cut).sum(), rel=0.02, abs=2)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("usual", [0, np.nan])
def test_a_flag_that_is_set_in_three_of_many_rows_is_kept(form, usual):
    X = np.c_[np.arange(300_000), np.full(300_000, usual)]
    X[[5, 150_001, 299_990], 1] = 1
    encoded = TableEncoder(form(X)).transform(X[4:6])
    assert np.ptp(encoded[:, 1]) == pytest.approx(1)


@each([AdjustedQuantifier, DENIMQuantifier])
@pytest.mark.parametrize("adjust", ["auto", "emq", "hdy", "kdey"])
def test_shares_from_ten_positives(kind, adjust):
    options = {"pretrain_epochs": "auto"} if kind is DENIMQuantifier else {}
    model = quick(kind, adjust=adjust, cv=5, **options).fit(*rare(1 / 200, 4, n_positive=10))
    sample = blobs(2000, (0.5, 0.5), 4, seed=1, n_features=2)[0]
    assert model.quantify(sample)[1] == pytest.approx(0.5, abs=0.1)


@each([AdjustedQuantifier, DENIMQuantifier])
@pytest.mark.parametrize("adjust", ["auto", "acc", "pacc", "emq", "kdey"])
def test_a_class_of_one_row_gets_no_invented_share(kind, adjust):
    X, y = blobs()
    with pytest.warns(ReliabilityWarning, match="no held-out rows"):
        model = quick(kind, adjust=adjust).fit(X, np.r_[2, y[1:]])
    assert model.quantify(blobs(1000, (0.5, 0.5), seed=1)[0]) == pytest.approx(
        [0.5, 0.5, 0], abs=0.06
    )


@pytest.mark.parametrize("gap", [0.7, 1.2, 2.5])
@pytest.mark.parametrize(
    "measure, rate, bound",
    [
        (RecallAtPrecision(0.8), lambda tpr, fpr: tpr / (tpr + 9 * fpr), 0.8),
        (PrecisionAtRecall(0.9), lambda tpr, fpr: tpr, 0.9),
        (TPRAtFPR(0.01), lambda tpr, fpr: 1 - fpr, 0.99),
    ],
)
def test_a_bound_holds_in_the_median_or_fit_warns(gap, measure, rate, bound):
    line, grid, rates = LogisticRegression().fit([[-1], [1]], [0, 1]), np.linspace(-4, 8, 2000), []
    for seed in range(40):
        X, y = blobs(2000, (0.9, 0.1), gap, seed, n_features=1)
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always")
            model = PluginFClassifier(FrozenEstimator(line), measure=measure).fit(X, y)
        cut = grid[model.predict(grid[:, None]).argmax()]
        rates += [] if heard else [rate(norm.sf(cut - gap), norm.sf(cut))]
    is_out_of_reach = isinstance(measure, RecallAtPrecision) and gap < 2
    assert len(rates) <= 1 if is_out_of_reach else len(rates) == 40 and np.median(rates) >= bound


def test_a_recall_that_too_few_positives_cannot_show_is_announced():
    with pytest.warns(ReliabilityWarning, match="too few held-out rows to rule out luck"):
        PluginFClassifier(LogisticRegression(), measure=PrecisionAtRecall(0.99)).fit(*blobs())


def test_a_stream_announces_a_bound_that_is_out_of_reach():
    model = quick(PluginFClassifier, measure=RecallAtPrecision(0.8))
    model.partial_fit(*blobs(500, (0.9, 0.1), gap=0.7), classes=[0, 1])
    with pytest.warns(ReliabilityWarning, match="The constraint"):
        model.partial_fit(*blobs(500, (0.9, 0.1), gap=0.7, seed=1))
