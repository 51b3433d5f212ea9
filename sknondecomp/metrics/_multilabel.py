"""Multi-label metrics that never form a dense rows x labels array."""

from typing import Any

import numpy as np

from sknondecomp._data import tags
from sknondecomp._data.labels import encode
from sknondecomp._storage import stored_as
from sknondecomp._utils.validation import check_indicator, check_weights
from sknondecomp.measures import FBeta, Measure
from sknondecomp.measures._labels import is_pooled, label_confusions, label_values, mean_over_labels


def require_same_shape(truth: Any, other: Any) -> None:
    """Refuse predictions that do not go with the true labels."""
    if truth.shape != other.shape or not truth.shape[0]:
        raise ValueError(
            f"The true labels have shape {truth.shape} and the predictions "
            f"{other.shape}; they must agree, and have at least one row."
        )


def has_tags(y_true: Any, y_pred: Any) -> bool:
    """Tell whether either side lists tags, in which case both do."""
    rows = [tags.rows_of(y) for y in (y_true, y_pred)]
    return rows[0] is not None and rows[1] is not None and tags.is_tags(rows[0] + rows[1])


def tabulated(y_true: Any, y_pred: Any, labels: Any) -> tuple[Any, Any, Any]:
    """Return both sides as matrices with the same columns, and the names of those, if any."""
    if not has_tags(y_true, y_pred):
        names = tags.column_names(y_pred)
        y_true = tags.in_order(y_true, labels if names is None else names)
        return y_true, y_pred, tags.column_names(y_true)
    sides = tags.read_tags(y_true), tags.read_tags(y_pred)
    found = tags.distinct_tags(*sides[0], *sides[1], () if labels is None else labels)
    return tags.as_matrix(sides[0], found), tags.as_matrix(sides[1], found), found


def count_labels(y_true: Any, y_pred: Any, sample_weight: Any) -> np.ndarray:
    """Return each label's confusion matrix."""
    truth, predicted = check_indicator(y_true, "y_true"), check_indicator(y_pred, "y_pred")
    require_same_shape(truth, predicted)
    weight = check_weights(sample_weight, truth.shape[0])
    hits = weight @ truth.multiply(predicted)
    return label_confusions(hits, weight @ predicted, weight @ truth, weight.sum())


def _f_score(
    y_true: Any, y_pred: Any, measure: FBeta, labels: Any, zero_division: float, sample_weight: Any
) -> float:
    by_name = labels is not None and (
        has_tags(y_true, y_pred) or isinstance(next(iter(labels), 0), str)
    )
    y_true, y_pred, names = tabulated(y_true, y_pred, labels if has_tags(y_true, y_pred) else None)
    if by_name:
        labels = encode(np.array([*labels]), np.zeros(0) if names is None else names)
    confusions = count_labels(y_true, y_pred, sample_weight)
    if not (zero_division in (0, 1) or np.isnan(zero_division)):
        raise ValueError(f"zero_division must be 0, 1 or NaN; got {zero_division!r}.")
    confusions = confusions if labels is None else confusions[labels]
    is_empty = ~confusions.reshape(-1, 4)[:, 1:].any(1)
    is_empty = is_empty.all() if is_pooled(measure) else is_empty
    return float(np.nanmean(np.where(is_empty, zero_division, label_values(measure, confusions))))


def multilabel_measure(
    y_true: Any, y_pred: Any, measure: Measure, labels: Any, sample_weight: Any
) -> float:
    """Evaluate any measure on label matrices, or on tags."""
    y_true, y_pred, _ = tabulated(y_true, y_pred, labels)
    return mean_over_labels(
        measure, count_labels(y_true, y_pred, sample_weight), np.shape(y_true)[0]
    )


@stored_as("sknondecomp.metrics")
def macro_f_score(
    y_true: Any,
    y_pred: Any,
    *,
    beta: float = 1.0,
    labels: Any = None,
    zero_division: float = 0,
    sample_weight: Any = None,
) -> float:
    """Return the mean over labels of (1 + beta^2) TP / (beta^2 true + predicted).

    Parameters
    ----------
    y_true, y_pred : array-like or sparse matrix of shape (n_samples, n_labels)
        Matrices of 0 and 1, or each row's tags.
    beta : float, default=1.0
        The weight of recall relative to precision.
    labels : array-like, default=None
        The labels to include, as tags, column names or column numbers. The default is all of them.
    zero_division : {0, 1, nan}, default=0
        The F of a label that occurs in neither the true nor the predicted labels: 0 as in
        scikit-learn, 1 as in Jasinska et al. (2016), or NaN to leave it out.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights.

    Returns
    -------
    float

    Examples
    --------
    >>> Y = [[1, 0], [1, 0]]
    >>> macro_f_score(Y, Y), macro_f_score(Y, Y, zero_division=1)
    (0.5, 1.0)
    """
    return _f_score(y_true, y_pred, FBeta(beta), labels, zero_division, sample_weight)


@stored_as("sknondecomp.metrics")
def micro_f_score(
    y_true: Any,
    y_pred: Any,
    *,
    beta: float = 1.0,
    labels: Any = None,
    zero_division: float = 0,
    sample_weight: Any = None,
) -> float:
    """Return (1 + beta^2) TP / (beta^2 true + predicted), with all labels pooled.

    Parameters
    ----------
    y_true, y_pred : array-like or sparse matrix of shape (n_samples, n_labels)
        Matrices of 0 and 1, or each row's tags.
    beta : float, default=1.0
        The weight of recall relative to precision.
    labels : array-like, default=None
        The labels to include, as tags, column names or column numbers. The default is all of them.
    zero_division : {0, 1, nan}, default=0
        The result if nothing is true or predicted.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights.

    Returns
    -------
    float
    """
    measure = FBeta(beta, "micro")
    return _f_score(y_true, y_pred, measure, labels, zero_division, sample_weight)
