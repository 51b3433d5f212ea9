"""The structured baseline."""

from dataclasses import dataclass
from typing import Any

from sknondecomp._data import Target
from sknondecomp._decision import RuleConfig
from sknondecomp._storage import stored_as
from sknondecomp._training.network.params import Objective
from sknondecomp.estimators._network import NetworkEstimator, takes_prefixes
from sknondecomp.measures._names import MeasureLike


@stored_as("sknondecomp.baselines")
@takes_prefixes
@dataclass(kw_only=True, repr=False, eq=False)
class StructANNClassifier(NetworkEstimator):
    """STRUCT-ANN: a network on a structured hinge loss, for two classes.

    Each step finds, exactly, the labelling of the batch that most violates the margin (Joachims
    2005; Song et al. 2016). That takes O(n log n) for F-beta with beta >= 1, Jaccard, the concave
    measures, KLD, NSS and BAKLD, and O(positives x negatives) for the rest. It is not calibrated
    and decides from its raw logit. It pre-trains on log loss by default. For the published method,
    set `pretrain_epochs=0` and `batch_size=6000`.

    Parameters
    ----------
    measure : str, Measure or callable, default="f1"
        Any measure of two classes.
    """

    measure: MeasureLike = "f1"
    _tunes_rule = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _rule_config(self, target: Target, seed: int) -> RuleConfig:
        if len(target.classes) > 2:
            raise ValueError(
                f"Only binary classification is supported. y has {len(target.classes)} "
                "classes; DAMEClassifier and DUPLEClassifier take more."
            )
        return RuleConfig(target, self.measure, None, seed)

    def _objective(self) -> Objective:
        from sknondecomp._training.network.structured import StructuredLoss

        return Objective(
            lambda measure, n_members, **_: StructuredLoss(measure, n_members), whole_batches=True
        )
