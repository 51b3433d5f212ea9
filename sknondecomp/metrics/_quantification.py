"""Errors of estimated prevalences, and scorers that resample the prevalences."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import check_consistent_length

from sknondecomp._data.labels import check_labels, encode
from sknondecomp._storage import stored_as
from sknondecomp._utils.by_name import are_comparable, names_of, unnamed
from sknondecomp._utils.validation import check_number
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import DataWarning
from sknondecomp.metrics._classification import WeightedScorer, check_known
from sknondecomp.prevalence import artificial_prevalence_samples, natural_prevalence_samples
from sknondecomp.prevalence._quantify import rows_by_group, scored_rows


def _aligned(true: Any, estimate: Any) -> tuple[Any, Any]:
    """Match prevalences by name. `value_counts` omits an absent class, so that counts as 0."""
    first, second = names_of(true), names_of(estimate)
    if first is not None and second is not None and are_comparable(first, second):
        if not {*first} & {*second} and max(len(first), len(second)) > 1:
            raise ValueError(
                f"true and estimate have no class in common: {first[:5]} and {second[:5]}. Name "
                "the classes alike, or pass arrays in one order."
            )
        classes = dict.fromkeys(first + second)
        return [true.get(k, 0) for k in classes], [estimate.get(k, 0) for k in classes]
    for names in filter(None, (first, second)):
        if names != sorted(names, key=lambda name: (isinstance(name, str), name)):
            warn(
                f"Only one side names its classes, in the order {names[:5]}, so the two are "
                "matched by position. quantify uses the sorted order: call sort_index() on the "
                "Series, or name the other side too.",
                DataWarning,
            )
    return unnamed(true), unnamed(estimate)


def _shares(true: Any, estimate: Any) -> np.ndarray:
    true, estimate = _aligned(true, estimate)
    if np.ndim(true) != 1 or np.shape(true) != np.shape(estimate):
        raise ValueError(
            "true and estimate must each be a vector with one prevalence per class; got shapes "
            f"{np.shape(true)} and {np.shape(estimate)}."
        )
    both = np.array([true, estimate], dtype=np.float64)
    for name, shares in zip(("true", "estimate"), both, strict=True):
        if not (shares >= 0).all() or not abs(shares.sum() - 1) < 1e-4:
            raise ValueError(
                f"{name} must hold prevalences, which are not negative and sum to 1, "
                f"not labels or counts; its sum is {shares.sum():g}."
            )
    return both


def _smoothed_shares(true: Any, estimate: Any, sample_size: float) -> np.ndarray:
    check_number("sample_size", sample_size, 1)
    both, eps = _shares(true, estimate), 1 / (2 * sample_size)
    return (both + eps) / (1 + both.shape[1] * eps)


@stored_as("sknondecomp.metrics")
def ae(true: Any, estimate: Any) -> float:
    """Return the absolute error: the mean over classes of |estimate - true|.

    Parameters
    ----------
    true, estimate : array-like of shape (n_classes,)
        Prevalences that sum to 1. Two Series or dicts are matched by name.

    Returns
    -------
    float
    """
    true, estimate = _shares(true, estimate)
    return float(np.abs(estimate - true).mean())


@stored_as("sknondecomp.metrics")
def se(true: Any, estimate: Any) -> float:
    """Return the squared error: the mean over classes of (estimate - true)^2.

    Parameters
    ----------
    true, estimate : array-like of shape (n_classes,)
        Prevalences that sum to 1. Two Series or dicts are matched by name.

    Returns
    -------
    float
    """
    true, estimate = _shares(true, estimate)
    return float(((estimate - true) ** 2).mean())


@stored_as("sknondecomp.metrics")
def rae(true: Any, estimate: Any, *, sample_size: float) -> float:
    """Return the relative error: the mean over classes of |estimate - true| / true.

    Parameters
    ----------
    true, estimate : array-like of shape (n_classes,)
        Prevalences that sum to 1. Two Series or dicts are matched by name.
    sample_size : int
        The number n of rows. Both vectors are smoothed as in `kld`.

    Returns
    -------
    float
    """
    true, estimate = _smoothed_shares(true, estimate, sample_size)
    return float((np.abs(estimate - true) / true).mean())


@stored_as("sknondecomp.metrics")
def kld(true: Any, estimate: Any, *, sample_size: float) -> float:
    """Return the Kullback-Leibler divergence: the sum of true log(true / estimate).

    Parameters
    ----------
    true, estimate : array-like of shape (n_classes,)
        Prevalences that sum to 1. Two Series or dicts are matched by name.
    sample_size : int
        The number n of rows. Each of the K prevalences x is smoothed to (x + eps) / (1 + K eps),
        with eps = 1 / (2n), so that a prevalence of 0 gives a finite error.

    Returns
    -------
    float

    Examples
    --------
    >>> round(kld([0.8, 0.2], [0.78, 0.22], sample_size=100), 6)
    0.001158
    """
    true, estimate = _smoothed_shares(true, estimate, sample_size)
    return max(float((true * np.log(true / estimate)).sum()), 0.0)


@stored_as("sknondecomp.metrics")
def nkld(true: Any, estimate: Any, *, sample_size: float) -> float:
    """Return the normalised KL divergence, tanh(KLD / 2), which lies in [0, 1).

    Parameters
    ----------
    true, estimate : array-like of shape (n_classes,)
        Prevalences that sum to 1. Two Series or dicts are matched by name.
    sample_size : int
        The number n of rows. Both vectors are smoothed as in `kld`.

    Returns
    -------
    float
    """
    return float(np.tanh(kld(true, estimate, sample_size=sample_size) / 2))


ERRORS: dict[str, Callable[..., float]] = {
    error.__name__: error for error in (ae, rae, se, kld, nkld)
}
PROTOCOLS = {"artificial": artificial_prevalence_samples, "natural": natural_prevalence_samples}


def true_and_estimated_shares(
    estimator: Any, X: Any, y: np.ndarray, samples: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return two (samples, classes) arrays; classes that the model lacks come last."""
    estimate = scored_rows(estimator, X).prevalences
    known = np.asarray(estimator.classes_)
    check_known(y, known)
    classes = np.concatenate([known, np.setdiff1d(y, known)])
    codes = encode(y, classes)
    true = [np.bincount(codes[rows], minlength=len(classes)) / len(rows) for rows in samples]
    estimated = np.zeros((len(samples), len(classes)))
    estimated[:, : len(known)] = [estimate(rows) for rows in samples]
    return np.array(true), estimated


