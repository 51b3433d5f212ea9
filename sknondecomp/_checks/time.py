"""The rows' times, and times that another library's model may have learnt the labels from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np

from sknondecomp._checks.columns import columns_of
from sknondecomp._data import FitData, Folds
from sknondecomp._data.folds import go_forward
from sknondecomp._utils.frames import Matrix, as_frame, stack_frames, stack_rows, take_rows
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import DataWarning, ShiftWarning
from sknondecomp.tables._clock import (
    MIN_KNOWN,
    Drift,
    are_day_numbers,
    find_clock,
    is_origin,
    keeps_step,
    may_be_timestamps,
)
from sknondecomp.tables._columns import Column, read_column
from sknondecomp.tables._cross_fit import CrossFitTargets
from sknondecomp.tables._dates import date_order, to_seconds
from sknondecomp.tables._encoding import Encoding, check_table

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
                "prevalences changed. The model may have learnt each period's prevalence, which "
                "says nothing about later periods, so these predictions may be poor. Fit on rows "
                "in time order with cv=TimeSeriesSplit(), in a network or behind a "
                "TableTransformer, or drop the column.",
                ShiftWarning,
            )


class _Values(NamedTuple):
    """A column of dates, in seconds, or of numbers."""

    position: int
    order: str | None
    is_date: bool
    values: np.ndarray


def _dates_and_numbers(data: FitData, columns: list[Column]) -> Iterator[_Values]:
    kinds = data.column_kinds if isinstance(data.column_kinds, dict) else {}
    for position, column in enumerate(columns):
        declared = kinds.get(column.name, kinds.get(position, "date"))
        if declared != "date" and "%" not in str(declared):
            continue
        order = None
        if column.levels is not None:
            order = date_order(column) if declared == "date" else declared
        if order or column.kind == "date" or column.name in kinds or position in kinds:
            yield _Values(position, order, True, to_seconds(column, order).astype(float))
        elif column.kind == "number":
            yield _Values(position, None, False, column.values)


def read_times(
    data: FitData, columns: list[Column]
) -> tuple[np.ndarray | None, tuple[TrainingTimeRange, ...]]:
    """Return each row's time if a column gives it, and the ranges along which the rates move."""
    found, cross_fit, ranges = [*_dates_and_numbers(data, columns)], _targets(data), []
    for position, order, is_date, times in found:
        if is_date or _may_count_time(times):
            is_sorted = keeps_step(times, np.arange(len(times)))
            drift = Drift.along(times, cross_fit, may_turn=not is_sorted)
            if drift.moves and not (drift.is_steady and may_be_timestamps(times) and not is_date):
                end = np.nanmax(times) + SLACK * (np.nanmax(times) - np.nanmin(times))
                ranges.append(TrainingTimeRange(position, order, float(end)))
    dates, numbers = _split(found)
    # The user's splits show which of several dates is the time.
    varied = (each for each in dates if np.isfinite(each).mean() >= MIN_KNOWN and np.nanstd(each))
    clock = next((each for each in varied if go_forward(data.cv, each)), None)
    return find_clock(dates, numbers, cross_fit) if clock is None else clock, tuple(ranges)


def _split(found: list[_Values]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    return [v.values for v in found if v.is_date], [v.values for v in found if not v.is_date]


def rates_move(data: FitData) -> bool:
    """Tell whether the class rates change along a date that may be the rows' time."""
    cross_fit = _targets(data)
    dates, numbers = _split([*_dates_and_numbers(data, columns_of(data.X) or [])])
    dates = [each for each in dates if not is_origin(each, numbers, cross_fit)]
    dates += [] if data.times is None else [data.times]
    return any(Drift.along(each, cross_fit).moves for each in dates)


def warn_if_unsorted(data: FitData) -> None:
    """Warn if splits go forward by position, but not by a time along which the rates move."""
    if (times := data.times) is None:
        return
    past, later = (np.nan_to_num(times[rows], nan=np.nanmedian(times)) for rows in data.cv[-1])
    is_mixed = np.quantile(past, 0.25) < np.median(later) < np.quantile(past, 0.75)
    if is_mixed and Drift.along(times, _targets(data)).moves:
        warn(
            "The test rows of cv follow its training rows in X, but their dates do not, so these "
            "are no backtests and expected_score is too sure. Sort the rows by time.",
            DataWarning,
        )


def with_later_validation(data: FitData) -> FitData | None:
    """If the dates show that X_val follows X, return them as one table with one forward split."""
    if (later := data.validation) is None or data.times is None or data.params:
        return None
    if type(data.X) is not type(later.X):
        return None
    frames = as_frame(data.X), as_frame(later.X)
    if frames[0] is not None and frames[1] is not None:
        X = stack_frames(frames[0], frames[1]).to_native()
    else:
        X = np.concatenate([data.X, later.X])
    n_rows = len(data.weight)
    split = np.arange(n_rows), n_rows + np.flatnonzero(later.weight)
    groups = (
        None
        if data.groups is None
        else np.r_[data.group_codes(), n_rows + np.arange(len(later.weight))]
    )
    whole = replace(
        data,
        X=X,
        y=stack_rows(data.y, later.y),
        weight=np.r_[data.weight, later.weight],
        is_weighted=data.is_weighted or later.is_weighted,
        cv=[(split[0][data.weight > 0], split[1])],
        groups=groups,
        validation=None,
        positions=None,
    )
    times = read_times(whole, columns_of(X) or [])[0]
    if times is None or not np.nanmax(times[:n_rows]) <= np.nanmin(np.r_[times[n_rows:], np.inf]):
        return None
    return replace(whole, times=times)


def _targets(data: FitData) -> CrossFitTargets:
    return CrossFitTargets.of(data, Folds([np.flatnonzero(data.weight)], []))


def _may_count_time(values: np.ndarray) -> bool:
    """Tell whether numbers look like dates, or count up or down with the rows as day numbers do."""

    def fits(values: np.ndarray) -> bool:
        is_sorted = (values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all()
        is_counter = is_sorted and bool((values == np.round(values)).all())
        return is_counter or are_day_numbers(values) or may_be_timestamps(values)

    parts = values[:MIN_TIMES], values  # the first few nearly always settle it
    return all(map(fits, parts)) and len(np.unique(values)) >= MIN_TIMES


def ranges_that_matter(
    ranges: tuple[TrainingTimeRange, ...],
    data: FitData,
    encoding: Encoding | None,
    score: Callable[[Any], Matrix],
) -> tuple[TrainingTimeRange, ...]:
    """Return the latest range, in any process, of each column that later rows could mislead.

    Our own encoding hides the columns that it takes for the time, and a Pipeline may drop one.
    """
    safe = set()
    if encoding is not None:
        owners = encoding.layout.owners()
        safe = {owners[slot] for slot in encoding.layout.time_slots}
    own = [each for each in ranges if each.position not in safe and each.matters(data.X, score)]
    every = sorted((each for part in data.comm.gather(own) for each in part), key=lambda r: r.end)
    return tuple({each.position: each for each in every}.values())
