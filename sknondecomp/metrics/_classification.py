"""Scores and scorers that compare predicted with true labels."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.metrics import make_scorer

from sknondecomp._data.labels import (
    check_labels,
    conventional_positive,
    count_confusion,
    declared_order,
    encode,
    is_multilabel,
    ordered,
)
from sknondecomp._data.tags import unambiguous
from sknondecomp._storage import stored_as
from sknondecomp._utils.validation import check_weights, find_label
from sknondecomp._utils.warnings import warn
from sknondecomp._utils.wrappers import fitted_order, fitted_positive, unwrap
from sknondecomp.exceptions import DataWarning, ReliabilityWarning
from sknondecomp.measures import CohenKappa, Measure, get_measure
from sknondecomp.measures._concave import MeanOfRecalls
from sknondecomp.measures._names import MeasureLike
from sknondecomp.measures._operating_points import OperatingPoint
from sknondecomp.metrics._multilabel import has_tags, multilabel_measure
from sknondecomp.thresholds._input import check_binary
from sknondecomp.thresholds._search import best_threshold


def classes_in_order(classes: np.ndarray, pos_label: Any, measure: Measure) -> np.ndarray:
    """Complete a lone class to two, and put the positive one last."""
    if len(classes) > 2:
        return classes
    if pos_label is None:
        pos_label = conventional_positive(classes)
    if pos_label is None and not measure._is_symmetric():
        raise ValueError(
            f"{measure.name} depends on which class is positive. Set pos_label to one "
            f"of {classes.tolist()}; for a scorer, use make_measure_scorer(measure, pos_label=...)."
        )
    if len(classes) == 1:  # None stands for the class that these rows lack.
        classes = np.array([classes.tolist()[0], None], dtype=object)
    elif pos_label is not None:
        find_label(classes, pos_label)
    return ordered(classes, pos_label)


def check_known(y_true: np.ndarray, labels: Any) -> None:
    """Refuse labels that look recoded. A rare class that training lacked gets a warning."""
    found, counts = np.unique(y_true, return_counts=True)
    known = np.asarray(labels).tolist()
    is_new = np.array([label not in known for label in found.tolist()])
    if not is_new.any():
        return
    subject = "None of the true labels {} is" if is_new.all() else "The true labels {} are not"
    problem = f"{subject.format(found[is_new].tolist()[:5])} among the classes {known[:20]}"
    takes_a_place = len(known) == 2 == len(found)
    if takes_a_place or counts[is_new].sum() > counts.sum() / 2:
        raise ValueError(f"{problem}. Write them as they were in fit.")
    warn(f"{problem}, so their rows all count as errors. Check how they are written.", DataWarning)


@stored_as("sknondecomp.metrics")
def measure_score(
    y_true: Any,
    y_pred: Any,
    *,
    measure: MeasureLike,
    pos_label: Any = None,
    labels: Any = None,
    sample_weight: Any = None,
) -> float:
    """Evaluate any measure on predicted labels; greater is better.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,)
        True and predicted labels. Label matrices and tags give the mean over their labels;
        micro-F and operating points pool the labels' counts.
    measure : str, Measure or callable
        See `sknondecomp.measures`.
    pos_label : label, default=None
        The positive class of a binary target. It is required if the measure depends on it and the
        labels are not {0, 1}, {-1, 1} or booleans.
    labels : array-like, default=None
        All the classes, for rows that may lack some.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights.

    Returns
    -------
    float

    Examples
    --------
    >>> measure_score([0, 0, 1, 1], [0, 1, 1, 1], measure="f1")
    0.8
    """
    found = get_measure(measure)._with_order(declared_order(y_true) or declared_order(y_pred))
    if has_tags(y_true, y_pred) or is_multilabel(y_true):
        return multilabel_measure(y_true, y_pred, found, labels, sample_weight)
    y_true, y_pred = check_labels(y_true, "y_true"), check_labels(y_pred, "y_pred")
    if len(y_true) != len(y_pred) or not len(y_true):
        raise ValueError(
            "y_true and y_pred must have the same number of rows, at least one; got "
            f"{len(y_true)} and {len(y_pred)}."
        )
    if isinstance(y_true[0], str) != isinstance(y_pred[0], str):
        raise ValueError("y_true and y_pred mix string and numeric labels.")
    classes = np.union1d(y_true, y_pred)
    if labels is not None:
        check_known(y_true, labels)
        classes = np.union1d(classes, labels)
    classes = classes_in_order(classes, pos_label, found)
    weight = check_weights(sample_weight, len(y_true))
    confusion = count_confusion(
        encode(y_true, classes), encode(y_pred, classes), len(classes), weight
    )
    if (
        isinstance(found, MeanOfRecalls | OperatingPoint)
        and np.count_nonzero(confusion.sum(1)) == 1
    ):
        warn(
            f"These rows hold one class, so {found.name} says nothing of the others: a constant "
            "prediction can get a perfect score. Use stratified or larger folds.",
            ReliabilityWarning,
        )
    if isinstance(found, CohenKappa) and np.count_nonzero(confusion) == 1 == np.count_nonzero(
        confusion.diagonal()
    ):
        return np.nan  # Chance would agree in every row too.
    return float(found._for_classes(classes).value(confusion, len(y_true)))


@stored_as("sknondecomp.metrics")
def min_tpr_tnr_score(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> float:
    """Return min(TPR, TNR): the least recall among the classes in `y_true`.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,)
        True and predicted labels.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights.

    Returns
    -------
    float

    Examples
    --------
    >>> min_tpr_tnr_score([0, 0, 1, 1], [0, 1, 1, 1])
    0.5
    """
    return measure_score(y_true, y_pred, measure="min_tpr_tnr", sample_weight=sample_weight)


@stored_as("sknondecomp.metrics")
def q_mean_score(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> float:
    """Return 1 - sqrt(mean of (1 - recall)^2 over the classes in `y_true`).

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,)
        True and predicted labels.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights.

    Returns
    -------
    float

    Examples
    --------
    >>> round(q_mean_score([0, 0, 1, 1], [0, 1, 1, 1]), 4)
    0.6464
    """
    return measure_score(y_true, y_pred, measure="q_mean", sample_weight=sample_weight)


class WeightedScorer:
    """A scorer that leaves metadata routing to a `make_scorer` object.

    TunedThresholdClassifierCV takes that object apart, so every attribute is handed on.
    """

    _recipe: partial[Any]

    def __init__(self, function: Any, **options: Any) -> None:
        self._make_delegate = partial(make_scorer, function, **options)
        self._requests: dict[str, Any] = {"sample_weight": True}

    @property
    def _delegate(self) -> Any:
        # Made anew, since importing imbalanced-learn outdates the requests that exist.
        with config_context(enable_metadata_routing=True):
            return self._make_delegate().set_score_request(**self._requests)

    def _made_by(self, factory: Any, first: Any, **options: Any) -> Self:
        """Note the public call that makes this scorer, which is all that a pickle holds."""
        self._recipe = partial(factory, first, **options)
        # skorch's callbacks log under this name.
        self.__name__ = getattr(first, "name", str(first))
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe, (), self._requests

    def __setstate__(self, requests: dict[str, Any]) -> None:
        self._requests = requests

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._recipe.keywords.items())
        return f"{self._recipe.func.__name__}({self._recipe.args[0]!r}{options})"

    def __getattr__(self, name: str) -> Any:
        if name in ("_delegate", "_make_delegate") or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._delegate, name)

    def set_score_request(self, **requests: Any) -> Self:
        """Say which metadata to take with routing on; weights are taken by default."""
        self._delegate.set_score_request(**requests)  # This refuses what the scorer cannot take.
        self._requests = self._requests | requests
        return self


class MeasureScorer(WeightedScorer):
    """Scores a fitted classifier by a measure, with the classifier's own classes."""

    def __init__(self, measure: Measure, pos_label: Any, at_best_threshold: bool) -> None:
        super().__init__(measure_score, measure=measure, pos_label=pos_label)
        self.measure = measure
        self.pos_label = pos_label
        self.at_best_threshold = at_best_threshold

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        pos_label = fitted_positive(estimator) if self.pos_label is None else self.pos_label
        classes = getattr(unwrap(estimator)[0], "classes_", None)
        if self.at_best_threshold:
            return self._best(estimator, X, y, pos_label, sample_weight)
        return measure_score(
            y,
            unambiguous(estimator.predict(X)),
            measure=self.measure._with_order(declared_order(y) or fitted_order(estimator)),
            pos_label=pos_label,
            labels=classes,
            sample_weight=sample_weight,
        )

    def _best(self, estimator: Any, X: Any, y: Any, pos_label: Any, sample_weight: Any) -> float:
        classes = estimator.classes_
        if len(classes) != 2:
            raise ValueError("at_best_threshold=True needs a classifier of two classes.")
        check_known(check_labels(y), classes)
        pos_label = classes_in_order(classes, pos_label, self.measure)[1]
        if hasattr(estimator, "predict_proba"):
            scores = estimator.predict_proba(X)[:, find_label(classes, pos_label)]
        else:
            scores = estimator.decision_function(X)
            scores = scores if pos_label == classes[1] else -scores
        data = check_binary(y, scores, sample_weight, pos_label)
        return best_threshold(self.measure, *data)[1]
