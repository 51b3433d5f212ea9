"""DAME: alternating maximisation of a pseudo-linear measure."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from sknondecomp._labels import balanced_weights
from sknondecomp._storage import stored_as
from sknondecomp._validation import check_option
from sknondecomp.estimators._base import NetworkClassifier
from sknondecomp.measures import Measure
from sknondecomp.measures._names import MeasureLike, get_measure_of_family
from sknondecomp.nn import DAMECriterion
from sknondecomp.nn._ensemble import Ensemble, Split


@stored_as("sknondecomp")
@dataclass(kw_only=True, repr=False, eq=False)
class DAMEClassifier(NetworkClassifier):
    """A network trained for F-beta or another pseudo-linear measure.

    After pre-training on log loss, each epoch is a round of DAME (Sanyal et al. 2018):
    it resets the level to the current measure and trains the head, on cached outputs
    of the body, with the class costs of that level. Held-out rows decide whether the
    result is kept, and set the threshold.

    Parameters
    ----------
    measure : str, Measure or callable, default="f1"
        "f1" (macro-F with more than two classes), "f2", "f0.5", "jaccard",
        "gower_legendre", a pseudo-linear measure object, or a function of the
        confusion matrix.
    head : str, default="auto"
        The name of your module's last part. "auto" takes the submodule called `head`,
        else the last layer; a single layer is all head.
    freeze_body : bool, default=True
        False trains all layers on the measure, as a cold start always does.
    pretrain_class_weight : {None, "balanced"}, default=None
        "balanced" gives each class the same total weight in pre-training, as published.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = DAMEClassifier(pos_label=0, random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    measure: MeasureLike = "f1"
    head: str = "auto"
    freeze_body: bool = True
    pretrain_class_weight: str | None = None

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option("freeze_body", self.freeze_body, (True, False))
        check_option("pretrain_class_weight", self.pretrain_class_weight, (None, "balanced"))
        if not isinstance(self.head, str):
            raise ValueError(f'head must be a submodule\'s name or "auto"; got {self.head!r}.')

    def _get_measure(self) -> Measure:
        return get_measure_of_family(self.measure, "pseudo-linear")

    def _class_weight(self, totals: np.ndarray) -> np.ndarray | None:
        return balanced_weights(totals) if self.pretrain_class_weight else None

    def _trained_part(self, module: Ensemble, example: Tensor) -> Split:
        if self.freeze_body:
            return module._split(self.head, example)
        return super()._trained_part(module, example)

    def _make_criterion(self, class_totals: np.ndarray | None, n_members: int) -> nn.Module:
        return DAMECriterion(
            self._bound_measure(),
            round_length=10 if class_totals is None else None,
            n_classes=len(self.classes_),
            class_totals=class_totals,
            n_members=n_members,
            auto_update=False,
        )
