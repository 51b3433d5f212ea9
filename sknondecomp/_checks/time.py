"""Dates that shuffled folds can learn the labels from, and that later rows will lack."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from scipy.special import chdtrc

from sknondecomp._data import FitData
from sknondecomp._utils.frames import as_frame, take_rows
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ShiftWarning
from sknondecomp.tables._columns import Column, read_column
from sknondecomp.tables._dates import date_order, to_seconds
from sknondecomp.tables._encoding import Encoding, check_table
from sknondecomp.tables._time_range import looks_like_times

PERIODS = 30  # of equal numbers of rows
RARE_ROWS = 4  # in a short period, of which there are up to ten times as many
SIGNIFICANCE = 1e-4
MIN_SPREAD = 0.2  # of the periods' rates, beyond chance, relative to the overall rate
MIN_TIMES = 10  # distinct values of a column of numbers, for it to count as a time
TRIED_ROWS = 50
SLACK = 0.02  # of the training span, by which a row of a random split may lie beyond it


@dataclass(frozen=True)
class TrainingTimeRange:
    """The end of the time that a column's labels are known for."""

    position: int
    order: str | None  # of the parts of a date that is written as text
    end: float

    def matters(self, X: Any, score: Callable[[Any], Any]) -> bool:
        """Tell whether a model's scores depend on the column, which a Pipeline may drop."""
        rows = take_rows(X, np.linspace(0, X.shape[0] - 1, TRIED_ROWS).astype(int))
        if (frame := as_frame(rows)) is None:
            swapped = np.array(rows)
            swapped[:, self.position] = rows[::-1, self.position]
        else:
            column = nw.maybe_reset_index(frame.get_column(frame.columns[self.position])[::-1])
            swapped = nw.maybe_reset_index(frame).with_columns(column).to_native()
        return bool(abs(score(rows) - score(swapped)).max() > 0)

    def extended(self, X: Any) -> Self:
        """Take in the times of more training rows."""
        times = to_seconds(read_column(check_table(X), self.position), self.order)
        return replace(self, end=float(np.nanmax(np.r_[self.end, times])))

    def check(self, X: Any) -> None:
        """Warn if most rows come later."""
        if len(getattr(X, "shape", ())) != 2:
            return
        column = read_column(X, self.position)
        if np.mean(to_seconds(column, self.order) > self.end) > 0.5:
            warn(
                f"Column {column.name!r} lies beyond its training times, during which the class "
                "prevalences changed. With shuffled folds, the model learnt each period's "
                "prevalence, which says nothing about later periods. These predictions may "
                "therefore be far worse than the held-out scores suggest. Drop the column, pass "
                "it as dates to a network or a TableTransformer, or fit on rows in time order "
                "with cv=TimeSeriesSplit().",
                ShiftWarning,
            )


def find_time_ranges(data: FitData, columns: list[Column]) -> tuple[TrainingTimeRange, ...]:
    """Return a range for each column of times over which the class rates move."""
    time_ranges = []
    for position, column in enumerate(columns):
        order = None if column.levels is None else date_order(column)
        if order or column.kind == "date" or _counts_time(column):
            times = to_seconds(column, order).astype(float)
            known = np.flatnonzero(np.isfinite(times))
            if len(known) and _rates_move(times[known], data.y[known]):
                end = times[known].max() + SLACK * np.ptp(times[known])
                time_ranges.append(TrainingTimeRange(position, order, float(end)))
    return tuple(time_ranges)


def _counts_time(column: Column) -> bool:
    """Tell whether numbers look like dates, or count up or down with the rows as day numbers do."""

    def fits(values: np.ndarray) -> bool:
        is_sorted = (values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all()
        is_counter = is_sorted and bool((values == np.round(values)).all())
        return is_counter or looks_like_times(values)

    parts = column.values[:MIN_TIMES], column.values  # the first few nearly always settle it
    is_like = column.kind == "number" and all(map(fits, parts))
    return bool(is_like) and len(np.unique(column.values)) >= MIN_TIMES


def _rates_move(times: np.ndarray, y: Any) -> bool:
    """Test each of the commonest classes or labels for unequal rates, in long and short periods."""
    totals = np.bincount(y) if y.ndim == 1 else np.bincount(y.indices, minlength=1)
    for k in np.argsort(-totals)[:10]:
        if 0 < totals[k] < len(times):
            flags = y == k if y.ndim == 1 else y[:, [k]].toarray()[:, 0]
            short = min(totals[k], len(times) - totals[k], 10 * PERIODS * RARE_ROWS) // RARE_ROWS
            if any(_differ(times, flags, n) for n in {PERIODS, max(short, PERIODS)}):
                return True
    return False


def _differ(times: np.ndarray, flags: np.ndarray, n_periods: int) -> bool:
    edges = np.quantile(times, np.linspace(0, 1, n_periods + 1)[1:-1])
    periods = np.unique(np.searchsorted(edges, times), return_inverse=True)[1]
    sizes, rate = np.bincount(periods), flags.mean()
    squares = ((np.bincount(periods, flags) - rate * sizes) ** 2 / sizes).sum()
    statistic, freedom = squares / (rate * (1 - rate)), len(sizes) - 1
    spread = np.sqrt(max(statistic - freedom, 0) * (1 - rate) / flags.sum())
    return spread > MIN_SPREAD and chdtrc(freedom, statistic) < SIGNIFICANCE


def ranges_that_matter(
    ranges: tuple[TrainingTimeRange, ...],
    data: FitData,
    encoding: Encoding | None,
    score: Callable[[Any], Any],
) -> tuple[TrainingTimeRange, ...]:
    """Return the latest range, in any process, of each column that later rows could mislead.

    Our own encoding guards the columns that it knows for times, and a Pipeline may drop one.
    """
    kinds = enumerate(encoding.layout.kinds if encoding else ())
    safe = {j for j, kind in kinds if getattr(getattr(kind, "number", kind), "time_range", None)}
    own = [each for each in ranges if each.position not in safe and each.matters(data.X, score)]
    every = sorted((each for part in data.comm.gather(own) for each in part), key=lambda r: r.end)
    return tuple({each.position: each for each in every}.values())
