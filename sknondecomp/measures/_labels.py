"""Measures of a label matrix: the mean of each label's value, or the value of pooled counts."""

from dataclasses import replace
from typing import Any

import numpy as np

from sknondecomp.measures._agreement import Accuracy
from sknondecomp.measures._base import Array, Measure, divide
from sknondecomp.measures._operating_points import OperatingPoint
from sknondecomp.measures._pseudo_linear import FBeta, Jaccard


def is_pooled(measure: Measure) -> bool:
    """Tell whether all labels count together. A bound cannot be checked on one rare label."""
    return getattr(measure, "average", None) == "micro" or isinstance(measure, OperatingPoint)


def of_one_label(measure: Measure) -> Measure:
    """Return the measure of one label's 2 x 2 matrix, or of the pooled one."""
    if getattr(measure, "background", None) is not None:
        raise ValueError("background= is not defined for multi-label targets. Drop that column.")
    if getattr(measure, "confidence", None) is not None:
        raise ValueError(
            "confidence= is not defined for multi-label targets, since a row's labels are not "
            "independent. Drop it."
        )
    if isinstance(measure, Accuracy):
        raise ValueError(
            "The accuracy of a multi-label target counts rows whose labels are all right, which no "
            "label's own counts show. For the fraction of right cells, use GowerLegendre(sigma=1)."
        )
    if isinstance(measure, FBeta | Jaccard):
        return replace(measure, average="auto")
    return measure._for_classes(np.arange(2))


def label_confusions(hits: Any, predicted: Any, true: Any, total: Any) -> np.ndarray:
    """Return a stack of 2 x 2 matrices from counts of the same shape, or that broadcast."""
    cells = np.broadcast_arrays(
        total - true - predicted + hits, predicted - hits, true - hits, hits
    )
    # With the cells outermost in memory, sums over them run along whole vectors.
    stack = np.stack(cells).clip(min=0).reshape(2, 2, *cells[0].shape)
    return np.moveaxis(stack, (0, 1), (-2, -1))


def label_values(measure: Measure, confusions: Array, n_rows: int | None = None) -> np.ndarray:
    """Return each label's value, or the one value of a pooled measure."""
    confusions = confusions.sum(0, keepdims=True) if is_pooled(measure) else confusions
    return of_one_label(measure).value(confusions, n_rows)


def mean_over_labels(measure: Measure, confusions: Array, n_rows: int | None = None) -> float:
    """Average the labels for which the measure is defined; F is 0 for an empty one."""
    values = label_values(measure, confusions, n_rows)
    if getattr(measure, "average", None) == "weighted":
        return float(divide(values @ (true := confusions[:, 1].sum(-1)), true.sum()))
    return float(values[values > -np.inf].mean() if (values > -np.inf).any() else -np.inf)
