"""What a model is told of a date that lies outside the training dates.

A model learns each period's class rate, and the last period may have been a lull or a rush. So
such a date, with any column that only counts along it, is replaced by a date at which the rates
were as they are expected to be. Our own models also learn to do without a date whose periods
differ. The hour, the weekday and the time between dates always stay.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata

from sknondecomp.tables._cross_fit import CrossFitTargets
from sknondecomp.tables._kinds import DAY, DAYS_IN_YEAR, Date, Kind, are_times
from sknondecomp.tables._trend import Trend

# A stand-in has the wanted rates in a window of each of these fractions of the rows.
WINDOWS, MIN_WINDOW_ROWS = (1 / 8, 1 / 24, 1 / 72, 1 / 216), 20
# A model trains on so many of the rows without their time. More would cost rows within the range.
HIDDEN_FRACTION = 0.25
YEARS_FOR_SEASONS = 2  # Over fewer years, the day of the year only repeats the time.
STRAY_FRACTION = 0.005  # So many dates at either end may be mistyped.
MIN_RANK_CORRELATION, PROBED_ROWS = 0.98, 2000


@dataclass(frozen=True, eq=False)
class TimeRange:
    """Where a column in `indices` lies outside its range, the `hidden` columns get stand-ins."""

    indices: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    hidden: np.ndarray
    stand_ins: np.ndarray

    @classmethod
    def of(cls, indices: list[int], starts: Any, ends: Any, stand_ins: dict[int, float]) -> Self:
        """Take the stand-ins by their column indices."""
        values = np.array([*stand_ins.values()], float)
        return cls(np.array(indices), starts, ends, np.array([*stand_ins]), values)

    def __call__(self, matrix: np.ndarray) -> np.ndarray:
        """Return the matrix with stand-ins in the rows that lie outside the range."""
        times = matrix[:, self.indices]
        return self.hide(matrix, np.any((times < self.starts) | (times > self.ends), axis=1))

    def inclusive(self) -> Self:
        """Return the range with its last time, which the rows of that time need in training.

        With stand-ins, they would teach the model that the stand-ins have their class rates.
        """
        starts, ends = np.nextafter(self.starts, -np.inf), np.nextafter(self.ends, np.inf)
        return replace(self, starts=starts, ends=ends)

    def hide(self, matrix: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return a copy of the matrix with stand-ins in these rows."""
        matrix = matrix.astype(float)
        matrix[np.ix_(np.arange(len(matrix))[rows], self.hidden)] = self.stand_ins
        return matrix


