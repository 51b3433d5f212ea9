"""DUPLE as a torch criterion: the duals change after every batch."""

from collections.abc import Sequence
from typing import Any

from sknondecomp._storage import stored_as
from sknondecomp.measures import MinRecall, RateGap
from sknondecomp.measures._base import Array, divide, namespace, recalls, through_recalls
from sknondecomp.measures._names import MeasureLike
from sknondecomp.nn._primal_dual import PrimalDualCriterion

TEMPERATURE = 0.3  # of the softmax that stands in for a minimum


@stored_as("sknondecomp.nn")
class DUPLECriterion(PrimalDualCriterion):
    """DUPLE's loss for a concave measure (Sanyal et al. 2018).

    It weights each class's mean sigmoid reward by a dual, which is the measure's
    supergradient at the running recalls.

    Parameters
    ----------
    measure : str, Measure or callable, default="min_tpr_tnr"
        A concave measure, a `WorstSubgroup`, or a function of the confusion matrix.
    reward : {"sigmoid", "count"}, default="sigmoid"
        How the running recalls are measured. "sigmoid" averages the sigmoids of the logits, and
        "count" counts hard predictions, which the paper calls DUPLE-NS.
    decay : "auto" or float, default="auto"
        The factor by which earlier batches are discounted in the running recalls at each step. With
        1 they are never discounted, as published. "auto" remembers about 40 rows of each class. For
        "min_tpr_tnr", it also spreads the weight over the classes by a softmax, so that training
        does not jump between them.
    n_classes, class_totals, n_members, auto_update, distributed, constraints, subgroup_totals
        As in `DAMECriterion`.

    Attributes
    ----------
    duals : Tensor of shape (n_members, n_classes)
        The current weight on each class's recall.
    """

    _family = "concave"

    def __init__(
        self,
        measure: MeasureLike = "min_tpr_tnr",
        *,
        reward: str = "sigmoid",
        decay: float | str = "auto",
        n_classes: int = 2,
        class_totals: Any = None,
        n_members: int = 1,
        auto_update: bool = True,
        distributed: bool = False,
        constraints: Sequence[RateGap] | None = None,
        subgroup_totals: Any = None,
    ) -> None:
        super().__init__(
            measure,
            n_classes,
            class_totals,
            n_members,
            auto_update,
            distributed,
            None,
            constraints,
            subgroup_totals,
        )
        self._configure(reward, decay)

    def _regularised(self, confusion: Array) -> Array:
        if not isinstance(self.measure, MinRecall):
            return self._gains_at(confusion)
        # The minimum's own duals are 0 or 1, and would train on one class at a time.
        xp = namespace(confusion)
        duals = xp.exp(recalls(confusion) / -TEMPERATURE) * xp.sign(confusion.sum(-1))
        return through_recalls(confusion, divide(duals, duals.sum(-1)[..., None]))
