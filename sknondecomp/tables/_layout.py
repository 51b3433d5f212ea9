"""Reading a table as a matrix, each column by its kind."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.stats import iqr

from sknondecomp._utils.frames import Matrix
from sknondecomp.tables._columns import column_names, read_column, read_columns
from sknondecomp.tables._contrast import Contrast
from sknondecomp.tables._cross_fit import CrossFitTargets
from sknondecomp.tables._guessing import TIME_INDEX, asked_kinds, fit_column
from sknondecomp.tables._kinds import Date, Empty, Kind, Number
from sknondecomp.tables._scalers import as_dense
from sknondecomp.tables._texts import Text
from sknondecomp.tables._time_range import TimeRange, fit_time_ranges

BLOCK_CELLS = 2**20
PROBED_ROWS = 1000  # An array's columns of codes are found from so many rows.
MAX_INTERVALS = 28  # Of more pairs of dates, those that follow each other most closely are taken.


def _is_numeric(X: Any) -> bool:
    return (isinstance(X, np.ndarray) or sparse.issparse(X)) and X.dtype.kind in "biuf"


def _may_be_codes(X: np.ndarray) -> np.ndarray:
    """Flag the columns of more than two values that are whole, or that repeat, in some rows."""
    rows = np.sort(X[:: 1 + len(X) // PROBED_ROWS].astype(float), 0)
    with np.errstate(invalid="ignore"):
        is_whole, steps = ~(rows % 1 > 0).any(0), np.diff(rows, axis=0)
    return ((steps > 0).sum(0) > 1) & (is_whole | ((steps == 0).mean(0) > 0.05))


def count_flagged(flagged: Callable[[np.ndarray], np.ndarray], matrix: Matrix) -> np.ndarray:
    """Count each column's flagged values, in little memory."""
    if not isinstance(matrix, np.ndarray):
        return np.bincount(matrix.indices[flagged(matrix.data)], minlength=matrix.shape[1])
    if matrix.flags.f_contiguous and len(matrix) > PROBED_ROWS:
        return np.array([np.count_nonzero(flagged(column)) for column in matrix.T])
    size = 1 + BLOCK_CELLS // matrix.shape[1]
    return np.sum([flagged(matrix[i : i + size]).sum(0) for i in range(0, len(matrix), size)], 0)


