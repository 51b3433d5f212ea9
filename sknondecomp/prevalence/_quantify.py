"""Prevalences from any fitted model, through pipelines and searches."""

from typing import Any, Protocol, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np

from sknondecomp._data.labels import encode, is_missing, is_multilabel
from sknondecomp._utils.frames import count_rows, take_rows
from sknondecomp._utils.validation import check_number
from sknondecomp._utils.warnings import warn
from sknondecomp._utils.wrappers import unwrap
from sknondecomp.exceptions import ParameterWarning, ShiftWarning

WRAP_IT = "Wrap it in AdjustedQuantifier."
Rows: TypeAlias = np.ndarray  # Rows are given by their positions.


def require_rows(X: Any) -> None:
    """Refuse an empty sample."""
    if count_rows(X) == 0:
        raise ValueError("The sample is empty; prevalences need at least one row.")


class Scored(Protocol):
    """Rows that a model has scored once, of which any can make a sample."""

    def prevalences(self, rows: Rows) -> np.ndarray:
        """Estimate a sample's prevalences."""

    def interval(self, rows: Rows, confidence: float) -> np.ndarray:
        """Bound a sample's prevalences."""

    def labels_needed(self, rows: Rows, width: float, confidence: float) -> int:
        """Return how many labels a sample needs for intervals of this width."""

    def review(self, samples: list[Rows]) -> None:
        """Warn if the estimates of these samples are not to be trusted."""


class Foreign:
    """Rows for another library's quantifier, or for a plain classifier."""

    def __init__(self, model: Any, X: Any) -> None:
        self.model, self.X = model, X
        self.predicted: np.ndarray | None = None
        if not hasattr(model, "quantify"):
            if is_multilabel(predicted := model.predict(X)):
                raise ValueError(
                    "Prevalences need one class per row, and this model is multi-label."
                )
            self.predicted = encode(np.asarray(predicted), model.classes_)

    def prevalences(self, rows: Rows) -> np.ndarray:
        """Ask the quantifier, or count the predictions."""
        if self.predicted is None:
            return np.asarray(self.model.quantify(take_rows(self.X, rows)))
        return np.bincount(self.predicted[rows], minlength=len(self.model.classes_)) / len(rows)

    def interval(self, rows: Rows, confidence: float) -> np.ndarray:
        """Ask the quantifier."""
        if not hasattr(self.model, "quantify_interval"):
            name = type(self.model).__name__
            raise TypeError(f"{name} gives no intervals. {WRAP_IT}")
        return self.model.quantify_interval(take_rows(self.X, rows), confidence=confidence)

    def labels_needed(self, rows: Rows, width: float, confidence: float) -> int:
        """Refuse."""
        raise TypeError(f"{type(self.model).__name__} cannot use labels. {WRAP_IT}")

    def review(self, samples: list[Rows]) -> None:
        """Say that a count is no estimate."""
        if self.predicted is not None:
            warn(
                f"{type(self.model).__name__} is not a quantifier, so its predictions are only "
                "counted. Such a count is biased, above all where the prevalences have moved. Wrap "
                "the classifier in AdjustedQuantifier; with adjust=None, that counts too.",
                ParameterWarning,
            )


def scored_rows(estimator: Any, X: Any, y: Any = None) -> Scored:
    """Score X once, through any Pipeline or search."""
    require_rows(X)
    model, X = unwrap(estimator, X)
    if hasattr(model, "__sknondecomp_prevalences__"):
        return model.__sknondecomp_prevalences__(X, y)
    if y is not None:
        raise TypeError(f"{type(model).__name__} cannot use labels. {WRAP_IT}")
    return Foreign(model, X)


def rows_by_group(groups: Any, n_rows: int) -> dict[Any, Rows]:
    """Return each group's row positions, in the order in which the groups first occur."""
    # A series keeps its own scalars, such as Timestamp, as the keys.
    series = nw.from_native(groups, series_only=True, pass_through=True)
    keys = series.to_list() if hasattr(series, "to_list") else list(groups)
    if getattr(groups, "ndim", 1) != 1 or len(keys) != n_rows:
        raise ValueError(
            f"groups must hold one value for each of the {n_rows} rows of X; got shape "
            f"{np.shape(groups)}. To group by several columns, pass a list of tuples."
        )
    if isinstance(groups, np.ndarray) and groups.dtype.kind not in "mM":
        keys = groups.tolist()
    position = {key: i for i, key in enumerate(dict.fromkeys(keys))}
    if is_missing(np.fromiter(position, object)).any():
        raise ValueError("groups has missing values. Assign those rows to a group, or drop them.")
    codes = np.fromiter(map(position.get, keys), np.intp)
    members = np.split(np.argsort(codes, stable=True), np.bincount(codes).cumsum()[:-1])
    return dict(zip(position, members, strict=True))


