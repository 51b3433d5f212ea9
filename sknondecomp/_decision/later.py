"""Scores that stand for later rows, period by period."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sknondecomp._data import OutOfFoldScores
from sknondecomp._data.folds import period_codes
from sknondecomp.prevalence._groups import are_samples

# The spread between fewer periods says next to nothing.
MIN_PERIODS, MAX_PERIODS = 3, 12
# A new period needs so many rows, since fewer would give their labels away when stored.
MIN_ROWS = 20


@dataclass(frozen=True, eq=False)
class LaterRows:
    """A summary of each period's scores, the oldest first."""

    periods: tuple[OutOfFoldScores, ...]
    are_backtests: bool  # Otherwise they are held-out rows whose times were hidden.
    is_open: bool = False  # The last period is open while its new rows are too few to be scored.

    @classmethod
    def of(cls, scores: OutOfFoldScores) -> Self:
        """Summarise rows that have periods. If those are too few, each is cut up."""
        assert scores.periods is not None
        parts = [np.flatnonzero(scores.periods == k) for k in np.unique(scores.periods)]
        n_cuts = -(-MIN_PERIODS // len(parts))
        parts = [cut for rows in parts for cut in np.array_split(rows, n_cuts) if len(cut)]
        return cls(
            tuple(scores.take(rows).thinned().blurred() for rows in parts), scores.are_backtests
        )

    @property
    def whole_periods(self) -> tuple[OutOfFoldScores, ...]:
        """The periods, without one that is still open."""
        return self.periods[:-1] if self.is_open else self.periods

    def pooled(self) -> OutOfFoldScores:
        """Return all periods as one summary."""
        whole = self.periods[0]
        for period in self.periods[1:]:
            whole = period.after(whole, None)
        return whole

    def followed_by(self, new: OutOfFoldScores, half_life: float | None) -> Self:
        """Add newer rows: as a period of their own, or to the last if either is short."""
        *earlier, last = self.periods
        fading = 0.5 ** (len(new.y) / (half_life or np.inf))
        joins = self.is_open or len(new.y) < MIN_ROWS
        earlier += [] if joins else [last]
        # A period that has faded away still shows how far periods differ.
        faded = [
            replace(
                p, weight=p.weight * max(fading, 1e-6), units=p.class_units() * max(fading, 1e-6)
            )
            for p in earlier
        ]
        # A few rows have no spread of their own to be rounded by.
        newest = new.after(last if joins else None, half_life).blurred(like=self.pooled())
        *sizes, size = (each.sizes(for_prevalences=True).sum() for each in (*faded, newest))
        is_open = bool(size < np.median(sizes) / 2)
        return replace(self, periods=(*faded, newest)[-MAX_PERIODS:], is_open=is_open)


def in_samples(scores: OutOfFoldScores) -> OutOfFoldScores:
    """Give a quantifier natural samples to learn from: the user's groups, or runs of time."""
    if scores.groups is not None and are_samples(scores.groups, scores.y, scores.weight):
        return scores
    runs = period_codes(np.arange(len(scores.y)), MAX_PERIODS)
    return replace(scores, groups=runs) if are_samples(runs, scores.y, scores.weight) else scores
