"""The threshold's counterpart for more classes: a weight on each probability."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import softmax

from sknondecomp._data.labels import check_labels, declared_order, encode
from sknondecomp._utils.by_name import columns_by_name
from sknondecomp._utils.validation import check_weights
from sknondecomp.measures import Measure, get_measure
from sknondecomp.measures._names import MeasureLike
from sknondecomp.thresholds._input import require_probabilities

# Counts are smoothed over this distance in log-probability, so that no weight is
# fitted to the accident of where single rows fell.
SMOOTHING = 0.5


def best_class_weights(
    measure: Measure, y: np.ndarray, proba: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Maximise a measure of the smoothed confusion matrix over the weights."""
    n_rows, n_classes = proba.shape
    sharp = softmax(np.log(proba + 1e-30) / SMOOTHING, axis=1)
    mass = sparse.csc_array((weight / weight.sum(), (y, np.arange(n_rows))), (n_classes, n_rows))
    priors = np.maximum(mass.sum(1), 1 / n_rows)
    # Rows that no weight within reach would move are summed once.
    settled = sharp.max(1) > 1 - 1e-9
    constant = mass[:, settled] @ sharp[settled]
    sharp, mass = sharp[~settled], mass[:, ~settled]

    def evaluate(offsets: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        soft = sharp * (factors := np.exp((offsets - offsets.max()) / SMOOTHING))
        soft /= (sharp @ factors)[:, None]
        confusion = constant + mass @ soft
        return measure.value(confusion, n_rows), soft, confusion

    starts = [-power * np.log(priors) for power in (0, 0.25, 0.5, 0.75, 1)]
    best_value, best = max(((evaluate(s)[0], s) for s in starts), key=lambda p: p[0])
    # Sign steps of falling length: no line search, and kinks (the least recall) are fine.
    offsets = best
    for step in 0.3 * 0.93 ** np.arange(50):
        value, soft, confusion = evaluate(offsets)
        if value > best_value:
            best_value, best = value, offsets
        gains = mass.T @ measure.gradient(confusion, n_rows)
        gains *= soft
        slope = gains.sum(0) - gains.sum(1) @ soft
        typical = np.abs(slope).mean() + 1e-30
        offsets = offsets + step * np.clip(slope / (0.2 * typical), -1, 1)
    weights = np.exp(best - best.max())
    return weights / weights.sum()


def tune_class_weights(
    y: Any,
    proba: Any,
    *,
    measure: MeasureLike = "f1",
    classes: Any = None,
    sample_weight: Any = None,
) -> np.ndarray:
    """Find weights w for the rule `argmax(proba * w)`, for any number of classes.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        True labels, of rows that the scoring model did not train on.
    proba : array-like of shape (n_samples, n_classes)
        Probabilities.
    measure : str, Measure or callable, default="f1"
        What to maximise.
    classes : array-like of shape (n_classes,), default=None
        The label of each column; by default the sorted labels of `y`.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights.

    Returns
    -------
    ndarray of shape (n_classes,)
        Positive weights that sum to 1.
    """
    found, y = get_measure(measure)._with_order(declared_order(y)), check_labels(y)
    classes = np.unique(y) if classes is None else np.asarray(classes)
    proba = np.asarray(columns_by_name(proba, classes), dtype=np.float64)
    if proba.shape != (len(y), len(classes)):
        raise ValueError(
            f"proba must have shape {(len(y), len(classes))}, a column per class; got "
            f"{proba.shape}. Pass classes if y lacks some of them."
        )
    require_probabilities(proba, "tune_class_weights")
    bound = found._for_classes(classes)
    weight = check_weights(sample_weight, len(y))
    return best_class_weights(bound, encode(y, classes), proba, weight)
