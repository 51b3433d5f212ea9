"""DUPLE: primal-dual training for a concave measure."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from torch import nn

from sknondecomp._storage import stored_as
from sknondecomp.estimators._base import NetworkClassifier
from sknondecomp.measures import Measure
from sknondecomp.measures._names import MeasureLike, get_measure_of_family
from sknondecomp.nn import DENIMCriterion, DUPLECriterion


class PrimalDualClassifier(NetworkClassifier):
    """What DUPLE and DENIM share: a criterion with a reward and a decay."""

    _criterion: ClassVar[type[DUPLECriterion | DENIMCriterion]]
    measure: MeasureLike
    reward: str
    decay: float

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._criterion(reward=self.reward, decay=self.decay)

    def _get_measure(self) -> Measure:
        return get_measure_of_family(self.measure, self._criterion._family)

    def _make_criterion(self, class_totals: np.ndarray | None, n_members: int) -> nn.Module:
        return self._criterion(
            self._bound_measure(),
            reward=self.reward,
            decay=self.decay,
            n_classes=len(self.classes_),
            class_totals=class_totals,
            n_members=n_members,
            auto_update=False,
        )


@stored_as("sknondecomp")
@dataclass(kw_only=True, repr=False, eq=False)
class DUPLEClassifier(PrimalDualClassifier):
    """A network trained for min(TPR, TNR), Q-mean or another concave measure.

    After pre-training on log loss, DUPLE (Sanyal et al. 2018) trains all layers on
    class-weighted rewards, and after each batch shifts weight to the classes whose
    running recall is low. Held-out rows decide whether the result is kept, and set the
    threshold.

    Parameters
    ----------
    measure : str, Measure or callable, default="min_tpr_tnr"
        "min_tpr_tnr" (the least recall, with more classes), "q_mean", "h_mean",
        "g_mean", or a function of the confusion matrix.
    reward : {"sigmoid", "count"}, default="sigmoid"
        What the running recalls average. "count" is DUPLE-NS.
    decay : float, default=0.9
        The factor on the running sums at each batch; 1 is the published average, which
        lags behind the model.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = DUPLEClassifier(measure="q_mean", random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    _criterion = DUPLECriterion

    measure: MeasureLike = "min_tpr_tnr"
    reward: str = "sigmoid"
    decay: float = 0.9
