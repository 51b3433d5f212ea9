"""What the tuners accept."""

from typing import Any

import numpy as np

from sknondecomp._data.labels import check_labels, conventional_positive
from sknondecomp._utils.validation import check_weights, find_label


def check_binary(
    y: Any, scores: Any, sample_weight: Any, pos_label: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return flags of the positive rows, finite scores and weights."""
    if isinstance(y, np.ndarray) and y.dtype == bool and pos_label is None:
        positive = y  # This spares a stream the search for its labels.
    else:
        y = check_labels(y)
        classes = np.unique(y)
        if len(classes) > 2:
            raise ValueError(
                f"A threshold separates two classes, and y has {len(classes)}. Use "
                "tune_class_weights."
            )
        if pos_label is None and (pos_label := conventional_positive(classes)) is None:
            raise ValueError(f"Set pos_label to one of the labels {classes.tolist()}.")
        if len(classes) == 2:
            find_label(classes, pos_label)
        positive = y == pos_label
    scores = np.asarray(scores, dtype=np.float64)
    if scores.ndim != 1 or scores.shape != positive.shape or not len(scores):
        raise ValueError(
            "scores must hold the positive class's score for each row of y, and must not be "
            f"empty; got shapes {scores.shape} and {positive.shape}."
        )
    if not np.isfinite(scores).all():
        raise ValueError("scores contain NaN or infinity; drop those rows.")
    return positive, scores, check_weights(sample_weight, len(scores))


def require_probabilities(scores: np.ndarray, tuner: str) -> None:
    """Refuse scores outside [0, 1]."""
    if scores.size and not 0 <= scores.min() <= scores.max() <= 1:
        raise ValueError(
            f"{tuner} needs probabilities, and the scores run from {scores.min():g} to "
            f"{scores.max():g}. Pass predict_proba's output."
        )
