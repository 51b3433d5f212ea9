"""From logits to probabilities: Platt scaling, and its form for more classes.

Logits have one column for two classes (the positive one's), else one per class.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, softmax

from sknondecomp._data import OutOfFoldScores


@dataclass(frozen=True, eq=False)
class Calibration:
    """A slope, and an intercept for each column of logits."""

    slope: float
    intercept: np.ndarray

    def scaled(self, logits: np.ndarray) -> np.ndarray:
        """Return calibrated logits."""
        return logits * self.slope + self.intercept

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        """Return one probability per class along the last axis."""
        scaled = self.scaled(logits)
        if logits.shape[-1] == 1:
            return expit(np.concatenate([-scaled, scaled], axis=-1))
        return softmax(scaled, axis=-1)


UNCALIBRATED = Calibration(1.0, np.zeros(1))
HARMLESS_RATIO = 2  # The classes' weights need no rescaling up to this ratio.


def fit_calibration(held_out: OutOfFoldScores) -> Calibration:
    """Fit a positive slope, which keeps the ranking, and the intercepts.

    Weights that scale a whole class change only its prevalence. A fit with very unequal ones would
    hang on a few heavy rows, so, as in a case-control study, the intercepts take them instead.
    """
    logits, y, units = held_out.scores, held_out.y, held_out.class_units()
    # A summary's rows may stand for more rows than they are.
    sizes = np.maximum(*(np.bincount(y, w, len(units)) for w in (held_out.weight / units[y], None)))
    units = np.maximum(units / HARMLESS_RATIO, units[np.unique(y)].min())
    weight = held_out.weight / units[y]
    n_columns = logits.shape[1]
    n_classes = max(n_columns, 2)
    # Platt's softened targets keep the slope finite on separable data.
    doubt = 1 / (sizes + 2)[y]
    weight = weight / weight.mean()
    targets = np.repeat(doubt[:, None] / (n_classes - 1), n_classes, axis=1)
    targets[np.arange(len(y)), y] = 1 - doubt
    targets = targets[:, -n_columns:]
    spread = max(float(logits.std()), 1e-3)
    centre = logits.mean() if n_columns == 1 else 0.0
    standard = (logits - centre) / spread
    # The ridge holds back the intercept of a class with few rows.
    ridge = 0.0 if n_columns == 1 else 1.0

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = standard * point[0] + point[1:]
        top = scaled.max(1, keepdims=True) if n_columns > 1 else scaled.clip(min=0)
        odds = np.exp(scaled - top)
        total = odds.sum(1, keepdims=True) if n_columns > 1 else odds + np.exp(-top)
        rows = (top + np.log(total))[:, 0] - (targets * scaled).sum(1)
        error = (odds / total - targets) * weight[:, None]
        gradient = np.r_[(error * standard).sum(), error.sum(0) + ridge * point[1:]]
        return (weight * rows).sum() + ridge * (point[1:] ** 2).sum() / 2, gradient

    start = np.r_[np.clip(spread, 0.1, 10), np.zeros(n_columns)]
    bounds = [(0.01, None)] + [(None, None)] * n_columns
    point = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    slope = float(point[0] / spread)
    shift = np.diff(np.log(units)) if n_columns == 1 else np.log(units / units.min())
    return Calibration(slope, point[1:] - slope * centre + shift)
