"""The principal components of raw rows of any kind: tables, texts, sparse matrices and arrays.

They are learnt without the labels and without the model. A model's own encoding would not do: it
may have learnt the training rows' labels, which then look unlike any new rows.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.utils import gen_batches
from sklearn.utils.extmath import randomized_svd

from sknondecomp._checks.columns import columns_of
from sknondecomp._utils.frames import count_rows, take_rows
from sknondecomp.tables._columns import Column
from sknondecomp.tables._guessing import read_times

N_COMPONENTS = 32
# Only common words and levels have a mean that a sample can measure.
MAX_SPARSE, MIN_ROWS_OF_SPARSE = 1000, 10
HASHED, BLOCK_CELLS = 2**16, 2**22


@dataclass(frozen=True, eq=False)
class Components:
    """Bounds each feature, so that no single row moves a mean, and projects the result.

    Dates, row numbers and periods always move on, which says nothing of the classes. So dates are
    left out, and a whole number beyond the training range counts as missing.
    """

    n_columns: int
    numbers: np.ndarray  # These are the indices of the numeric columns.
    texts: np.ndarray  # These are the indices of the categories and texts.
    ranges: Any = None  # Only columns of whole numbers have a finite range.
    used: Any = None  # For sparse input and hashed words, only these columns are kept.
    centres: Any = None
    scales: Any = None
    means: Any = 0.0  # A missing feature is replaced by its mean.
    axes: Any = None  # The shape is (features, components).

    @classmethod
    def fit(cls, X: Any, kept: Collection[int] | None = None) -> Self | None:
        """Learn from the `kept` columns of a few thousand rows; None if none can be read."""
        columns = [] if sparse.issparse(X) else columns_of(X)
        if columns is None:
            return None
        named = [(j, c) for j, c in enumerate(columns) if kept is None or j in kept]
        numbers = [j for j, c in named if c.kind == "number" and _varies(c.values)]
        texts = [j for j, c in named if c.levels is not None and not read_times(c, None)]
        found = cls(len(columns), np.array(numbers, int), np.array(texts, int))
        dense, words = found.read(X) or (np.zeros((1, 0)), sparse.csr_array((1, 1)))
        counts = np.bincount(words.indices, minlength=words.shape[1])
        used = np.argsort(-counts, stable=True)[:MAX_SPARSE]
        used = used[counts[used] >= MIN_ROWS_OF_SPARSE]
        if not (numbers or len(used)):
            return None
        ends = np.array([np.nanmin(dense, axis=0), np.nanmax(dense, axis=0)])
        ranges = np.where((dense % 1 > 0).any(0), [[-np.inf], [np.inf]], ends)
        centres = np.nanmedian(dense, axis=0) if numbers else np.zeros(0)
        spreads = 2 * np.nanmean(np.abs(dense - centres), axis=0)
        scales = np.r_[spreads, abs(words[:, used]).sum(0) / counts[used]] + 1e-300
        found = replace(found, ranges=ranges, used=used, centres=centres, scales=scales)
        found = replace(found, means=np.nanmean(found.bounded(dense, words), axis=0))
        features = np.nan_to_num(found.bounded(dense, words))
        size = min(N_COMPONENTS, *features.shape)
        _, lengths, axes = randomized_svd(features, size, n_iter=2, random_state=0)
        # An axis with almost no variance is only rounding error.
        is_real = lengths > 1e-2 * lengths[0]
        axes = axes[is_real].T / lengths[is_real] * np.sqrt(len(features))
        return replace(found, axes=axes.astype(np.float32))

    def __call__(self, X: Any) -> np.ndarray | None:
        """Return the components, of about unit variance; None if the rows have another length."""
        X, parts = sparse.csr_array(X) if sparse.issparse(X) else X, []
        for block in gen_batches(count_rows(X), 1 + BLOCK_CELLS // len(self.axes)):
            if (read := self.read(take_rows(X, np.arange(block.start, block.stop)))) is None:
                return None
            parts.append(np.nan_to_num(self.bounded(*read)) @ self.axes)
        return np.concatenate(parts)

    def read(self, X: Any) -> tuple[np.ndarray, sparse.csr_array] | None:
        """Return the numbers, and the sparse features."""
        n_rows = count_rows(X)
        if not self.n_columns:  # Sparse input has no such columns.
            return np.zeros((n_rows, 0)), sparse.csr_array(X)
        columns = columns_of(X.toarray() if sparse.issparse(X) else X) or []
        if len(columns) != self.n_columns:
            return None
        dense = np.array([_as_numbers(columns[j]) for j in self.numbers]).reshape(-1, n_rows).T
        parts = (_words(j, columns[j].as_text()) for j in self.texts)
        words = sum(parts, sparse.csr_array((n_rows, HASHED)))
        return np.where(np.isinf(dense), np.nan, dense), words

    def bounded(self, dense: np.ndarray, words: sparse.csr_array) -> np.ndarray:
        dense = np.where((dense < self.ranges[0]) | (dense > self.ranges[1]), np.nan, dense)
        features = np.c_[dense - self.centres, words[:, self.used].toarray()]
        return np.tanh(features / self.scales) - self.means


def _varies(values: np.ndarray) -> bool:
    """Tell whether a column has several values, in no order of the rows."""
    steps = np.diff(values[np.isfinite(values)])
    return bool((steps > 0).any() and (steps < 0).any())


def _as_numbers(column: Column) -> np.ndarray:
    if column.levels is None:
        return column.values
    numbers = np.full(len(column.texts), np.nan)
    for level, text in enumerate(column.texts):
        with suppress(ValueError):
            numbers[level] = float(text)
    return column.per_row(numbers, np.nan)


def _words(position: int, column: Column) -> sparse.csr_array:
    """Flag each row's words, at hashed positions that differ from column to column."""
    hashing = HashingVectorizer(
        token_pattern=r"\w+", n_features=HASHED, binary=True, norm=None, alternate_sign=False
    )
    flags = sparse.csr_array(hashing.transform([*column.texts, ""]))
    flags.indices = (flags.indices + position) % HASHED
    return flags[column.values]