class QuantificationScorer(WeightedScorer):
    """Minus the mean error of a model's prevalences, over samples drawn by a protocol."""

    def __init__(self, error: str, protocol: str, **options: Any) -> None:
        super().__init__(_refuse_labels)
        self.error, self.protocol, self.options = error, protocol, options

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        y = check_labels(y)
        check_consistent_length(X, y)
        samples = PROTOCOLS[self.protocol](y, sample_weight=sample_weight, **self.options)
        return -_mean_error(self.error, estimator, X, y, samples)


class GroupScorer(WeightedScorer):
    """Minus the mean error of a model's prevalences, over the groups of the test rows."""

    def __init__(self, error: str) -> None:
        super().__init__(_refuse_groups)
        self.error = error
        self._requests = {"groups": True}

    def __call__(self, estimator: Any, X: Any, y: Any, groups: Any = None) -> float:
        if groups is None:
            raise ValueError(
                'protocol="groups" was given no groups. A search passes them on only with '
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        check_consistent_length(X, y := check_labels(y))
        return -_mean_error(self.error, estimator, X, y, [*rows_by_group(groups, len(y)).values()])


def _mean_error(error: str, estimator: Any, X: Any, y: np.ndarray, samples: Any) -> float:
    sizes = ({} if error in ("ae", "se") else {"sample_size": len(rows)} for rows in samples)
    found = zip(*true_and_estimated_shares(estimator, X, y, samples), sizes, strict=True)
    return float(np.mean([ERRORS[error](true, estimate, **size) for true, estimate, size in found]))


def _refuse_groups(y_true: Any, y_pred: Any, groups: Any = None) -> float:
    return _refuse_labels(y_true, y_pred)


def _refuse_labels(y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
    # Its signature is what tells scikit-learn that the scorer takes weights.
    raise ValueError(
        "A quantification scorer resamples rows and cannot tune a threshold. Use "
        'make_measure_scorer("nss") or AdjustedQuantifier.'
    )
