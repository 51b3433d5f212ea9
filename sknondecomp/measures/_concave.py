"""Concave means of the classes' recalls, which DUPLE trains for."""

from abc import abstractmethod
from dataclasses import dataclass

from sknondecomp.measures._base import (
    TINY,
    Array,
    Measure,
    class_mean_weights,
    divide,
    namespace,
    public,
    recalls,
    through_recalls,
)

# H-mean and G-mean have no useful gradient at a recall of 0.
RECALL_FLOOR = 1e-3


class MeanOfRecalls(Measure):
    """A mean in which each class has weight `weight`: 0 if it has no rows."""

    family = "concave"

    @abstractmethod
    def _mean(self, recall: Array, weight: Array) -> Array: ...

    @abstractmethod
    def _slopes(self, recall: Array, weight: Array) -> Array:
        """Return a supergradient in the recalls: the dual weights."""

    def _value(self, confusion: Array, eps: float) -> Array:
        return self._mean(recalls(confusion), class_mean_weights(confusion))

    def _gradient(self, confusion: Array, eps: float) -> Array:
        slopes = self._slopes(recalls(confusion), class_mean_weights(confusion))
        return through_recalls(confusion, slopes)


@public
@dataclass(frozen=True)
class BalancedAccuracy(MeanOfRecalls):
    """The mean of the classes' recalls, "balanced_accuracy". DAME trains for it too."""

    name = "balanced_accuracy"

    def _mean(self, recall: Array, weight: Array) -> Array:
        return (recall * weight).sum(-1)

    def _slopes(self, recall: Array, weight: Array) -> Array:
        return weight


@public
@dataclass(frozen=True)
class MinRecall(MeanOfRecalls):
    """min(TPR, TNR), "min_tpr_tnr"; with more classes the least recall, "min_recall"."""

    name = "min_tpr_tnr"

    def _mean(self, recall: Array, weight: Array) -> Array:
        return namespace(recall).amin(recall + (weight == 0), -1)

    def _slopes(self, recall: Array, weight: Array) -> Array:
        worst = weight * (recall == self._mean(recall, weight)[..., None])
        return divide(worst, worst.sum(-1)[..., None])


@public
@dataclass(frozen=True)
class QMean(MeanOfRecalls):
    """Q-mean, "q_mean": 1 - sqrt(mean over classes of (1 - recall)^2)."""

    name = "q_mean"

    def _mean(self, recall: Array, weight: Array) -> Array:
        return 1 - (weight * (1 - recall) ** 2).sum(-1) ** 0.5

    def _slopes(self, recall: Array, weight: Array) -> Array:
        miss = (1 - recall).clip(min=TINY)  # A perfect classifier gets equal weights.
        return divide(weight * miss, (weight * miss**2).sum(-1)[..., None] ** 0.5)


@public
@dataclass(frozen=True)
class HMean(MeanOfRecalls):
    """Harmonic mean of the recalls, "h_mean": 2 TPR TNR / (TPR + TNR) for two classes."""

    name = "h_mean"

    def _mean(self, recall: Array, weight: Array) -> Array:
        none_zero = ((recall > 0) | (weight == 0)).all(-1)
        return none_zero / divide(weight, recall).sum(-1).clip(min=1)

    def _slopes(self, recall: Array, weight: Array) -> Array:
        recall = recall.clip(min=RECALL_FLOOR)
        return weight * (self._mean(recall, weight)[..., None] / recall) ** 2


@public
@dataclass(frozen=True)
class GMean(MeanOfRecalls):
    """Geometric mean of the recalls, "g_mean": sqrt(TPR TNR) for two classes."""

    name = "g_mean"

    def _mean(self, recall: Array, weight: Array) -> Array:
        return (recall**weight).prod(-1)

    def _slopes(self, recall: Array, weight: Array) -> Array:
        recall = recall.clip(min=RECALL_FLOOR)
        return weight * self._mean(recall, weight)[..., None] / recall
