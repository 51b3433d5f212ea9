"""DAME: alternating maximisation of a pseudo-linear measure."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from sknondecomp._storage import stored_as
from sknondecomp._training.network.params import Objective
from sknondecomp._utils.validation import check_option
from sknondecomp.estimators._network import takes_prefixes
from sknondecomp.estimators._subgroups import SubgroupEstimator
from sknondecomp.measures._names import MeasureLike, get_measure_of_family
from sknondecomp.measures._operating_points import OperatingPoint


@stored_as("sknondecomp")
@takes_prefixes
@dataclass(kw_only=True, repr=False, eq=False)
class DAMEClassifier(SubgroupEstimator):
    """A network trained for F-beta or another pseudo-linear measure.

    The network is pre-trained on log loss, and then trained by DAME (Sanyal et al. 2018). Each
    epoch of DAME computes the current value of the measure, which is called the level. It then
    trains the network's last part, the head, with the class costs that this level implies. Finally,
    the threshold is tuned on held-out rows. With a multi-label target, each label has its own level
    and threshold.

    Parameters
    ----------
    measure : str, Measure or callable, default="f1"
        The measure to train for: "f1", "micro_f1", "f2", "f0.5", "jaccard", "gower_legendre", a
        pseudo-linear measure object, `ExpectedCost`, or a function of the confusion matrix. For a
        multiclass or multi-label target, "f1" is macro-F1. For an operating point such as
        `RecallAtPrecision`, the network trains on the class costs that the tuned threshold implies.
    head : str, default="auto"
        The name of the submodule that the measure stage trains. "auto" takes the submodule called
        `head` if there is one, and otherwise the last layer. A module with a single layer is
        trained whole.
    freeze_body : bool, default=True
        Whether the measure stage trains only the head. With False, or with `pretrain_epochs=0`, it
        trains all layers.
    pretrain_class_weight : {None, "balanced"}, default=None
        "balanced" gives each class the same total weight in pre-training, as published.
    constraints : list of RateGap, default=None
        Bounds on the gaps between the subgroups that `fit` gets as `sensitive_features`. The
        measure stage then trains all layers for longer, and `subgroup_rates_` has the result.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(600, 6, weights=[0.85], class_sep=2, random_state=0)
    >>> model = DAMEClassifier(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.8
    True
    """

    measure: MeasureLike = "f1"
    head: str = "auto"
    freeze_body: bool = True
    pretrain_class_weight: str | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.pretrain_class_weight is None
        return tags

    def _check_params(self) -> None:
        super()._check_params()
        if not isinstance(self.measure, OperatingPoint):
            get_measure_of_family(self.measure, "pseudo-linear")
        check_option("freeze_body", self.freeze_body, (True, False))
        check_option("pretrain_class_weight", self.pretrain_class_weight, (None, "balanced"))
        if not isinstance(self.head, str):
            raise ValueError(f'head must be a submodule\'s name or "auto"; got {self.head!r}.')
        is_cold = self.pretrain_epochs == 0 and not self.warm_start
        if self.head != "auto" and (is_cold or not self.freeze_body):
            cause = "pretrain_epochs=0" if is_cold else "freeze_body=False"
            raise ValueError(
                f"head={self.head!r} names the only part that the measure stage trains, but with "
                f"{cause} it trains all layers. Drop one of the two."
            )
        if self.pretrain_class_weight and self.pretrain_epochs == 0:
            raise ValueError(
                "pretrain_class_weight weighs the classes in pre-training, which pretrain_epochs=0 "
                "turns off. Drop one of the two."
            )
        self._warn_if_unused("head", "freeze_body")

    def _objective(self) -> Objective:
        from sknondecomp.nn import DAMECriterion

        return Objective(
            partial(DAMECriterion, auto_update=False),
            mixed_stage="pretrain",
            class_weight=self.pretrain_class_weight,
            head=self.head if self.freeze_body else None,
        )
