"""DAME as a torch criterion: the gains change once a round, with the level."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sknondecomp._storage import stored_as
from sknondecomp._utils.validation import check_number
from sknondecomp.measures import RateGap
from sknondecomp.measures._base import Array, namespace
from sknondecomp.measures._names import MeasureLike
from sknondecomp.measures._pseudo_linear import Ratio
from sknondecomp.nn._batch import Batch, view
from sknondecomp.nn._criterion import MeasureCriterion, shares

# The mixed loss remembers about so many batches or, if that is longer, so many rows of the rarest
# class. A network soon learns a few rows by heart, and their latest rates then flatter it.
REMEMBERED_BATCHES, REMEMBERED_ROWS = 50, 500


@stored_as("sknondecomp.nn")
class DAMECriterion(MeasureCriterion):
    """DAME's loss for a pseudo-linear measure (Sanyal et al. 2018).

    The measure is a ratio of two linear functions of the confusion matrix, with the coefficients a
    and b. Training runs in rounds, and the level v is the measure's value at the start of a round.
    The gains are a - v b. For F-beta, a positive row costs 1 + beta^2 - v, and a negative row v.

    Shape
    -----
    The arguments are those of `BCEWithLogitsLoss` or of `CrossEntropyLoss`. A `*` stands for any
    number of further axes, whose pixels or tokens all count together.

    - Two classes: logits `(N, *)` or `(N, 1, *)`, and y of either shape, with values from 0 to 1.
    - Any number of classes: logits `(N, n_classes, *)`, and y `(N, *)` with class numbers, or
      `(N, n_classes, *)` with probabilities.
    - Many labels: logits and y `(N, n_labels, *)`.
    - `sample_weight`: `(N,)`, or one weight for each element of y.
    - Output: a scalar, the mean over the elements that are not ignored.

    Parameters
    ----------
    measure : str, Measure or callable, default="f1"
        A pseudo-linear measure, or a function of the confusion matrix.
    surrogate : {"mixed", "sigmoid"}, default="mixed"
        "sigmoid" is the paper's loss, which weights each row's sigmoid by its cost. It has no
        gradient for a row that is badly wrong, and so needs a pre-trained network. "mixed" puts the
        costs on log loss too, and trains from the first step.
    ignore_index : int, default=-100
        Elements with this label, such as padding, count for nothing.
    round_length : int or None, default=10
        The number of batches in a round. After each round, the level is set from the rewards of
        those batches and, with "mixed", of earlier ones. With None, only `set_level` changes it.
    n_classes : int, default=2
        How many classes there are.
    n_labels : int, default=None
        The number of labels along the second axis. Each label then has a level of its own, as for
        macro-F. Without it, or with "micro_f1", they share one.
    class_totals : array-like of shape (n_classes,) or (n_labels, 2), default=None
        The number of training rows, pixels or tokens in each class. By default, they are counted
        from the batches so far. Give them if a sampler balances the batches, and the loss then
        undoes the sampling.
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
        running rates count hard predictions, and either surrogate becomes log loss with each row
        weighted by its gain.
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
        surrogate: str = "mixed",
        ignore_index: int = -100,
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
            surrogate=surrogate,
            ignore_index=ignore_index,
            n_classes=n_classes,
            class_totals=class_totals,
            n_members=n_members,
            auto_update=auto_update,
            distributed=distributed,
            n_labels=n_labels,
            constraints=constraints,
            subgroup_totals=subgroup_totals,
        )
        self.round_length = round_length
        start = self.measure.value(self._confusion(view(self.rewards) + 1))
        self.register_buffer("level", torch.as_tensor(start))

    def set_level(self, logits: Tensor, y: Tensor, sample_weight: Tensor | None = None) -> None:
        """Start a round at the level of these rows; arguments are as in `forward`."""
        if (rewards := self._rewards(self._read(logits, y, sample_weight))) is not None:
            if self._counts_classes:
                view(self.class_totals)[...] = rewards.sum(-1)
            view(self.rewards)[...] = rewards
            self._start_round(rewards)
            self._forget()

    def _gains_at(self, confusion: Array) -> Array:
        gains = super()._gains_at(confusion)
        if isinstance(self.measure, Ratio) and not self._is_mixed:
            scale = self.measure._denominator(confusion)
            # One scale for all labels, so that a rare one weighs as it does in their mean.
            scale = scale if self.n_labels is None else scale.mean(1)[:, None]
            return gains * scale[..., None, None]
        return gains

    def _step(self, rewards: Array, batch: Batch) -> None:
        if self.round_length is None:
            return
        running = view(self.rewards)
        running += rewards
        if self._n_updates % self.round_length and not (self._is_mixed and self._n_updates == 1):
            return
        if not self._is_mixed:
            self._start_round(running)
            return self._forget()
        self._start_round(running + 0.5)  # Half a row in each cell steadies a rare label.
        xp, n_rows = namespace(running), rewards.sum((-2, -1))
        rarest = xp.amin(shares(view(self.class_totals)), -1) * n_rows
        forgetting = (rarest / REMEMBERED_ROWS).clip(max=1 / REMEMBERED_BATCHES)
        running *= (1 - forgetting[..., None, None]) ** self.round_length
        return None

    def _start_round(self, rewards: Array) -> None:
        confusion = self._confusion(rewards)
        self._refresh(self._gains_at(confusion))
        view(self.level)[...] = self._evaluated(self.measure._value, confusion)

    def _forget(self) -> None:
        """Keep only a trace of the rewards, to stand in for a class that the next round lacks."""
        view(self.rewards)[...] = 1e-9 * shares(view(self.rewards))

    def report(self) -> dict[str, Any]:
        return {"level": self.level.mean().item()} | super().report()