def usual_range(times: np.ndarray) -> tuple[float, float]:
    """Return the first and the last time, apart from a few that lie far from all others."""
    times = np.sort(times[np.isfinite(times)])
    k = min(max(int(STRAY_FRACTION * len(times)), 2), (len(times) - 1) // 6)
    low, high = times[k] - 2 * (times[3 * k] - times[k]), 3 * times[-1 - k] - 2 * times[-1 - 3 * k]
    return float(times[times >= low][0]), float(times[times <= high][-1])


def direction(values: np.ndarray, times: np.ndarray) -> int:
    """Return 1 if a column only rises with the time, -1 if it only falls, and otherwise 0."""
    rows = np.random.default_rng(0).choice(len(times), min(len(times), PROBED_ROWS), replace=False)
    known = rows[np.isfinite(values[rows] + times[rows])]
    ranks = rankdata(values[known[np.argsort(times[known], stable=True)]])
    if len(known) < max(len(rows) / 2, MIN_WINDOW_ROWS) or not np.ptp(ranks):
        return 0
    up, down = (np.corrcoef(each, np.sort(ranks))[0, 1] for each in (ranks, ranks[::-1]))
    return int(up > MIN_RANK_CORRELATION) - int(down > MIN_RANK_CORRELATION)


def fit_time_ranges(
    kinds: dict[int, Kind],
    numbers: list[int],
    matrix: np.ndarray,
    cross_fit: CrossFitTargets,
    *,
    hides: bool,
) -> tuple[list[TimeRange], TimeRange | None]:
    """Return the ranges of the dates and, if the model `hides` any in training, what does that.

    `kinds` has each kind by its first column index, and `numbers` lists those that may count time.
    """
    splits, ranges, learnt, taken = cross_fit.splits, [], dict[int, float](), set[int]()
    dates = [j for j in kinds if isinstance(kinds[j], Date) and np.isfinite(matrix[:, j]).any()]
    axes = [(matrix[:, j], {j}) for j in dates + [j for j in numbers if are_times(matrix[:, j])]]
    if splits.is_declared and splits.times is not None:
        named = [] if splits.column is None else [[*kinds][splits.column]]
        axes.insert(0, (splits.times, {j for j in named if np.isfinite(matrix[:, j]).all()}))
    for times, own in (axis for axis in axes if not axis[1] & taken):
        trend, is_declared = Trend.along(times, cross_fit), times is splits.times
        if not (is_declared or own <= {*dates} or (trend.moves and not trend.persistence)):
            continue
        others = sorted({*dates, *numbers} - taken) if is_declared or trend.moves else []
        signs = {j: sign for j in others if (sign := direction(matrix[:, j], times))}
        taken |= (signs := signs | dict.fromkeys(own, 1)).keys()
        timed = {j: kinds.get(j) for j in signs}
        is_learnt = hides and (is_declared or trend.roughness > 0)
        learnt |= _stand_ins(timed, matrix, None) if is_learnt else {}
        # A counter such as "days ago" may start again in each export, so a date goes before it.
        indices = [j for j in signs if j in dates or j in own] or [*signs]
        for end in (-1, 1) if indices else ():
            is_hidden = is_learnt and not trend.persistence
            rows = None if is_hidden else _typical_rows(end * times, cross_fit, trend.persistence)
            bounds = np.array([usual_range(matrix[:, j].astype(float)) for j in indices]).T
            # The last day or year may go on after the training rows, so it counts as later.
            starts, ends = np.nextafter(bounds, bounds[::-1]) if end > 0 else bounds
            is_high = np.array([signs[j] == end for j in indices])
            starts[is_high], ends[~is_high] = -np.inf, np.inf
            ranges.append(TimeRange.of(indices, starts, ends, _stand_ins(timed, matrix, rows)))
    never = np.full(len(learnt), np.inf)
    hiding = TimeRange.of([*learnt], never, never, learnt) if learnt else None
    return [*ranges, hiding] if hiding and splits.hides_times else ranges, hiding


def _stand_ins(
    kinds: dict[int, Kind | None], matrix: np.ndarray, rows: np.ndarray | None
) -> dict[int, float]:
    """Return the columns that tell the time, with their values in some rows or else as missing."""
    found: dict[int, float] = {}
    for index, kind in kinds.items():
        known = np.sort(matrix[rows, index]) if rows is not None else np.zeros(0)
        known = known[~np.isnan(known)]
        found[index] = time = known[len(known) // 2] if len(known) else np.nan
        if (
            isinstance(kind, Date)
            and np.ptp(usual_range(matrix[:, index])) < YEARS_FOR_SEASONS * DAYS_IN_YEAR * DAY
        ):
            found[index + kind.outputs.index("_day_of_year")] = time / DAY % DAYS_IN_YEAR
        if kind is not None and kind.n_levels is not None:
            found[index + len(kind.outputs) - 1] = -1
    return found


def _typical_rows(times: np.ndarray, cross_fit: CrossFitTargets, persistence: float) -> np.ndarray:
    """Return the rows around the time whose effect is nearest to the one that is expected."""
    rows = cross_fit.rows[np.isfinite(times[cross_fit.rows])]
    if not len(rows):
        return np.flatnonzero(np.isfinite(times))
    rows = rows[np.argsort(times[rows], stable=True)]
    terms, ordered = cross_fit.row_weight[rows, None] * cross_fit.targets[rows], times[rows]
    terms = terms - terms.mean(0)
    running = np.r_[0 * terms[:1], terms.cumsum(0)]
    wanted = persistence * terms[ordered >= ordered[int(0.9 * len(rows))]].mean(0)
    # Rows of one time share their windows, so that their order does not matter.
    at = (np.searchsorted(ordered, ordered) + np.searchsorted(ordered, ordered, "right")) // 2
    distance = np.where(ordered < ordered[int(0.9 * persistence * len(rows))], np.inf, 0)
    for reach in (max(int(len(rows) * part), MIN_WINDOW_ROWS) // 2 for part in WINDOWS):
        low = np.searchsorted(ordered, ordered[(at - reach).clip(0)])
        high = np.searchsorted(ordered, ordered[(at + reach - 1).clip(max=len(rows) - 1)], "right")
        means = (running[high] - running[low]) / (high - low)[:, None]
        distance += ((means - wanted) ** 2).sum(1)
    return rows[low[best := distance.argmin()] : high[best]]
