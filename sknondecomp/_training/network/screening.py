"""Turning down the columns of a wide table that show no sign of mattering.

With more columns than rare rows, a network memorises noise before it finds the signal. Each
member judges the columns on its own training rows, so the held-out scores stay honest.

On embeddings of 400 and 1,400 texts, this raised the mean F1 from 0.594 to 0.643.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax
from sklearn.utils import gen_batches

from sknondecomp._predictors.network import BLOCK_CELLS
from sknondecomp.nn._tabular import Screen

ROWS_PER_COLUMN = 4  # No column is screened out if each has so many rows outside the largest class.
MIN_COLUMNS = 32
KEPT_COLUMNS = 1024  # This bounds the size of the first layer.
# These are candidate variances of a column's effect, in units of the noise's variance.
EFFECTS = np.r_[0, np.geomspace(0.5, 1e4, 10)]
ROUNDS = 60


def screen(
    encoded: Callable[[np.ndarray], np.ndarray],
    y: np.ndarray,
    train: list[np.ndarray],
    n_columns: int,
    *,
    ranks: bool,
) -> Screen | None:
    """Judge the first columns of the rows that `encoded` gives; `ranks` puts the best first."""
    counts = np.bincount(y[train[0]])
    n_rare = int(counts.sum() - counts.max())
    if (least := n_rare / (ROWS_PER_COLUMN * max(n_columns, 1))) >= 1 or n_columns < MIN_COLUMNS:
        return None
    statistics, freedom = _statistics(encoded, y, train, n_columns)
    effects = np.array([[_expected_effects(view, freedom) for view in each] for each in statistics])
    effects = np.sqrt(effects.max(1))
    gain = np.maximum(effects / effects.max(1, keepdims=True), least)
    if not ranks and n_columns <= max(KEPT_COLUMNS, n_rare):
        return Screen(gain, None)
    columns = np.argsort(-statistics.max(1), stable=True)[:, : max(KEPT_COLUMNS, n_rare)]
    return Screen(np.take_along_axis(gain, columns, 1), columns)


def _statistics(
    encoded: Callable[[np.ndarray], np.ndarray], y: np.ndarray, train: list[np.ndarray], n: int
) -> tuple[np.ndarray, int]:
    """Return chi-squared statistics for unequal class means: (members, 2 views, columns)."""
    is_trained = np.array([np.bincount(rows, minlength=len(y)) for rows in train], np.float32)
    classes = np.eye(y.max() + 1, dtype=np.float32)
    sums, squares = np.zeros((len(train), len(classes), 2 * n)), np.zeros((len(train), 2 * n))
    for rows in gen_batches(len(y), 1 + BLOCK_CELLS // n):
        values = encoded(np.arange(rows.start, rows.stop))[:, :n]
        values = np.c_[values, np.abs(values)]  # A class may lie at both ends.
        sums += (is_trained[:, None, rows] * classes[y[rows]].T) @ values
        squares += is_trained[:, rows] @ values**2
    counts = np.array([np.bincount(y[rows], minlength=len(classes)) for rows in train])[..., None]
    of_mean = sums.sum(1) ** 2 / counts.sum(1)
    between = (sums**2 / np.maximum(counts, 1)).sum(1) - of_mean
    statistics = counts.sum(1) * between / (squares - of_mean + 1e-6)
    return statistics.clip(0).reshape(len(train), 2, n), len(classes) - 1


def _expected_effects(statistics: np.ndarray, freedom: int) -> np.ndarray:
    """Return the expected variance of each column's effect, under a prior learnt from all of them.

    Many weak columns then keep even gains, and a few strong ones stand out.
    """
    logs = -(statistics[:, None] / (1 + EFFECTS) + freedom * np.log1p(EFFECTS)) / 2
    likelihood, prior = softmax(logs, axis=1), np.full(len(EFFECTS), 1 / len(EFFECTS))
    for _ in range(ROUNDS):
        prior *= (1 / (likelihood @ prior)) @ likelihood / len(statistics)
    return likelihood @ (prior * EFFECTS) / (likelihood @ prior) + 1e-12
