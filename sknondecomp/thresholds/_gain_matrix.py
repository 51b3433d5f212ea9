"""A rule for many classes that knows which mistakes cost most: argmax(proba @ gains)."""

import numpy as np
from scipy import sparse

from sknondecomp.measures import CohenKappa, Measure
from sknondecomp.thresholds._class_weights import best_class_weights

STEPS, STEP_SIZE = 20, 0.4
# A row counts with this much of its label, and the rest of its probabilities.
LABEL_FRACTION = 0.25


def expected_gains(proba: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each class's gain under a matrix, or under class weights, which are its diagonal."""
    return proba @ weights if weights.ndim == 2 else proba * weights


def best_weights(
    measure: Measure, y: np.ndarray, proba: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Return class weights or, where the measure gains by it, a whole matrix."""
    if not measure._weighs_mistakes:
        return best_class_weights(measure, y, proba, weight)
    truth = np.eye(proba.shape[1])[y] * weight[:, None]
    smoothed = LABEL_FRACTION * truth + (1 - LABEL_FRACTION) * proba * weight[:, None]
    gains = _best_gains(measure, smoothed, proba)
    if isinstance(measure, CohenKappa):
        return gains
    # A function may have kinks, and costs may meet a poor calibration, so the labels decide.
    rules = gains, best_class_weights(measure, y, proba, weight)
    return max(rules, key=lambda rule: measure.value(_confusion(truth, proba, rule), len(y)))


def _best_gains(measure: Measure, truth: np.ndarray, proba: np.ndarray) -> np.ndarray:
    """Move the gains towards the measure's gradient at their own decisions, and keep the best."""
    gains, tried = _normalised(np.eye(proba.shape[1])), []
    if measure.family == "linear":  # The gradient is the same everywhere.
        return _normalised(measure.gradient(gains, len(proba)))
    for step in range(STEPS):
        confusion = _confusion(truth, proba, gains)
        tried.append((measure.value(confusion, len(proba)), step, gains))
        gradient = _normalised(measure.gradient(confusion, len(proba)))
        gains = (1 - STEP_SIZE) * gains + STEP_SIZE * gradient
    return max(tried, key=lambda each: each[:2])[2]


def _confusion(truth: np.ndarray, proba: np.ndarray, weights: np.ndarray) -> np.ndarray:
    decided = np.ones(len(proba)), (expected_gains(proba, weights).argmax(1), np.arange(len(proba)))
    return (sparse.coo_array(decided, proba.shape[::-1]) @ truth).T


def _normalised(gains: np.ndarray) -> np.ndarray:
    """Make the gains sum to 1, with none negative, which changes no decision."""
    gains = gains - gains.min(1, keepdims=True)
    return gains / (gains.sum() or 1)
