"""The plain baseline: a network on log loss."""

from dataclasses import dataclass
from typing import Any

from sknondecomp._data import Target
from sknondecomp._decision import RuleConfig
from sknondecomp._storage import stored_as
from sknondecomp._training.network.params import Objective
from sknondecomp._utils.validation import check_option
from sknondecomp.estimators._network import NetworkEstimator, takes_prefixes
from sknondecomp.measures._names import MeasureLike


@stored_as("sknondecomp.baselines")
@takes_prefixes
@dataclass(kw_only=True, repr=False, eq=False)
class CrossEntropyClassifier(NetworkEstimator):
    """A network on log loss that decides from its raw logits: ANN 0-1, or ANN-p.

    It is not calibrated and tunes no threshold. Both `pretrain_epochs` and `max_epochs`
    are spent on log loss. It also takes a multi-label matrix as y.

    Parameters
    ----------
    measure : str, Measure or callable, default="f1"
        What `score` and `history_` report; it does not change the training.
    class_weight : "balanced", dict or None, default=None
        The weight of each class in the loss. "balanced" gives the baseline that Sanyal et al.
        (2018) call ANN-p, and None gives their ANN 0-1.
    """

    measure: MeasureLike = "f1"
    class_weight: str | dict[Any, float] | None = None
    _tunes_rule = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.class_weight is None
        return tags

    def _rule_config(self, target: Target, seed: int) -> RuleConfig:
        return RuleConfig(target, self.measure, None, seed)

    def _objective(self) -> Objective:
        if not isinstance(self.class_weight, dict):
            check_option("class_weight", self.class_weight, (None, "balanced"))
        return Objective(class_weight=self.class_weight)
