"""Thresholds that meet an operating point's bound with a given confidence, by binomial tests.

The rows must be new to the model. Where they come in groups or have uneven weights, the tests use
Kish's effective number of groups, which allows for the rows of a group agreeing perfectly.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, rel_entr

from sknondecomp.measures import PrecisionAtRecall, RecallAtPrecision
from sknondecomp.measures._operating_points import OperatingPoint

ROUNDING = 1e-9  # Equal scores may differ between batches by this fraction.
FLAG_NONE = 1 + ROUNDING
START_RATIO = 1.5  # Each test of precision starts at this multiple of the last one's flagged rows.
LUCK = 2  # The best of many thresholds looks better than it is, so it takes more rows.
# A precision needs so many flagged rows to tell how many rows a guarantee would take.
MIN_FLAGGED = 10


class Verdict(NamedTuple):
    """A safe threshold and, if it flags all rows or none, how many times the rows it would take."""

    threshold: float
    shortfall: float | None = None


class Rows(NamedTuple):
    """Labelled rows, with weights that are 1 for a typical row of each class."""

    y: np.ndarray
    proba: np.ndarray
    weight: np.ndarray
    groups: np.ndarray

    def take(self, positions: np.ndarray) -> "Rows":
        """Select or reorder."""
        return Rows(*(values[positions] for values in self))

    def effective_sizes(self) -> np.ndarray:
        """Return how many independent rows tell as much as the first one, two and so on."""
        order = np.argsort(self.groups, stable=True)
        weight, groups = self.weight[order], self.groups[order]
        before = weight.cumsum() - weight
        in_group, added = before - before[np.searchsorted(groups, groups)], np.empty(len(order))
        # Each row adds this to the sum of the groups' squares.
        added[order] = weight * (2 * in_group + weight)
        return self.weight.cumsum() ** 2 / added.cumsum()


def guaranteed(point: OperatingPoint, rows: Rows, units: np.ndarray) -> Verdict:
    """Return the best threshold that the rows certify; `units` weighs each class's rows."""
    assert point.confidence is not None
    bound, risk = point._bounded[2], 1 - point.confidence
    if isinstance(point, RecallAtPrecision):
        return _for_precision(rows, bound * units[0] / ([bound, 1 - bound] @ units), risk)
    # One class's rate only moves one way, so an order statistic settles it.
    is_recall = isinstance(point, PrecisionAtRecall)
    rows = rows.take(np.flatnonzero(rows.y == is_recall))
    rows = rows.take(np.argsort(rows.proba if is_recall else -rows.proba))
    size = rows.effective_sizes()[-1] if len(rows.y) else 0
    rates = rows.weight[::-1].cumsum()[::-1] / rows.weight.sum()
    if not (n_passed := np.count_nonzero(_p_values(rates, size, bound) <= risk)):
        needed = np.log(risk) / np.log(bound) if 0 < bound < 1 else np.inf
        return Verdict(0.0 if is_recall else FLAG_NONE, needed / max(size, 1))
    last = rows.proba[n_passed - 1]
    return Verdict(float(last * (1 - ROUNDING) if is_recall else _just_above(last)))


def _p_values(rates: np.ndarray, trials: np.ndarray | float, bound: float) -> np.ndarray:
    """Return the binomial tail, for numbers of trials that need not be whole."""
    hits = rates * trials
    return np.where(hits > 0, betainc(np.maximum(hits, 1e-9), trials - hits + 1, bound), 1)


def _just_above(score: float) -> float:
    return float(np.nextafter(score * (1 + ROUNDING), 2))


def _for_precision(rows: Rows, bound: float, risk: float) -> Verdict:
    """Test ever lower thresholds, by the fallback procedure of Wiens (2003).

    Precision is noisy at the top and need not fall steadily, so the risk is shared among several
    starts. A run of passed tests collects the prevalences of the starts within it.
    """
    if not 0 < bound < 1 or not len(rows.y):
        return Verdict(FLAG_NONE, np.inf) if bound else Verdict(0.0)
    y, proba, weight, _ = rows = rows.take(np.argsort(-rows.proba))
    below = np.append(proba[1:], -1)
    ends = np.flatnonzero(below * (1 + 2 * ROUNDING) < proba)  # Runs of equal scores end here.
    flagged = rows.effective_sizes()[ends]
    rates = ((weight * y).cumsum() / weight.cumsum())[ends]
    hits, reached = rates * flagged, np.maximum.accumulate(flagged) * (1 + ROUNDING)
    fewest = np.log(risk / 10) / np.log(bound)  # No fewer rows could pass.
    starts = np.ceil(fewest * START_RATIO ** np.arange(40))
    starts = np.append(starts[starts * START_RATIO <= reached[-1]], reached[-1])
    fractions = (
        np.bincount(np.searchsorted(reached, starts), minlength=len(ends)) * risk / len(starts)
    )
    p_values, level, best = _p_values(rates, flagged, bound), 0.0, None
    for i, (share, p_value) in enumerate(zip(fractions.tolist(), p_values.tolist(), strict=True)):
        level += share
        best, level = (i, level) if level and p_value <= level else (best, 0.0)
    if best is not None:
        return Verdict(max(_just_above(below[ends[best]]), 0.0))
    precision = (hits + bound) / (flagged + 1)
    log_ratio = flagged * (rel_entr(precision, bound) + rel_entr(1 - precision, 1 - bound))
    most = log_ratio[(precision > bound) & (flagged >= min(MIN_FLAGGED, y.sum() / 2))].max(
        initial=0
    )
    return Verdict(FLAG_NONE, LUCK * np.log(len(starts) / risk) / most if most else np.inf)
