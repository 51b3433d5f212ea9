"""Sparse scores and true labels as one list, and what thresholds make of it.

Everything here takes time in proportion to the stored scores plus the true labels.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from sknondecomp.measures import Measure
from sknondecomp.measures._labels import label_confusions
from sknondecomp.measures._operating_points import MARGIN, OperatingPoint, clearance
from sknondecomp.thresholds._search import between

MIN_SCORE = 0.004  # The model is not asked for scores below this.


@dataclass(frozen=True, eq=False)
class Events:
    """The (row, label) pairs that are true or have a score, in the order of rows."""

    column: np.ndarray  # This is the label's index, or 0 where all labels share one threshold.
    truth: np.ndarray
    score: np.ndarray  # A score that is not stored is 0.
    weight: np.ndarray
    n_columns: int
    # This is the weight of all pairs under one threshold, with those that are not listed.
    size: float

    @classmethod
    def of(cls, Y: Any, scores: Any, weight: np.ndarray, *, pooled: bool) -> Self:
        """List the pairs of a label matrix and its scores."""
        both = sparse.csr_array(scores + 1j * Y)  # One pass finds the union of the two.
        columns = np.zeros_like(both.indices) if pooled else both.indices
        pairs = columns.astype(np.int32), both.data.imag > 0, both.data.real.astype(np.float64)
        n_columns, labels_per_column = (1, Y.shape[1]) if pooled else (Y.shape[1], 1)
        return cls(
            *pairs, weight.repeat(np.diff(both.indptr)), n_columns, weight.sum() * labels_per_column
        )

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """What OFO runs over."""
        return self.column, self.truth, self.score, self.weight

    @cached_property
    def true(self) -> np.ndarray:
        """Each column's weight of true labels."""
        return self._total(np.flatnonzero(self.truth))

    def _total(self, positions: np.ndarray) -> np.ndarray:
        return np.bincount(self.column[positions], self.weight[positions], self.n_columns)

    def confusions(self, thresholds: np.ndarray) -> np.ndarray:
        """Return each column's confusion matrix."""
        predicted = np.flatnonzero(self.score >= thresholds[self.column])
        hits = self._total(predicted[self.truth[predicted]])
        return label_confusions(hits, self._total(predicted), self.true, self.size)

    def best_shared(self, measure: Measure, floors: np.ndarray, grid: np.ndarray) -> float:
        """Return the grid's best threshold for all columns, from histograms of their scores."""
        size, occurs = len(grid) + 1, self.true > 0
        passed = np.searchsorted(grid, self.score, "right") * (self.score >= floors[self.column])
        cells = passed * self.n_columns + self.column

        def above(weight: np.ndarray) -> np.ndarray:
            histogram = np.bincount(cells, weight, size * self.n_columns).reshape(size, -1)
            return histogram[:0:-1, occurs].cumsum(0)[::-1]

        values = [
            measure.value(label_confusions(hits, predicted, self.true[occurs], self.size))
            for hits, predicted in zip(
                above(self.weight * self.truth), above(self.weight), strict=True
            )
        ]
        return float(grid[np.nan_to_num(values, neginf=0).sum(1).argmax()])

    @cached_property
    def _ranked(self) -> list[np.ndarray]:
        """The scored events by column and falling score, as `arrays` gives them."""
        order = np.flatnonzero((self.score > 0) & (self.weight > 0))
        order = order[np.argsort(-self.score[order])]
        order = order[np.argsort(self.column[order], stable=True)]
        return [array[order] for array in self.arrays]

    def _running(self, values: np.ndarray) -> np.ndarray:
        """Sum values of the ranked events from the top of each column."""
        counts = np.bincount(self._ranked[0], minlength=self.n_columns)
        running = np.r_[0, values.cumsum()]
        return running[1:] - running[counts.cumsum() - counts].repeat(counts)

    def matching(self, ratio: float) -> np.ndarray:
        """Return thresholds that predict each label about `ratio` times as often as it is true.

        They rest on counts alone, so they suit a label whose scores all run low or high, and
        one with too few hits to tune on.
        """
        column, _, score, weight = self._ranked
        left_out = self._running(weight) > (ratio * self.true + 1)[column]
        thresholds = np.full(self.n_columns, MIN_SCORE)
        np.maximum.at(thresholds, column[left_out], score[left_out])
        return thresholds

    def best_each(self, measure: Measure) -> np.ndarray:
        """Return each column's exact best threshold; NaN if no true label has a score."""
        column, truth, score, weight = self._ranked
        thresholds = np.full(self.n_columns, np.nan)
        if not truth.any():
            return thresholds
        following = np.where(
            np.r_[column[1:] == column[:-1], False], np.r_[score[1:], 0], score / 2
        )
        # A best cut lies after a true label, and not between equal scores.
        ends = np.flatnonzero(following != score)
        cuts = np.unique(ends[np.searchsorted(ends, np.flatnonzero(truth))])
        counts = self._running(weight * truth)[cuts], self._running(weight)[cuts]
        confusions = label_confusions(*counts, self.true[column[cuts]], self.size)
        values = measure.value(confusions)
        if isinstance(measure, OperatingPoint):
            is_clear = clearance(measure, confusions, np.ones(2)) >= MARGIN
            values = np.where(is_clear | ~is_clear.any(), values, -np.inf)
        order = np.lexsort((-values, column[cuts]))
        best = cuts[order[np.unique(column[cuts], return_index=True)[1]]]
        thresholds[column[best]] = between(following[best], score[best])
        return thresholds
