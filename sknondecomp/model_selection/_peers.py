"""The models that `compare` tries by default."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sknondecomp._data import Target
from sknondecomp._utils.frames import count_rows
from sknondecomp.estimators._adjusted import AdjustedQuantifier
from sknondecomp.estimators._dame import DAMEClassifier
from sknondecomp.estimators._denim import DENIMQuantifier
from sknondecomp.estimators._duple import DUPLEClassifier
from sknondecomp.estimators._plugin import PluginFClassifier
from sknondecomp.measures import Measure, NegativeKLD
from sknondecomp.metrics import measure_score
from sknondecomp.tables import TableTransformer
from sknondecomp.tables._scalers import as_dense

NETWORKS = {
    "pseudo-linear": DAMEClassifier,
    "linear": DAMEClassifier,
    "differentiable": DAMEClassifier,
    "concave": DUPLEClassifier,
    "nested concave": DENIMQuantifier,
}


class BestConstant(ClassifierMixin, BaseEstimator):
    """Always predicts the class that scores best on the training rows."""

    def __init__(self, measure: Measure, pos_label: Any) -> None:
        self.measure, self.pos_label = measure, pos_label

    def fit(self, X: Any, y: np.ndarray) -> Self:
        """Score each class; ties go to the commoner."""
        self.classes_, counts = np.unique(y, return_counts=True)
        self.prevalences_ = counts / len(y)
        scores = [
            measure_score(y, np.full_like(y, each), measure=self.measure, pos_label=self.pos_label)
            for each in self.classes_
        ]
        self.constant_ = self.classes_[np.lexsort(np.array([counts, scores]))[-1:]]
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return that class for each row."""
        return self.constant_.repeat(count_rows(X))

    def quantify(self, X: Any) -> np.ndarray:
        """Return the training prevalences."""
        return self.prevalences_


def default_models(measure: Measure, target: Target, inner_cv: Any, seed: int) -> dict[str, Any]:
    """Return a constant, two peers with these inner folds, and the network, for the measure."""
    shared = {"pos_label": target.positive, "random_state": seed}

    def tuned(*steps: Any) -> Any:
        model = make_pipeline(TableTransformer(), *steps)
        if isinstance(measure, NegativeKLD):
            return AdjustedQuantifier(model, random_state=seed)
        return PluginFClassifier(model, measure=measure, cv=inner_cv, **shared)

    trees = HistGradientBoostingClassifier(l2_regularization=3, random_state=seed)
    return {
        "constant guess": BestConstant(measure, target.positive),
        "logistic regression": tuned(LogisticRegression(max_iter=1000)),
        "boosted trees": tuned(FunctionTransformer(as_dense, accept_sparse=True), trees),
        "network": NETWORKS.get(measure.family, PluginFClassifier)(measure=measure, **shared),
    }
