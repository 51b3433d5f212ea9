"""Streams that bring their classes one after the other."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import bdtrc

from sknondecomp._data import FitData
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ShiftWarning

MIN_ROWS = 20  # A run or a chunk is judged only if it has so many rows, and so many came before it.
# A class was scarce before its run if it had under this fraction of the run and of all rows.
SCARCE = 0.1
# A chunk is a flood if a class that was below the first share has the second share of it.
MINORITY, FLOOD = 0.35, 0.8
CHANCE = 1e-9


@dataclass(frozen=True, eq=False)
class ClassOrder:
    """How many rows of each class a stream has had, and the run of one class that it ends in."""

    counts: np.ndarray
    last: int = -1
    run: int = 0

    def followed_by(self, data: FitData) -> Self:
        """Take in a chunk. Warn if a class that was scarce comes in one long run, or fills it."""
        y = np.r_[self.last, data.y[data.weight > 0]]
        starts = np.r_[0, np.flatnonzero(np.diff(y)) + 1]
        lengths = np.diff(np.r_[starts, len(y)])
        lengths[0] += self.run - 1 if lengths[0] > 1 else 0  # The last chunk's run may go on.
        counts = np.bincount(y[1:], minlength=len(self.counts))
        runs = zip(starts[lengths >= MIN_ROWS], lengths[lengths >= MIN_ROWS], strict=True)
        sudden = [y[start] for start, length in runs if self._is_sudden(y[start], start, length)]
        if sudden or self._is_flood(counts):
            label = data.target.ordered.tolist()[sudden[0] if sudden else counts.argmax()]
            warn(
                f"The stream looks sorted by class: the rows of {label!r} come in one unbroken "
                "run. The model forgets the earlier classes, so its threshold and estimated "
                "prevalences are unreliable. Shuffle the rows before cutting them into chunks.",
                ShiftWarning,
            )
        return type(self)(self.counts + counts, int(y[-1]), int(lengths[-1]))

    def _is_sudden(self, code: int, start: int, length: int) -> bool:
        in_run = self.run if start == 0 else 0
        rows, own = self.counts.sum() - in_run, self.counts[code] - in_run
        return rows >= MIN_ROWS and own <= SCARCE * min(length, rows)

    def _is_flood(self, counts: np.ndarray) -> bool:
        rows, share = counts.sum(), (self.counts[counts.argmax()] + 1) / (self.counts.sum() + 2)
        if min(rows, self.counts.sum()) < MIN_ROWS or share > MINORITY:
            return False
        return counts.max() >= FLOOD * rows and bdtrc(counts.max() - 1, rows, share) < CHANCE
