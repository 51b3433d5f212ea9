"""One rate, made as great as a bound on another allows."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from sknondecomp._utils.validation import check_number
from sknondecomp.measures._base import TINY, Array, Measure, divide, public, recalls

Cells = list[tuple[int, int]]

# The last threshold that meets a bound met it partly by luck, worth this many standard errors.
MARGIN = 0.5


def precision(confusion: Array) -> Array:
    """Return the positive class's precision; 0 if it is never predicted."""
    return divide(confusion[..., 1, 1], confusion[..., :, 1].sum(-1))


class OperatingPoint(Measure):
    """The objective where the constraint holds, else minus the shortfall."""

    confidence: float | None = None
    _binary_only = True
    _proof = 1.0  # Some threshold must clear the bound by so many standard errors.

    def __post_init__(self) -> None:
        for name, bound in vars(self).items():
            is_chance = name == "confidence"
            check_number(name, bound, 0, 1, strict=is_chance, also=[None] * is_chance)

    @abstractmethod
    def _objective_and_slack(self, confusion: Array) -> tuple[Array, Array]: ...

    @property
    @abstractmethod
    def _bounded(self) -> tuple[Cells, Cells, float]:
        """Two sets of cells, and the least fraction of their sum that the first must have."""

    def _value(self, confusion: Array, eps: float) -> Array:
        objective, slack = self._objective_and_slack(confusion)
        value: Array = np.where(slack >= -TINY, objective, slack)
        return value[()]


@public
@dataclass(frozen=True)
class RecallAtPrecision(OperatingPoint):
    """Recall if precision reaches a bound; else precision minus the bound.

    Parameters
    ----------
    min_precision : float
        The least precision that is acceptable.
    confidence : float, default=None
        The confidence level of a guarantee that the bound holds for new rows. `fit` sets some rows
        aside, and uses them only to certify the threshold. None gives no guarantee.

    Notes
    -----
    With `confidence`, recall and the false positive rate are
    bounded by an exact order statistic. Precision is bounded by a sequence of binomial tests, with
    the fallback procedure of Wiens (2003). That test assumes that, once the true precision has
    fallen below the bound, it stays below at all lower thresholds. With groups or uneven weights,
    the tests use the effective number of independent rows, so they are approximate.
    """

    min_precision: float
    confidence: float | None = None
    name = "recall_at_precision"
    _proof = 2.0  # Precision need not rise with the threshold, so each one is a try at luck.

    @property
    def _bounded(self) -> tuple[Cells, Cells, float]:
        return [(1, 1)], [(0, 1)], self.min_precision

    def _objective_and_slack(self, confusion: Array) -> tuple[Array, Array]:
        return recalls(confusion)[..., 1], precision(confusion) - self.min_precision


@public
@dataclass(frozen=True)
class PrecisionAtRecall(OperatingPoint):
    """Precision if recall reaches a bound; else recall minus the bound.

    Parameters
    ----------
    min_recall : float
        The least recall that is acceptable.
    confidence : float, default=None
        The confidence level of a guarantee that the bound holds for new rows. `fit` sets some rows
        aside, and uses them only to certify the threshold. None gives no guarantee.
    """

    min_recall: float
    confidence: float | None = None
    name = "precision_at_recall"

    @property
    def _bounded(self) -> tuple[Cells, Cells, float]:
        return [(1, 1)], [(1, 0)], self.min_recall

    def _objective_and_slack(self, confusion: Array) -> tuple[Array, Array]:
        return precision(confusion), recalls(confusion)[..., 1] - self.min_recall


@public
@dataclass(frozen=True)
class TPRAtFPR(OperatingPoint):
    """TPR if FPR stays within a bound; else the bound minus FPR.

    Parameters
    ----------
    max_fpr : float
        The greatest false positive rate that is acceptable.
    confidence : float, default=None
        The confidence level of a guarantee that the bound holds for new rows. `fit` sets some rows
        aside, and uses them only to certify the threshold. None gives no guarantee.
    """

    max_fpr: float
    confidence: float | None = None
    name = "tpr_at_fpr"

    @property
    def _bounded(self) -> tuple[Cells, Cells, float]:
        return [(0, 0)], [(0, 1)], 1 - self.max_fpr

    def _objective_and_slack(self, confusion: Array) -> tuple[Array, Array]:
        fpr = divide(confusion[..., 0, 1], confusion[..., 0, :].sum(-1))
        return recalls(confusion)[..., 1], self.max_fpr - fpr


@public
@dataclass(frozen=True)
class RecallAtBudget(OperatingPoint):
    """Recall if at most a given fraction of the rows is flagged, and otherwise minus the excess.

    Parameters
    ----------
    share : float
        The greatest fraction of all rows that may be predicted positive.

    Examples
    --------
    >>> float(RecallAtBudget(0.25).value([[11, 1], [2, 2]]))
    0.5
    """

    share: float
    name = "recall_at_budget"

    @property
    def _bounded(self) -> tuple[Cells, Cells, float]:
        return [(0, 0), (1, 0)], [(0, 1), (1, 1)], 1 - self.share

    def _objective_and_slack(self, confusion: Array) -> tuple[Array, Array]:
        return recalls(confusion)[..., 1], self.share - confusion[..., 1].sum(-1)


def objective_and_bound(point: OperatingPoint, confusion: np.ndarray) -> tuple[Array, Array]:
    """Return the rate that is to be great, and whether the bound on the other is met."""
    objective, slack = point._objective_and_slack(point._shares(confusion))
    return objective, slack >= -TINY


def clearance(point: OperatingPoint, confusion: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Return by how many standard errors weighted counts clear the bound.

    `units` is the weight of one row of each class.
    """
    good, bad, bound = point._bounded
    hits, misses = (sum(confusion[..., *cell] for cell in cells) for cells in (good, bad))
    unit, bad_unit = (np.mean([units[row] for row, _ in cells]) for cells in (good, bad))
    per_row = bound * (1 - bound) * ((1 - bound) * unit + bound * bad_unit)
    return divide((1 - bound) * hits - bound * misses, np.sqrt(per_row * (hits + misses)))


def is_within_reach(point: OperatingPoint, curve: np.ndarray, units: np.ndarray) -> bool:
    """Tell whether any of a stack of confusion matrices clears the bound by more than luck."""
    return bool(clearance(point, curve, units).max() >= point._proof)
