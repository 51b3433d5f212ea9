"""Measures and bounds on confusion matrices that have a subgroup axis."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sknondecomp._utils.validation import check_number, check_option
from sknondecomp.measures._base import Array, Measure, divide, public
from sknondecomp.measures._names import MeasureLike, get_measure

# The true classes, negative and positive, among whose rows each rate counts the flagged ones.
RATES = {"tpr": (0, 1), "fpr": (1, 0), "selection": (1, 1)}

MIN_ROWS = 30  # A rate of fewer rows is mostly noise, and is neither trained for nor judged.
# Choosing the best epoch and threshold flatters the held-out gap, so it must be this much smaller.
SLACK = 0.75
STANDARD_ERRORS = 1.5  # A gap within so many is not told from 0, however tight the bound.


@public
@dataclass(frozen=True)
class WorstSubgroup(Measure):
    """The value of a concave measure in the subgroup where it is lowest.

    Its confusion matrices have the shape (..., n_subgroups, n_classes, n_classes).
    `DUPLEClassifier` trains for it, given `sensitive_features`.

    Parameters
    ----------
    measure : str, Measure or callable, default="min_tpr_tnr"
        A concave measure, or a function of one subgroup's confusion matrix.

    Examples
    --------
    >>> float(WorstSubgroup("min_tpr_tnr").value([[[9, 1], [2, 8]], [[6, 4], [1, 9]]]))
    0.6
    """

    measure: MeasureLike = "min_tpr_tnr"
    family = "concave"

    def __post_init__(self) -> None:
        found = get_measure(self.measure)
        if found.family not in ("concave", "linear", "custom") or isinstance(found, WorstSubgroup):
            raise ValueError(
                'WorstSubgroup takes a concave measure, such as "min_tpr_tnr" or "q_mean"; '
                f"{found.name} is not one."
            )

    @property
    def name(self) -> str:
        """The inner measure's name, after "worst_subgroup_"."""
        return f"worst_subgroup_{get_measure(self.measure).name}"

    def _value(self, confusion: Array, eps: float) -> Array:
        if confusion.ndim < 3:
            raise ValueError(f"{self.name} needs one confusion matrix for each subgroup.")
        return get_measure(self.measure)._value(confusion, eps).min(-1)

    def _for_classes(self, classes: np.ndarray) -> Measure:
        raise ValueError(
            f"{self.name} needs each row's subgroup. Train for it with DUPLEClassifier and "
            "fit(X, y, sensitive_features=...), and score it with make_subgroup_scorer."
        )

    def _is_symmetric(self) -> bool:
        return get_measure(self.measure)._is_symmetric()


