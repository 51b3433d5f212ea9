"""The structured baseline."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from sknondecomp._storage import stored_as
from sknondecomp.estimators._base import NetworkClassifier
from sknondecomp.measures import Measure, get_measure
from sknondecomp.measures._names import MeasureLike
from sknondecomp.nn._structured import StructuredLoss


@stored_as("sknondecomp.baselines")
@dataclass(kw_only=True, repr=False, eq=False)
class StructANNClassifier(NetworkClassifier):
    """STRUCT-ANN: a network on a structured hinge loss, for two classes.

    Each step finds, exactly, the labelling of the batch that most violates the margin
    (Joachims 2005; Song et al. 2016). That takes O(n log n) for F-beta with beta >= 1,
    Jaccard, the concave measures, KLD, NSS and BAKLD, and O(positives x negatives) for
    the rest. It is not calibrated and decides from its raw logit. Like the others it
    pre-trains by default; as published, set `pretrain_epochs=0` and `batch_size=6000`.

    Parameters
    ----------
    measure : str, Measure or callable, default="f1"
        Any measure of two classes.
    """

    _tunes_rule = False
    _learns_from_whole_batches = True

    measure: MeasureLike = "f1"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _get_measure(self) -> Measure:
        return get_measure(self.measure)

    def _set_classes(self, y: np.ndarray, weight: np.ndarray, given: Any) -> None:
        super()._set_classes(y, weight, given)
        if len(self.classes_) > 2:
            raise ValueError(
                f"Only binary classification is supported. y has {len(self.classes_)} "
                "classes; DAMEClassifier and DUPLEClassifier take more."
            )

    def _make_criterion(self, class_totals: np.ndarray | None, n_members: int) -> nn.Module:
        return StructuredLoss(self._bound_measure(), n_members)
