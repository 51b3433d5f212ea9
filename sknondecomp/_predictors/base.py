"""The interface of a predictor."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.utils import gen_batches

from sknondecomp._data import FitData, OutOfFoldScores
from sknondecomp._utils.frames import count_rows, take_rows
from sknondecomp._utils.top_k import top_k
from sknondecomp.tables._encoding import Encoding
from sknondecomp.thresholds._events import MIN_SCORE
from sknondecomp.thresholds._multilabel import LabelCounts, update_counts

DENSE_CELLS = 2**22  # At most so many probabilities of labels are held at a time.


class Predictor(ABC):
    """Scores rows, by one member or several. It never changes: training returns another.

    Logits have one column for two classes, the positive one's; else one per class or label.
    """

    @abstractmethod
    def member_logits(self, X: Any) -> np.ndarray:
        """Return logits of shape (rows, members, outputs)."""

    @property
    def table_encoding(self) -> Encoding | None:
        """How it reads raw tables, if by this library's encoding."""
        return None

    def logits(self, X: Any) -> np.ndarray:
        """Return the members' mean logits."""
        return self.member_logits(X).mean(1)

    def scored(self, data: FitData) -> OutOfFoldScores:
        """Score those rows that have any weight, as new ones."""
        rows = np.flatnonzero(data.weight)
        if data.target.is_matrix:
            floor = np.full(len(data.target.classes), MIN_SCORE)
            return data.scored(self.labels_reaching(data.X, floor)[rows], rows)
        each = self.member_logits(data.X)
        return data.scored(each.mean(1)[rows], rows, each[rows, rows % each.shape[1]])

    def label_proba(self, X: Any) -> np.ndarray | sparse.csr_array:
        """Return the probability of each label of a matrix."""
        return expit(self.logits(X))

    def labels_reaching(
        self, X: Any, threshold: np.ndarray, k: int | None = None
    ) -> sparse.csr_array:
        """Return the probabilities that reach their label's threshold; at most k per row."""
        parts = []
        for batch in gen_batches(count_rows(X), 1 + DENSE_CELLS // len(threshold)):
            proba = self.label_proba(take_rows(X, np.arange(batch.start, batch.stop)))
            proba = proba if isinstance(proba, np.ndarray) else proba.toarray()
            if k is not None:  # A row has k labels even if some have no chance.
                proba = np.maximum(proba, np.finfo(proba.dtype).tiny)
            found = sparse.csr_array(np.where(proba >= threshold, proba, 0))
            parts.append(found if k is None else top_k(found, k))
        return sparse.vstack(parts, format="csr")

    def run_ofo(self, data: FitData, counts: LabelCounts, beta: float) -> None:
        """Run OFO over new rows of a label matrix, changing the counts in place."""
        floor = np.full(len(data.target.classes), counts[2].min())
        update_counts(data.y, self.labels_reaching(data.X, floor), data.weight, counts, beta)
