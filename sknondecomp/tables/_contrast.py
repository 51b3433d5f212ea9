"""A linear score of strongly correlated columns, such as paid minus billed.

Scaling bends each column by itself, which drowns a small difference between two of them. So where
such a difference tells the classes apart, it is taken before scaling, as one more column.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, log_expit

from sknondecomp._utils.frames import Matrix
from sknondecomp.tables._cross_fit import CrossFitTargets

# The search looks at no more rows of each class, and no more columns, than these.
ROWS, MAX_COLUMNS = 4000, 256
# A column may have this fraction missing, since any missing cell makes the score missing.
MAX_MISSING = 0.05
FAR = 100  # A cell that lies more median deviations out would set the correlations alone.
# A direction is faint if its variance is below this, where each column has 1.
FAINT, NEGLIGIBLE = 0.1, 1e-9
MIN_GAIN = 0.15  # The faint directions must explain this fraction of the log loss of guessing.
NEWTON_STEPS, RIDGE = 8, 0.3


@dataclass(frozen=True, eq=False)
class Contrast:
    """A weighted sum of some columns. It is missing where any of them is."""

    indices: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(
        cls, matrix: np.ndarray, indices: np.ndarray, cross_fit: CrossFitTargets
    ) -> tuple[Self, np.ndarray] | None:
        """Return the score and its out-of-fold values; None if no faint direction matters."""
        y, rng = cross_fit.y, np.random.default_rng(0)
        if (
            y.ndim > 1
            or y.dtype.kind == "f"
            or y.max() != 1
            or not 2 <= len(indices) <= MAX_COLUMNS
        ):
            return None
        members = (np.flatnonzero((y == k) & (cross_fit.weight > 0)) for k in (0, 1))
        rows = np.concatenate([rng.permutation(each)[:ROWS] for each in members])
        values = matrix[rows][:, indices].astype(np.float64)
        is_used = np.isnan(values).mean(0) < MAX_MISSING
        deviations = np.abs(values[:, is_used] - np.nanmedian(values[:, is_used], axis=0))
        usual = np.nanmedian(deviations, axis=0)
        is_tame = (deviations <= FAR * usual)[:, usual > 0].all(1)
        rows, indices = rows[is_tame], indices[is_used][usual > 0]
        if len(indices) < 2 or np.bincount(y[rows], minlength=2).min() <= len(indices):
            return None

        values = matrix[rows][:, indices].astype(np.float64)
        centre, spread = values.mean(0), values.std(0) + NEGLIGIBLE
        variances, axes = np.linalg.eigh(np.cov((values - centre) / spread, rowvar=False))
        axes, variances = axes[:, variances > NEGLIGIBLE], variances[variances > NEGLIGIBLE]
        if not (is_faint := variances < FAINT).any():
            return None
        axes = axes / spread[:, None] / np.sqrt(variances)
        inputs, labels = np.c_[np.ones(len(rows)), (values - centre) @ axes], y[rows]
        loss = _logistic(inputs, labels)[1]
        gain = _logistic(inputs[:, np.r_[True, ~is_faint]], labels)[1] - loss - is_faint.sum()
        if gain < MIN_GAIN * _logistic(inputs[:, :1], labels)[1]:
            return None

        def learn(train: np.ndarray) -> np.ndarray:
            is_trained = np.isin(rows, train)
            return axes @ _logistic(inputs[is_trained], labels[is_trained])[0][1:]

        weights, scores = cross_fit.fit_out_of_fold(learn, matrix[:, indices] - centre)
        return cls(indices, weights), scores + centre @ weights

    def __call__(self, matrix: Matrix) -> np.ndarray:
        """Return each row's score."""
        return matrix[:, self.indices] @ self.weights


def _logistic(inputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the coefficients and the summed log loss. On whitened inputs, few steps are enough."""
    coefficients, ridge = np.zeros(inputs.shape[1]), RIDGE * np.eye(inputs.shape[1])
    for _ in range(NEWTON_STEPS):
        proba = expit(inputs @ coefficients)
        curvature = inputs.T * (proba * (1 - proba) + 1e-4) @ inputs + ridge
        coefficients += np.linalg.solve(curvature, (y - proba) @ inputs - RIDGE * coefficients)
    return coefficients, float(-log_expit((2 * y - 1) * (inputs @ coefficients)).sum())
