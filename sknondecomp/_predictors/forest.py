"""A forest of deep trees as arrays, so that a stored model needs only NumPy."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import gen_batches

from sknondecomp._utils.frames import Matrix
from sknondecomp.tables._scalers import as_dense

CACHED_CELLS = 2**17


@dataclass(frozen=True, eq=False)
class Forest:
    """The mean of some trees' class fractions. A child of -1 - i is leaf i."""

    roots: np.ndarray
    features: np.ndarray  # A row goes right at a split if this feature exceeds its threshold.
    thresholds: np.ndarray
    children: np.ndarray  # The shape is (splits, 2).
    fractions: np.ndarray  # The shape is (leaves, classes).
    floor: np.ndarray  # This is added to each class's fraction, so that its logarithm is finite.

    @classmethod
    def of(cls, forest: Any, floor: np.ndarray) -> Self:
        """Read a forest of scikit-learn's, whose classes are codes."""
        trees = [each.tree_ for each in forest.estimators_]
        starts = np.cumsum([0, *(tree.node_count for tree in trees)])[:-1]
        is_leaf = np.concatenate([tree.children_left < 0 for tree in trees])
        number = np.where(is_leaf, -is_leaf.cumsum(), (~is_leaf).cumsum() - 1).astype(np.int32)
        pairs = zip(trees, starts, strict=True)
        children = np.concatenate(
            [np.c_[t.children_left, t.children_right] + at for t, at in pairs]
        )
        fractions = np.zeros((is_leaf.sum(), len(floor)), np.float32)
        fractions[:, forest.classes_] = np.concatenate([t.value[:, 0] for t in trees])[is_leaf]
        return cls(
            number[starts],
            np.concatenate([tree.feature for tree in trees])[~is_leaf].astype(np.int32),
            np.concatenate([tree.threshold for tree in trees])[~is_leaf].astype(np.float32),
            number[children[~is_leaf]],
            fractions,
            floor,
        )

    def __call__(self, rows: Matrix) -> np.ndarray:
        """Return logits of shape (rows, outputs)."""
        batches = gen_batches(rows.shape[0], max(CACHED_CELLS // max(rows.shape[1], 16), 64))
        logs = np.log(np.concatenate([self._mean(as_dense(rows[b])) for b in batches]) + self.floor)
        return np.diff(logs) if logs.shape[1] == 2 else logs

    def _mean(self, rows: np.ndarray) -> np.ndarray:
        cells, total = np.ravel(rows.astype(np.float32)), np.zeros((len(rows), len(self.floor)))
        for root in self.roots:
            leaves = np.full(len(rows), root)
            active = np.flatnonzero(leaves >= 0)
            nodes = leaves[active]
            while len(active):
                values = cells.take(active * rows.shape[1] + self.features.take(nodes))
                nodes = self.children.take(2 * nodes + (values > self.thresholds.take(nodes)))
                leaves[active], goes_on = nodes, nodes >= 0
                active, nodes = active[goes_on], nodes[goes_on]
            total += self.fractions.take(-1 - leaves, 0)
        return total / len(self.roots)
