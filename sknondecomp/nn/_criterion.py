"""What the criteria of DAME, DUPLE and DENIM share.

All three ascend <gains, soft confusion matrix of the batch>. They differ only in when
and from what they refresh the gains.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sknondecomp._distributed.processes import Processes
from sknondecomp._utils.validation import check_number
from sknondecomp.measures import CustomMeasure, RateGap, WorstSubgroup
from sknondecomp.measures._base import Array, divide, namespace
from sknondecomp.measures._labels import is_pooled, of_one_label
from sknondecomp.measures._names import MeasureLike, get_measure, get_measure_of_family
from sknondecomp.measures._subgroups import SubgroupGoal, check_constraints
from sknondecomp.nn._subgroups import SubgroupDuals, cost_weighted_log_loss


def view(tensor: Tensor) -> Array:
    """Return an array on the CPU, where NumPy is far faster on matrices this small."""
    return tensor.numpy() if tensor.is_cpu else tensor


def batch_confusion(
    logits: Tensor, y: Tensor, weight: Tensor | None, shape: tuple[int, ...], count: bool = False
) -> Tensor:
    """Sum probabilities, or with `count` predictions, into (members, true, predicted)."""
    if len(shape) == 4:
        cells = label_confusion(logits.sigmoid(), y, weight, shape[0])
        return cells.sum(1, keepdim=True) if shape[1] == 1 else cells  # pooled, as for micro-F
    n_members, n_classes = shape[:2]
    logits = logits.reshape(n_members, len(y) // n_members, -1).mT
    if logits.shape[1] == 1 and n_classes == 2:
        positive = (logits > 0).to(logits.dtype) if count else logits.sigmoid()
        predicted = torch.cat([1 - positive, positive], 1)
    elif logits.shape[1] != n_classes:
        raise ValueError(
            f"Got {logits.shape[1]} logits per row for {n_classes} classes. Set n_classes."
        )
    elif count:
        best = logits.argmax(1, keepdim=True)
        predicted = logits.new_zeros(logits.shape).scatter_(1, best, 1)
    else:
        predicted = logits.softmax(1)
    rows = y.reshape(n_members, 1, -1).long()
    mass = logits.new_ones(rows.shape) if weight is None else weight.reshape(rows.shape)
    true = logits.new_zeros(predicted.shape).scatter_(1, rows, mass.to(logits.dtype))
    return torch.bmm(true, predicted.mT)


def label_confusion(proba: Tensor, y: Tensor, weight: Tensor | None, n_members: int) -> Tensor:
    """Sum labels' probabilities, or predictions, into (members, labels, true, predicted)."""
    proba = proba.reshape(n_members, len(y) // n_members, -1)
    truth = y.reshape(proba.shape).to(proba.dtype)
    mass = proba.new_ones(len(y)) if weight is None else weight.to(proba.dtype)
    mass = mass.reshape(n_members, 1, -1)
    hits, predicted, true = (mass @ part for part in (proba * truth, proba, truth))
    neither = mass.sum(2, keepdim=True) - true - predicted + hits
    return torch.cat([neither, predicted - hits, true - hits, hits], 1).mT.unflatten(2, (2, 2))


class MeasureCriterion(nn.Module):
    """The state and the primal step that the three methods share."""

    _family: str
    caps_gains = False  # scales a step down to a gain of at most 1 a row, on average
    n_labels: int | None = None
    distributed = False
    gains: Tensor
    rewards: Tensor
    class_totals: Tensor
    subgroups: SubgroupDuals | None

    def __init__(
        self,
        measure: MeasureLike,
        n_classes: int,
        class_totals: Any,
        n_members: int,
        auto_update: bool,
        distributed: bool,
        n_labels: int | None = None,
        constraints: Sequence[RateGap] | None = None,
        subgroup_totals: Any = None,
    ) -> None:
        super().__init__()
        check_number("n_classes", n_classes, 2, integer=True)
        check_number("n_members", n_members, 1, integer=True)
        self.measure = get_measure_of_family(measure, self._family)
        goal = SubgroupGoal(isinstance(self.measure, WorstSubgroup), check_constraints(constraints))
        if isinstance(self.measure, WorstSubgroup):
            self.measure = get_measure(self.measure.measure)
        self.subgroups = None
        if goal.for_worst or goal.constraints:
            if n_labels is not None:
                raise ValueError("Subgroups are for one class per row. Leave n_labels at None.")
            self.subgroups = SubgroupDuals(self.measure, goal, subgroup_totals, n_classes)
        self.auto_update, self.distributed = auto_update, distributed
        self._counts_classes = class_totals is None
        self._n_updates = 0
        self._latest: Any = None  # the batch that `forward` saw last, and its soft confusion
        self.n_labels, stack = n_labels, [n_members]
        if n_labels is not None:
            check_number("n_labels", n_labels, 1, integer=True)
            stack.append(1 if is_pooled(self.measure) else n_labels)
            self.measure = of_one_label(self.measure)
        totals = torch.ones(n_classes) if class_totals is None else class_totals
        totals = torch.as_tensor(totals, dtype=torch.float64)
        if totals.shape[-1:] != (n_classes,) or not (totals >= 0).all():
            raise ValueError(f"class_totals must count the rows of {n_classes} classes.")
        self._sample_size = float(totals.sum(-1).mean())
        if stack[1:] == [1] and totals.ndim > 1:
            totals = totals.sum(-2, keepdim=True)
        self.register_buffer("class_totals", totals.expand(*stack, -1).clone())
        for name in ("gains", "rewards"):
            self.register_buffer(name, totals.new_zeros(*stack, n_classes, n_classes))
        view(self.gains)[...] = self._gains_at(self._confusion(view(self.rewards) + 1))

    def forward(
        self,
        logits: Tensor,
        y: Tensor,
        sample_weight: Tensor | None = None,
        sensitive_features: Tensor | None = None,
    ) -> Tensor:
        """Return the loss of a batch.

        Parameters
        ----------
        logits : Tensor of shape (n,), (n, 1) or (n, n_classes)
            A single column is the logit of class 1. With `n_labels`, there is one column per label.
        y : Tensor of shape (n,) or (n, n_labels)
            Class numbers from 0, where 1 is the positive class of a binary target. With `n_labels`,
            this is a matrix of 0 and 1.
        sample_weight : Tensor of shape (n,), default=None
            Row weights whose mean over the training set is 1.
        sensitive_features : Tensor of shape (n,), default=None
            Each row's subgroup, numbered from 0, for `WorstSubgroup` and `constraints`.

        Returns
        -------
        Tensor
            A scalar to minimise.
        """
        if (y.shape[1] if y.numel() > len(y) else 1) != (self.n_labels or 1):
            raise ValueError(
                f"y has shape {tuple(y.shape)}, and n_labels={self.n_labels}. For a matrix of "
                "labels, give DAMECriterion the number of its columns as n_labels."
            )
        if self.auto_update and y.is_cpu and not 0 <= y.min() <= y.max() < self.gains.shape[-1]:
            raise ValueError(
                f"y must hold classes from 0 to {self.gains.shape[-1] - 1}. Encode the "
                "labels, or set n_classes."
            )
        if torch.is_autocast_enabled(kind := logits.device.type):  # Counts need full precision.
            with torch.autocast(kind, enabled=False):
                return self.forward(logits.float(), y, sample_weight, sensitive_features)
        if self.subgroups is not None:
            return self._subgroup_loss(logits, y, sample_weight, sensitive_features)
        confusion = batch_confusion(logits, y, sample_weight, self.gains.shape)
        gains = self.gains
        if self.caps_gains:
            total = ((gains.amax(-1) - gains.amin(-1)) * self.class_totals).sum(-1)
            gains = gains / (total / self.class_totals.sum(-1)).clamp(min=1)[..., None, None]
        loss = (confusion * (gains / -len(y)).to(confusion.dtype)).sum()
        if self.training and logits.requires_grad:
            self._latest = logits.detach(), y, sample_weight, confusion.detach()
            if self.auto_update:
                self.update(logits, y, sample_weight)
        return loss

    def update(
        self,
        logits: Tensor,
        y: Tensor,
        sample_weight: Tensor | None = None,
        sensitive_features: Tensor | None = None,
    ) -> None:
        """Update the running state after a training step; arguments are as in `forward`."""
        rewards = self._batch_rewards(logits, y, sample_weight)
        self._n_updates += 1
        if self._counts_classes:
            view(self.class_totals)[...] += rewards.sum(-1)
            self._sample_size += float(self._summed(len(y))) / len(rewards)
        self._step(rewards, y)
        if self.subgroups is not None:
            assert sensitive_features is not None
            logits, shape = logits.detach().reshape(len(y), -1), self.subgroups.counts.shape
            predicted = logits.argmax(1) if logits.shape[1] > 1 else (logits[:, 0] > 0).long()
            cells = sensitive_features.flatten().long(), y.flatten().long(), predicted
            weight = torch.ones_like(predicted) if sample_weight is None else sample_weight
            counts = self.gains.new_zeros(shape).index_put_(cells, weight.double(), accumulate=True)
            self.subgroups.step(self._summed(counts))

    def _subgroup_loss(
        self, logits: Tensor, y: Tensor, weight: Tensor | None, subgroups: Tensor | None
    ) -> Tensor:
        assert self.subgroups is not None
        if subgroups is None:
            raise ValueError("This criterion needs each row's subgroup. Pass sensitive_features.")
        member = torch.arange(len(y), device=y.device) // (len(y) // len(self.gains))
        gains = self.subgroups.gains(self.gains)[
            member, subgroups.flatten().long(), y.flatten().long()
        ]
        if self.training and logits.requires_grad and self.auto_update:
            self.update(logits, y, weight, subgroups)
        return cost_weighted_log_loss(logits, gains, weight)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "subgroups"):  # as in formats 1 and 2
            self.subgroups = None

    def get_extra_state(self) -> Tensor:
        """Return the part of `state_dict` that stays on the host, as safetensors can store it."""
        return torch.tensor([self._n_updates, self._sample_size], dtype=torch.float64, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        """Restore what `get_extra_state` returned."""
        self._n_updates, self._sample_size = int(state[0]), float(state[1])

    def _batch_rewards(self, logits: Tensor, y: Tensor, weight: Tensor | None) -> Array:
        count = getattr(self, "reward", "sigmoid") == "count" or self.subgroups is not None
        seen, self._latest = self._latest, None
        is_latest = seen and seen[1] is y and seen[2] is weight and seen[0].is_set_to(logits)
        if is_latest and not count:
            return view(self._summed(seen[3].double()))
        rewards = batch_confusion(logits.detach(), y, weight, self.gains.shape, count)
        return view(self._summed(rewards.double()))

    def _summed(self, counts: Any) -> Any:
        """Add the other processes' counts, so that all have the state of the whole batch."""
        return Processes().sum(counts) if self.distributed else counts

    def _step(self, rewards: Array, y: Tensor) -> None:
        raise NotImplementedError

    def report(self) -> dict[str, Any]:
        """Return what `history_` shows of the state, averaged over members."""
        if self.subgroups is None:
            return {}
        goal, duals, pairs = self.subgroups.goal, self.subgroups.duals, self.subgroups.multipliers
        shown = {"subgroup_duals": duals.tolist()} if goal.for_worst else {}
        net = (pairs.sum(2) - pairs.sum(1)).tolist()
        return shown | ({"multipliers": net} if goal.constraints else {})

    def _confusion(self, rewards: Array) -> Array:
        """Combine the rates seen in `rewards` with the training set's prevalences."""
        totals = view(self.class_totals)
        priors = divide(totals, totals.sum(-1)[..., None])
        return divide(rewards, rewards.sum(-1)[..., None]) * priors[..., None]

    def _gains_at(self, confusion: Array) -> Array:
        if isinstance(self.measure, CustomMeasure) and isinstance(confusion, Tensor):
            gains = self.measure.gradient(confusion.cpu().numpy())
            return torch.as_tensor(gains, device=confusion.device)
        return self.measure._gradient(confusion, self._eps())

    def _eps(self) -> float:
        return 1 / (2 * max(self._sample_size, 1))

    def _refresh(self, gains: Array) -> None:
        """Take new gains for the classes seen so far, once there are two of them."""
        seen, old = view(self.rewards).sum(-1) > 0, view(self.gains)
        ready = seen & (seen.sum(-1) > 1)[..., None]
        old[...] = namespace(old).where(ready[..., None], gains, old)
