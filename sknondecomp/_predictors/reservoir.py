"""A bounded sample of a stream in which nearly all rows are of one class.

One pass learns too little from so few positives, and the scores that older models gave them
are no guide to a threshold. So such a stream is refitted, now and then, on this sample.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sknondecomp._utils.frames import Matrix, stack_rows

# A stream is rare if all classes but the commonest together have under this fraction.
RARE_FRACTION = 0.01
SURE_ROWS = 20  # A stream is known to be ordinary only after so many rare rows.
# Each class keeps about so many cells, within these numbers of rows.
MAX_CELLS, ROW_BOUNDS = 2**20, (1000, 8000)
HALF_LIFE_IN_RARE_ROWS = 500
GROWTH = 0.2  # The model is refitted when the rare rows have grown by this fraction.


@dataclass(frozen=True, eq=False)
class Reservoir:
    """Rows as they were read, with weights that stand for all the rows so far."""

    rows: Any
    y: np.ndarray
    weight: np.ndarray
    counts: np.ndarray  # These count each class's rows so far.
    fitted_at: int = 0  # The last refit came after so many rare rows.

    @classmethod
    def of(cls, rows: Matrix, y: np.ndarray, weight: np.ndarray, n_classes: int) -> Self:
        """Take in a chunk, whole."""
        kept = np.flatnonzero(weight)
        return cls(rows[kept], y[kept], weight[kept], np.bincount(y[kept], minlength=n_classes))

    @property
    def n_rare(self) -> int:
        """How many rows have not been of the commonest class."""
        return int(self.counts.sum() - self.counts.max())

    @property
    def is_rare(self) -> bool:
        """Whether they are too few to learn from in one pass."""
        return self.n_rare < RARE_FRACTION * self.counts.sum()

    @property
    def is_needed(self) -> bool:
        """Whether the stream is rare, or may yet turn out so."""
        return self.is_rare or self.n_rare < SURE_ROWS

    @property
    def is_due(self) -> bool:
        """Whether enough has come for a refit, which must hold rare rows out."""
        is_new = self.n_rare - self.fitted_at >= GROWTH * min(
            self.fitted_at, HALF_LIFE_IN_RARE_ROWS
        )
        return self.is_rare and is_new and np.sort(np.bincount(self.y, minlength=2))[-2] > 1

    def joined(self, new: Self) -> Self:
        """Add a later chunk."""
        rows = stack_rows(self.rows, new.rows)
        counts = self.counts + new.counts
        fading = 0.5 ** ((new.counts.sum() - new.counts[counts.argmax()]) / HALF_LIFE_IN_RARE_ROWS)
        y, weight = np.r_[self.y, new.y], np.r_[self.weight * fading, new.weight]
        return type(self)(rows, y, weight, counts, self.fitted_at)

    def thinned(self, rng: np.random.Generator) -> Self:
        """Keep each class's total weight, in a bounded number of rows."""
        size = int(np.clip(MAX_CELLS * len(self.y) // max(self.rows.size, 1), *ROW_BOUNDS))
        positions, weights = [], []
        for k in np.unique(self.y):
            rows = np.flatnonzero(self.y == k)
            weight = self.weight[rows]
            if len(rows) > size:
                running = weight.cumsum()
                marks = (np.arange(size) + rng.random()) * (running[-1] / size)
                kept, draws = np.unique(np.searchsorted(running[:-1], marks), return_counts=True)
                rows, weight = rows[kept], draws * (running[-1] / size)
            positions.append(rows)
            weights.append(weight)
        rows = np.concatenate(positions)
        return replace(self, rows=self.rows[rows], y=self.y[rows], weight=np.concatenate(weights))
