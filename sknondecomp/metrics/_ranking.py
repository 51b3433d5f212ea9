"""Metrics of each row's k best labels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from sknondecomp._storage import stored_as
from sknondecomp._utils.by_name import by_name, columns_by_name, names_of
from sknondecomp._utils.top_k import ranks, top_k
from sknondecomp._utils.validation import check_indicator, check_number, check_weights
from sknondecomp.metrics._multilabel import require_same_shape


def _top_hits(worth: sparse.csr_array, scores: Any, k: int) -> sparse.csr_array:
    """Return a (rows, k) matrix of what the label at each rank is worth."""
    check_number("k", k, 1, integer=True)
    if sparse.issparse(scores):
        require_same_shape(worth, scores)
        scores = sparse.csr_array(scores, dtype=np.float64, copy=True)
        scores.sum_duplicates()
        values, rank = scores.data, ranks(scores, scores.data)
        row, label, rank = (part[rank < k] for part in (scores.tocoo().row, scores.indices, rank))
    else:
        values = np.asarray(scores, dtype=np.float64)
        require_same_shape(worth, values)
        best = np.argsort(-values, axis=1, stable=True)[:, :k]
        (row, rank), label = np.indices(best.shape).reshape(2, -1), best.ravel()
    if np.isnan(values).any():
        raise ValueError("scores contain NaN, which has no rank.")
    hit = worth[row, label].astype(float) if len(row) else np.zeros(0)
    return sparse.csr_array((hit, (row, rank)), shape=(worth.shape[0], k))


def _share_found(
    y_true: Any, scores: Any, k: int, propensities: Any, sample_weight: Any, *, of_true: bool
) -> float:
    worth = check_indicator(y_true, "y_true").astype(float)
    if propensities is not None:
        propensities = np.asarray(by_name(propensities, names_of(y_true), "propensities"), float)
        if (
            propensities.shape != worth.shape[1:]
            or not ((propensities > 0) & (propensities <= 1)).all()
        ):
            raise ValueError(
                f"propensities must hold a number in (0, 1] for all {worth.shape[1]} labels."
            )
        worth.data /= propensities[worth.indices]
    scores = columns_by_name(scores, names_of(y_true))
    found, weight = _top_hits(worth, scores, k).sum(1), check_weights(sample_weight, worth.shape[0])
    shares = weight / weight.sum() / (np.diff(worth.indptr).clip(1) if of_true else k)
    best = 1 if propensities is None else shares @ top_k(worth, k).sum(1)
    return float(shares @ found / (best or 1))


@stored_as("sknondecomp.metrics")
def precision_at_k(
    y_true: Any, scores: Any, *, k: int = 5, propensities: Any = None, sample_weight: Any = None
) -> float:
    """Return the mean over rows of (true labels among the k best) / k.

    Parameters
    ----------
    y_true : array-like or sparse matrix of shape (n_samples, n_labels)
        A matrix of 0 and 1.
    scores : array-like or sparse matrix of shape (n_samples, n_labels)
        Only stored entries of a sparse matrix are ranked. Ties go to the first label.
    k : int, default=5
        The number of top-ranked labels to evaluate in each row.
    propensities : array-like of shape (n_labels,), default=None
        The result of `label_propensities`. Each correct label then counts as 1 / propensity, and
        the score is divided by the best possible score. This is known as PSP@k.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights.

    Returns
    -------
    float
    """
    return _share_found(y_true, scores, k, propensities, sample_weight, of_true=False)


@stored_as("sknondecomp.metrics")
def recall_at_k(
    y_true: Any, scores: Any, *, k: int = 5, propensities: Any = None, sample_weight: Any = None
) -> float:
    """Return the mean fraction of a row's labels that are among its k best; 0 if it has none.

    Parameters
    ----------
    y_true : array-like or sparse matrix of shape (n_samples, n_labels)
        A matrix of 0 and 1.
    scores : array-like or sparse matrix of shape (n_samples, n_labels)
        Only stored entries of a sparse matrix are ranked. Ties go to the first label.
    k : int, default=5
        The number of top-ranked labels to evaluate in each row.
    propensities : array-like of shape (n_labels,), default=None
        The result of `label_propensities`. Each correct label then counts as 1 / propensity, and
        the score is divided by the best possible score. This is known as PSR@k.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights.

    Returns
    -------
    float
    """
    return _share_found(y_true, scores, k, propensities, sample_weight, of_true=True)


@stored_as("sknondecomp.metrics")
def ndcg_at_k(y_true: Any, scores: Any, *, k: int = 5, sample_weight: Any = None) -> float:
    """Return nDCG@k: the sum of 1 / log2(1 + rank) over hits, over its greatest value.

    A row without labels scores 0.

    Parameters
    ----------
    y_true : array-like or sparse matrix of shape (n_samples, n_labels)
        A matrix of 0 and 1.
    scores : array-like or sparse matrix of shape (n_samples, n_labels)
        Only stored entries of a sparse matrix are ranked. Ties go to the first label.
    k : int, default=5
        The number of top-ranked labels to evaluate in each row.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights.

    Returns
    -------
    float
    """
    truth = check_indicator(y_true, "y_true")
    scores = columns_by_name(scores, names_of(y_true))
    hits, n_true = _top_hits(truth, scores, k), np.diff(truth.indptr)
    discount = 1 / np.log2(2 + np.arange(k))
    ideal = discount.cumsum()[n_true.clip(1, k) - 1]
    weight = check_weights(sample_weight, len(n_true))
    return float(np.average(hits @ discount / ideal, weights=weight))


@stored_as("sknondecomp.metrics")
def label_propensities(y: Any, *, A: float = 0.55, B: float = 1.5) -> np.ndarray:
    """Estimate the chance that each label was given where it applies (Jain et al. 2016).

    It is 1 / (1 + (log n - 1) ((B + 1) / (count + B))^A), for n rows.

    Parameters
    ----------
    y : array-like or sparse matrix of shape (n_samples, n_labels)
        The training rows' matrix of 0 and 1.
    A, B : float, default=0.55 and 1.5
        The model's constants.

    Returns
    -------
    ndarray of shape (n_labels,)
    """
    check_number("A", A, 0)
    check_number("B", B, 0, strict=True)
    counts = (y := check_indicator(y)).sum(0)
    return 1 / (1 + max(np.log(y.shape[0]) - 1, 0) * ((B + 1) / (counts + B)) ** A)


RANKING_METRICS: dict[str, Callable[..., float]] = {
    "precision": precision_at_k,
    "recall": recall_at_k,
    "ndcg": ndcg_at_k,
}
