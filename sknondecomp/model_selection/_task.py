"""The rows that `compare` was given, and its outer folds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, StratifiedKFold, check_cv

from sknondecomp._checks.columns import used_columns
from sknondecomp._checks.dates import DateColumn, date_columns
from sknondecomp._data import FitData, Target
from sknondecomp._data.copies import Copies
from sknondecomp._data.folds import MAX_STRATIFIED_GROUPS, check_groups
from sknondecomp._data.labels import check_labels, declared_order
from sknondecomp._data.splits import Split
from sknondecomp._storage import stored_as
from sknondecomp._training.splitting import declared_times, splits_in_time
from sknondecomp._utils.frames import as_frame, as_rows, count_rows
from sknondecomp._utils.validation import check_number
from sknondecomp.measures import Measure
from sknondecomp.tables._columns import Column, ReadColumns, column_names, read_column


@stored_as("sknondecomp.model_selection")
def _without_columns(X: Any, names: list[str]) -> Any:
    """Drop those of the named columns that X has."""
    if not names or (frame := as_frame(X)) is None:
        return X
    return frame.drop(names, strict=False).to_native()


@dataclass(frozen=True, eq=False)
class Task:
    """The features and labels, and what is known of how the rows belong together."""

    data: FitData
    y: Any  # The models get the labels in this form.
    measure: Measure
    dropped: list[str]  # These columns hold the target and the groups.
    times: np.ndarray | None
    time_column: Any  # This is None unless the times are a column of the features.

    @classmethod
    def read(
        cls, X: Any, y: Any, groups: Any, time: Any, measure: Measure, pos_label: Any, seed: int
    ) -> Self:
        """Take the named columns out of X, and validate all."""
        X, dropped = as_rows(X), [name for name in (y, groups) if isinstance(name, str)]
        y, groups = _values(X, y, "y"), _values(X, groups, "groups")
        labels, order = check_labels(y, "y"), declared_order(y)
        if count_rows(X) != len(labels):
            raise ValueError(f"X has {count_rows(X)} rows, and y has {len(y)}. They must match.")
        times, column = (None, None) if time is None else _times(X, time, len(labels))
        measure, weight = measure._with_order(order), np.ones(len(labels))
        target = Target.of_classes(labels, weight, None, pos_label, measure)
        features, groups = _without_columns(X, dropped), check_groups(groups, len(labels))
        data = FitData(features, target, target.encode(labels), weight, 1.0, False, seed)
        column = None if column in dropped else column
        return cls(
            replace(data, groups=groups), y if order else labels, measure, dropped, times, column
        )

    @cached_property
    def columns(self) -> dict[int, Column]:
        """The features by their positions; none if X is sparse."""
        return used_columns(self.data)

    @cached_property
    def dates(self) -> list[DateColumn]:
        """The features that hold dates."""
        return date_columns(self.data, self.columns)

    @cached_property
    def copies(self) -> Copies | None:
        """The copies of rows, unless groups already say which rows belong together."""
        if self.data.groups is not None:
            return None
        return Copies.find(self.data, [*self.columns.values()])

    def splits(self, cv: Any) -> list[Split]:
        """Return the positions of each outer fold's training rows and test rows."""
        data, positions = self.data, np.arange(len(self.data.y))
        if is_number := isinstance(cv, Real):
            check_number("cv", cv, 2, integer=True)
        if self.times is not None:
            cv = splits_in_time(cv, self.times, data.X, data.y, data.groups, data.seed)
        elif is_number:
            cv = self._shuffled(int(cv))
        X = np.empty((len(positions), 0)) if isinstance(data.X, Mapping) else data.X
        given = check_cv(cv).split(X, data.target.decode(data.y), data.groups)
        splits = [(positions[train], positions[test]) for train, test in given]
        if self.times is None and self.copies and (is_number or self.copies.are_many):
            # Each copy follows the first of its set.
            first = self.copies.distinct[self.copies.sets]
            splits = [
                (positions[np.isin(first, a)], positions[np.isin(first, b)]) for a, b in splits
            ]
        if self.times is not None:
            if data.groups is not None:
                splits = [self._with_whole_groups(*split) for split in splits]
            splits = [(a[self.times[a].argsort(stable=True)], b) for a, b in splits]
        return splits

    def _shuffled(self, n_folds: int) -> list[Split]:
        y, options = self.data.y, {"shuffle": True, "random_state": self.data.seed}
        if self.data.groups is None:
            rows = np.sort(self.copies.distinct) if self.copies else np.arange(len(y))
            splitter = StratifiedKFold(n_folds, **options)
            return [(rows[train], rows[test]) for train, test in splitter.split(rows, y[rows])]
        groups = self.data.group_codes()
        if (n_groups := len(np.unique(groups))) < n_folds:
            raise ValueError(f"There are {n_groups} groups, too few for cv={n_folds}. Lower cv.")
        if n_groups < MAX_STRATIFIED_GROUPS:
            splits = [*StratifiedGroupKFold(n_folds, **options).split(y, y, groups)]
            if all(len(test) for _, test in splits):
                return splits
        return [*GroupKFold(n_folds, **options).split(y, y, groups)]

    def _with_whole_groups(self, train: np.ndarray, test: np.ndarray) -> Split:
        """Leave every second group that spans the cut to the training rows, and test the others."""
        groups, rng = self.data.group_codes(), np.random.default_rng(self.data.seed)
        shared = rng.permutation(np.intersect1d(groups[train], groups[test]))
        return train[~np.isin(groups[train], shared[1::2])], test[
            ~np.isin(groups[test], shared[::2])
        ]


def _values(X: Any, given: Any, argument: str) -> Any:
    """Return the column that an argument names, or else the argument."""
    if not isinstance(given, str):
        return given
    if (frame := as_frame(X)) is None or given not in frame.columns:
        has = "X is no frame" if frame is None else f"X has {frame.columns[:20]}"
        raise ValueError(f"{argument}={given!r} must name a column, but {has}.")
    return frame.get_column(given).to_native()


def _times(X: Any, time: Any, n_rows: int) -> tuple[np.ndarray, Any]:
    """Return each row's time, and the name of its column if it has one."""
    if isinstance(time, str | Integral):
        position, times = declared_times(X, time)
        return times, column_names(X)[position] if hasattr(X, "shape") else position
    if (values := np.asarray(time)).shape != (n_rows,):
        raise ValueError(f"time must name a column, or hold a value for each of {n_rows} rows.")
    column = replace(read_column(values[:, None], 0), name="time")
    return declared_times(ReadColumns([column]), "time")[1], None
