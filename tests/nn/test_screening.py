import numpy as np
import pytest
import torch
from helpers import blobs, quick
from scipy.stats import f_oneway
from sklearn.metrics import roc_auc_score

from sknondecomp import DAMEClassifier
from sknondecomp._training.network.screening import _statistics, screen


def test_the_statistic_is_that_of_an_analysis_of_variance():
    X, y = blobs(90, (0.5, 0.3, 0.2))
    found, freedom = _statistics(X.__getitem__, y, [np.arange(60)], 4)
    ratio = f_oneway(*(X[:60][y[:60] == k] for k in range(3))).statistic * 2 / 57
    np.testing.assert_allclose(found[0, 0], 60 * ratio / (1 + ratio), rtol=1e-4)
    assert freedom == 2


@pytest.mark.parametrize("n_features", [90, 1200])
def test_one_strong_column_among_many(n_features):
    X, y = blobs(900, gap=4, n_features=n_features)
    X = np.roll(X, 70, 1)
    model = quick(DAMEClassifier, pretrain_epochs=10).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.88
    expected = model.module_(torch.tensor(model.encoder_.transform(X[:9]))).detach()
    np.testing.assert_allclose(model._fitted.predictor.logits(X[:9]), expected, atol=1e-6)


def test_screening_noise_does_not_flatter_held_out_scores():
    X, y = blobs(300, gap=0, n_features=1200)
    held_out = quick(DAMEClassifier).fit(X, y)._fitted.rule.held_out
    assert roc_auc_score(held_out.y, held_out.scores) < 0.7


def test_many_weak_columns_are_all_kept_and_a_long_table_is_left_alone():
    X, y = blobs(400, gap=0, n_features=200)
    X += 0.2 * y[:, None]
    assert screen(X.__getitem__, y, [np.arange(400)], 200, ranks=False).gain.min() > 0.2
    X, y = blobs(1000, n_features=40)
    assert screen(X.__getitem__, y, [np.arange(1000)], 40, ranks=False) is None