def samples_of(estimator: Any, X: Any, groups: Any) -> dict[Any, Rows]:
    """Return the groups' rows; without groups, all rows under None."""
    if groups is None:
        return {None: np.arange(count_rows(X))}
    model, name = unwrap(estimator)[0], getattr(groups, "name", None)
    is_adjusted = getattr(model, "adjust", None) is not None and not hasattr(model, "trust_")
    if is_adjusted and name in list(getattr(model, "feature_names_in_", [])):
        warn(
            f"The groups are the feature {name!r}, so each class looks different in each group, "
            "and the adjustment magnifies that difference. Fit without that column, or average "
            "predict_proba.",
            ShiftWarning,
        )
    return rows_by_group(groups, count_rows(X))


def quantify(estimator: Any, X: Any, y: Any = None, *, groups: Any = None) -> Any:
    """Estimate the prevalences of a sample, or of each group in it.

    Parameters
    ----------
    estimator : fitted estimator
        A quantifier, or a Pipeline or search that ends in one. A plain classifier's
        predictions are only counted, with a warning.
    X : array-like, frame or sparse matrix
        The sample.
    y : array-like of shape (n_samples,), default=None
        Labels of rows that were drawn at random from the sample, with None or NaN for every other
        row. Even twenty labels make the estimate much better.
    groups : array-like of shape (n_samples,), default=None
        A topic, day or region for each row. X is still scored only once. Do not group by a column
        that the model uses as a feature, because the adjustment assumes that each class looks the
        same in every group.

    Returns
    -------
    ndarray of shape (n_classes,), or dict
        Prevalences in `classes_` order; with `groups`, a dict from group to those.
    """
    samples, scored = samples_of(estimator, X, groups), scored_rows(estimator, X, y)
    prevalences = {key: scored.prevalences(rows) for key, rows in samples.items()}
    scored.review([*samples.values()])
    return prevalences[None] if groups is None else prevalences


def quantify_interval(
    estimator: Any, X: Any, y: Any = None, *, confidence: float = 0.95, groups: Any = None
) -> Any:
    """Bound the prevalences of a sample, or of each group in it.

    Parameters
    ----------
    estimator : fitted estimator
        A quantifier, or a Pipeline or search that ends in one.
    X : array-like, frame or sparse matrix
        The sample.
    y : array-like of shape (n_samples,), default=None
        Labels of rows that were drawn at random from the sample, with None or NaN for every other
        row. Even twenty labels make the estimate much better.
    confidence : float, default=0.95
        The confidence level of each class's interval.
    groups : array-like of shape (n_samples,), default=None
        As in `quantify`.

    Returns
    -------
    ndarray of shape (n_classes, 2), or dict
        Lower and upper bounds, in `classes_` order; with `groups`, a dict from group to bounds.
    """
    samples, scored = samples_of(estimator, X, groups), scored_rows(estimator, X, y)
    bounds = {key: scored.interval(rows, confidence) for key, rows in samples.items()}
    scored.review([*samples.values()])
    return bounds[None] if groups is None else bounds


def labels_needed(estimator: Any, X: Any, width: float, *, confidence: float = 0.95) -> int:
    """Say how many rows of a sample to label, for intervals of a wanted width.

    The answer comes from simulated labels. It errs on the high side, because the model's
    probabilities may be overconfident on this sample.

    Parameters
    ----------
    estimator : fitted estimator
        A quantifier, or a Pipeline or search that ends in one.
    X : array-like, frame or sparse matrix
        The sample.
    width : float
        The upper bound minus the lower one, for every class; 0.1 is plus or minus 5 points.
    confidence : float, default=0.95
        The confidence level of each class's interval.

    Returns
    -------
    int
        The number of rows to draw at random; 0 if the interval without labels is narrow enough.
    """
    check_number("width", width, 0, 1)
    return scored_rows(estimator, X).labels_needed(np.arange(count_rows(X)), width, confidence)
