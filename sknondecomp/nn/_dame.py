"""DAME as a torch criterion: the gains change once a round, with the level."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sknondecomp._storage import stored_as
from sknondecomp._utils.validation import check_number
from sknondecomp.measures import CustomMeasure, RateGap
from sknondecomp.measures._base import Array, divide
from sknondecomp.measures._names import MeasureLike
from sknondecomp.measures._pseudo_linear import Ratio
from sknondecomp.nn._criterion import MeasureCriterion, view


@stored_as("sknondecomp.nn")
class DAMECriterion(MeasureCriterion):
    """DAME's loss for a pseudo-linear measure (Sanyal et al. 2018).

    The measure is a ratio of two linear functions of the confusion matrix, with the coefficients a
    and b. Training runs in rounds, and the level v is the measure's value at the start of a round.
    The loss weights each row's sigmoid reward by a - v b. For F-beta, a positive row has the weight
    1 + beta^2 - v, and a negative row has the weight v.

    Parameters
    ----------
    measure : str, Measure or callable, default="f1"
        A pseudo-linear measure, or a function of the confusion matrix.
    round_length : int or None, default=10
        The number of batches in a round. After each round, the level is set from the rewards of
        those batches. With None, the level changes only in `set_level`.
    n_classes : int, default=2
        How many classes there are.
    n_labels : int, default=None
        The number of columns of y, if y is a matrix of 0 and 1. Each label then has a level of its
        own; for micro-F they share one.
    class_totals : array-like of shape (n_classes,) or (n_labels, 2), default=None
        The number of training rows in each class. By default, they are counted from the batches so
        far.
    n_members : int, default=1
        The number of models in an ensemble. Each batch then holds one equal block of rows per
        model, and each model has its own level.
    auto_update : bool, default=True
        Let `forward` call `update` in training. Turn it off, and call `update`
        yourself, with an optimizer that evaluates a batch more than once.
    distributed : bool, default=False
        Add up each batch's counts over the torch.distributed group, as in a DistributedDataParallel
        loop. Every process must then update at each step, and `class_totals` counts all shards.
    constraints : list of RateGap, default=None
        Bounds on the gaps between subgroups. Each call must then pass `sensitive_features`. The
        running rates count hard predictions, and the loss becomes log loss with each row weighted
        by its gain.
    subgroup_totals : array-like of shape (n_subgroups, n_classes), default=None
        The number of training rows of each class in each subgroup. It is required with
        `constraints` or a `WorstSubgroup`.

    Attributes
    ----------
    level : Tensor of shape (n_members,) or (n_members, n_labels)
        The current level.
    gains : Tensor of shape (n_members, n_classes, n_classes) or (n_members, n_labels, 2, 2)
        The reward for predicting each class (column) for each true one (row).
    """

    _family = "pseudo-linear"
    level: Tensor

    def __init__(
        self,
        measure: MeasureLike = "f1",
        *,
        round_length: int | None = 10,
        n_classes: int = 2,
        n_labels: int | None = None,
        class_totals: Any = None,
        n_members: int = 1,
        auto_update: bool = True,
        distributed: bool = False,
        constraints: Sequence[RateGap] | None = None,
        subgroup_totals: Any = None,
    ) -> None:
        check_number("round_length", round_length, 1, integer=True, also=[None])
        super().__init__(
            measure,
            n_classes,
            class_totals,
            n_members,
            auto_update,
            distributed,
            n_labels,
            constraints,
            subgroup_totals,
        )
        self.round_length = round_length
        start = self.measure.value(self._confusion(view(self.rewards) + 1))
        self.register_buffer("level", torch.as_tensor(start))

    def set_level(self, logits: Tensor, y: Tensor, sample_weight: Tensor | None = None) -> None:
        """Start a round at the level of these rows; arguments are as in `forward`."""
        rewards = self._batch_rewards(logits, y, sample_weight)
        if self._counts_classes:
            view(self.class_totals)[...] = rewards.sum(-1)
        view(self.rewards)[...] = rewards
        self._start_round()

    def _gains_at(self, confusion: Array) -> Array:
        gains = super()._gains_at(confusion)
        if isinstance(self.measure, Ratio):
            scale = self.measure._denominator(confusion)
            # One scale for all labels, so that a rare one weighs as it does in their mean.
            scale = scale if self.n_labels is None else scale.mean(1)[:, None]
            return gains * scale[..., None, None]
        return gains

    def _step(self, rewards: Array, y: Tensor) -> None:
        if self.round_length is not None:
            view(self.rewards)[...] += rewards
            if self._n_updates % self.round_length == 0:
                self._start_round()

    def _start_round(self) -> None:
        rewards = view(self.rewards)
        confusion = self._confusion(rewards)
        self._refresh(self._gains_at(confusion))
        if isinstance(self.measure, CustomMeasure):
            on_host = torch.as_tensor(confusion).cpu().numpy()
            self.level.copy_(torch.as_tensor(self.measure.value(on_host)))
        else:
            view(self.level)[...] = self.measure.value(confusion)
        # A trace stays, to stand in for a class that the next round happens to lack.
        rewards[...] = 1e-9 * divide(rewards, rewards.sum(-1)[..., None])

    def report(self) -> dict[str, Any]:
        return {"level": self.level.mean().item()} | super().report()
