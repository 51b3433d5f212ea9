"""DENIM: primal-dual training for a measure of quantification."""

from dataclasses import dataclass

import numpy as np

from sknondecomp._held_out import HeldOut
from sknondecomp._storage import stored_as
from sknondecomp.estimators._duple import PrimalDualClassifier
from sknondecomp.estimators._quantifier import Quantifier
from sknondecomp.estimators._training import Training
from sknondecomp.measures._base import divide
from sknondecomp.measures._names import MeasureLike
from sknondecomp.nn import DENIMCriterion


@stored_as("sknondecomp")
@dataclass(kw_only=True, repr=False, eq=False)
class DENIMQuantifier(PrimalDualClassifier, Quantifier):
    """A network that estimates class shares, even after they have shifted.

    After pre-training on log loss, DENIM (Sanyal et al. 2018) trains for a nested
    concave measure such as KLD. That alone does not correct for a shift, so `quantify`
    adjusts by rates measured on held-out rows. `predict` still labels single rows.

    Parameters
    ----------
    measure : str, Measure or callable, default="kld"
        "kld", "bakld", "nss", "q_measure", a nested concave measure object, or a
        function of the confusion matrix.
    adjust : {"auto", "acc", "pacc", "emq", "hdy", "kdey", None}, default="auto"
        The correction; see `sknondecomp.prevalence.Adjuster`. None is DENIM as
        published, and is safer where the classes themselves change, as in new topics.
    reward : {"count", "sigmoid"}, default="count"
        What the running rates average. "count" is DENIM-NS. With `adjust=None`, "count"
        counts the predictions and "sigmoid" averages the probabilities.
    decay : float, default=0.9
        The factor on the running sums at each batch; 1 is the published average.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = DENIMQuantifier(random_state=0).fit(X[::2], y[::2])
    >>> malignant = X[1::2][y[1::2] == 0]
    >>> bool(model.quantify(malignant)[0] > 0.85)
    True
    """

    _criterion = DENIMCriterion

    measure: MeasureLike = "kld"
    adjust: str | None = "auto"
    reward: str = "count"
    decay: float = 0.9

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._check_adjust()

    def _unadjusted(self) -> str:
        return "cc" if self.reward == "count" else "pcc"

    def _held_out_value(self, confusion: np.ndarray, n_rows: int) -> float:
        # At the training shares any tuned model has no error, so judge shifted ones.
        n_classes = len(confusion)
        shifted = 0.75 * np.eye(n_classes) + 0.25 / n_classes
        rates = divide(confusion, confusion.sum(1, keepdims=True))
        return float(self._bound_measure().value(shifted[:, :, None] * rates, n_rows).mean())

    def _conclude(self, training: Training, *, warn: bool) -> HeldOut:
        held_out = super()._conclude(training, warn=warn)
        self._fit_adjuster(held_out)
        if warn:
            self._adjuster._warn_if_weak()
        return held_out
