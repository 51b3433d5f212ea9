"""The mean cost of decisions, which is linear in the confusion matrix."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sknondecomp.measures._base import Array, Measure, namespace, public


@public
@dataclass(frozen=True)
class ExpectedCost(Measure):
    """Minus the mean cost per row. DAMEClassifier and DUPLEClassifier both train for it.

    Parameters
    ----------
    costs : array-like of shape (n_classes, n_classes)
        The cost of predicting each class (column) for each true class (row), both in the order
        of the sorted labels. A gain is a negative cost.

    Examples
    --------
    >>> float(ExpectedCost([[0, 1], [10, 0]]).value([[6, 2], [1, 1]]).round(2))
    -1.2
    """

    costs: Any
    name = "expected_cost"
    family = "linear"

    def __post_init__(self) -> None:
        costs = np.asarray(self.costs, np.float64)
        if costs.ndim != 2 or len(costs) != costs.shape[1] or not np.isfinite(costs).all():
            raise ValueError(
                f"costs must be a square matrix of finite numbers; got {self.costs!r}."
            )
        if hasattr(self.costs, "sort_index"):  # A pandas frame is read by its labels.
            if {*self.costs.index} != {*self.costs.columns}:
                raise ValueError(
                    "A frame of costs must have the classes as its index (true) and as its "
                    "columns (predicted). Label it with those, or pass an array in sorted order."
                )
            labels = sorted(self.costs.index)  # `sort_index` would follow a Categorical's order.
            costs = self.costs.reindex(index=labels, columns=labels).to_numpy(np.float64)
        object.__setattr__(self, "costs", tuple(map(tuple, costs.tolist())))

    def _value(self, confusion: Array, eps: float) -> Array:
        return (confusion * self._gradient(confusion, eps)).sum((-2, -1))

    def _gradient(self, confusion: Array, eps: float) -> Array:
        costs = namespace(confusion).asarray(
            self.costs, dtype=confusion.dtype, device=confusion.device
        )
        return 0 * confusion - costs

    def _for_classes(self, classes: np.ndarray) -> Measure:
        self._check_size(len(classes))
        ranks = np.argsort(np.argsort(classes))
        return replace(self, costs=np.array(self.costs)[np.ix_(ranks, ranks)])

    def _check_size(self, n_classes: int) -> None:
        if n_classes != len(self.costs):
            raise ValueError(f"costs is for {len(self.costs)} classes, and there are {n_classes}.")

    def _is_symmetric(self) -> bool:
        return True  # The costs go by label, whichever is positive.