@dataclass(frozen=True, eq=False)
class Layout:
    """Reads a table as a matrix, in which a column of the table may fill several columns."""

    kinds: list[Kind]
    # The time between each of these pairs of date columns is a further feature.
    intervals: list[tuple[int, int]]
    time_ranges: list[TimeRange] = field(default_factory=list, kw_only=True)
    # This hides the times in training.
    hiding: TimeRange | None = field(default=None, kw_only=True)
    # The contrast is the last column.
    contrast: Contrast | None = field(default=None, kw_only=True)

    @classmethod
    def fit(
        cls,
        X: Any,
        column_kinds: dict[Any, str] | None,
        cross_fit: CrossFitTargets | None,
        codes: bool,
    ) -> tuple[Self, Any]:
        """Return a table's layout, and its matrix."""
        asked = asked_kinds(column_kinds, column_names(X))
        if sparse.issparse(X):
            if any(asked):
                raise ValueError("column_kinds needs a frame or a dense array, and X is sparse.")
            return cls([Number()] * X.shape[1], []), X
        if _is_numeric(X):  # X may be huge, so only columns that may be codes are looked at.
            kinds: Any = [Number()] * X.shape[1]
            for j in np.flatnonzero(_may_be_codes(X) | np.array([*map(bool, asked)])).tolist():
                kinds[j] = fit_column(
                    read_column(X, j, asked[j]), asked[j], cross_fit, codes, len(asked) > 1
                )[0]
            parts = None
        else:
            hints = [{"drop": "dropped"}.get(kind or "", kind or "") for kind in asked]
            columns = zip(read_columns(X, hints if any(asked) else None), asked, strict=True)
            kinds, parts = zip(
                *(fit_column(*pair, cross_fit, codes, len(asked) > 1) for pair in columns),
                strict=True,
            )
        dates = [j for j, kind in enumerate(kinds) if isinstance(kind, Date)]
        pairs = [*combinations(dates, 2)]
        if parts is not None and len(pairs) > MAX_INTERVALS:
            spreads = [iqr(parts[b][:, 0] - parts[a][:, 0], nan_policy="omit") for a, b in pairs]
            pairs = [pairs[i] for i in np.sort(np.argsort(spreads)[:MAX_INTERVALS])]
        layout = cls([*kinds], pairs[:MAX_INTERVALS])
        if parts is None:
            return layout, layout.read(X)
        return layout, np.ascontiguousarray(
            layout._joined([*parts], {j: parts[j][:, 0] for j in dates})
        )

    @property
    def is_plain(self) -> bool:
        """Whether a matrix of numbers is read as it is."""
        return all(type(kind) in (Number, Empty) for kind in self.kinds)

    @property
    def n_own_columns(self) -> int:
        """The number of columns before those of the intervals."""
        return sum(len(kind.outputs) for kind in self.kinds)

    @property
    def time_indices(self) -> list[int]:
        """The columns that may get a stand-in."""
        return [index for each in self.time_ranges for index in each.hidden.tolist()]

    def with_time_ranges(
        self,
        matrix: np.ndarray,
        asked: list[str | None],
        cross_fit: CrossFitTargets,
        *,
        hides: bool,
    ) -> Self:
        """Add the ranges of the dates. A column that the user calls a number is left alone."""
        firsts = np.cumsum([0, *(len(kind.outputs) for kind in self.kinds[:-1])]).tolist()
        kinds = dict(zip(firsts, self.kinds, strict=True))
        free = (j for j, given in zip(firsts, asked, strict=True) if given in (None, TIME_INDEX))
        numbers = [j for j in free if kinds[j].name.startswith("number")]
        numbers += range(self.n_own_columns, matrix.shape[1])
        ranges, hiding = fit_time_ranges(kinds, numbers, matrix, cross_fit, hides=hides)
        return replace(self, time_ranges=ranges, hiding=hiding)

    def with_contrast(self, matrix: Matrix, cross_fit: CrossFitTargets) -> tuple[Self, Any]:
        """Add a linear score of the numeric columns, if the labels call for one."""
        indices = np.flatnonzero([type(self.kinds[j]) is Number for j in self.owners()])
        indices = np.setdiff1d(indices, self.time_indices).astype(int)
        if sparse.issparse(matrix) or not (found := Contrast.fit(matrix, indices, cross_fit)):
            return self, matrix
        return replace(self, contrast=found[0]), np.c_[matrix, found[1]]

    def read(self, X: Any) -> Any:
        """Return the matrix, which is X itself if that is one."""
        matrix = self._own_columns(X)
        for time_range in self.time_ranges:
            matrix = time_range(as_dense(matrix))
        if self.contrast is None:
            return matrix
        matrix = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
        return np.c_[matrix, self.contrast(matrix)]

    def _own_columns(self, X: Any) -> Any:
        if X.shape[1] != len(self.kinds):
            raise ValueError(
                f"X has {X.shape[1]} features, but {len(self.kinds)} were seen in fit."
            )
        names = [kind.name for kind in self.kinds]
        if _is_numeric(X) and self.is_plain:
            return X
        if sparse.issparse(X) and {"category", "date", "text"} & {*names}:
            raise ValueError("X is sparse, but fit saw categories or dates. Pass a frame.")
        parts, times = [], {}
        columns = read_columns(X.toarray() if sparse.issparse(X) else X, names)
        for j, (kind, column) in enumerate(zip(self.kinds, columns, strict=True)):
            if isinstance(kind, Date):
                times[j] = kind.times(column)
            parts.append(kind.parts(times[j]) if isinstance(kind, Date) else kind.read(column))
        return self._joined(parts, times)

    def _joined(self, parts: list[np.ndarray], times: dict[int, np.ndarray]) -> np.ndarray:
        intervals = [(times[b] - times[a])[:, None] for a, b in self.intervals]
        parts = parts + intervals
        shape = len(parts[0]), sum(part.shape[1] for part in parts)
        return np.concatenate(parts, 1, np.empty(shape, order="F"))  # Columns copy fastest.

    def owners(self) -> list[int]:
        """Return the table's column for each column of the matrix."""
        own = [j for j, kind in enumerate(self.kinds) for _ in kind.outputs]
        last = [own[self.contrast.indices[-1]]] if self.contrast else []
        return own + [second for _, second in self.intervals] + last

    def column_name(self, table: Any, index: int) -> Any:
        """Return the name, or the position, of the source of a matrix column."""
        return column_names(table)[self.owners()[index]]

    def unlisted(self) -> set[int]:
        """Return the columns that are used although they fill no column of their own."""
        return set()

    def is_text(self) -> np.ndarray:
        """Flag the columns that hold scores of text."""
        return np.array([isinstance(self.kinds[j], Text) for j in self.owners()])

    def cross_fitted(self, matrix: Matrix, table: Any, cross_fit: CrossFitTargets) -> Any:
        """Return the matrix of rows that may have taught the scores of text, as `fit` had it."""
        for j, kind in enumerate(self.kinds):
            if isinstance(kind, Text):
                indices = np.equal(self.owners(), j)
                matrix[:, indices] = kind.cross_fitted(read_column(table, j), cross_fit)
        return matrix

    def refuse_infinity(self, matrix: Matrix, table: Any) -> None:
        """Name a column that holds infinity."""
        if len(infinite := np.flatnonzero(count_flagged(np.isinf, matrix))):
            raise ValueError(
                f"X contains infinity, in column {self.column_name(table, infinite[0])!r}. "
                "Replace it with NaN, which is read as missing, or with a finite value."
            )
