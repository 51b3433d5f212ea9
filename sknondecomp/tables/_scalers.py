"""From a matrix of raw numbers and level codes to inputs of about unit scale."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.preprocessing import MaxAbsScaler

from sknondecomp._utils.frames import Matrix
from sknondecomp.tables._interpolation import Interpolation

MAX_SPARSE_OUTPUTS = 2**16  # Beyond so many, rarer columns share outputs with the common ones.
ONE_HOT_LEVELS = 32
N_QUANTILES = 101
FAR_KNOTS = np.outer([-1, 1], [2, 3, 4, 6, 10, 20, 50, 150, 1000]).ravel()
# Lookup tables pay from so many rows on, and up to so many columns.
LONG_COLUMN, MAX_TABULATED = 1024, 512
FLAG_BOUND = 3
# A constant's size says nothing of its changes, so its scale starts just above float32's rounding.
AT_REST = 1e-5
# A flag has been recoded if this fraction of the rows, and this number, hold other values.
RECODED, MIN_RECODED = 0.2, 10
OUTLYING, LARGEST_CELL = 100, 10  # Both are multiples of the size of a sparse column's usual value.
FARTHEST_CELL = 1000.0  # Scaled sparse input is clipped to this.
LIKE_UNITS = 10  # Columns of words differ in scale by less than this.


def as_dense(block: Matrix) -> np.ndarray:
    """Return a few rows or columns as an array of floats."""
    return np.asarray(block if isinstance(block, np.ndarray) else block.toarray(), np.float64)


@dataclass(frozen=True, eq=False)
class SparseScaler:
    """Scales each used column of a wide sparse matrix, and gives it an output column."""

    indices: np.ndarray
    scales: np.ndarray  # A column that is not used has a scale of 0.
    n_outputs: int

    @classmethod
    def fit(cls, X: Any, keep_constant: bool, evenly: bool) -> Self:
        """Learn scales that give rows a length of about 1; `evenly`, like columns share one."""
        X = sparse.csr_array(X, dtype=np.float64, copy=True)
        X.data = np.nan_to_num(X.data)
        X.eliminate_zeros()
        frequency = np.bincount(X.indices, minlength=X.shape[1]) + keep_constant
        used = np.argsort(-frequency, stable=True)[: max(np.count_nonzero(frequency), 1)]
        largest = MaxAbsScaler().fit(X).scale_
        # One wild cell must not silence the rest of its column.
        logs = np.bincount(X.indices, np.log(np.abs(X.data)), X.shape[1])
        usual = np.exp(logs / np.maximum(frequency - keep_constant, 1))
        scale = 1 / np.where(largest > OUTLYING * usual, usual, largest)[used]
        if evenly:
            ratio = scale / (typical := np.median(scale))
            scale[np.maximum(ratio, 1 / ratio) < LIKE_UNITS] = typical
        squares = (abs(X[:, used]) * scale).tocsr().minimum(LARGEST_CELL).power(2).sum(1)
        indices, scales = np.zeros(X.shape[1], np.int32), np.zeros(X.shape[1])
        indices[used] = np.arange(len(used)) % MAX_SPARSE_OUTPUTS
        scales[used] = scale / np.sqrt(max(squares.mean(), 1e-12))
        return cls(indices, scales, min(len(used), MAX_SPARSE_OUTPUTS))

    def __call__(self, rows: Matrix) -> sparse.csr_array:
        """Scale some rows."""
        rows = sparse.csr_array(rows)
        values = np.nan_to_num(rows.data * self.scales[rows.indices]).clip(
            -FARTHEST_CELL, FARTHEST_CELL
        )
        parts = values, self.indices[rows.indices], rows.indptr.copy()
        scaled = sparse.csr_array(parts, shape=(rows.shape[0], self.n_outputs))
        scaled.eliminate_zeros()
        return scaled


@dataclass(frozen=True, eq=False)
class DenseScaler:
    """Which columns become which outputs, in the order of the outputs."""

    continuous: np.ndarray
    knots: list[tuple[np.ndarray, np.ndarray]]
    two_valued: np.ndarray
    centres: np.ndarray
    spans: np.ndarray
    pairs: np.ndarray  # These are each flag's two values, or NaN where they are not known.
    with_gaps: np.ndarray
    gap_shares: np.ndarray
    # Each one-hot flag has a row with its column, its level's code and that level's fraction.
    one_hot: np.ndarray
    coded: np.ndarray
    n_levels: list[int]
    # This is each column's median or commonest code, or NaN if it is mostly missing.
    typical: np.ndarray

    @property
    def n_outputs(self) -> int:
        """Columns in the output."""
        return len(self.input_indices)

    @property
    def input_indices(self) -> np.ndarray:
        """The input column that each output comes from."""
        flags = self.one_hot[:, 0].astype(int)
        return np.r_[self.continuous, self.two_valued, self.with_gaps, flags, self.coded]

    @classmethod
    def fit(
        cls,
        sample: Matrix,
        sizes: dict[int, int],
        flagged: set[int],
        codes: bool,
        keep_constant: bool,
    ) -> Self:
        """Learn from a sample.

        `sizes` has the number of levels of each column of codes. The `flagged` ones get flags.
        """
        continuous, two_valued, with_gaps, one_hot = {}, {}, {}, []
        numbers = np.setdiff1d(np.arange(sample.shape[1]), [*sizes])
        typical = np.full(sample.shape[1], np.nan)
        for block in np.array_split(numbers, 1 + len(numbers) // 32):
            for j, column in zip(block.tolist(), as_dense(sample[:, block]).T, strict=True):
                seen = column[~np.isnan(column)]
                if len(seen) >= len(column) / 2:
                    typical[j] = np.partition(seen, len(seen) // 2)[len(seen) // 2]
                if 0 < len(seen) < len(column):
                    with_gaps[j] = 1 - len(seen) / len(column)
                low, high = (seen.min(), seen.max()) if len(seen) else (0.0, 0.0)
                if ((seen != low) & (seen != high)).any():
                    continuous[j] = scaling_knots(seen)
                elif low < high:
                    two_valued[j] = (
                        low + (high - low) * (seen == high).mean(),
                        high - low,
                        low,
                        high,
                    )
                elif keep_constant:
                    two_valued[j] = low, AT_REST * (abs(low) or 1.0), np.nan, np.nan
        for j, size in sizes.items():
            counts = np.bincount(sample[:, j].astype(int) + 1, minlength=size + 1)
            typical[j], counts = counts.argmax() - 1, counts[1:]
            fractions = counts[: ONE_HOT_LEVELS * (j in flagged)] / len(sample)
            # Of two levels that fill a column, one says it all.
            start = int(size <= 2 and counts.sum() == len(sample))
            one_hot += [(j, code, fractions[code]) for code in range(start, len(fractions))]
        many = {j: size + 1 for j, size in sizes.items() if codes and size > ONE_HOT_LEVELS}
        flags = np.reshape([*two_valued.values()], (-1, 4))
        return cls(
            continuous=np.array([*continuous], int),
            knots=[*continuous.values()],
            two_valued=np.array([*two_valued], int),
            centres=flags[:, 0].copy(),
            spans=flags[:, 1].copy(),
            pairs=flags[:, 2:].copy(),
            with_gaps=np.array([*with_gaps], int),
            gap_shares=np.array([*with_gaps.values()]),
            one_hot=np.reshape(one_hot, (-1, 3)),
            coded=np.array([*many], int),
            n_levels=[*many.values()],
            typical=typical,
        )

    def expecting_gaps(self, indices: np.ndarray, share: float) -> Self:
        """Flag missing values in these columns too, which a share of the rows will have."""
        indices = np.intersect1d(indices, np.r_[self.continuous, self.two_valued])
        kept = ~np.isin(self.with_gaps, indices)
        shares = np.r_[self.gap_shares[kept], np.full(len(indices), share)]
        return replace(self, with_gaps=np.r_[self.with_gaps[kept], indices], gap_shares=shares)

    def recoded_flags(self, rows: Matrix) -> np.ndarray:
        """Return the two-valued columns that now often hold other values."""
        values = as_dense(rows[:, self.two_valued])[..., None]
        is_other = (np.abs(values - self.pairs) > 1e-4 * self.spans[:, None]).all(-1)
        return self.two_valued[is_other.sum(0) >= max(RECODED * len(values), MIN_RECODED)]

    def __call__(self, rows: Matrix) -> np.ndarray:
        """Scale some rows."""
        # Column by column, in which form the network takes them too.
        columns, out = as_dense(rows).T, np.empty((self.n_outputs, rows.shape[0]))
        sizes = map(len, (self.continuous, self.two_valued, self.with_gaps, self.one_hot))
        continuous, two_valued, gaps, flags, codes = np.split(out, np.cumsum([*sizes]))
        is_long = rows.shape[0] >= LONG_COLUMN and len(self.knots) <= MAX_TABULATED
        for i, j in enumerate(self.continuous):
            continuous[i] = (
                self._tables[i](columns[j]) if is_long else np.interp(columns[j], *self.knots[i])
            )
        centred = (columns[self.two_valued] - self.centres[:, None]) / self.spans[:, None]
        two_valued[:] = centred.clip(-FLAG_BOUND, FLAG_BOUND)
        numbers = out[: len(continuous) + len(two_valued)]
        np.copyto(numbers, 0, where=np.isnan(numbers))
        np.subtract(np.isnan(columns[self.with_gaps]), self.gap_shares[:, None], out=gaps)
        position, code, share = self.one_hot.T
        used, position = np.unique(position.astype(int), return_inverse=True)
        # Small integers are quicker to repeat and to compare.
        levels = columns[used].astype(np.int16)
        np.subtract(levels[position] == code.astype(np.int16)[:, None], share[:, None], out=flags)
        codes[:] = columns[self.coded] + 1
        return out.T

    @cached_property
    def _tables(self) -> list[Interpolation]:
        return [Interpolation.of(*knots) for knots in self.knots]


def scaling_knots(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the knots of a rising, bounded map to about unit scale.

    It averages two views. A robust z-score keeps distances; its tails are logarithmic, not
    flat, as a rare class may live out there. The rank among the distinct values spreads out
    skewed and lumpy columns.
    """
    values = np.sort(values)
    distinct = values[np.append(True, values[1:] > values[:-1])]
    knots = _quantiles(distinct, np.linspace(0, 1, min(N_QUANTILES, len(distinct))))
    low, median, high = _quantiles(values, np.array([0.05, 0.5, 0.95]))
    spread = (high - low) / 3.3 or np.median(np.abs(distinct - median))
    # Knots at fixed z-scores too, or one outlier would flatten the last interval.
    knots = np.union1d(knots, median + spread * FAR_KNOTS)
    z = (knots - median).clip(-1e3 * spread, 1e3 * spread) / spread
    rank = np.interp(knots, distinct, np.linspace(-1, 1, len(distinct)))
    mapped = (1.5 * np.arcsinh(z / 1.5) + np.sqrt(3) * rank) / 2
    return knots, mapped - np.interp(values, knots, mapped).mean()


def _quantiles(ordered: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Do as `np.quantile`, whose overhead would be most of a wide table's time."""
    return np.interp(fractions * (len(ordered) - 1), np.arange(len(ordered)), ordered)
