"""The trainer that trains nothing, since X holds the scores."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import log_softmax

from sknondecomp._data import FitData, OutOfFoldScores
from sknondecomp._predictors.precomputed import (
    GivenScores,
    are_probabilities,
    of_each_class,
    order_by_name,
    read_scores,
)
from sknondecomp._predictors.wrapped import least_probability
from sknondecomp._training import Trainer

# Another order of the columns must fit the labels better by so many standard errors.
STANDARD_ERRORS = 4
MIN_LOG_PROBABILITY = -10


class PrecomputedTrainer(Trainer):
    """Finds out whether the scores are probabilities or logits."""

    @property
    def is_frozen(self) -> bool:
        return True

    def fit(self, data: FitData) -> tuple[GivenScores, OutOfFoldScores]:
        """Take every row as held out."""
        if data.params:
            raise TypeError(
                f"No model is fitted on precomputed scores, so none takes {[*data.params]}."
            )
        scores = read_scores(data.X, data.target)
        are_logits, is_matrix = not are_probabilities(scores), data.target.is_matrix
        least = 0.0 if are_logits or is_matrix else least_probability(of_each_class(scores).clip(0))
        predictor = GivenScores(data.target, are_logits, least, order_by_name(data.X, data.target))
        held_out = predictor.scored(data)
        if not is_matrix and predictor.order is None:
            _require_own_classes(held_out, data.target.ordered.tolist())
        return predictor, held_out


def _require_own_classes(held_out: OutOfFoldScores, labels: list[object]) -> None:
    """Refuse columns that fit the labels clearly better in another order."""
    # A vendor's scores may lie far from 0, where every row would be clipped alike.
    y, scores = held_out.y, held_out.scores - np.median(held_out.scores, 0)
    logs = log_softmax(np.c_[0 * scores, scores] if len(labels) == 2 else scores, 1)
    logs = logs.clip(min=MIN_LOG_PROBABILITY)
    classes = np.flatnonzero((counts := np.bincount(y, minlength=len(labels))) > 1)
    # Each class has one column in any order, so the classes' prevalences cancel out.
    means = np.reshape([logs[y == k][:, classes].mean(0) for k in classes], [len(classes)] * 2)
    best = classes[linear_sum_assignment(means, maximize=True)[1]]
    moved = [(k, j) for k, j in zip(classes, best, strict=True) if k != j]
    gains = [logs[:, j] - logs[:, k] for k, j in moved]
    gain = sum(each[y == k].mean() for each, (k, _) in zip(gains, moved, strict=True))
    variance = sum(each.var() / counts[k] for each, (k, _) in zip(gains, moved, strict=True))
    if gain > STANDARD_ERRORS * np.sqrt(variance) + 1e-9:
        raise ValueError(
            f"The scores for the class {labels[moved[-1][0]]!r} seem to be another class's. Pass "
            "the columns in the sorted order of the classes, or in a frame with the classes as "
            "names. A single column must score the positive class."
        )
