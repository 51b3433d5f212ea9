"""How a fit holds rows out, and what it knows of their time."""

from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

import numpy as np

# A split has the positions to train on, and those to test on.
Split = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class Splits:
    """The folds of one model, and the backtests that judge it. `fit` resolves them once."""

    cv: Any = False  # This is "auto", a number of folds, a fraction, a list of splits or False.
    in_blocks: bool = False  # A block holds neighbouring groups, which may be periods.
    backtests: list[Split] = field(default_factory=list)
    # This is each row's declared time, or else the date along which the class rates jump most.
    times: np.ndarray | None = None
    # The user declares the time by `time=`, or by splits that go forward.
    is_declared: bool = False
    column: int | None = None  # This is the index of the column that `time=` names.
    window: int | None = None  # A splitter may limit the number of training rows to this.
    # A quantifier sees no times, since they would tell it the prevalence.
    hides_times: bool = False

    @property
    def is_automatic(self) -> bool:
        """Whether `cv` leaves it to this library which rows are held out."""
        return isinstance(self.cv, str | Real) and self.cv is not False

    def subset(self, rows: np.ndarray) -> Self:
        """Keep the rows at these positions."""

        def kept(splits: list[Split]) -> list[Any]:
            return [tuple(np.flatnonzero(np.isin(rows, side)) for side in each) for each in splits]

        cv = kept(self.cv) if isinstance(self.cv, list) else self.cv
        times = None if self.times is None else self.times[rows]
        return replace(self, cv=cv, backtests=kept(self.backtests), times=times)