@public
@dataclass(frozen=True)
class RateGap:
    """A bound on the largest minus the smallest of the subgroups' rates, for two classes.

    Parameters
    ----------
    rate : {"tpr", "fpr", "selection"}
        The rate to compare: the true positive rate (equal opportunity), the false positive rate, or
        the fraction of rows that are predicted positive (demographic parity). Bounds on both of the
        first two give equalised odds.
    bound : float
        The largest gap that is allowed, from 0 to 1.

    Notes
    -----
    With subgroups, the confusion matrix gains a subgroup axis, and so do the costs. Each `RateGap`
    has a Lagrange multiplier for each pair of subgroups, which rises while their gap is too large.
    `WorstSubgroup` has duals over the subgroups, or over their classes for a minimum, which move by
    exponentiated gradient. The subgroups' rates are measured on the training batches, where the
    model looks better than it is. So after each epoch, they are shifted to match the rates on the
    held-out rows. `history_` records the multipliers and the duals as `multipliers` and
    `subgroup_duals`.

    The measure stage trains all layers, on cost-weighted log loss, because a sigmoid reward
    cannot move a row that lies far on the wrong side. It keeps the epoch and the threshold that are
    best on the held-out rows within the bounds.

    A small subgroup's rate is noisy, so the model does not try to close a gap of less than 1.5
    standard errors, and it ignores a rate that rests on under 30 rows. `fit` warns if a subgroup
    has too few rows to tell whether your bound is met. It also warns if only a model that is no
    better than guessing could meet the bounds. With `groups`, the bounds and the intervals count
    the rows of one group as one row, as far as their scores agree.

    Examples
    --------
    >>> RateGap("fpr", 0.02).gap([[[9, 1], [2, 8]], [[6, 4], [1, 9]]]).round(2)
    np.float64(0.3)
    """

    rate: str
    bound: float

    def __post_init__(self) -> None:
        check_option("rate", self.rate, RATES)
        check_number("bound", self.bound, 0, 1)

    def gap(self, confusion: Any) -> Any:
        """Return the largest rate minus the smallest.

        Parameters
        ----------
        confusion : array-like of shape (..., n_subgroups, 2, 2)
            Each subgroup's counts, with the positive class last. A subgroup that has no rows
            for this rate is left out.

        Returns
        -------
        float or ndarray of shape (...)
            NaN where fewer than two subgroups have such rows.
        """
        cells = self._cells(np.asarray(confusion, np.float64))
        rates, has_rows = divide(cells[..., 1], cells.sum(-1)), cells.any(-1)
        gap = rates.max(-1, where=has_rows, initial=0) - rates.min(-1, where=has_rows, initial=1)
        return np.where(has_rows.sum(-1) > 1, gap, np.nan)[()]

    def _cells(self, confusion: np.ndarray) -> np.ndarray:
        """Return each subgroup's rows that the rate counts: not flagged, and flagged."""
        return np.array(RATES[self.rate]) @ confusion

    def _violations(self, confusion: np.ndarray, sizes: np.ndarray, slack: float) -> np.ndarray:
        """Return how far each subgroup's rate lies above each other's, beyond what is allowed."""
        cells = self._cells(confusion)
        rates = divide(cells[..., 1], cells.sum(-1))
        allowed = slack * np.maximum(self.bound, self._resolution(confusion, sizes))
        return rates[..., None] - rates[..., None, :] - allowed

    def _resolution(self, confusion: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Return the smallest gap between each two subgroups that their `sizes` can show."""
        cells, n_rows = self._cells(confusion).sum(-2), sizes @ RATES[self.rate]
        rate = divide(cells[..., 1:], cells.sum(-1, keepdims=True))
        variance = np.where(n_rows < MIN_ROWS, 1, divide(rate * (1 - rate), n_rows))
        return STANDARD_ERRORS * np.sqrt(variance[..., None] + variance[..., None, :])


def check_constraints(constraints: Any) -> tuple[RateGap, ...]:
    """Return a list of bounds, or None, as a tuple."""
    given = [] if constraints is None else constraints
    if not (isinstance(given, list | tuple) and all(isinstance(each, RateGap) for each in given)):
        raise ValueError(
            f'constraints must be a list such as [RateGap("fpr", 0.02)]; got {constraints!r}.'
        )
    return tuple(given)


@dataclass(frozen=True)
class SubgroupGoal:
    """What a model is asked for: the worst subgroup's measure or the overall one, and bounds."""

    for_worst: bool
    constraints: tuple[RateGap, ...]

    def excess(self, confusion: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Return the largest violation of any bound; `sizes` counts each subgroup's classes."""
        each = [c._violations(confusion, sizes, SLACK).max((-2, -1)) for c in self.constraints]
        return np.max([np.zeros(confusion.shape[:-3]), *each], axis=0)

    def resolutions(self, confusion: np.ndarray, sizes: np.ndarray) -> dict[RateGap, float]:
        """Return the smallest gap that the rows can show between all subgroups, for each bound."""
        return {each: each._resolution(confusion, sizes).max() for each in self.constraints}

    def value(self, measure: Measure, confusion: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Return the measure where the bounds are met, and a far lower value elsewhere."""
        if self.for_worst:
            # A class with too few rows in a subgroup counts with its overall rates.
            overall = divide(whole := confusion.sum(-3, keepdims=True), whole.sum(-1)[..., None])
            pooled = overall * confusion.sum(-1, keepdims=True)
            value = measure.value(np.where(sizes[..., None] < MIN_ROWS, pooled, confusion)).min(-1)
        else:
            value = measure.value(confusion.sum(-3))
        excess = self.excess(confusion, sizes)
        return np.where(excess > 0, -1e9 * (1 + excess), value)
