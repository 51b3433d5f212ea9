"""Dates along which the class rates move, and models that may have learnt the labels from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np

from sknondecomp._data import FitData, Folds
from sknondecomp._utils.frames import Matrix, as_frame, take_rows
from sknondecomp._utils.warnings import muted, warn
from sknondecomp.exceptions import ReliabilityWarning, ShiftWarning
from sknondecomp.tables._columns import Column, read_column
from sknondecomp.tables._cross_fit import CrossFitTargets
from sknondecomp.tables._encoding import Encoding, check_table
from sknondecomp.tables._guessing import read_times
from sknondecomp.tables._kinds import Date
from sknondecomp.tables._time_range import usual_range
from sknondecomp.tables._trend import Trend

TRIED_ROWS = 50
# A row of a random split may lie beyond the training dates by this part of their span.
SLACK = 0.02


class DateColumn(NamedTuple):
    """A column's times, and how the class rates change along them."""

    name: Any
    position: int
    order: str | None  # This is the order of day, month and year, if the date is text.
    times: np.ndarray
    trend: Trend


def date_columns(
    data: FitData, columns: dict[int, Column], read: Callable[[Column, Any], Any] = read_times
) -> list[DateColumn]:
    """Read the columns that hold dates."""
    cross_fit = CrossFitTargets.of(data, Folds([np.flatnonzero(data.weight)], []))
    found = ((j, c, read(c, data.kind_of(c.name, j))) for j, c in columns.items())
    return [
        DateColumn(column.name, j, times[1], times[0], Trend.along(times[0], cross_fit))
        for j, column, times in found
        if times and len(getattr(data.X, "shape", ())) == 2 and np.isfinite(times[0]).any()
    ]


def read_counter(column: Column, asked: str | None) -> tuple[np.ndarray, None] | None:
    """Return whole numbers that never fall along the rows. They may be days, and so may warn."""
    if asked or column.kind != "number" or (np.diff(column.values[:TRIED_ROWS] * 1.0) < 0).any():
        return None
    steps = np.diff(values := column.values.astype(float))
    is_counter = (steps >= 0).all() and not (values % 1).any() and np.count_nonzero(steps) >= 9
    return (values, None) if is_counter else None


def warn_of_moving_rates(dates: list[DateColumn]) -> None:
    """Name the dates that would void a guarantee if they are the rows' time."""
    if names := [date.name for date in dates if date.trend.moves]:
        warn(
            f"The class rates change along {names[:5]}. If that is when the rows happened, the "
            "guarantee does not hold for later rows: declare it as time=, drop confidence=, and "
            "read expected_score().bound_probability. For a date of birth, pass an age.",
            ReliabilityWarning,
        )


@dataclass(frozen=True)
class LastDate:
    """The end of the time that a column's labels are known for."""

    position: int
    order: str | None
    end: float

    def extended(self, X: Any) -> Self:
        """Take in the times of more training rows."""
        return replace(self, end=float(np.nanmax(np.r_[self.end, self._times(check_table(X))])))

    def check(self, X: Any) -> None:
        """Warn if most rows come later."""
        if len(getattr(X, "shape", ())) == 2 and np.mean(self._times(X) > self.end) > 0.5:
            warn(
                f"Column {read_column(X, self.position).name!r} lies beyond its training times, "
                "during which the class prevalences changed. The model may have learnt each "
                "period's prevalence, so these predictions may be poor. Declare it as time=, "
                "read it as a date in a network or a TableTransformer, or drop it.",
                ShiftWarning,
            )

    def _times(self, X: Any) -> np.ndarray:
        column = read_column(X, self.position)
        if self.order is None and column.levels is None:
            return column.values
        with muted(Warning):
            return Date(self.order or "iso", was_text=True).times(column)


def last_dates(
    dates: list[DateColumn],
    data: FitData,
    encoding: Encoding | None,
    score: Callable[[Any], Matrix],
) -> tuple[LastDate, ...]:
    """Return the end, over all processes, of each date that could mislead the model on later rows.

    Our own encoding protects the dates that it reads, and a Pipeline may drop one.
    """
    safe = {encoding.layout.owners()[j] for j in encoding.layout.time_indices} if encoding else ()
    own = []
    for date in dates:
        if (
            date.trend.moves
            and date.position not in safe
            and _matters(date.position, data.X, score)
        ):
            start, end = usual_range(date.times)
            own.append(LastDate(date.position, date.order, end + SLACK * (end - start)))
    every = sorted((each for part in data.comm.gather(own) for each in part), key=lambda d: d.end)
    return tuple({each.position: each for each in every}.values())


def _matters(position: int, X: Any, score: Callable[[Any], Matrix]) -> bool:
    rows = take_rows(X, np.linspace(0, X.shape[0] - 1, TRIED_ROWS).astype(int))
    if (frame := as_frame(rows)) is None:
        swapped = np.array(rows)
        swapped[:, position] = rows[::-1, position]
    else:
        column = nw.maybe_reset_index(frame.get_column(frame.columns[position])[::-1])
        swapped = nw.maybe_reset_index(frame).with_columns(column).to_native()
    return bool(abs(score(rows) - score(swapped)).max() > 0)
