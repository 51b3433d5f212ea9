"""From `cv`, `time` and X_val to the splits of a fit."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.model_selection import TimeSeriesSplit

from sknondecomp._checks.dates import DateColumn
from sknondecomp._data import FitData
from sknondecomp._data.folds import check_groups
from sknondecomp._data.splits import Split, Splits
from sknondecomp._utils.frames import as_frame, stack_frames, stack_rows, take_rows
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import DataWarning, ParameterWarning
from sknondecomp.tables._columns import column_names, read_column
from sknondecomp.tables._encoding import check_table
from sknondecomp.tables._guessing import read_times
from sknondecomp.tables._time_range import direction

AUTO_BACKTESTS = 3


def declared_times(X: Any, time: Any, kinds: Any = None) -> tuple[int, np.ndarray]:
    """Return the position of the column that `time` names, and each row's time."""
    names = column_names(X := check_table(X))
    if not isinstance(time, str | Integral) or (
        time not in names and time not in range(len(names))
    ):
        raise ValueError(
            f"time must be the name or position of one of the columns {names[:20]}; "
            f"got {time!r:.80}."
        )
    column = read_column(X, position := names.index(time) if time in names else int(time))
    asked = kinds.get(column.name, kinds.get(position)) if isinstance(kinds, dict) else None
    if column.kind == "category":  # Its levels may be numbers, or dates as text.
        cells = np.array([*(column.levels or ()), None], object)[column.values]
        column = read_column(cells[:, None], 0)
    found = read_times(column, asked if "%" in str(asked) or asked == "date" else None)
    if not found and column.levels is not None:
        raise ValueError(
            f"The time column {time!r} holds text such as {column.texts[0]!r}, which cannot be "
            "read as dates in one way. Convert it, as pandas.to_datetime does."
        )
    times = found[0] if found else column.values
    if n_missing := np.count_nonzero(~np.isfinite(times)):
        raise ValueError(
            f"{n_missing:,} row(s) have no time in {time!r}. Drop them, or fill it in."
        )
    if not np.ptp(times):
        raise ValueError(f"All rows have the same time in {time!r}, so none is later. Drop time=.")
    return position, times


def forward_splits(cv: Any, times: np.ndarray) -> list[Split]:
    """Return so many splits that test on the next period, or one that tests on a last fraction."""
    if isinstance(cv, str | Integral):
        splitter = TimeSeriesSplit(AUTO_BACKTESTS if cv == "auto" else int(cv))
        starts = [test[0] for _, test in splitter.split(times)]
    else:
        starts = [min(int((1 - cv) * len(times)), len(times) - 1)]
    # A cut splits no time, and leaves an earlier one to train on.
    cuts = np.unique(np.sort(times)[starts].clip(min=np.unique(times)[:2].max()))
    ends = zip(cuts, [*cuts[1:], np.inf], strict=True)
    return [
        (np.flatnonzero(times < a), np.flatnonzero((times >= a) & (times < b))) for a, b in ends
    ]


def splits_in_time(
    cv: Any, times: np.ndarray, X: Any, y: Any, groups: Any, seed: int
) -> list[Split]:
    """Show a splitter the rows in time order. A number or a fraction gives forward splits."""
    if cv is False:
        raise ValueError('time= asks for backtests, and cv=False holds no rows out. Set cv="auto".')
    if isinstance(cv, str | Real):
        return forward_splits(cv, times)
    order = np.lexsort((np.random.default_rng(seed).random(len(times)), times))
    if not hasattr(cv, "split"):
        return cv
    groups = None if groups is None else np.asarray(groups)[order]
    strata = y[order] if y.ndim == 1 else np.zeros(len(order), int)
    return [(order[a], order[b]) for a, b in cv.split(take_rows(X, order), strata, groups)]


def go_forward(splits: list[Split], times: np.ndarray) -> bool:
    """Tell whether no split tests on a row that is earlier than one that it trains on."""
    return bool(np.isfinite(times).mean() >= 0.5 and np.nanstd(times)) and all(
        np.nanmax(times[train], initial=-np.inf) <= np.nanmin(times[test], initial=np.inf)
        for train, test in splits
    )


