"""DENIM as a torch criterion: inner and outer duals change after every batch."""

from typing import Any

from torch import Tensor

from sknondecomp._storage import stored_as
from sknondecomp.measures._base import Array, identity
from sknondecomp.measures._names import MeasureLike
from sknondecomp.measures._nested import Nested
from sknondecomp.nn._batch import Batch, view
from sknondecomp.nn._primal_dual import PrimalDualCriterion

# This much weight on accuracy keeps the classifier good once the prevalences match.
ACCURACY_WEIGHT = 0.3


@stored_as("sknondecomp.nn")
class DENIMCriterion(PrimalDualCriterion):
    """DENIM's loss for a nested concave measure (Sanyal et al. 2018).

    A nested measure is an outer concave function of several inner ones. The inner duals are the
    gradients of the inner functions at the running class rates. The outer dual is the gradient of
    the outer function at a running mean of the linearised inner values. While a class is never
    predicted, the duals of KLD grow as large as the number of rows. The gains are then scaled down,
    so that the mean weight of a row is at most 1.

    Shape
    -----
    The arguments are those of `BCEWithLogitsLoss` or of `CrossEntropyLoss`. A `*` stands for any
    number of further axes, whose pixels or tokens all count together.

    - Two classes: logits `(N, *)` or `(N, 1, *)`, and y of either shape, with values from 0 to 1.
    - Any number of classes: logits `(N, n_classes, *)`, and y `(N, *)` with class numbers, or
      `(N, n_classes, *)` with probabilities.
    - `sample_weight`: `(N,)`, or one weight for each element of y.
    - Output: a scalar, the mean over the elements that are not ignored.

    Parameters
    ----------
    measure : str, Measure or callable, default="kld"
        A nested concave measure, or a function of the confusion matrix.
    surrogate : {"mixed", "sigmoid"}, default="mixed"
        "sigmoid" is the paper's loss. "mixed" puts its costs on log loss too, so that "kld" also
        trains a network from the first step.
    ignore_index : int, default=-100
        Elements with this label, such as padding, count for nothing.
    reward : {"sigmoid", "count"}, default="count"
        How the running class rates are measured. "count" counts hard predictions, which the paper
        calls DENIM-NS, and "sigmoid" averages the sigmoids of the logits.
    decay : "auto" or float, default="auto"
        The factor by which earlier batches are discounted in the running rates at each step. With 1
        they are never discounted, as published. "auto" remembers about 40 rows of each class. It
        also adds 0.3 times the accuracy to the measure, so that training does not follow noise once
        the prevalences match.
    n_classes, class_totals, n_members, auto_update, distributed
        As in `DAMECriterion`.

    Attributes
    ----------
    duals : Tensor of shape (n_members, n_classes)
        The current weight on each class's recall. These can be negative.
    """

    _family = "nested concave"
    _min_cost = 0.5  # The costs swing from one class to the other, which can stop a slow network.
    caps_gains = True
    inner_mean: Tensor

    def __init__(
        self,
        measure: MeasureLike = "kld",
        *,
        surrogate: str = "mixed",
        ignore_index: int = -100,
        reward: str = "count",
        decay: float | str = "auto",
        n_classes: int = 2,
        class_totals: Any = None,
        n_members: int = 1,
        auto_update: bool = True,
        distributed: bool = False,
    ) -> None:
        super().__init__(
            measure,
            surrogate=surrogate,
            ignore_index=ignore_index,
            n_classes=n_classes,
            class_totals=class_totals,
            n_members=n_members,
            auto_update=auto_update,
            distributed=distributed,
        )
        self._configure(reward, decay)
        self.register_buffer("inner_mean", self.gains.new_zeros(n_members, 2))

    def _regularised(self, confusion: Array) -> Array:
        # Once the prevalences match, their gradient is noise, which Adam would scale up to full
        # steps.
        return self._gains_at(confusion) + ACCURACY_WEIGHT * identity(confusion)

    def _step(self, rewards: Array, batch: Batch) -> None:
        if isinstance(self.decay, str) or not isinstance(self.measure, Nested):
            return super()._step(rewards, batch)
        running = view(self.rewards)
        # An unseen class counts as guessed at random; one that the batch lacks, as before.
        known = running + (running.sum(-1) == 0)[..., None]
        before = self._confusion(known)
        batch = self._confusion(rewards + known * (rewards.sum(-1) == 0)[..., None])
        inner, gradients = self.measure._inner(before, self._eps())
        linearised = inner + (gradients * (batch - before)[:, None]).sum((-2, -1))
        t, decay = self._n_updates, self.decay
        mean = view(self.inner_mean)
        mean += (linearised - mean) * (1 / t if decay == 1 else (1 - decay) / (1 - decay**t))
        gradients = self.measure._inner(
            self._confusion(self._accumulate(rewards, batch)), self._eps()
        )[1]
        self._refresh(self.measure._chain(mean, gradients))
        return None
