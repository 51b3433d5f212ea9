"""The rule that gives each row exactly k labels."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
from scipy import sparse

from sknondecomp._data import OutOfFoldScores
from sknondecomp._decision.labels import LabelRule
from sknondecomp._predictors import Predictor
from sknondecomp._utils.frames import Matrix
from sknondecomp._utils.top_k import top_k
from sknondecomp.measures._labels import mean_over_labels
from sknondecomp.thresholds._events import Events

POWERS, PULLS = (0, 0.5, 0.75, 1), (0, 0.5, 1)
PRIOR_ROWS = 2  # So many rows are added to each label's count.


@dataclass(frozen=True, eq=False)
class TopLabelsRule(LabelRule):
    """Predicts the k labels of greatest gain, factor x (probability - pull x threshold).

    The best rule for a mean over labels has this form (Schultheis et al. 2024). For macro-F, a
    label's factor falls with its count; held-out rows choose how steeply, and the pull.
    """

    factors: np.ndarray | None = None
    pull: float = 0.0

    @property
    def n_candidates(self) -> int:
        """How many of a row's likeliest labels compete. An exact search for more is slow."""
        return min(4 * (self.config.top_k or 0) + 10, len(self.threshold))

    def tuned(self, held_out: OutOfFoldScores) -> Self:
        rule, weight = super().tuned(held_out), held_out.weight / held_out.weight.mean()
        counts = weight @ held_out.y + PRIOR_ROWS
        held_out = replace(
            held_out, scores=top_k(sparse.csr_array(held_out.scores), self.n_candidates)
        )
        rules = (
            replace(rule, factors=counts**-power, pull=pull)
            for power, pull in product(POWERS, PULLS)
        )
        return max(rules, key=lambda each: each.value(held_out))

    def value(self, held_out: OutOfFoldScores) -> float:
        chosen = self._chosen(sparse.csr_array(held_out.scores))
        events = Events.of(held_out.y, chosen > 0, held_out.weight, pooled=False)
        return mean_over_labels(
            self.config.objective(), events.confusions(np.ones(events.n_columns))
        )

    @property
    def is_searched(self) -> bool:
        return True

    def searched_margins(self, model: Predictor, X: object) -> Matrix:
        likely = model.labels_reaching(X, np.zeros(len(self.threshold)), self.n_candidates)
        chosen = self._chosen(likely)
        chosen.data = np.maximum(chosen.data, np.finfo(chosen.dtype).tiny)
        return chosen if self.config.target.is_sparse else chosen.toarray()

    def _chosen(self, proba: sparse.csr_array) -> sparse.csr_array:
        gains = proba.data - self.pull * self.threshold[proba.indices]
        factors = 1 if self.factors is None else self.factors[proba.indices]
        return top_k(proba, self.config.top_k or 0, gains * factors)
