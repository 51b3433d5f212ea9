"""The duals over a subgroup axis, which the criteria of DAME and DUPLE share.

They turn the criterion's gains into one matrix of gains for each subgroup. All members of an
ensemble share them, since the bounds are for the members' mean.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sknondecomp.measures import Measure, MinRecall
from sknondecomp.measures._base import divide, recalls, through_recalls
from sknondecomp.measures._subgroups import MIN_ROWS, RATES, SubgroupGoal
from sknondecomp.nn._batch import Batch, like, view
from sknondecomp.nn._surrogate import Surrogate

REMEMBERED_ROWS = 1000  # The rates remember so many rows of each class in each subgroup.
# They remember no more steps than this, since a longer memory makes the duals swing.
REMEMBERED_STEPS = 20
# A multiplier moves by its violation times STEP, in units of a typical gain. The term that is
# proportional to the violation damps it, as in an augmented Lagrangian.
STEP, DAMPING, MAX_MULTIPLIER = 0.15, 2.0, 20.0
# The duals take exponentiated gradient steps, and have a floor so that they can return in time.
WORST_STEP, MIN_DUAL = 0.1, 0.01
AIM = 0.4  # Training aims at this fraction of a bound, which leaves the threshold some room.


class SubgroupDuals(nn.Module):
    """The running rates of each subgroup, and the duals that follow them."""

    sizes: Tensor  # The shape is (subgroups, classes).
    counts: Tensor  # These count the latest training rows by (subgroup, true, predicted).
    round_counts: Tensor  # These count all rows since the last call of `correct`.
    optimism: Tensor  # The rates of training rows are too good by this much.
    # The axes are the bound, the subgroup with the higher rate, and that with the lower one.
    multipliers: Tensor
    duals: Tensor  # The shape is (subgroups, pieces of the measure).

    def __init__(self, measure: Measure, goal: SubgroupGoal, totals: Any, n_classes: int) -> None:
        super().__init__()
        self.measure, self.goal = measure, goal
        sizes = np.asarray([] if totals is None else totals, np.float64)
        if sizes.shape[1:] != (n_classes,) or not (sizes > 0).all():
            raise ValueError(
                "subgroup_totals must count the rows of each class in each subgroup, in the shape "
                f"(n_subgroups, {n_classes}), and each subgroup needs rows of every class."
            )
        if goal.constraints and n_classes != 2:
            raise ValueError(f"RateGap is for two classes, and there are {n_classes}.")
        n_subgroups, n_pieces = len(sizes), n_classes if isinstance(measure, MinRecall) else 1
        state = {
            name: np.zeros((*sizes.shape, n_classes))
            for name in ("counts", "round_counts", "optimism")
        }
        state["multipliers"] = np.zeros((len(goal.constraints), n_subgroups, n_subgroups))
        state["duals"] = np.full((n_subgroups, n_pieces), 1 / n_subgroups / n_pieces)
        for name, array in (state | {"sizes": sizes}).items():
            self.register_buffer(name, torch.tensor(array))

    def gains(self, overall: Tensor) -> Tensor:
        """Return (members, subgroups, true, predicted) gains, from each member's overall ones."""
        confusion, sizes = self._confusion(), _array(self.sizes)
        gains = _array(overall)[:, None] + 0 * confusion
        if self.goal.for_worst:
            duals = _array(self.duals)
            if isinstance(self.measure, MinRecall):
                gains[:] = through_recalls(confusion, duals)
            else:
                gains[:] = (
                    self.measure.gradient(confusion)
                    * divide(duals, confusion.sum(-1).sum(-1, keepdims=True))[..., None]
                )
        typical = (np.ptp(gains, axis=-1) * confusion.sum(-1)).sum((1, 2), keepdims=True)
        gains = divide(gains, typical[..., None])
        for bound, multipliers in zip(self.goal.constraints, _array(self.multipliers), strict=True):
            pull = (multipliers + DAMPING * bound._violations(confusion, sizes, AIM)).clip(0)
            # In these units, a pair's multiplier is the gain of a row of the smaller subgroup.
            n_rows = sizes @ RATES[bound.rate]
            pull *= np.minimum.outer(n_rows, n_rows) / max(len(n_rows) - 1, 1)
            gains[..., 1] += np.outer((pull.sum(0) - pull.sum(1)) / n_rows, RATES[bound.rate])
        return torch.from_numpy(gains).to(overall.device)

    def surrogate(self, batch: Batch, overall: Tensor, subgroups: Tensor | None) -> Surrogate:
        """Return a log loss whose best decisions are those of greatest expected gain.

        Sigmoid rewards would do so too, but they cannot move a row that lies far on the wrong side.
        """
        gains, codes = self.gains(overall), _of_each_row(batch, subgroups)
        members = torch.arange(len(codes), device=codes.device)[:, None]
        targets = like(view((gains - gains.amin(-1, keepdim=True))[members, codes]), batch.truth)
        return Surrogate((batch.truth[:, 0].mT[..., None] * targets).sum(2).mT[:, None])

    def counted(self, batch: Batch, subgroups: Tensor | None) -> Tensor:
        """Count a batch's decisions, in the shape (subgroups, true, predicted)."""
        cells = batch.truth[:, 0].mT[..., None] * batch.decisions()[:, 0].mT[..., None, :]
        cells, codes = torch.as_tensor(cells).double(), _of_each_row(batch, subgroups).flatten()
        return torch.zeros_like(self.counts).index_add_(0, codes, cells.flatten(0, 1))

    def report(self) -> dict[str, Any]:
        """Return what `history_` shows."""
        shown = {"subgroup_duals": self.duals.tolist()} if self.goal.for_worst else {}
        net = (self.multipliers.sum(2) - self.multipliers.sum(1)).tolist()
        return shown | ({"multipliers": net} if self.goal.constraints else {})

    def step(self, counts: Tensor) -> None:
        """Take in a batch's decisions, and move the duals."""
        rows = counts.sum(-1, keepdim=True)
        self.counts *= (rows / -REMEMBERED_ROWS).clamp(max=-1 / REMEMBERED_STEPS).exp()
        self.counts += counts
        self.round_counts += counts
        confusion, sizes = self._confusion(), _array(self.sizes)
        for bound, multipliers in zip(self.goal.constraints, self.multipliers, strict=True):
            multipliers += torch.from_numpy(STEP * bound._violations(confusion, sizes, AIM)).to(
                counts
            )
            multipliers.clamp_(0, MAX_MULTIPLIER)
        if self.goal.for_worst:
            is_by_class = isinstance(self.measure, MinRecall)
            values = recalls(confusion) if is_by_class else self.measure.value(confusion)[:, None]
            duals = _array(self.duals) * np.exp(-WORST_STEP * (values - values.min()))
            duals = np.maximum(duals / duals.sum(), MIN_DUAL / duals.size)
            self.duals.copy_(torch.from_numpy(duals / duals.sum()))

    def correct(self, held_out: np.ndarray) -> None:
        """Learn from held-out counts by how much the rates of training rows flatter."""
        optimism = _rates(_array(self.round_counts)) - _rates(held_out)
        self.optimism.lerp_(
            torch.from_numpy(optimism * held_out.any(-1, keepdims=True)).to(self.optimism), 0.5
        )
        self.round_counts.zero_()

    def _confusion(self) -> np.ndarray:
        """Return the estimated confusion matrices, as fractions of all rows."""
        counts, sizes = _array(self.counts), _array(self.sizes)[..., None]
        rates = (_rates(counts) - _array(self.optimism)).clip(1e-6)
        # A cell that is too small to tell, or not yet seen, counts with its class's overall rates.
        is_known = (sizes >= MIN_ROWS) & counts.any(-1, keepdims=True)
        overall = (rates * sizes * is_known).sum(0) + _rates(counts.sum(0) + 1e-9)
        return _rates(np.where(is_known, rates, overall)) * sizes / sizes.sum()


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()


def _rates(counts: np.ndarray) -> np.ndarray:
    return divide(counts, counts.sum(-1, keepdims=True))


def _of_each_row(batch: Batch, subgroups: Tensor | None) -> Tensor:
    """Return the subgroups in the shape (members, rows), where a sample may have many rows."""
    if subgroups is None:
        raise ValueError("This criterion needs each row's subgroup. Pass sensitive_features.")
    codes = subgroups.long().reshape(len(batch.truth), -1)
    return codes.repeat_interleave(batch.truth.shape[-1] // codes.shape[1], 1)
