"""Noticing that a column is no longer written as it was in `fit`."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
from scipy.special import bdtrc

from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ShiftWarning
from sknondecomp.tables._columns import Column

FALSE_ALARM_CHANCE = 1e-7
RATIO = 10  # A change of unit must multiply or divide the median by at least this.
MIN_ROWS = 30  # A column's size is judged only from so many values that are not 0.
MAX_USUAL = 0.9  # Whatever one class lacks, a column that is wholly lost must stand out.


def usual_fraction(overall: np.ndarray | float, by_class: Iterable[Any]) -> Any:
    """Return the fraction of unread values to allow for, as a sample may hold one class alone."""
    return reduce(np.maximum, (np.minimum(each, MAX_USUAL) for each in by_class), overall)


def is_unusual(
    count: np.ndarray | float, n_rows: np.ndarray | float, usual: np.ndarray | float
) -> Any:
    """Tell whether most of the rows that are usually read are not, beyond any chance."""
    return (count > n_rows * (1 + usual) / 2) & (
        bdtrc(count - 1, n_rows, np.maximum(usual, 0.01)) < FALSE_ALARM_CHANCE
    )


def warn_if_mostly(
    column: Column,
    is_odd: np.ndarray,
    problem: str,
    read_as: str,
    usual: float | None = None,
    missing: bool = False,
) -> None:
    """Warn if most rows have an odd level, which points to a change of format."""
    flags = column.per_row(is_odd, missing)
    if flags.mean() > 0.5 and (usual is None or is_unusual(int(flags.sum()), len(flags), usual)):
        example = [*(column.levels or []), None][column.values[flags.argmax()]]
        warn(
            f"Column {column.name!r} is mostly {problem}, such as {example!r}, and those are read "
            f"as {read_as!r}. Write the values as they were in fit.",
            ShiftWarning,
        )


@dataclass(frozen=True, eq=False)
class Sizes:
    """For some columns, the absolute values beyond which few of the training rows lay, if not 0."""

    indices: np.ndarray
    # Each column has a lower bound, an upper one and a far upper one, in three rows.
    bounds: np.ndarray

    @classmethod
    def fit(cls, rows: np.ndarray, indices: np.ndarray, classes: Iterable[np.ndarray]) -> Self:
        """Learn from a sample of the training rows, and from one of each class."""
        low, median, high, most = _quantiles_of_sizes(rows[:, indices], [0.01, 0.5, 0.99, 1])
        for some in classes:  # A rare class may lie beyond nearly all other rows.
            lower, upper = _quantiles_of_sizes(some[:, indices], [0.25, 0.75])
            low, high = np.fmin(low, lower), np.fmax(high, upper)
        bounds = [
            np.minimum(low, median / RATIO),
            np.maximum(high, median * RATIO),
            most * RATIO**2,
        ]
        counts = (np.abs(rows[:, indices]) > 0).sum(0)
        return cls(indices[counts >= MIN_ROWS], np.array(bounds)[:, counts >= MIN_ROWS])

    def changed(self, rows: np.ndarray) -> list[tuple[int, str]]:
        """Return the columns in which most values are now far larger or smaller, and which."""
        sizes, (low, high, far) = np.abs(rows), self.bounds
        n_rows = (sizes > 0).sum(0)
        below, above = ((sizes > 0) & (sizes < low)).sum(0), (sizes > high).sum(0)
        is_larger = is_unusual(above, n_rows, 0.01) | ((sizes > far).sum(0) > n_rows / 2)
        return [
            *((index, "larger") for index in self.indices[is_larger]),
            *((index, "smaller") for index in self.indices[is_unusual(below, n_rows, 0.01)]),
        ]


def _quantiles_of_sizes(rows: np.ndarray, fractions: list[float]) -> np.ndarray:
    """Return each column's quantiles of the absolute values that are not 0; NaN if it has none."""
    ordered = np.sort(np.where(rows == 0, np.nan, np.abs(rows)), 0)  # NaN comes last.
    at = np.outer(fractions, (np.isfinite(ordered).sum(0) - 1).clip(0)).round().astype(int)
    return np.take_along_axis(ordered, at, 0)
