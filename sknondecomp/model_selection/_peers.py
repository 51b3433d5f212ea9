"""The models that `compare` tries by default."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, StratifiedKFold
from sklearn.pipeline import make_pipeline

from sknondecomp._storage import VersionedState, stored_as
from sknondecomp._utils.frames import count_rows
from sknondecomp.estimators._adjusted import AdjustedQuantifier
from sknondecomp.estimators._dame import DAMEClassifier
from sknondecomp.estimators._denim import DENIMQuantifier
from sknondecomp.estimators._duple import DUPLEClassifier
from sknondecomp.estimators._plugin import PluginFClassifier
from sknondecomp.measures import Measure, NegativeKLD
from sknondecomp.metrics import measure_score
from sknondecomp.model_selection._task import Task
from sknondecomp.tables import TableTransformer

CONSTANT, INNER_FOLDS = "constant guess", 5
NETWORKS = {
    "pseudo-linear": DAMEClassifier,
    "linear": DAMEClassifier,
    "differentiable": DAMEClassifier,
    "concave": DUPLEClassifier,
    "nested concave": DENIMQuantifier,
}


@stored_as("sknondecomp.model_selection")
class BestConstant(VersionedState, ClassifierMixin, BaseEstimator):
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


def default_models(task: Task, *, is_forward: bool) -> dict[str, Any]:
    """Return a constant, two peers and the network, for the measure."""
    measure, positive, seed = task.measure, task.data.target.positive, task.data.seed
    shared = {"measure": measure, "pos_label": positive, "random_state": seed}
    cv: Any = "auto"
    # The automatic folds of such a table are blocks of time, which would tune for other rows.
    if not is_forward and any(date.trend.roughness for date in task.dates):
        if task.data.groups is None:
            cv = StratifiedKFold(INNER_FOLDS, shuffle=True, random_state=seed)
        elif len(np.unique(task.data.group_codes())) > 2 * INNER_FOLDS:
            cv = GroupKFold(INNER_FOLDS, shuffle=True, random_state=seed)

    def tuned(classifier: Any) -> Any:
        model = make_pipeline(TableTransformer(), classifier)
        if isinstance(measure, NegativeKLD):
            return AdjustedQuantifier(model, random_state=seed)
        return PluginFClassifier(model, cv=cv, **shared)

    trees = HistGradientBoostingClassifier(l2_regularization=3, random_state=seed)
    if sparse.issparse(task.data.X):  # Those trees take only dense input.
        trees = GradientBoostingClassifier(max_depth=5, max_features=0.1, random_state=seed)
    return {
        CONSTANT: BestConstant(measure, positive),
        "logistic regression": tuned(LogisticRegression(max_iter=1000)),
        "boosted trees": tuned(trees),
        "network": NETWORKS.get(measure.family, PluginFClassifier)(**shared),
    }
