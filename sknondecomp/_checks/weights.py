"""Weights that leave a class with next to no rows, or hide how rare it is."""

import numpy as np

from sknondecomp._data import FitData
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ReliabilityWarning
from sknondecomp.measures import Measure

MIN_ROWS = 20  # One row's weight can stand out only in a class with so many rows.


def warn_of_heavy_row(data: FitData) -> None:
    """Warn if one row outweighs all the others of its class together."""
    codes = np.zeros(len(data.weight), int) if data.target.is_matrix else data.y
    totals, counts = np.bincount(codes, data.weight), np.bincount(codes, data.weight > 0)
    heavy = np.flatnonzero((data.weight > totals[codes] / 2) & (counts[codes] >= MIN_ROWS))
    if len(heavy):
        warn(
            f"Row {heavy[0]} has more sample_weight than the other rows of its class together, "
            "so it sets the threshold nearly alone. Check that weight, or cap it.",
            ReliabilityWarning,
        )


def warn_of_balancing(data: FitData, measure: Measure | None) -> None:
    """Warn if weights make unequal classes equal, where a measure depends on their prevalences."""
    if measure is None or measure.family == "concave" or data.target.is_matrix:
        return
    n_classes = len(data.target.classes)
    totals, counts = data.comm.sum(
        np.array([np.bincount(data.y, w, n_classes) for w in (data.weight, data.weight > 0)])
    )
    totals, counts = totals[counts > 0], counts[counts > 0]
    if totals.max() < 1.02 * totals.min() and counts.max() > 1.2 * counts.min():
        warn(
            "sample_weight balances the classes. Weights are read as frequencies, so the "
            "probabilities, the threshold and expected_score assume equally common classes, and "
            "may be far off on real rows. If the weights were meant to help training, drop "
            "them: the decision is tuned anyway. To weight training alone, use class_weight on "
            "an inner model, or pretrain_class_weight.",
            ReliabilityWarning,
        )
