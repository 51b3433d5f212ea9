"""What DUPLE and DENIM share: a dual step after every batch, from running rewards."""

import math
from typing import Any

import torch
from torch import Tensor

from sknondecomp._utils.validation import check_dual_params
from sknondecomp.measures import CustomMeasure
from sknondecomp.measures._base import Array, namespace
from sknondecomp.nn._criterion import MeasureCriterion, view

REMEMBERED_ROWS = 40  # of each class; fewer make the duals noisy, and more make them lag


class PrimalDualCriterion(MeasureCriterion):
    """Refreshes the gains after every batch, from running rewards."""

    def _configure(self, reward: str, decay: float | str) -> None:
        check_dual_params(reward, decay)
        self.reward, self.decay = reward, decay

    @property
    def duals(self) -> Tensor:
        """The weight on each class's recall, of shape (n_members, n_classes)."""
        n_classes = self.gains.shape[-1]
        right = self.gains.diagonal(0, -2, -1)
        wrong = (self.gains.sum(-1) - right) / (n_classes - 1)
        return (right - wrong) * self.class_totals / self.class_totals.sum(-1, True)

    def _accumulate(self, rewards: Array, y: Tensor) -> Array:
        running, decay = view(self.rewards), self.decay
        if isinstance(decay, str):  # Each class is remembered for a number of its own rows.
            xp, codes = namespace(running), view(y).reshape(len(running), -1, 1)
            rows = (codes == view(torch.arange(running.shape[-1], device=y.device))).sum(
                1, dtype=running.dtype
            )
            decay = xp.exp(self._summed(rows) / -REMEMBERED_ROWS)[..., None]
        running *= decay
        running += rewards
        return self._confusion(running)

    def _step(self, rewards: Array, y: Tensor) -> None:
        confusion = self._accumulate(rewards, y)
        # A numerical gradient calls the user's function K^2 times, so it is rationed.
        custom = isinstance(self.measure, CustomMeasure)
        every = math.ceil(rewards.shape[-1] ** 2 / 16) if custom else 1
        if self._n_updates % every == 0:
            is_auto = isinstance(self.decay, str)
            self._refresh((self._regularised if is_auto else self._gains_at)(confusion))

    def _regularised(self, confusion: Array) -> Array:
        """Return the gains for decay="auto"."""
        raise NotImplementedError

    def report(self) -> dict[str, Any]:
        return {"duals": self.duals.mean(0).tolist()} | super().report()
