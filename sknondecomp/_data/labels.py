"""Labels, their codes, and the rule for the positive class.

Inside the package a label is its position in `ordered(classes, pos_label)`, which
puts the positive class last when there are two.
"""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from sknondecomp._data.tags import rows_of
from sknondecomp._utils.frames import as_frame


def is_multilabel(y: Any) -> bool:
    """Tell whether a target has a column for each of several labels."""
    return len(shape := _shape(y)) == 2 and shape[1] != 1


def _shape(y: Any) -> tuple[int, ...]:
    return y.shape if hasattr(y, "shape") else np.asarray(y, dtype=object).shape


def is_missing(values: np.ndarray) -> np.ndarray:
    """Flag None, NaN, NaT and pandas' NA."""
    if values.dtype != object:
        return values != values
    flat = values.ravel().tolist()
    gaps = {
        value
        for value in set(flat)
        if value is None or type(value).__name__ == "NAType" or value != value
    }
    return np.fromiter(map(gaps.__contains__, flat), bool).reshape(values.shape)


def check_labels(y: Any, name: str = "y") -> np.ndarray:
    """Return a vector of class labels with none missing."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if sparse.issparse(y) or is_multilabel(y) or (len(_shape(y)) == 1 and rows_of(y)):
        raise ValueError(
            f"{name} must be a 1d array with one label per row; got shape {_shape(y)}."
            " Several labels per row need the multi-label metrics, PluginFClassifier or "
            "DAMEClassifier."
        )
    labels = np.asarray(y)
    # NumPy would turn a NaN or a number in a list of strings into a string.
    as_given = np.asarray(y, dtype=object) if isinstance(y, list | tuple) else labels
    if (n_missing := is_missing(as_given).sum()) > 0:
        raise ValueError(
            f"{name} contains NaN or missing labels ({n_missing} of them). Drop those "
            "rows or label them."
        )
    labels = column_or_1d(labels, warn=True)
    if as_given.dtype == object:
        kinds = {isinstance(label, str) for label in set(as_given.ravel().tolist())}
        if len(kinds) > 1:
            raise ValueError(f"{name} mixes strings and numbers; use one of the two.")
        if hasattr(as_given.flat[0] if as_given.size else None, "closed"):
            raise ValueError(f"{name} holds intervals. Give pandas.cut or qcut some labels=.")
        # A nullable column needs its own conversion.
        if kinds == {False} and hasattr(y, "to_numpy"):
            labels = np.array(labels.tolist())
    check_classification_targets(labels)
    return labels


def conventional_positive(classes: np.ndarray) -> Any:
    """Return 1 for labels within {0, 1} or {-1, 1} or booleans, else None."""
    labels = set(classes.tolist())
    return 1 if labels <= {0, 1} or labels <= {-1, 1} else None


def ordered(classes: np.ndarray, pos_label: Any) -> np.ndarray:
    """Return the classes with the positive one last, if there are two."""
    flip = len(classes) == 2 and pos_label is not None and classes[0] == pos_label
    return classes[::-1] if flip else classes


def encode(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each label's position in `classes`."""
    labels, inverse = np.unique(y, return_inverse=True)
    position = {label: i for i, label in enumerate(classes.tolist())}
    if unknown := [label for label in labels.tolist() if label not in position]:
        raise ValueError(f"The labels {unknown[:5]} are not among the classes {classes.tolist()}.")
    return np.array([position[label] for label in labels.tolist()], int)[inverse]


def partial_codes(y: Any, n_rows: int, classes: np.ndarray) -> np.ndarray:
    """Return each label's position in `classes`, and -1 for a missing one."""
    codes = np.full(n_rows, -1)
    if y is None:
        return codes
    if (labels := np.asarray(y, dtype=object)).shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"y must hold one value for each of the {n_rows} rows of X; got shape {labels.shape}. "
            "Mark each unlabelled row with None or NaN."
        )
    is_masked = np.ma.getmaskarray(y).ravel() if np.ma.isMaskedArray(y) else False
    rows = np.flatnonzero(~(is_missing(labels := labels.ravel()) | is_masked))
    position = {label: k for k, label in enumerate(classes.tolist())}
    if unknown := [label for label in dict.fromkeys(labels[rows]) if label not in position]:
        raise ValueError(
            f"The labels {unknown[:5]} are not among the classes {sorted(position)}. Mark each "
            "unlabelled row with None or NaN."
        )
    codes[rows] = [position[label] for label in labels[rows]]
    return codes


def count_confusion(
    y: np.ndarray, predicted: np.ndarray, n_classes: int, weight: np.ndarray
) -> np.ndarray:
    """Sum weights by true (row) and predicted (column) code."""
    cells = np.bincount(y * n_classes + predicted, weight, n_classes**2)
    return cells.reshape(n_classes, n_classes)


def declared_order(y: Any) -> tuple[Any, ...] | None:
    """Return the levels of an ordered Categorical or of a polars Enum, the lowest first."""
    if (frame := as_frame(y)) is not None and frame.shape[1] == 1:
        y = frame[:, 0].to_native()
    if getattr(getattr(y, "type", None), "ordered", False):  # This is a pyarrow dictionary.
        return tuple(getattr(y, "combine_chunks", lambda: y)().dictionary.to_pylist())
    levels = getattr(dtype := getattr(y, "dtype", None), "categories", None)
    is_ordered = getattr(dtype, "ordered", type(dtype).__name__ == "Enum")
    return tuple(levels.to_list()) if is_ordered and levels is not None else None
