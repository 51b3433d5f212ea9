"""One rate, made as great as a bound on another allows."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from sknondecomp._validation import check_number
from sknondecomp.measures._base import TINY, Array, Measure, divide, public, recalls


def precision(confusion: Array) -> Array:
    """Return the positive class's precision; 0 if it is never predicted."""
    return divide(confusion[..., 1, 1], confusion[..., :, 1].sum(-1))


class OperatingPoint(Measure):
    """The objective where the constraint holds, else minus the shortfall."""

    _binary_only = True

    def __post_init__(self) -> None:
        for name, bound in vars(self).items():
            check_number(name, bound, 0, 1)

    @abstractmethod
    def _objective_and_slack(self, confusion: Array) -> tuple[Array, Array]: ...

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
    """

    min_precision: float
    name = "recall_at_precision"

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
    """

    min_recall: float
    name = "precision_at_recall"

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
    """

    max_fpr: float
    name = "tpr_at_fpr"

    def _objective_and_slack(self, confusion: Array) -> tuple[Array, Array]:
        fpr = divide(confusion[..., 0, 1], confusion[..., 0, :].sum(-1))
        return recalls(confusion)[..., 1], self.max_fpr - fpr
