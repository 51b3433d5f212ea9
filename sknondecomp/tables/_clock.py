"""Which columns tell when a row happened, judged by what they do."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import chdtrc
from scipy.stats import rankdata

from sknondecomp._data.folds import period_codes
from sknondecomp.tables._cross_fit import CrossFitTargets
from sknondecomp.tables._kinds import DAY, YEAR

DAY_NUMBERS, TIMESTAMPS = (19_000_101, 21_001_231), ((5e8, 4e9), (5e11, 4e12))  # s and ms
IN_STEP = 0.98  # the rank correlation of a column that only counts time
PROBED_ROWS, AGE_ROWS = 2000, 200
PERIODS = 30  # of equal numbers of rows
RARE_ROWS = 4  # in a short period, of which there are up to ten times as many
SIGNIFICANCE = 1e-4
STEADY = 0.75  # of the variation between periods, which a trend in one direction explains
GENERATION = 20  # years, which dates of birth span, and few tables' rows do
MIN_KNOWN = 0.5  # of the rows have a time, in the column that orders them


class Drift(NamedTuple):
    """How the targets change along a column."""

    moves: bool
    is_steady: bool  # in one direction, as with a price or an age, and unlike a run of periods

    @classmethod
    def along(
        cls, values: np.ndarray, cross_fit: CrossFitTargets, *, may_turn: bool = False
    ) -> "Drift":
        """Compare the targets' means in long periods, and in short ones.

        With `may_turn`, one peak or one trough counts as steady too.
        """
        rows = cross_fit.rows[np.isfinite(values[cross_fit.rows])]
        targets = cross_fit.targets[rows][:, cross_fit.targets.var(0).argsort()[::-1][:10]]
        found = cls(False, False)
        for target in (each for each in targets.T if len(each) and np.ptp(each)):
            n_rare = min(
                np.count_nonzero(target > target.mean()), np.count_nonzero(target < target.mean())
            )
            for n_periods in {PERIODS, int(np.clip(n_rare // RARE_ROWS, PERIODS, 10 * PERIODS))}:
                periods = period_codes(values[rows], n_periods)
                found = max(
                    found,
                    cls._between(periods, target, may_turn),
                    key=lambda d: (d.moves, not d.is_steady),
                )
        return found

    @classmethod
    def _between(cls, periods: np.ndarray, target: np.ndarray, may_turn: bool) -> "Drift":
        sizes = np.bincount(periods)
        means = np.bincount(periods, (target - target.mean()) / target.std()) / sizes
        statistic, freedom = sizes @ means**2, len(sizes) - 1
        if not (freedom and chdtrc(freedom, statistic) < SIGNIFICANCE):
            return cls(False, False)
        explained = max(_rise(sign * means, sizes, may_turn) for sign in (1, -1))
        return cls(True, bool(explained > STEADY * (statistic - freedom)))


def _rise(means: np.ndarray, sizes: np.ndarray, may_fall: bool) -> float:
    """Return the sum of squares that a rise explains, with any fall after the peak."""
    peak = int(means.argmax()) if may_fall else len(means)
    trend = [
        isotonic_regression(means[part], weights=sizes[part], increasing=up).x
        for part, up in ((np.s_[:peak], True), (np.s_[peak:], False))
        if len(means[part])
    ]
    return float(sizes @ np.concatenate(trend) ** 2)


def are_day_numbers(values: np.ndarray) -> bool:
    """Tell whether numbers are all dates of the form 20240131."""
    known = values[~np.isnan(values)]
    if not (len(known) and DAY_NUMBERS[0] <= known.min() < known.max() <= DAY_NUMBERS[1]):
        return False
    month, day = np.divmod(known % 10_000, 100)
    return bool((np.isin(month, range(1, 13)) & np.isin(day, range(1, 32))).all())


def may_be_timestamps(values: np.ndarray) -> bool:
    """Tell whether whole numbers all lie where timestamps do, as large prices may too."""
    known = values[~np.isnan(values)]
    is_within = len(known) and any(
        low <= known.min() <= known.max() < high for low, high in TIMESTAMPS
    )
    return bool(is_within and not (known % 1).any())


def in_order(times: np.ndarray) -> np.ndarray:
    """Return the rows that have a time, the oldest first."""
    return np.argsort(times, stable=True)[: np.isfinite(times).sum()]


def keeps_step(values: np.ndarray, order: np.ndarray) -> int:
    """Return 1 if a column only rises along rows in this order, -1 if it only falls, or else 0."""
    values = values[order[:: 1 + len(order) // PROBED_ROWS]]
    ranks = rankdata(values[~np.isnan(values)])
    if len(ranks) < MIN_KNOWN * len(values) or len(ranks) < PERIODS or not np.ptp(ranks):
        return 0
    up, down = (np.corrcoef(each, np.sort(ranks))[0, 1] > IN_STEP for each in (ranks, ranks[::-1]))
    return int(up) - int(down)


def is_origin(dates: np.ndarray, numbers: list[np.ndarray], cross_fit: CrossFitTargets) -> bool:
    """Tell whether dates only say how old something is, as those of births or of sign-ups do.

    They do if a column holds that age, or if they span a generation and are no sorted series.
    """
    seconds = _day_numbers_in_seconds(dates) if are_day_numbers(dates) else dates
    if not len(known := np.flatnonzero(np.isfinite(seconds))):
        return False
    rows = known[:: 1 + len(known) // AGE_ROWS]
    if any(_is_age(each[rows], seconds[rows], rows) for each in numbers):
        return True
    # Distinct dates, since many rows may share a placeholder such as 1900-01-01.
    if np.ptp(np.quantile(np.unique(seconds[known]), [0.05, 0.95])) < GENERATION * YEAR * DAY:
        return False
    is_sorted = keeps_step(dates, np.arange(len(dates)))
    return not is_sorted or Drift.along(dates, cross_fit).is_steady


def _day_numbers_in_seconds(values: np.ndarray) -> np.ndarray:
    year, month, day = values // 10_000, values // 100 % 100, values % 100
    return ((year + month / 12) * YEAR + day) * DAY


def _is_age(values: np.ndarray, seconds: np.ndarray, rows: np.ndarray) -> bool:
    """Tell whether numbers fall by one with each day, week, month or year of the dates."""
    values, seconds, rows = (each[np.isfinite(values)] for each in (values, seconds, rows))
    if len(values) < PERIODS or not (np.ptp(values) and np.ptp(seconds) and np.ptp(values - rows)):
        return False  # The last are row numbers.
    (spread, both), (_, own) = np.cov(seconds, values)
    units = DAY * np.array([1, 7, YEAR / 12, YEAR])
    is_linear = both < -IN_STEP * np.sqrt(spread * own)
    return bool(is_linear and np.isclose(both / spread * units, -1, atol=0.05).any())


def find_clock(
    dates: list[np.ndarray], numbers: list[np.ndarray], cross_fit: CrossFitTargets
) -> np.ndarray | None:
    """Return each row's time, if one of these columns gives it.

    A date does so unless it is an origin or, in unsorted rows, acts as if it did. Of several, the
    first choice is one by which the rows are sorted, and the next is the latest along which the
    targets move. Numbers that are as large as timestamps must show a run of periods.
    """
    positions = np.arange(len(cross_fit.weight))
    # The first rows rule nearly all numbers out, in a table that may be huge.
    large = [each for each in numbers if (each[:PROBED_ROWS] >= DAY_NUMBERS[0]).any()]
    dates = [*dates, *filter(are_day_numbers, large)]
    dates = [each for each in dates if np.isfinite(each).mean() >= MIN_KNOWN and np.nanstd(each)]
    dates = [each for each in dates if not is_origin(each, numbers, cross_fit)]
    for times in dates:
        if keeps_step(times, positions):
            return times
    drifts = [Drift.along(times, cross_fit) for times in dates]
    clocks = [pair for pair in zip(drifts, dates, strict=True) if not pair[0].is_steady]
    for times in () if clocks else filter(may_be_timestamps, large):
        if Drift.along(times, cross_fit, may_turn=True) == (True, False):
            return times
    return max(clocks, key=lambda c: (c[0].moves, np.nanmedian(c[1])))[1] if clocks else None
