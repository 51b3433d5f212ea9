"""What the criteria of DAME, DUPLE and DENIM share.

A measure's gradient at a confusion matrix is a matrix of gains. The three methods differ in when,
and from what, they refresh it. The surrogate then turns the gains into a loss.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from sknondecomp._distributed.processes import Processes
from sknondecomp._utils.by_name import by_name
from sknondecomp._utils.validation import check_number, check_option
from sknondecomp.measures import CustomMeasure, RateGap, WorstSubgroup
from sknondecomp.measures._base import Array, divide, identity, namespace
from sknondecomp.measures._labels import is_pooled, of_one_label
from sknondecomp.measures._names import MeasureLike, get_measure, get_measure_of_family
from sknondecomp.measures._subgroups import SubgroupGoal, check_constraints
from sknondecomp.nn._batch import Batch, like, view
from sknondecomp.nn._subgroups import SubgroupDuals
from sknondecomp.nn._surrogate import Surrogate, SurrogateLoss

SIGMOID_WEIGHT = 0.3
# Batches whose class shares are within so many standard errors of `class_totals` are a fair draw.
FAIR_DRAW = 3.0
EXACT_ROWS = 4096  # Beyond this, a sum in single precision no longer counts rows exactly enough.


def class_costs(gains: Array) -> Array:
    """Return what a row of each class loses by a wrong decision, on average over those."""
    right = gains.diagonal(0, -2, -1)
    return (right * gains.shape[-1] - gains.sum(-1)) / (gains.shape[-1] - 1)


def shares(totals: Array) -> Array:
    """Divide by the sum along the last axis."""
    return divide(totals, totals.sum(-1)[..., None])


class MeasureCriterion(nn.Module):
    """The state and the loss that the three methods share."""

    _family: str
    # No class costs less than this, where the mean is 1. Otherwise a network that has found no
    # positive row yet would pay nothing for flagging every row.
    _min_cost = 0.05
    caps_gains = False  # If this is set, a step is scaled down to a mean gain of at most 1 a row.
    # A criterion that was stored before it had these attributes finds its behaviour here.
    n_labels: int | None = None
    distributed = False
    surrogate = "sigmoid"
    ignore_index = -100
    gains: Tensor
    rewards: Tensor
    class_totals: Tensor
    # If `class_totals` was given, this counts what the batches have held of each class.
    drawn_totals: Tensor
    subgroups: SubgroupDuals | None

    def __init__(
        self,
        measure: MeasureLike,
        *,
        surrogate: str,
        ignore_index: int,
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
        check_option("surrogate", surrogate, ("mixed", "sigmoid"))
        check_number("ignore_index", ignore_index, -(2**24), 2**24, integer=True)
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
        self.surrogate, self.ignore_index = surrogate, ignore_index
        self.auto_update, self.distributed = auto_update, distributed
        self._counts_classes = class_totals is None
        self._n_updates = 0
        # This holds the arguments that `forward` saw last, and their rewards.
        self._latest: Any = None
        self.n_labels, stack = n_labels, [n_members]
        if n_labels is not None:
            check_number("n_labels", n_labels, 1, integer=True)
            if n_classes != 2:
                raise ValueError("Each label has two classes. Set n_labels or n_classes, not both.")
            stack.append(1 if is_pooled(self.measure) else n_labels)
            self.measure = of_one_label(self.measure)
        totals = [1] * n_classes if class_totals is None else class_totals
        totals = by_name(totals, range(n_classes), "class_totals")
        totals = torch.as_tensor(getattr(totals, "to_list", lambda: totals)(), dtype=torch.float64)
        is_ambiguous = n_labels == 2 and totals.ndim == 1 and class_totals is not None
        if totals.shape[-1:] != (n_classes,) or is_ambiguous or not (totals >= 0).all():
            each = f", negative and positive, in the shape ({n_labels}, 2)" if n_labels else ""
            raise ValueError(f"class_totals must count the rows of {n_classes} classes{each}.")
        self._sample_size = float(totals.sum(-1).mean())
        if stack[1:] == [1] and totals.ndim > 1:
            totals = totals.sum(-2, keepdim=True)
        self.register_buffer("class_totals", totals.expand(*stack, -1).clone())
        self.register_buffer("drawn_totals", 0 * self.class_totals, persistent=self._is_mixed)
        for name in ("gains", "rewards"):
            self.register_buffer(name, totals.new_zeros(*stack, n_classes, n_classes))
        view(self.gains)[...] = self._gains_at(self._confusion(view(self.rewards) + 1))

    @staticmethod
    def probabilities(logits: Tensor) -> Tensor:
        """Turn logits into one column for each class, as skorch's `predict_nonlinearity`.

        The larger column is the trained decision. The values are not calibrated.

        Parameters
        ----------
        logits : Tensor of shape (n,), (n, 1, ...) or (n, n_classes, ...)
            One logit for two classes, or one for each class.

        Returns
        -------
        Tensor of shape (n, n_classes, ...)
        """
        logits = logits[:, None] if logits.ndim == 1 else logits
        if logits.shape[1] == 1:
            logits = torch.cat([torch.zeros_like(logits), logits], 1)
        return logits.softmax(1)

    # The state changes in place and at its own pace, which a compiled graph must not capture.
    @torch.compiler.disable
    def forward(
        self,
        logits: Tensor,
        y: Tensor,
        sample_weight: Tensor | None = None,
        sensitive_features: Tensor | None = None,
    ) -> Tensor:
        """Return the mean loss of a batch. The class describes the shapes.

        Parameters
        ----------
        logits : Tensor
            The network's outputs, before any sigmoid or softmax.
        y : Tensor
            Class numbers from 0, booleans, or soft labels from 0 to 1.
        sample_weight : Tensor, default=None
            A weight for each sample or each element, whose mean over the training set is 1.
        sensitive_features : Tensor of shape (n,), default=None
            Each sample's subgroup, numbered from 0, for `WorstSubgroup` and `constraints`.

        Returns
        -------
        Tensor
            A scalar to minimise.
        """
        if torch.is_autocast_enabled(kind := logits.device.type):  # Counts need full precision.
            with torch.autocast(kind, enabled=False):
                return self.forward(logits, y, sample_weight, sensitive_features)
        with np.errstate(all="ignore"):  # An overflow shows in the loss, as it does in torch's own.
            batch = self._read(logits, y, sample_weight)
            if self.subgroups is not None:
                surrogate = self.subgroups.surrogate(batch, self.gains, sensitive_features)
            elif self._is_mixed:
                surrogate = self._mixed(batch)
            else:
                gains = self._capped_gains() * self._sampling_correction()[..., None]
                surrogate = Surrogate(slopes=self._for_rows(-gains, batch).mT @ batch.truth)
            # The paper's loss adds the labels up, where torch's own losses take their mean.
            size = batch.size if self._is_mixed else batch.size / (self.n_labels or 1)
            loss = SurrogateLoss.apply(logits, batch, surrogate, size)
            if self.training and logits.requires_grad and self.auto_update:
                self._update(batch, sensitive_features)
            elif self.training and logits.requires_grad:
                self._latest = logits.detach(), y, sample_weight, batch
        return loss

    @torch.compiler.disable
    def update(
        self,
        logits: Tensor,
        y: Tensor,
        sample_weight: Tensor | None = None,
        sensitive_features: Tensor | None = None,
    ) -> None:
        """Update the running state after a training step; arguments are as in `forward`."""
        seen, self._latest = self._latest, None
        is_latest = seen and seen[1] is y and seen[2] is sample_weight and seen[0].is_set_to(logits)
        with np.errstate(all="ignore"), torch.autocast(logits.device.type, enabled=False):
            batch = seen[3] if is_latest else self._read(logits, y, sample_weight)
            self._update(batch, sensitive_features)

    def report(self) -> dict[str, Any]:
        """Return what `history_` shows of the state, averaged over members."""
        return {} if self.subgroups is None else self.subgroups.report()

    # The loss

    @property
    def _is_mixed(self) -> bool:
        """Whether the mixed loss applies. Subgroups have a cost-weighted log loss of their own."""
        return self.surrogate == "mixed" and self.subgroups is None

    def _read(self, logits: Tensor, y: Tensor, weight: Tensor | None) -> Batch:
        n_members, n_classes = len(self.gains), self.gains.shape[-1]
        is_macro = (
            getattr(self.measure, "average", None) in ("macro", "weighted") and n_classes == 2
        )
        if is_macro and y.shape == logits.shape and y.shape[1:2] > (1,):
            raise ValueError(
                f"For the mean over the labels of a matrix, set n_labels={y.shape[1]}. For the "
                "mean over two classes, as of a mask, flatten the logits and y."
            )
        sizes = {"n_members": n_members, "n_classes": n_classes, "n_labels": self.n_labels}
        return Batch(logits, y, weight, **sizes, ignore_index=self.ignore_index)  # type: ignore[arg-type]

    def _mixed(self, batch: Batch) -> Surrogate:
        """Weight each row's log loss by its class's cost, and add some of the paper's loss.

        That second term sharpens the boundary, but has no gradient for a row that is badly wrong.
        """
        gains, correction = self._capped_gains(), self._sampling_correction()[..., None]
        regrets = gains.diagonal(0, -2, -1)[..., None] - gains
        costs = regrets.sum(-1, keepdims=True)
        costs = divide(costs * gains.shape[-1], abs(costs).sum(-2, keepdims=True))
        costs = (
            costs
            if self.measure.family in ("linear", "concave")
            else costs.clip(min=self._min_cost)
        )
        return Surrogate(
            self._for_rows(costs * correction, batch) * batch.truth,
            self._for_rows(SIGMOID_WEIGHT * correction * regrets, batch).mT @ batch.truth,
        )

    def _capped_gains(self) -> Array:
        gains = view(self.gains)
        if not self.caps_gains:
            return gains
        xp = namespace(gains)
        spans = xp.amax(gains, -1) - xp.amin(gains, -1)
        return (
            gains / (spans * shares(view(self.class_totals))).sum(-1).clip(min=1)[..., None, None]
        )

    def _sampling_correction(self) -> Array:
        """Return each class's share of `class_totals`, over its share of the batches so far.

        The gains already allow for a class's rarity, so a balancing sampler must not add to them.
        """
        drawn = view(self.drawn_totals)
        if self._counts_classes:
            return drawn + 1
        given, n_rows = shares(view(self.class_totals)), drawn.sum(-1)[..., None].clip(min=1)
        excess = (drawn - given * drawn.sum(-1)[..., None]) / n_rows
        variance = FAIR_DRAW**2 * given * (1 - given) / n_rows
        excess = excess * (1 - divide(variance, excess**2)).clip(min=0)
        return divide(given, given + excess) + (given == 0)

    def _for_rows(self, values: Array, batch: Batch) -> Array:
        """Copy some state into the form that multiplies a batch."""
        return like(values if self.n_labels else values[:, None], batch.truth)

    # The running state

    def _update(self, batch: Batch, sensitive_features: Tensor | None) -> None:
        if (rewards := self._rewards(batch)) is None:
            return
        self._n_updates += 1
        view(self.class_totals if self._counts_classes else self.drawn_totals)[...] += rewards.sum(
            -1
        )
        if self._counts_classes:
            # Asking a device how many rows it has ignored would wait for it.
            n_rows = batch.truth[..., 0, :].numel() if isinstance(rewards, Tensor) else batch.size
            self._sample_size += float(self._summed(n_rows)) / len(rewards) / (self.n_labels or 1)
        self._step(rewards, batch)
        if self.subgroups is not None:
            self.subgroups.step(self._summed(self.subgroups.counted(batch, sensitive_features)))

    def _rewards(self, batch: Batch) -> Array | None:
        """Return all processes' confusion matrices; None after an overflow or for padding."""
        counts = getattr(self, "reward", "sigmoid") == "count" or self.subgroups is not None
        state = view(self.rewards)
        cells = like(batch.truth @ (batch.decisions() if counts else batch.proba).mT, state)
        if batch.truth.shape[-1] > EXACT_ROWS:
            cells = shares(cells) * batch.truth.sum(-1, keepdims=True, dtype=state.dtype)
        if self.n_labels is None or state.shape[1] == 1:
            cells = cells.sum(1).reshape(state.shape)
        cells = self._summed(cells)
        if isinstance(cells, Tensor):  # A branch would wait for the device, so nothing is added.
            return cells.where(cells.isfinite().all(), 0)
        return cells if 0 < cells.sum() < np.inf else None

    def _summed(self, counts: Any) -> Any:
        """Add the other processes' counts, so that all have the state of the whole batch."""
        return Processes().sum(counts) if self.distributed else counts

    def _step(self, rewards: Array, batch: Batch) -> None:
        raise NotImplementedError

    def _confusion(self, rewards: Array) -> Array:
        """Combine the rates seen in `rewards` with the training set's prevalences."""
        return shares(rewards) * shares(view(self.class_totals))[..., None]

    def _evaluated(self, function: Callable[[Array, float], Array], confusion: Array) -> Array:
        """Call a method of the measure. A user's function takes NumPy arrays alone."""
        if isinstance(self.measure, CustomMeasure) and isinstance(confusion, Tensor):
            values = function(confusion.cpu().numpy(), self._eps())
            return torch.as_tensor(values, device=confusion.device)
        return function(confusion, self._eps())

    def _gains_at(self, confusion: Array) -> Array:
        gains = self._evaluated(self.measure._gradient, confusion)
        if not self._is_mixed or self.measure.family not in ("linear", "custom"):
            return gains
        # The unit of a user's measure is arbitrary, so its span from all wrong to all right is 1.
        right, priors = identity(confusion), confusion.sum(-1)[..., None]
        best, worst = (
            self._evaluated(self.measure._value, shares(rates + 1e-6) * priors)
            for rates in (right, 1 - right)
        )
        span = namespace(gains).nan_to_num(abs(best - worst), posinf=0)
        return divide(gains, span[..., None, None])

    def _eps(self) -> float:
        return 1 / (2 * max(self._sample_size, 1))

    def _refresh(self, gains: Array) -> None:
        """Take new gains for the classes seen so far, once there are two of them."""
        seen, old = view(self.rewards).sum(-1) > 0, view(self.gains)
        ready = seen & (seen.sum(-1) > 1)[..., None]
        old[...] = namespace(old).where(ready[..., None], gains, old)

    # Storing and moving

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow a model to another device, but not to a precision too low to count in."""

        def moved(state: Tensor) -> Tensor:
            new = fn(state)
            return new if new.dtype == state.dtype else state.to(new.device)

        return super()._apply(moved, recurse)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "subgroups"):  # Formats 1 and 2 lack it.
            self.subgroups = None
        if not hasattr(self, "drawn_totals"):  # Formats 1 to 4 lack it.
            self._latest = None
            self.register_buffer("drawn_totals", 0 * self.class_totals, persistent=False)

    def get_extra_state(self) -> Tensor:
        """Return the part of `state_dict` that stays on the host, as safetensors can store it."""
        return torch.tensor([self._n_updates, self._sample_size], dtype=torch.float64, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        """Restore what `get_extra_state` returned."""
        self._n_updates, self._sample_size = int(state[0]), float(state[1])
