"""Boosted trees as arrays, so that a stored model needs only NumPy."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import gen_batches

from sknondecomp._predictors.base import Predictor
from sknondecomp._predictors.forest import Forest
from sknondecomp._predictors.network import BLOCK_CELLS
from sknondecomp._utils.frames import Matrix
from sknondecomp.tables._cross_fit import with_rates
from sknondecomp.tables._encoding import Encoding, check_table
from sknondecomp.tables._scalers import as_dense

CACHED_CELLS = 2**17


@dataclass(frozen=True, eq=False)
class Trees:
    """A sum of trees, evaluated by bit masks (Lucchese et al. 2015).

    Leaves count from the left. A split that sends a row to the right rules out the leaves of its
    left branch, and the row ends in the first leaf that is not ruled out.
    """

    features: np.ndarray  # A row passes a test if this feature exceeds its threshold.
    thresholds: np.ndarray
    tests: np.ndarray  # The shape is (splits, trees).
    # These bits have the shape (splits, trees), and are 0 beyond a tree's last split.
    left_leaves: np.ndarray
    values: np.ndarray  # The shape is (rounds, outputs, leaves).

    @classmethod
    def of(cls, roots: list[dict[str, Any]], n_outputs: int, n_leaves: int = 16) -> Self:
        """Read trees of up to 16 or 32 leaves, as LightGBM dumps them, round by round."""
        tests: dict[tuple[int, float], int] = {(0, 0.0): 0}
        splits = np.zeros((2, n_leaves - 1, len(roots)), np.int64)
        values = np.zeros((len(roots), n_leaves))

        def read(node: dict[str, Any], tree: int, first: int) -> int:
            """Count a branch's leaves from `first`, and return the next number."""
            if "leaf_value" in node:
                values[tree, first] = node["leaf_value"]
                return first + 1
            middle = read(node["left_child"], tree, first)
            test = tests.setdefault((node["split_feature"], node["threshold"]), len(tests))
            splits[:, node["split_index"], tree] = test, 2**middle - 2**first
            return read(node["right_child"], tree, middle)

        for tree, root in enumerate(roots):
            read(root, tree, 0)
        features, thresholds = map(np.array, zip(*tests, strict=True))
        by_round = values.reshape(-1, n_outputs, n_leaves)
        left_leaves = splits[1].astype(f"uint{n_leaves}")
        return cls(features, thresholds, splits[0].astype(np.int32), left_leaves, by_round)

    def __call__(self, rows: Matrix) -> np.ndarray:
        """Return logits of shape (rows, outputs)."""
        (n_rounds, n_outputs, n_leaves), bits = self.values.shape, self.left_leaves.dtype
        logits = np.empty((rows.shape[0], n_outputs))
        firsts = n_leaves * np.arange(n_rounds * n_outputs)[:, None]
        for batch in gen_batches(len(logits), max(CACHED_CELLS // len(firsts), 32)):
            passes = self.thresholds[:, None] < as_dense(rows[batch][:, self.features]).T
            all_bits = -np.ascontiguousarray(passes, bits)
            out = np.zeros((len(firsts), all_bits.shape[1]), bits)
            for tests, leaves in zip(self.tests, self.left_leaves, strict=True):
                out |= all_bits[tests] & leaves[:, None]
            reached = self.values.take(firsts + np.bitwise_count(out & ~(out + 1)))
            logits[batch] = reached.reshape(n_rounds, n_outputs, -1).sum(0).T
        return logits


@dataclass(frozen=True, eq=False)
class TreePredictor(Predictor):
    """An encoding and, for each fold, target rates of the coded columns and its trees."""

    encoding: Encoding
    rates: list[list[np.ndarray]]
    members: list[Trees | Forest]

    @property
    def table_encoding(self) -> Encoding | None:
        return self.encoding

    def member_logits(self, X: Any) -> np.ndarray:
        matrix = self.encoding.read(check_table(X))
        batches = gen_batches(matrix.shape[0], max(BLOCK_CELLS // matrix.shape[1], 256))
        return np.concatenate(
            [self.encoded_member_logits(self.encoding.scaler(matrix[b])) for b in batches]
        )

    def encoded_logits(self, rows: np.ndarray) -> np.ndarray:
        """Return the mean logits of rows that its encoding has scaled."""
        return self.encoded_member_logits(rows).mean(1)

    def encoded_member_logits(self, rows: Matrix) -> np.ndarray:
        """Return each member's logits of such rows."""
        pairs = zip(self.members, self.rates, strict=True)
        return np.stack([trees(with_rates(rows, rates)) for trees, rates in pairs], 1)
