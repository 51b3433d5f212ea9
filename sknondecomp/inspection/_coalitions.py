"""Which mixed rows to score, and how their scores add up to Shapley values."""

from math import comb
from typing import NamedTuple

import numpy as np
from scipy import sparse

# All coalitions are tried if that takes at most so many mixed rows for each explained row, and they
# are sampled otherwise. The second number applies with a background of several rows.
MIXED_ROWS, MIXED_ROWS_WITH_BACKGROUND = 256, 6400


class Coalitions(NamedTuple):
    """A mixed row has the explained row's cells where its mask is set, and else a reference's."""

    masks: np.ndarray  # The shape is (mixed rows, columns).
    references: np.ndarray
    to_values: sparse.csr_array  # The shape is (columns, mixed rows).


def coalitions(n_columns: int, n_references: int) -> Coalitions:
    """Return all coalitions if they are few, and otherwise a fixed sample of them."""
    limit = MIXED_ROWS if n_references == 1 else MIXED_ROWS_WITH_BACKGROUND
    if n_references * 2**n_columns <= limit:
        return _all(n_columns, n_references)
    return _permuted(n_columns, n_references, -(-MIXED_ROWS // (2 * n_columns * n_references)))


def _all(n_columns: int, n_references: int) -> Coalitions:
    masks = (np.arange(2**n_columns)[:, None] >> np.arange(n_columns) & 1).astype(bool)
    n_others = masks.sum(1, keepdims=True) - masks
    chances = np.array([1 / n_columns / comb(n_columns - 1, k) for k in range(n_columns)])
    weights = np.where(masks, 1, -1) * chances[n_others] / n_references
    references = np.arange(n_references).repeat(len(masks))
    return Coalitions(
        np.tile(masks, (n_references, 1)),
        references,
        sparse.csr_array(np.tile(weights.T, n_references)),
    )


def _permuted(n_columns: int, n_references: int, n_pairs: int) -> Coalitions:
    """Add the columns in random orders and their reverses, which is exact for pairs."""
    rng = np.random.default_rng(0)
    ranks = rng.random((n_references * n_pairs, n_columns)).argsort(1)
    ranks = np.stack([ranks, n_columns - 1 - ranks], 1).reshape(-1, n_columns)
    masks = (ranks[:, None] < np.arange(n_columns + 1)[:, None]).reshape(-1, n_columns)
    references = np.arange(n_references).repeat(len(masks) // n_references)
    # Many orders share their first and last mixed rows, which are scored once.
    keys = np.c_[references * ~masks.all(1), np.packbits(masks, axis=1)]
    _, kept, place = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    before = (ranks + (n_columns + 1) * np.arange(len(ranks))[:, None]).ravel()
    columns, signs = np.tile(np.arange(n_columns), 2 * len(ranks)), np.repeat([1, -1], len(before))
    cells = columns, place.ravel()[np.r_[before + 1, before]]
    return Coalitions(masks[kept], references[kept], sparse.csr_array((signs / len(ranks), cells)))
