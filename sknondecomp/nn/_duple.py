"""DUPLE as a torch criterion: the duals change after every batch."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from sknondecomp._storage import stored_as
from sknondecomp.measures import MinRecall, RateGap
from sknondecomp.measures._base import TINY, Array, divide, namespace, recalls, through_recalls
from sknondecomp.measures._names import MeasureLike
from sknondecomp.nn._batch import Batch, like, view
from sknondecomp.nn._criterion import class_costs, shares
from sknondecomp.nn._primal_dual import PrimalDualCriterion
from sknondecomp.nn._surrogate import Surrogate

# A softmax of the recalls with this temperature stands in for their minimum.
TEMPERATURE = 0.3
# The mixed loss takes its duals at the mean rates of about so many steps, and so can afford a
# sharper minimum. It adds some errors to each class, since a dual of 0 has no logarithm.
AVERAGED_STEPS, AVERAGED_TEMPERATURE, ADDED_ERRORS = 200, 0.07, 0.1
# Rows that a network has learnt by heart hide how badly it does on new rows of a rare class. So
# the power of a class's rarity in its cost rises from 1 by up to this much as its rows are fitted.
# Only the duals of a minimum are firm enough to take that back where it is not needed.
EXTRA_RARITY, FIT_STEPS = 0.5, 20
REFRESH_STEPS = 5


@stored_as("sknondecomp.nn")
class DUPLECriterion(PrimalDualCriterion):
    """DUPLE's loss for a concave measure (Sanyal et al. 2018).

    Each class has a dual, which is the measure's supergradient at the running recalls. A row's cost
    is its class's dual over that class's prevalence.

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
    measure : str, Measure or callable, default="min_tpr_tnr"
        A concave measure, a `WorstSubgroup`, or a function of the confusion matrix.
    surrogate : {"mixed", "sigmoid"}, default="mixed"
        "sigmoid" is the paper's loss, which weights each row's sigmoid or softmax by its cost, and
        needs a pre-trained network. "mixed" is log loss on the logits less the logarithms of the
        costs. That is logit adjustment (Menon et al. 2021), steered by the duals.
    ignore_index : int, default=-100
        Elements with this label, such as padding, count for nothing.
    reward : {"sigmoid", "count"}, default="sigmoid"
        How the running recalls are measured. "sigmoid" averages the sigmoids of the logits, and
        "count" counts hard predictions, which the paper calls DUPLE-NS.
    decay : "auto" or float, default="auto"
        The factor by which earlier batches are discounted in the running recalls at each step. With
        1 they are never discounted, as published. "auto" remembers about 40 rows of each class. For
        "min_tpr_tnr", it also spreads the weight over the classes by a softmax, so that training
        does not jump between them.
    n_classes, class_totals, n_members, auto_update, distributed, constraints, subgroup_totals
        As in `DAMECriterion`.

    Attributes
    ----------
    duals : Tensor of shape (n_members, n_classes)
        The current weight on each class's recall.

    Notes
    -----
    The published duals average over all batches so far, and so they lag behind the model. The duals
    of a minimum are also 0 or 1, so training jumps from one class to the other and can collapse.

    `decay="auto"` remembers about 40 rows of each class instead. For a minimum, the duals are
    softmax(-recalls / t), where t is 0.07 for the mixed loss and 0.3 for the paper's. For DENIM, it
    adds 0.3 times the accuracy to the measure, because training would otherwise follow noise once
    the prevalences match. A number in `decay` multiplies the running sums at each batch, and 1 is
    the published rule.
    """

    _family = "concave"
    mean_rates: Tensor
    # This is the mean probability that each class's rows get of it, with no help from its cost.
    mean_fits: Tensor

    def __init__(
        self,
        measure: MeasureLike = "min_tpr_tnr",
        *,
        surrogate: str = "mixed",
        ignore_index: int = -100,
        reward: str = "sigmoid",
        decay: float | str = "auto",
        n_classes: int = 2,
        class_totals: Any = None,
        n_members: int = 1,
        auto_update: bool = True,
        distributed: bool = False,
        constraints: Sequence[RateGap] | None = None,
        subgroup_totals: Any = None,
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
            constraints=constraints,
            subgroup_totals=subgroup_totals,
        )
        self._configure(reward, decay)
        if self._is_mixed:
            self.register_buffer("mean_rates", shares(self.rewards + 1))
            self.register_buffer("mean_fits", 0 * self.class_totals)
            view(self.gains)[...] = self._regularised(self._confusion(view(self.mean_rates)))

    def _mixed(self, batch: Batch) -> Surrogate:
        if self.measure.family == "linear":  # A shift cannot say which mistake costs more.
            return super()._mixed(batch)
        xp, priors = namespace(view(self.gains)), shares(view(self.class_totals))
        duals = class_costs(view(self.gains)) * priors
        duals = duals.clip(min=0) + 1e-3 * abs(duals).mean(-1)[..., None] + TINY
        rarity = xp.log(xp.amax(priors, -1, keepdims=True) / (priors + TINY))
        extra = EXTRA_RARITY * isinstance(self.measure, MinRecall) * view(self.mean_fits) ** 2
        shifts = -(1 + extra) * rarity - xp.log(duals * self._sampling_correction())
        return Surrogate(batch.truth, shifts=self._for_rows(shifts[..., None], batch))

    def _step(self, rewards: Array, batch: Batch) -> None:
        if not self._is_mixed:
            return super()._step(rewards, batch)
        self._accumulate(rewards, batch)
        mean, running = view(self.mean_rates), view(self.rewards)
        mean += (shares(running) - mean * (running.sum(-1) > 0)[..., None]) / AVERAGED_STEPS
        joint = batch.proba * self._for_rows(shares(view(self.class_totals))[..., None], batch)
        hits = batch.truth * divide(joint, joint.sum(2, keepdims=True))
        hits, totals = self._summed(like(hits.sum(-1)[:, 0], mean)), rewards.sum(-1)
        fits = view(self.mean_fits)
        fits += (divide(hits, totals) - fits * (totals > 0)) / FIT_STEPS
        if self._n_updates % (REFRESH_STEPS * self._steps_between_gradients()) == 1:
            confusion = self._confusion(mean + ADDED_ERRORS / mean.shape[-1])
            view(self.gains)[...] = self._regularised(confusion)
        return None

    def _regularised(self, confusion: Array) -> Array:
        if not isinstance(self.measure, MinRecall):
            return self._gains_at(confusion)
        # The minimum's own duals are 0 or 1, and would train on one class at a time.
        xp = namespace(confusion)
        temperature = AVERAGED_TEMPERATURE if self._is_mixed else TEMPERATURE
        duals = xp.exp(recalls(confusion) / -temperature) * xp.sign(confusion.sum(-1))
        return through_recalls(confusion, shares(duals))
