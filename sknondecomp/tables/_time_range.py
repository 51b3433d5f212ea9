"""What a model is told of the time of a row that lies outside the training times.

A model learns each period's class rate, which tells nothing of later periods, and the last one may
have been a lull or a rush. So such a row's time is hidden. Its hour, its weekday and the time
between its dates stay. Our own models also train on rows with hidden times, and so learn both
cases. Any other model is shown a time at which the rates were typical.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sknondecomp.tables._clock import find_clock, in_order, is_origin, keeps_step
from sknondecomp.tables._cross_fit import CrossFitTargets
from sknondecomp.tables._kinds import DAY, YEAR, Date, Kind

WINDOWS = 8, 24, 72, 216  # A typical time has usual rates in each of these parts of the rows.
MIN_WINDOW = 20  # rows; fewer show no rate
# Of the rows that a model trains on. More costs rows within the range, and fewer costs later ones.
HIDDEN_FRACTION = 0.25
SEASONS = 2  # years, before the day of the year is more than the time again


@dataclass(frozen=True, eq=False)
class TimeRange:
    """Where any of some slots lies outside its range, others get a stand-in."""

    slots: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    hidden: np.ndarray  # the slots that tell the time
    stand_ins: np.ndarray  # for each of those

    @classmethod
    def hiding(cls, kinds: dict[int, Kind], matrix: np.ndarray, *, always: bool) -> Self:
        """Hide all these columns together; each kind is listed under its first slot."""
        times = matrix[:, [*kinds]].astype(float)
        stand_ins: dict[int, float] = {}
        for (slot, kind), own in zip(kinds.items(), times.T, strict=True):
            stand_ins |= _stand_ins(slot, kind, own, np.nan)
        # The last year or day may go on after the training rows, so it counts as later.
        ends = (
            np.full(len(kinds), -np.inf) if always else np.nextafter(np.nanmax(times, 0), -np.inf)
        )
        return cls(np.array([*kinds]), np.nanmin(times, 0), ends, *_arrays(stand_ins))

    @classmethod
    def with_typical(
        cls, slot: int, kind: Kind, times: np.ndarray, cross_fit: CrossFitTargets
    ) -> Self:
        """Replace one column by the time around which the targets are nearest to their mean."""
        stand_ins = _stand_ins(slot, kind, times, _typical_time(times, cross_fit))
        start, end = np.nanmin(times, keepdims=True), np.nanmax(times, keepdims=True)
        return cls(np.array([slot]), start, end, *_arrays(stand_ins))

    @property
    def is_learnt(self) -> bool:
        """Whether times are hidden, which a model must have met in training."""
        return bool(np.isnan(self.stand_ins[0]))

    def __call__(self, matrix: np.ndarray) -> np.ndarray:
        """Return the matrix with stand-ins in the rows that lie outside the range."""
        times = matrix[:, self.slots]
        return self.hide(
            matrix, np.flatnonzero(((times < self.starts) | (times > self.ends)).any(1))
        )

    def hide(self, matrix: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return a copy of the matrix with stand-ins in these rows."""
        matrix = matrix.astype(float)
        matrix[np.ix_(np.arange(len(matrix))[rows], self.hidden)] = self.stand_ins
        return matrix


def _stand_ins(slot: int, kind: Kind, times: np.ndarray, time: float) -> dict[int, float]:
    """Return the slots of a column that tell the time, with their values at another time."""
    found = {slot: time}
    if isinstance(kind, Date) and np.nanmax(times) - np.nanmin(times) < SEASONS * YEAR * DAY:
        found[slot + kind.outputs.index("_day_of_year")] = time / DAY % YEAR
    if kind.n_levels is not None:
        found[slot + len(kind.outputs) - 1] = -1
    return found


def _arrays(stand_ins: dict[int, float]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([*stand_ins]), np.array([*stand_ins.values()], float)


def _typical_time(times: np.ndarray, cross_fit: CrossFitTargets) -> float:
    rows = cross_fit.rows[np.isfinite(times[cross_fit.rows])]
    if not len(rows):
        return float(np.nanmedian(times))
    rows = rows[np.argsort(times[rows], stable=True)]
    terms = cross_fit.row_weight[rows, None] * cross_fit.targets[rows]
    running, ordered = np.r_[0 * terms[:1], (terms - terms.mean(0)).cumsum(0)], times[rows]
    # Rows of one time share their windows, so that their order does not matter.
    at = (np.searchsorted(ordered, ordered) + np.searchsorted(ordered, ordered, "right")) // 2
    distance = np.zeros(len(rows))
    for reach in (max(len(rows) // parts, MIN_WINDOW) // 2 for parts in WINDOWS):
        low = np.searchsorted(ordered, ordered[(at - reach).clip(0)])
        high = np.searchsorted(ordered, ordered[(at + reach - 1).clip(max=len(rows) - 1)], "right")
        distance += (((running[high] - running[low]) / (high - low)[:, None]) ** 2).sum(1)
    return float(ordered[distance.argmin()])


def fit_time_ranges(
    kinds: list[Kind],
    asked: list[str | None],
    matrix: np.ndarray,
    cross_fit: CrossFitTargets,
    *,
    hides: bool,
) -> tuple[list[TimeRange], np.ndarray | None]:
    """Return the ranges of the columns that tell the time, and each row's time if one gives it.

    Once the order of the rows is known, a number that only counts along it is such a column.
    """
    firsts = np.cumsum([0, *(len(kind.outputs) for kind in kinds[:-1])]).tolist()
    by_slot = dict(zip(firsts, kinds, strict=True))
    dates = [j for j in firsts if isinstance(by_slot[j], Date) and np.isfinite(matrix[:, j]).any()]
    guessed = (j for j, given in zip(firsts, asked, strict=True) if not given)
    numbers = [j for j in guessed if by_slot[j].name.startswith("number")]
    values = [matrix[:, j] for j in numbers]
    times = find_clock([matrix[:, j] for j in dates], values, cross_fit)
    if times is None and not cross_fit.in_time_order:
        return [], None
    order = np.arange(len(matrix)) if times is None else in_order(times)
    slots = [j for j in sorted(dates + numbers) if keeps_step(matrix[:, j], order)]
    if times is not None:  # Other dates, such as a due date, follow the time more loosely.
        others = (j for j in dates if not is_origin(matrix[:, j], values, cross_fit))
        slots = sorted({*slots, *others})
    if hides and slots:
        timed = {j: by_slot[j] for j in slots}
        return [TimeRange.hiding(timed, matrix, always=cross_fit.hides_times)], times
    return [TimeRange.with_typical(j, by_slot[j], matrix[:, j], cross_fit) for j in slots], times
