"""Wide sparse input with many dense columns, such as embeddings beside word counts.

In one sparse layer, the network would learn the rare columns by heart before it had used the
dense ones. So the rare ones become a linear model's scores, as a column of free text does.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from sknondecomp._utils.frames import Matrix
from sknondecomp.tables._cross_fit import MAX_TARGETS, CrossFitTargets
from sknondecomp.tables._kinds import Number
from sknondecomp.tables._layout import Layout
from sknondecomp.tables._scalers import SparseScaler
from sknondecomp.tables._texts import MIN_ROWS, regress

# A column is dense if this fraction of its cells is not 0. Mixed input has at least so many.
FILLED, MIN_FILLED = 0.5, 64


@dataclass(frozen=True, eq=False)
class MixedLayout(Layout):
    """Reads the dense columns as they are, and then the scores of the others."""

    filled: np.ndarray
    scaler: SparseScaler
    coefficients: np.ndarray

    @classmethod
    def of(
        cls, X: Any, cross_fit: CrossFitTargets, least_rare: int
    ) -> tuple[Self, np.ndarray] | None:
        """Return the layout and the matrix to train on; None if X is not of this kind."""
        is_filled = np.bincount(X.indices, minlength=X.shape[1]) > FILLED * X.shape[0]
        has_few_classes = cross_fit.y.ndim == 1 and cross_fit.y.max() < MAX_TARGETS
        is_mixed = MIN_FILLED <= is_filled.sum() < X.shape[1] - least_rare
        if not (is_mixed and has_few_classes and len(cross_fit.rows) >= MIN_ROWS):
            return None
        rare = sparse.csr_array(X @ sparse.diags_array(1.0 - is_filled))
        rare.data[is_filled[rare.indices]] = 0
        if not rare.count_nonzero() or (rare.data < 0).any():
            return None
        scaler = SparseScaler.fit(rare, keep_constant=False, evenly=True)
        coefficients, scores = regress(scaler(rare), cross_fit)
        layout = cls([Number()] * X.shape[1], [], np.flatnonzero(is_filled), scaler, coefficients)
        return layout, layout._beside(X, scores)

    def read(self, X: Any) -> np.ndarray:
        """Return the dense columns and the scores."""
        X = sparse.csr_array(super().read(X))
        return self._beside(X, self.scaler(X) @ self.coefficients)

    def owners(self) -> list[int]:
        """Return the source of each matrix column; for a score, the last."""
        return [*self.filled.tolist(), *[len(self.kinds) - 1] * self.coefficients.shape[1]]

    def unlisted(self) -> set[int]:
        """Return the columns behind the scores."""
        return {*np.flatnonzero(self.scaler.scales).tolist()}

    def is_text(self) -> np.ndarray:
        """Flag the scores."""
        return np.arange(len(self.owners())) >= len(self.filled)

    def cross_fitted(self, matrix: Matrix, table: Any, cross_fit: CrossFitTargets) -> np.ndarray:
        """Return the matrix of rows that may have taught the scores, as `of` had it."""
        if self.coefficients.shape[1] != cross_fit.targets.shape[1]:
            return matrix
        return self._beside(table, regress(self.scaler(table), cross_fit)[1])

    def _beside(self, X: Any, scores: np.ndarray) -> np.ndarray:
        dense = sparse.csr_array(X)[:, self.filled].toarray()
        return np.concatenate([dense, scores], axis=1, dtype=np.result_type(dense, np.float32))
