"""Reaching the model inside pipelines and searches, and reading its output."""

from inspect import signature
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted


def _is_search(estimator: Any) -> bool:
    return hasattr(estimator, "refit") and hasattr(estimator, "return_train_score")


def transform(steps: list[tuple[str, Any]], X: Any) -> Any:
    """Apply a Pipeline's fitted steps. A slice of it would refuse a stateless last one."""
    for _, step in steps:
        if hasattr(step, "transform"):  # A step may also be "passthrough", or a sampler.
            X = step.transform(X)
    return X


def unwrap(estimator: Any, X: Any = None) -> tuple[Any, Any]:
    """Return the innermost fitted model, and X (if given) as that model sees it."""
    while True:
        if isinstance(estimator, FrozenEstimator):
            estimator = estimator.estimator
        elif isinstance(estimator, Pipeline):
            X = None if X is None else transform(estimator.steps[:-1], X)
            estimator = estimator[-1]
        elif _is_search(estimator):
            check_is_fitted(estimator)
            if not hasattr(estimator, "best_estimator_"):
                raise ValueError("The search holds no model. Fit it with refit=True.")
            estimator = estimator.best_estimator_
        else:
            return estimator, X


def last_step(estimator: Any) -> Any:
    """Return the innermost model, fitted or not."""
    if isinstance(estimator, Pipeline):
        return last_step(estimator[-1])
    if isinstance(estimator, FrozenEstimator):
        return last_step(estimator.estimator)
    if _is_search(estimator):
        return last_step(getattr(estimator, "best_estimator_", estimator.estimator))
    return estimator


def tags_of(model: Any) -> Tags | None:
    """Return scikit-learn's tags, of an instance that has them."""
    has_tags = hasattr(model, "__sklearn_tags__") and not isinstance(model, type)
    return get_tags(model) if has_tags else None


def fitted_positive(estimator: Any) -> Any:
    """Return the `pos_label_` of a model, or of the one that it calibrates or wraps."""
    model = last_step(estimator)
    if hasattr(model, "calibrated_classifiers_"):
        return fitted_positive(model.calibrated_classifiers_[0].estimator)
    if hasattr(model, "estimator_") and not hasattr(model, "pos_label_"):
        return fitted_positive(model.estimator_)
    return getattr(model, "pos_label_", None)


def fitted_order(estimator: Any) -> Any:
    """Return the order of the classes that one of this library's models was fitted with, if any."""
    fitted = getattr(last_step(estimator), "__sknondecomp_fitted__", None)
    return fitted and fitted().target.order


def declared_time(model: Any) -> Any:
    """Return the `time` of one of this library's models, or of one that it is to train."""
    if isinstance(model, FrozenEstimator) or model is None:
        return None
    if isinstance(model, Pipeline):
        time = declared_time(model[-1])
        if len(model) > 1 and not isinstance(time, str | None):
            raise ValueError("A position as time= is ambiguous in a Pipeline. Name the column.")
        return time
    if hasattr(model, "__sknondecomp_fitted__") and getattr(model, "time", None) is not None:
        return model.time
    members = getattr(model, "estimators", None)
    parts = [
        getattr(model, "estimator", None),
        *(members if isinstance(members, list | tuple) else []),
    ]
    times = (declared_time(part[-1] if isinstance(part, tuple) else part) for part in parts)
    return next((time for time in times if time is not None), None)


def has_sparse_search(model: Any) -> bool:
    """Tell whether `predict_proba` takes `top_k` and `threshold`, as PLT's does."""
    return {"top_k", "threshold"} <= signature(model.predict_proba).parameters.keys()


def label_probabilities(model: Any, X: Any) -> Any:
    """Return a multi-label classifier's (rows, labels) probabilities."""
    proba = model.predict_proba(X)
    if not isinstance(proba, list):
        # skorch gives both outcomes of each label.
        return proba[:, 1] if proba.ndim == 3 else proba
    # Multi-output models give an array per label, with one column if it never varied.
    model = unwrap(model)[0]
    seen = getattr(model, "classes_", None) or [each.classes_ for each in model.estimators_]
    columns = zip(proba, seen, strict=True)
    return np.stack([each @ (classes == 1) for each, classes in columns], axis=1)
