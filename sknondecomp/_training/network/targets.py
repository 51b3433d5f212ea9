"""What training needs to know about the target: one class for each kind, and `targets_for`."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import sparse
from scipy.special import expit, log_softmax, logit
from scipy.stats import entropy
from torch import Tensor, nn
from torch.nn import functional

from sknondecomp._data import Target
from sknondecomp._data.ensembles import OtherMembers
from sknondecomp._data.target import Codes
from sknondecomp._decision.calibration import UNCALIBRATED
from sknondecomp._utils.validation import check_number, find_label
from sknondecomp.measures import Measure
from sknondecomp.measures._base import divide
from sknondecomp.measures._labels import mean_over_labels
from sknondecomp.thresholds._events import MIN_SCORE
from sknondecomp.thresholds._search import confusion_curve

# Batches favour rare classes by this power of their rarity; 1 would draw all classes alike.
BALANCING_POWER, MIN_CHANCE = 0.65, 1e-3


class LogLoss(nn.Module):
    """Cross-entropy on one logit, one per class, or one per label.

    It takes off the `shift` by which an earlier measure stage has moved the logits.
    """

    class_weight: Tensor | None
    shift: Tensor

    def __init__(self, factors: np.ndarray | None, shift: np.ndarray | float) -> None:
        super().__init__()
        self.register_buffer("shift", torch.tensor(shift, dtype=torch.float32), persistent=False)
        tensor = None if factors is None else torch.tensor(factors, dtype=torch.float32)
        self.register_buffer("class_weight", tensor)

    def forward(self, logits: Tensor, y: Tensor, sample_weight: Tensor) -> Tensor:
        """Return the weighted mean over rows."""
        logits = logits - self.shift
        if self.class_weight is not None:
            sample_weight = sample_weight * self.class_weight[y]
        if y.numel() < logits.numel():
            return (functional.cross_entropy(logits, y, reduction="none") * sample_weight).mean()
        total = functional.binary_cross_entropy_with_logits(
            logits, y.to(logits.dtype).view_as(logits), sample_weight[:, None], reduction="sum"
        )
        return total / len(y)


@dataclass(frozen=True)
class Multiclass:
    """One class per row, and one logit per class."""

    target: Target
    class_weight: str | dict[Any, float] | None  # These weights apply to log loss.

    size_name: ClassVar = "n_classes"  # The criteria take the number of outputs under this name.
    is_calibrated: ClassVar = True  # The rule's calibration takes up any shift of the logits.

    def totals(self, y: Codes, weight: np.ndarray) -> np.ndarray:
        """Return the weight of each class."""
        return np.bincount(y, weight, len(self.target.classes))

    def class_factors(self, totals: np.ndarray) -> np.ndarray | None:
        """Return each class's weight in log loss; they keep the sum of the totals."""
        if self.class_weight is None:
            return None
        if isinstance(self.class_weight, str):  # "balanced" counts only the classes that have rows.
            present = totals > 0
            return totals.sum() / present.sum() / np.where(present, totals, totals.sum())
        factors = np.ones(len(totals))
        for label, factor in self.class_weight.items():
            check_number("Each class_weight", factor, 0)
            factors[find_label(self.target.ordered, label, "The class_weight key")] = factor
        return factors / np.average(factors, weights=totals)

    def loss_of_guess(self, totals: np.ndarray) -> float:
        """Return the log loss of always predicting the base rates."""
        return float(np.sum(entropy(totals, axis=-1)))

    def prior_logits(self, totals: np.ndarray) -> np.ndarray:
        """Return the logits of the base rates, at which training on log loss starts."""
        factors = self.class_factors(totals := totals + 0.5)
        logs = np.log(totals if factors is None else totals * factors + 1e-3)
        return np.diff(logs) if len(logs) == 2 else logs - logs.mean()

    def sampling_chance(self, y: Codes, totals: np.ndarray) -> np.ndarray:
        """Return how often to draw each row, so that rare classes fill more of a batch."""
        totals = np.where(totals > 0, totals, np.inf)
        return ((totals.min() / totals) ** BALANCING_POWER).clip(MIN_CHANCE)[y]

    def errors(self, logits: np.ndarray, y: Codes) -> np.ndarray | None:
        """Return how wrong each row's scores are, if that should steer the sampling."""
        return 1 - UNCALIBRATED(logits)[np.arange(len(logits)), y]

    def proba(self, logits: np.ndarray) -> np.ndarray:
        """Return the probabilities of raw logits."""
        return UNCALIBRATED(logits)

    def decide(self, proba: np.ndarray) -> Any:
        """Return the user's labels for such probabilities."""
        return self.target.decode(proba.argmax(1))

    def scores(self, logits: np.ndarray) -> Any:
        """Return logits in the form that a rule learns from."""
        return logits.astype(np.float64)

    def for_ensemble(self, logits: np.ndarray, others: OtherMembers, y: Codes) -> tuple[Any, Any]:
        """Return scores that stand for the members' mean, and their own if a rule needs them."""
        return others.corrected(logits, y), self.scores(logits)

    def confusion(self, logits: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        """Count the decisions of raw logits."""
        n_classes = len(self.target.classes)
        flat = y * n_classes + (logits.argmax(1) if n_classes > 2 else logits[:, 0] > 0)
        return weight.new_zeros(n_classes**2).index_add_(0, flat, weight).reshape(n_classes, -1)

    def value(self, measure: Measure, confusion: np.ndarray, n_rows: int) -> float:
        """Evaluate a measure on what `confusion` counted."""
        return float(measure.value(confusion, n_rows))

    def quality(self, logits: np.ndarray, y: Codes, weight: np.ndarray) -> float:
        """Rate held-out logits by how well they would serve once a rule is tuned.

        Log loss would stop too early: it rises with overconfidence, which calibration undoes,
        while the ranking still improves. This is the Brier score, leaning towards rare classes.
        """
        errors = (UNCALIBRATED(logits) - np.eye(logits.shape[1], dtype=bool)[y]) ** 2
        return -float(np.average(errors.sum(1), 0, weight / np.sqrt(np.bincount(y, weight))[y]))

    def one_against_rest(self, scores: Any, y: Codes) -> tuple[np.ndarray, np.ndarray]:
        """Return a column of scores, and one of flags, for each output."""
        return log_softmax(scores, 1), y[:, None] == np.arange(scores.shape[1])


class Binary(Multiclass):
    """Two classes, and the logit of the positive one."""

    def quality(self, logits: np.ndarray, y: Codes, weight: np.ndarray) -> float:
        """Return the average precision plus the ROC AUC."""
        counts = confusion_curve(y, logits[:, 0].astype(np.float64), weight)[1]
        false, true = counts[:, 0, 1], counts[:, 1, 1]
        gained = divide(true[:-1] - true[1:], true[0])
        precision = divide(true, true + false)[:-1]
        specificity = 1 - divide(false[:-1] + false[1:], 2 * false[0])
        return float(gained @ (precision + specificity))

    def one_against_rest(self, scores: Any, y: Codes) -> tuple[np.ndarray, np.ndarray]:
        return scores, y[:, None] > 0


class Multilabel(Multiclass):
    """A matrix of labels, and one logit per label."""

    size_name: ClassVar = "n_labels"
    is_calibrated: ClassVar = False

    def totals(self, y: sparse.csr_array, weight: np.ndarray) -> np.ndarray:
        return np.c_[weight.sum() - weight @ y, weight @ y].clip(0)

    def prior_logits(self, totals: np.ndarray) -> np.ndarray:
        return logit((totals[:, 1] + 0.5) / (totals.sum(1) + 1))

    def sampling_chance(self, y: sparse.csr_array, totals: np.ndarray) -> np.ndarray:
        return np.ones(y.shape[0])

    def errors(self, logits: np.ndarray, y: sparse.csr_array) -> None:
        return None

    def proba(self, logits: np.ndarray) -> np.ndarray:
        return expit(logits)

    def decide(self, proba: np.ndarray) -> Any:
        return (proba > 0.5) * 1

    def scores(self, logits: np.ndarray) -> Any:
        proba = expit(logits.astype(np.float64))
        return sparse.csr_array(np.where(proba >= MIN_SCORE, proba, 0))

    def for_ensemble(
        self, logits: np.ndarray, others: OtherMembers, y: sparse.csr_array
    ) -> tuple[Any, Any]:
        floor = logit(MIN_SCORE) - 1  # No score below this would be kept.
        return self.scores(others.corrected_labels(logits, y.toarray() > 0, floor)), None

    def confusion(self, logits: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        flagged = (logits > 0).to(y.dtype)
        hits, predicted, true = (weight @ part for part in (flagged * y, flagged, y))
        cells = [weight.sum() - true - predicted + hits, predicted - hits, true - hits, hits]
        return torch.stack(cells, 1).unflatten(1, (2, 2))

    def value(self, measure: Measure, confusion: np.ndarray, n_rows: int) -> float:
        return mean_over_labels(measure, confusion, n_rows)

    def quality(self, logits: np.ndarray, y: sparse.csr_array, weight: np.ndarray) -> float:
        """Return minus the Brier score, for each true label."""
        errors = weight @ ((expit(logits) - y.toarray()) ** 2).sum(1)
        return -float(errors / max(weight @ y.sum(1), 1e-12))

    def one_against_rest(self, scores: Any, y: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        return scores.toarray(), y.toarray() > 0


Targets = Multiclass  # This stands for any of the three classes.


def targets_for(target: Target, class_weight: str | dict[Any, float] | None) -> Targets:
    """Pick the kind."""
    kind = Multilabel if target.is_matrix else Binary if target.n_outputs == 1 else Multiclass
    return kind(target, class_weight)
