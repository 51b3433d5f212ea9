"""A 64-bit hash of each row, by which equal rows are found."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

BLOCK_CELLS = 2**18
BLOCK_ROWS = 8192


class Coded(Protocol):
    """A column whose cells are numbers, as `tables` reads them."""

    values: np.ndarray

    @property
    def is_key(self) -> bool:
        """Whether it may be a row number or a key."""


def fingerprints(columns: Sequence[Coded]) -> np.ndarray:
    """Hash the rows of one table; levels count by their positions in it."""
    sums = np.zeros(len(columns[0].values), np.uint64)
    for rows in gen_batches(len(sums), BLOCK_ROWS):
        for some in gen_batches(len(columns), BLOCK_CELLS // (rows.stop - rows.start)):
            cells = _bits(np.array([column.values[rows] for column in columns[some]], float))
            sums[rows] += mixed(cells, np.arange(some.start, some.stop)[:, None]).sum(0)
    return sums


def sparse_fingerprints(X: Any) -> np.ndarray:
    """Hash the rows of a sparse matrix."""
    X = sparse.csr_array(X)
    running = np.r_[np.uint64(0), (mixed(_bits(X.data), X.indices) * (X.data != 0)).cumsum()]
    return np.diff(running[X.indptr])


def mixed(bits: np.ndarray, column: Any) -> np.ndarray:
    """Hash cells with their column numbers, so that a row's sum identifies it."""
    bits = bits + np.atleast_1d(column + 2).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))


def _bits(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float64).view(np.uint64)
