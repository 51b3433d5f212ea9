"""The rule for a matrix of labels, which keeps probabilities sparse."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import logit

from sknondecomp._data import FitData, OutOfFoldScores
from sknondecomp._decision.base import Rule
from sknondecomp._decision.config import RuleConfig
from sknondecomp._predictors import Predictor
from sknondecomp._utils.frames import Matrix
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ReliabilityWarning
from sknondecomp.measures._labels import mean_over_labels
from sknondecomp.measures._operating_points import OperatingPoint
from sknondecomp.thresholds._events import Events
from sknondecomp.thresholds._multilabel import LabelCounts, label_thresholds, ofo_beta, start_counts

# So many rows of a label's counts never fade, so that an unseen label keeps its threshold.
PRIOR_ROWS = 10
HALF_LIFE_FRACTION = 0.5  # A stream's counts halve in weight over this fraction of its rows.


@dataclass(frozen=True, eq=False)
class LabelRule(Rule):
    """Predicts each label whose probability reaches its threshold."""

    threshold: np.ndarray
    counts: LabelCounts  # OFO goes on from these counts.

    @classmethod
    def plain(cls, config: RuleConfig) -> Self:
        n_labels = len(config.target.classes)
        return cls(config, np.full(n_labels, 0.5), start_counts(n_labels, config.objective()))

    def tuned(self, held_out: OutOfFoldScores) -> Self:
        config, scored = self.config, (held_out.y, held_out.scores, held_out.weight)
        settings = config.objective(), str(config.search), config.grid
        rng = np.random.default_rng(config.seed)
        threshold, counts = label_thresholds(*scored, *settings, rng)
        return replace(self, threshold=threshold, counts=counts)

    def reconfigured(self, config: RuleConfig) -> Self:
        if config.top_k != self.config.top_k:
            raise ValueError(
                "top_k has changed since the rule was tuned. Set it back, or call fit."
            )
        if config.search and config.objective() != self.config.objective():
            raise ValueError(
                "measure has changed, but the label thresholds were tuned for the old measure. "
                "Set it back, or call fit."
            )
        return replace(self, config=config)

    def value(self, held_out: OutOfFoldScores) -> float:
        events = Events.of(held_out.y, held_out.scores, held_out.weight, pooled=False)
        return mean_over_labels(self.config.objective(), events.confusions(self.threshold))

    def offset(self) -> np.ndarray:
        return -logit(self.threshold.clip(1e-9, 1 - 1e-9))

    def updated(self, model: Predictor, data: FitData, half_life: float | None) -> Self:
        a, b, floors = self.counts
        fading = 1.0 if half_life is None else 0.5 ** (len(data.weight) / half_life)
        kept = np.maximum(fading, np.minimum(PRIOR_ROWS / b, 1))
        counts = a, b, floors = a * kept, b * kept, floors
        model.run_ofo(data, counts, ofo_beta(self.config.objective()))
        threshold = np.maximum(a / b, floors) * np.ones(len(data.target.classes))
        return replace(self, threshold=threshold, counts=counts)

    def streamed(self, model: Predictor, data: FitData, rows_seen: int) -> Self:
        return self.updated(model, data, max(HALF_LIFE_FRACTION * rows_seen, len(data.weight)))

    def proba(self, model: Predictor, X: object) -> Matrix:
        return model.label_proba(X)

    def out_of_fold_proba(self, held_out: OutOfFoldScores, n_rows: int) -> None:
        return None  # They could be as large as the model.

    def margins(self, proba: Matrix) -> Matrix:
        if isinstance(proba, np.ndarray):
            return _reaches(proba, self.threshold)
        margins = sparse.csr_array(proba)
        margins.data = _reaches(margins.data, self.threshold[margins.indices])
        return margins

    def labels(self, margins: Matrix) -> Matrix:
        return self.config.target.as_given(margins)

    @property
    def is_searched(self) -> bool:
        """Whether to ask the model for the deciding probabilities alone."""
        return self.config.target.is_sparse and self.config.search is not None

    def searched_margins(self, model: Predictor, X: object) -> Matrix:
        """Return `margins`, with no others than those of the predicted labels."""
        return self.margins(model.labels_reaching(X, self.threshold))

    def review(self, held_out: OutOfFoldScores) -> None:
        point, scores = self.config.objective(), sparse.csr_array(held_out.scores)
        if not self.config.top_k and not (scores.data >= self.threshold[scores.indices]).any():
            warn(
                "The model predicts no label for any row that it was evaluated on. Train for "
                "longer, or tune the thresholds on held-out rows, as DAMEClassifier() does by "
                "default.",
                ReliabilityWarning,
            )
        elif isinstance(point, OperatingPoint) and (slack := self.value(held_out)) < 0:
            warn(
                f"The constraint of {point} cannot be met on held-out rows; the best threshold is "
                f"{-slack:.3f} short. Relax the bound, add rows or improve the model.",
                ReliabilityWarning,
            )


def _reaches(proba: np.ndarray, threshold: np.ndarray) -> np.ndarray:
    """Return proba - threshold, with a tie just above 0."""
    margin = proba - threshold
    return np.where(margin == 0, np.finfo(margin.dtype).tiny, margin)
