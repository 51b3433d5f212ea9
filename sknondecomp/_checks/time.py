"""The rows' times, and times that another library's model may have learnt the labels from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from sknondecomp._checks.columns import columns_of
from sknondecomp._data import FitData, Folds
from sknondecomp._utils.frames import Matrix, as_frame, stack_frames, stack_rows, take_rows
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ShiftWarning
from sknondecomp.tables._clock import Drift, are_day_numbers, find_clock, may_be_timestamps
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
                "says nothing about later periods, so these predictions may be poor. Drop the "
                'column, declare it a "date" in column_kinds of a network or a TableTransformer, '
                "or fit on rows in time order with cv=TimeSeriesSplit().",
                ShiftWarning,
            )


def read_times(
    data: FitData, columns: list[Column]
) -> tuple[np.ndarray | None, tuple[TrainingTimeRange, ...]]:
    """Return each row's time if a column gives it, and the ranges along which the rates move."""
    dates: list[np.ndarray] = []
    numbers: list[np.ndarray] = []
    ranges, kinds = [], data.column_kinds if isinstance(data.column_kinds, dict) else {}
    cross_fit = _targets(data)
    for position, column in enumerate(columns):
        declared = kinds.get(column.name, kinds.get(position, "date"))
        if declared != "date" and "%" not in str(declared):
            continue
        order = None
        if column.levels is not None:
            order = date_order(column) if declared == "date" else declared
        is_date = bool(order) or column.kind == "date" or column.name in kinds or position in kinds
        if is_date or _may_count_time(column):
            times = to_seconds(column, order).astype(float)
            (dates if is_date else numbers).append(times)
            drift = Drift.along(times, cross_fit)
            if drift.moves and not (drift.is_steady and may_be_timestamps(times) and not is_date):
                end = np.nanmax(times) + SLACK * (np.nanmax(times) - np.nanmin(times))
                ranges.append(TrainingTimeRange(position, order, float(end)))
    return find_clock(dates, numbers, cross_fit), tuple(ranges)


def rates_move(data: FitData) -> bool:
    """Tell whether the rows have times, along which the class rates change."""
    return data.times is not None and Drift.along(data.times, _targets(data)).moves


def with_later_validation(data: FitData) -> FitData | None:
    """If the dates show that X_val follows X, return them as one table with one forward split."""
    if (later := data.validation) is None or data.times is None or data.params:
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


def _may_count_time(column: Column) -> bool:
    """Tell whether numbers look like dates, or count up or down with the rows as day numbers do."""

    def fits(values: np.ndarray) -> bool:
        is_sorted = (values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all()
        is_counter = is_sorted and bool((values == np.round(values)).all())
        return is_counter or are_day_numbers(values) or may_be_timestamps(values)

    parts = column.values[:MIN_TIMES], column.values  # the first few nearly always settle it
    is_like = column.kind == "number" and all(map(fits, parts))
    return bool(is_like) and len(np.unique(column.values)) >= MIN_TIMES


def ranges_that_matter(
    ranges: tuple[TrainingTimeRange, ...],
    data: FitData,
    encoding: Encoding | None,
    score: Callable[[Any], Matrix],
) -> tuple[TrainingTimeRange, ...]:
    """Return the latest range, in any process, of each column that later rows could mislead.

    Our own encoding knows what to do with dates and guards counters, and a Pipeline may drop one.
    """
    safe = set()
    if encoding is not None:
        layout, owners = encoding.layout, encoding.layout.owners()
        safe = {owners[slot] for slot in layout.time_slots}
        safe |= {
            j for j, kind in enumerate(layout.kinds) if kind.name == "date" and data.comm.size == 1
        }
    own = [each for each in ranges if each.position not in safe and each.matters(data.X, score)]
    every = sorted((each for part in data.comm.gather(own) for each in part), key=lambda r: r.end)
    return tuple({each.position: each for each in every}.values())
