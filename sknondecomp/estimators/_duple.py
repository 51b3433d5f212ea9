"""DUPLE: primal-dual training for a concave measure."""

from dataclasses import dataclass
from functools import partial

from sknondecomp._storage import stored_as
from sknondecomp._training.network.params import Objective
from sknondecomp._utils.validation import check_dual_params
from sknondecomp.estimators._network import takes_prefixes
from sknondecomp.estimators._subgroups import SubgroupEstimator
from sknondecomp.measures._names import MeasureLike, get_measure_of_family
from sknondecomp.measures._operating_points import OperatingPoint


@stored_as("sknondecomp")
@takes_prefixes
@dataclass(kw_only=True, repr=False, eq=False)
class DUPLEClassifier(SubgroupEstimator):
    """A network trained for min(TPR, TNR), Q-mean or another concave measure.

    After pre-training on log loss, DUPLE (Sanyal et al. 2018) trains all layers on
    class-weighted rewards, and after each batch shifts weight to the classes whose
    running recall is low. Held-out rows then set the threshold.

    Parameters
    ----------
    measure : str, Measure or callable, default="min_tpr_tnr"
        The measure to train for: "min_tpr_tnr", "q_mean", "h_mean", "g_mean", a function of the
        confusion matrix, a `WorstSubgroup` of any of these, or `ExpectedCost`. With more than two
        classes, "min_tpr_tnr" is the lowest recall of any class. For an operating point such as
        `RecallAtPrecision`, the network trains on the class costs that the tuned threshold implies.
    reward : {"sigmoid", "count"}, default="sigmoid"
        How the running recalls are measured. "sigmoid" averages the sigmoids of the logits, and
        "count" counts hard predictions, which the paper calls DUPLE-NS.
    decay : "auto" or float, default="auto"
        The factor by which earlier batches are discounted in the running recalls at each step. With
        1 they are never discounted, as published. "auto" remembers about 40 rows of each class. For
        "min_tpr_tnr", it also spreads the weight over the classes by a softmax, so that training
        does not jump between them.
    constraints : list of RateGap, default=None
        Bounds on the gaps between the subgroups that `fit` gets as `sensitive_features`. The
        measure stage then trains all layers for longer, and `subgroup_rates_` has the result.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(600, 6, weights=[0.85], class_sep=2, random_state=0)
    >>> model = DUPLEClassifier(measure="q_mean", random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.8
    True
    """

    measure: MeasureLike = "min_tpr_tnr"
    reward: str = "sigmoid"
    decay: float | str = "auto"

    def _check_params(self) -> None:
        super()._check_params()
        if not isinstance(self.measure, OperatingPoint):
            get_measure_of_family(self.measure, "concave")
        check_dual_params(self.reward, self.decay)
        self._warn_if_unused("reward", "decay")

    def _objective(self) -> Objective:
        from sknondecomp.nn import DUPLECriterion

        return Objective(
            partial(DUPLECriterion, reward=self.reward, decay=self.decay, auto_update=False),
            mixed_stage="measure",
        )
