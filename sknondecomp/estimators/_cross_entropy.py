"""The plain baseline: a network on log loss."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sknondecomp._labels import balanced_weights, find_label, ordered
from sknondecomp._storage import stored_as
from sknondecomp._validation import check_number, check_option
from sknondecomp.estimators._base import NetworkClassifier
from sknondecomp.measures import Measure, get_measure
from sknondecomp.measures._names import MeasureLike


@stored_as("sknondecomp.baselines")
@dataclass(kw_only=True, repr=False, eq=False)
class CrossEntropyClassifier(NetworkClassifier):
    """A network on log loss that decides from its raw logits: ANN 0-1, or ANN-p.

    It is not calibrated and tunes no threshold. Both `pretrain_epochs` and `max_epochs`
    are spent on log loss. It also takes a multi-label matrix as y.

    Parameters
    ----------
    measure : str, Measure or callable, default="f1"
        What `score` and `history_` report; it does not change the training.
    class_weight : "balanced", dict or None, default=None
        A factor on each class's rows. "balanced" gives ANN-p.
    """

    _tunes_rule = False

    measure: MeasureLike = "f1"
    class_weight: str | dict[Any, float] | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.class_weight is None
        return tags

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not isinstance(self.class_weight, dict):
            check_option("class_weight", self.class_weight, (None, "balanced"))

    def _get_measure(self) -> Measure:
        return get_measure(self.measure)

    def _epochs(self) -> tuple[Any, Any]:
        return sum(n for n in super()._epochs() if n != "auto") or "auto", 0

    def _class_weight(self, totals: np.ndarray) -> np.ndarray | None:
        if not isinstance(self.class_weight, dict):
            return balanced_weights(totals) if self.class_weight else None
        factors, classes = np.ones(len(totals)), ordered(self.classes_, self.pos_label_)
        for label, factor in self.class_weight.items():
            check_number("Each class_weight", factor, 0)
            factors[find_label(classes, label, "The class_weight key")] = factor
        return factors / np.average(factors, weights=totals)
