"""Making out-of-fold scores stand for the ensemble that is deployed.

A row's out-of-fold score comes from the one member that held it out, while new rows get the mean of
all members, which is less noisy and so less spread. The other members have trained on the row, so
their mean is too sure of its label. But their noise is independent of the held-out member's. So,
within each class, regressing the held-out score on their mean removes both that bias and the noise.
Of the residual, the part stays that the members' own disagreement does not explain.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.ndimage import uniform_filter1d

# The disagreement between the other members needs at least two of them.
MIN_MEMBERS = 3
MIN_ROWS = 5  # A line is fitted only to a class with so many rows.
# The regression bends at these quantiles, given so many rows. Thresholds fall in the tails.
KNOTS = {1000: [0.01, 0.1, 0.5, 0.8, 0.95, 0.99], 60: [0.5], 0: []}
# Labels are pooled, which leaves the rare ones' thresholds too high: this adds 0.01 of macro-F1.
RARE_LABEL_SHIFT = 0.3


@dataclass(frozen=True)
class OtherMembers:
    """The mean and the variance of the logits of the members that did not hold a row out."""

    mean: np.ndarray  # The shape is (rows, outputs).
    variance: np.ndarray
    n_members: int

    @classmethod
    def of(cls, logits: np.ndarray, owner: np.ndarray) -> Self:
        """Summarise logits of shape (rows, members, outputs), less each row's `owner`."""
        n_rows, n_members, _ = logits.shape
        others = logits[
            np.arange(n_rows)[:, None], (owner[:, None] + np.arange(1, n_members)) % n_members
        ]
        return cls(others.mean(1), others.var(1, ddof=1), n_members)

    def corrected(self, own: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return logits that are distributed, in each class, as the ensemble's on new rows."""
        scores = own.astype(np.float64)
        for rows in (np.flatnonzero(y == code) for code in np.unique(y)):
            for j in range(own.shape[1]):
                scores[rows, j] = self._shrunk(own, (rows, j))
        return scores

    def corrected_labels(self, own: np.ndarray, truth: np.ndarray, floor: float) -> np.ndarray:
        """Do so for a matrix of labels, all together, since a rare one has too few rows alone."""
        scores = own.astype(np.float64)
        for cells in map(np.nonzero, (truth, ~truth & (self.mean > floor))):
            scores[cells] = self._shrunk(own, cells)
        return scores - RARE_LABEL_SHIFT

    def _shrunk(self, own: np.ndarray, cells: tuple[np.ndarray | int, ...]) -> np.ndarray:
        held_out, mean = own[cells].astype(np.float64), self.mean[cells].astype(np.float64)
        if (n_rows := len(held_out)) < MIN_ROWS:
            return held_out
        knots = np.quantile(mean, next(levels for n, levels in KNOTS.items() if n_rows >= n))
        basis = np.c_[np.ones(n_rows), mean, np.maximum(mean[:, None] - knots, 0)]
        fitted = basis @ np.linalg.lstsq(basis.T @ basis, basis.T @ held_out)[0]
        # The noise differs along the scores, so neighbours measure it.
        residual, order, window = held_out - fitted, mean.argsort(), max(int(2 * n_rows**0.5), 20)
        noise, total = (
            uniform_filter1d(v[order], window)
            for v in (self.variance[cells].astype(np.float64), residual**2)
        )
        residual[order] *= np.sqrt(
            (1 - (1 - 1 / self.n_members) * noise / np.maximum(total, 1e-12)).clip(0, 1)
        )
        return fitted + residual


def owners(parts: list[np.ndarray]) -> np.ndarray:
    """Return the member that scored each row, where each has scored its part in turn."""
    return np.arange(len(parts)).repeat([*map(len, parts)])
