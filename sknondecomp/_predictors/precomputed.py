"""Scores that the user has from any framework, and passes as X."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.utils import check_array

from sknondecomp._data import Target
from sknondecomp._predictors.base import Predictor
from sknondecomp._predictors.wrapped import to_logits
from sknondecomp._utils.by_name import columns_by_name
from sknondecomp._utils.frames import Matrix, as_frame
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ShiftWarning

ROUNDING = 1e-3  # A probability in half precision may pass 1 by this much.
MIN_ROWS = 50  # So many logits do not all lie between 0 and 1 by chance.


def as_scores(X: Any) -> Any:
    """Return a tensor as an array, and a vector of scores as one column."""
    X = X.detach().cpu().double().numpy() if hasattr(X, "detach") else X
    if as_frame(X) is not None or sparse.issparse(X):
        return X
    return X[:, None] if (X := np.asarray(X)).ndim == 1 else X


def read_scores(X: Any, target: Target) -> Any:
    """Return finite scores: the positive class's alone, or a column for each code or label."""
    sparsity = "csr" if target.is_matrix else False
    scores = check_array(
        columns_by_name(X, target.classes), accept_sparse=sparsity, dtype=float, input_name="X"
    )
    if scores.shape[1] not in (len(target.classes), target.n_outputs):
        raise ValueError(
            f"X has {scores.shape[1]} column(s) of scores, and y has {len(target.classes)} classes "
            "or labels. Pass a column for each, in sorted order; two classes need only the "
            "positive one's. Every class needs rows in y."
        )
    return target.public(scores)


def order_by_name(X: Any, target: Target) -> np.ndarray | None:
    """Return the position of each class's column, if the columns are named for the classes."""
    if (frame := as_frame(X)) is None:
        return None
    names, classes = frame.columns, target.classes.tolist()
    return np.array([*map(names.index, classes)]) if {*names} == {*classes} else None


def are_probabilities(scores: Matrix) -> bool:
    """Tell whether all scores lie between 0 and 1."""
    return bool(scores.min() >= 0 and scores.max() <= 1 + ROUNDING)


def of_each_class(proba: np.ndarray) -> np.ndarray:
    """Add the negative class's probability to a single column."""
    return np.c_[1 - proba, proba] if proba.shape[1] == 1 else proba


@dataclass(frozen=True, eq=False)
class GivenScores(Predictor):
    """Reads X as the same kind of scores as in `fit`."""

    target: Target
    are_logits: bool
    least_probability: float  # A probability of 0 is raised to this.
    order: np.ndarray | None = None  # If `fit` had named columns, unnamed ones are in their order.

    def member_logits(self, X: Any) -> np.ndarray:
        scores = self._read(X)
        if not self.are_logits:
            return to_logits(of_each_class(scores), self.least_probability)[:, None]
        return (np.diff(scores) if scores.shape[1] == 2 else scores)[:, None]

    def label_proba(self, X: Any) -> Matrix:
        scores = self._read(X)
        if sparse.issparse(scores):
            return sparse.csr_array(scores)
        return expit(scores) if self.are_logits else scores

    def _read(self, X: Any) -> Any:
        if self.order is not None and as_frame(X) is None and X.shape[1] == len(self.order):
            X = X[:, self.order]
        scores = read_scores(X, self.target)
        is_within, fix = are_probabilities(scores), "Pass the same kind of scores as in fit."
        if sparse.issparse(scores) and (self.are_logits or not is_within):
            raise ValueError("Sparse scores must be probabilities, here and in fit.")
        if not (self.are_logits or is_within):
            raise ValueError(f"fit was given probabilities, and X has values outside [0, 1]. {fix}")
        if self.are_logits and is_within and scores.shape[0] >= MIN_ROWS:
            warn(f"fit was given logits, and X looks like probabilities. {fix}", ShiftWarning)
        return scores
