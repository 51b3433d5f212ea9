"""Scaling features as a whole, so that one penalty suits any data."""

import numpy as np
from scipy import sparse

OUTLYING = 100  # A column is outlying if its values are so many times a typical column's.
LARGEST_CELL = 10.0  # No cell is larger after scaling, when a row's length is about 1.


def robust_scale(X: sparse.csr_array) -> float | np.ndarray:
    """Return the factor that gives rows a length of about 1, whatever a few cells hold.

    If some columns are in far larger units than most, each column gets a factor of its own.
    """
    is_set = X.data != 0
    sizes, columns = np.abs(X.data[is_set], dtype=float), X.indices[is_set]
    if not len(sizes):
        return 1.0
    counts = np.bincount(columns, minlength=X.shape[1])
    usual = np.exp(np.bincount(columns, np.log(sizes), X.shape[1]) / np.maximum(counts, 1))
    typical = np.median(usual[counts > 0])
    is_large = (counts > 0) & (usual > OUTLYING * typical)
    factors = np.where(is_large, 1 / usual, 1 / typical)
    sizes = np.minimum(sizes * factors[columns], OUTLYING)
    length = np.sqrt(sizes @ sizes / X.shape[0])
    return factors / length if is_large.any() else float(1 / typical / length)
