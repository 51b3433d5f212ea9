"""The trainer that trains nothing, since X holds the scores."""

import numpy as np
from scipy.special import log_softmax
from scipy.stats import rankdata

from sknondecomp._data import FitData, OutOfFoldScores
from sknondecomp._predictors.precomputed import (
    GivenScores,
    are_probabilities,
    of_each_class,
    read_scores,
)
from sknondecomp._predictors.wrapped import least_probability
from sknondecomp._training import Trainer

STANDARD_ERRORS = 4  # A ranking that is so far below chance belongs to another class.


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
        predictor = GivenScores(data.target, are_logits, least)
        held_out = predictor.scored(data)
        if not is_matrix:
            _require_own_classes(held_out, data.target.ordered.tolist())
        return predictor, held_out


def _require_own_classes(held_out: OutOfFoldScores, labels: list[object]) -> None:
    """Refuse a column that ranks its class's rows clearly last."""
    is_binary, n_rows = len(labels) == 2, len(held_out.y)
    logits = np.c_[-held_out.scores, held_out.scores] if is_binary else held_out.scores
    ranks, counts = (
        rankdata(log_softmax(logits, 1), axis=0),
        np.bincount(held_out.y, None, len(labels)),
    )
    own = np.bincount(
        held_out.y, ranks[np.arange(n_rows), held_out.y] - (n_rows + 1) / 2, len(labels)
    )
    is_reversed = own < -STANDARD_ERRORS * np.sqrt(counts * (n_rows - counts) * (n_rows + 1) / 12)
    if is_reversed.any():
        name = labels[np.flatnonzero(is_reversed)[-1]]
        raise ValueError(
            f"The scores for the class {name!r} are lowest in its own rows, "
            "so they seem to be another class's. One column must score the positive class, which "
            "pos_label sets. Several must be in the sorted order of the classes, or named for them."
        )