def resolve_splits(
    data: FitData, time: Any, dates: list[DateColumn], *, is_trained: bool
) -> Splits:
    """List the user's splits, and say which are backtests. A model that `is_trained` has none."""
    cv, column, times = data.splits.cv, None, None
    window = getattr(cv, "max_train_size", None)
    data.comm.refuse(
        {"a splitter as cv": not isinstance(cv, str | Real), "time=": time is not None}
    )
    if time is not None:
        column, times = declared_times(data.X, time, data.column_kinds)
        if is_trained:
            return Splits(False, times=times, is_declared=True, column=column)
        groups = check_groups(data.groups, len(times))
        if data.splits.is_automatic:  # Rows with no weight must not fill a backtest.
            rows = np.flatnonzero(data.weight)
            cv = [(rows[a], rows[b]) for a, b in forward_splits(cv, times[rows])]
        else:
            cv = splits_in_time(cv, times, data.X, data.y, groups, data.seed)
    if cv is not False and not isinstance(cv, str | Real):
        cv = [*zip(*data.split_by(cv).folds(0), strict=True)]
        orders = (
            [times]
            if times is not None
            else [*(d.times for d in dates), np.arange(len(data.weight), dtype=float)]
        )
        forward = next((each for each in orders if go_forward(cv, each)), None)
        if forward is not None and not is_trained:
            if time is None and forward is orders[-1]:
                _check_order(dates, forward)
            return Splits(
                "auto", backtests=cv, times=forward, is_declared=True, column=column, window=window
            )
        if time is not None:
            warn(
                f"The test rows of cv do not follow its training rows in {time!r}, so there are no "
                'backtests, and expected_score may be too high for later rows. Set cv="auto".',
                ParameterWarning,
            )
    rough = [d for d in dates if d.trend.roughness and data.comm.size == 1 and cv is not False]
    if times is None and rough:
        return Splits(cv, times=max(rough, key=lambda date: date.trend.roughness).times)
    return Splits(cv, times=times, is_declared=times is not None, column=column)


def _check_order(dates: list[DateColumn], positions: np.ndarray) -> None:
    """Object if splits go forward by position, where the dates say otherwise."""
    signs = {direction(date.times, positions): date.name for date in dates}
    if 1 not in signs and -1 in signs:
        raise ValueError(
            f"The dates in {signs[-1]!r} show that the newest rows come first, so cv would train "
            f"on the future and test on the past. Set time={signs[-1]!r}, or sort the rows by time."
        )
    mixed = [
        date.name
        for date in dates
        if date.trend.roughness
        and not np.nanmedian(date.times[-len(positions) // 4 :]) > np.nanquantile(date.times, 0.7)
    ]
    if 1 not in signs and mixed:
        warn(
            "The test rows of cv follow its training rows in X, but their dates do not, so these "
            f"are no backtests and expected_score is too sure. Set time={mixed[0]!r}.",
            DataWarning,
        )


def joined_with_validation(data: FitData, time: Any) -> FitData:
    """Make one table of X and a later X_val, whose rows are then its one backtest."""
    later, n_rows = data.validation, len(data.weight)
    assert later is not None
    if data.params or type(data.X) is not type(later.X):
        raise ValueError(
            "With time=, X_val must be the same kind of table as X, and the inner model takes no "
            "arguments. Join the two tables, and set cv."
        )
    first, second = as_frame(data.X), as_frame(later.X)
    X = (
        stack_rows(data.X, later.X)
        if first is None or second is None
        else stack_frames(first, second).to_native()
    )
    rows, weight = np.arange(n_rows + len(later.weight)), np.r_[data.weight, later.weight]
    splits = [(rows[:n_rows], rows[n_rows:])]
    if not go_forward(splits, declared_times(X, time, data.column_kinds)[1]):
        raise ValueError(f"With time={time!r}, X_val must follow X in time. Drop time= or X_val.")
    groups = None if data.groups is None else np.r_[data.group_codes(), rows[n_rows:]]
    whole = replace(
        data, X=X, y=stack_rows(data.y, later.y), weight=weight, groups=groups, validation=None
    )
    return replace(whole, is_weighted=data.is_weighted or later.is_weighted).split_by(splits)
