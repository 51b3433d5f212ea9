"""Reaching the model inside pipelines and searches, and reading its output."""

from inspect import signature
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted


def unwrap(estimator: Any, X: Any = None) -> tuple[Any, Any]:
    """Return the innermost fitted model, and X (if given) as that model sees it."""
    while True:
        if isinstance(estimator, FrozenEstimator):
            estimator = estimator.estimator
        elif isinstance(estimator, Pipeline):
            if X is not None and len(estimator) > 1:
                X = estimator[:-1].transform(X)
            estimator = estimator[-1]
        elif hasattr(estimator, "refit") and hasattr(estimator, "return_train_score"):
            check_is_fitted(estimator)
            if not hasattr(estimator, "best_estimator_"):
                raise ValueError("The search holds no model. Fit it with refit=True.")
            estimator = estimator.best_estimator_
        else:
            return estimator, X


def has_sparse_search(model: Any) -> bool:
    """Tell whether `predict_proba` takes `top_k` and `threshold`, as PLT's does."""
    return {"top_k", "threshold"} <= signature(model.predict_proba).parameters.keys()


def label_probabilities(model: Any, X: Any) -> Any:
    """Return a multi-label classifier's (rows, labels) probabilities."""
    proba = model.predict_proba(X)
    if not isinstance(proba, list):
        return proba
    # Multi-output models give an array a label, with one column if it never varied.
    columns = zip(proba, unwrap(model)[0].classes_, strict=True)
    return np.stack([each @ (classes == 1) for each, classes in columns], axis=1)
