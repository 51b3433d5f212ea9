"""The mean cost of decisions, where each row may have its own costs."""

from inspect import signature
from typing import Any

import numpy as np
from sklearn.utils import check_consistent_length

from sknondecomp._data.labels import check_labels, encode
from sknondecomp._storage import stored_as
from sknondecomp._utils.costs import check_costs
from sknondecomp._utils.validation import check_weights
from sknondecomp._utils.wrappers import unwrap
from sknondecomp.metrics._classification import WeightedScorer


@stored_as("sknondecomp.metrics")
def mean_cost(
    y_true: Any, y_pred: Any, *, costs: Any, labels: Any = None, sample_weight: Any = None
) -> float:
    """Return the mean cost of a row's prediction; lower is better.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,)
        True and predicted labels.
    costs : array-like of shape (n_classes, n_classes) or (n_samples, n_classes, n_classes)
        The cost of predicting each class (column) for each true one (row).
    labels : array-like of shape (n_classes,), default=None
        The classes, in the order of the costs; by default those that occur, sorted.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights.

    Returns
    -------
    float

    Examples
    --------
    >>> mean_cost([0, 0, 1, 1], [0, 1, 0, 1], costs=[[0, 1], [9, 0]])
    2.5
    """
    y_true, y_pred = check_labels(y_true, "y_true"), check_labels(y_pred, "y_pred")
    check_consistent_length(y_true, y_pred)
    classes = np.union1d(y_true, y_pred) if labels is None else np.asarray(labels)
    costs = check_costs(costs, classes, n_rows := len(y_true))
    paid = costs[np.arange(n_rows), encode(y_true, classes), encode(y_pred, classes)]
    return float(np.average(paid, weights=check_weights(sample_weight, n_rows)))


class CostScorer(WeightedScorer):
    """Minus the mean cost, of decisions that knew the costs if the model can take them."""

    def __init__(self, costs: Any) -> None:
        super().__init__(
            mean_cost, greater_is_better=False, **{} if costs is None else {"costs": costs}
        )
        self.costs = costs
        self._requests["costs"] = costs is None

    def __call__(
        self, estimator: Any, X: Any, y: Any, sample_weight: Any = None, costs: Any = None
    ) -> float:
        if (costs := self.costs if costs is None else costs) is None:
            raise ValueError(
                "The scorer was given no costs. Switch scikit-learn's metadata routing on and "
                "pass costs=, or use make_cost_scorer(matrix)."
            )
        model, X = unwrap(estimator, X)
        known = {"costs": costs} if "costs" in signature(model.predict).parameters else {}
        options = {"costs": costs, "labels": model.classes_, "sample_weight": sample_weight}
        return -mean_cost(y, model.predict(X, **known), **options)


@stored_as("sknondecomp.metrics")
def make_cost_scorer(costs: Any = None) -> CostScorer:
    """Make a scorer: minus the mean cost of `predict(X, costs=costs)`.

    Another library's model is scored by its plain `predict`.

    Parameters
    ----------
    costs : array-like of shape (n_classes, n_classes), default=None
        As in `mean_cost`. With None, the scorer receives the costs by metadata routing, which
        allows one matrix per row.

    Returns
    -------
    callable
        `scorer(estimator, X, y, sample_weight=None, costs=None)`.
    """
    if costs is not None and np.ndim(costs) != 2:
        raise ValueError(
            "make_cost_scorer takes one matrix. Costs for each row must be split along with the "
            "folds. Use make_cost_scorer(), and pass them by metadata routing."
        )
    scorer = CostScorer(costs)._made_by(make_cost_scorer, costs)
    scorer.__name__ = "cost"
    return scorer
