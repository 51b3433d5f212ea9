"""What DUPLE and DENIM share: a dual step after every batch, from running rewards."""

import math
from typing import Any

from torch import Tensor

from sknondecomp._utils.validation import check_dual_params
from sknondecomp.measures import CustomMeasure
from sknondecomp.measures._base import Array, divide, namespace
from sknondecomp.nn._batch import Batch, like, view
from sknondecomp.nn._criterion import MeasureCriterion, class_costs, shares

# The rates remember so many rows of each class. Fewer make the duals noisy, and more make them lag.
REMEMBERED_ROWS = 40


class PrimalDualCriterion(MeasureCriterion):
    """Refreshes the gains after every batch, from running rewards."""

    def _configure(self, reward: str, decay: float | str) -> None:
        check_dual_params(reward, decay)
        self.reward, self.decay = reward, decay

    @property
    def duals(self) -> Tensor:
        """The weight on each class's recall, of shape (n_members, n_classes)."""
        return class_costs(self.gains) * shares(self.class_totals)

    def _accumulate(self, rewards: Array, batch: Batch) -> Array:
        running, decay = view(self.rewards), self.decay
        if isinstance(decay, str):  # Each class is remembered for a number of its own rows.
            rows = divide(batch.truth, batch.truth.sum(2, keepdims=True)).sum(-1)[:, 0]
            rows = self._summed(like(rows, running))
            decay = namespace(running).exp(rows / -REMEMBERED_ROWS)[..., None]
        running *= decay
        running += rewards
        return running

    def _step(self, rewards: Array, batch: Batch) -> None:
        confusion = self._confusion(self._accumulate(rewards, batch))
        if self._n_updates % self._steps_between_gradients() == 0:
            is_auto = isinstance(self.decay, str)
            self._refresh((self._regularised if is_auto else self._gains_at)(confusion))

    def _steps_between_gradients(self) -> int:
        """Ration a numerical gradient, which calls the user's function once for each cell."""
        is_numerical = isinstance(self.measure, CustomMeasure)
        return math.ceil(self.gains.shape[-1] ** 2 / 16) if is_numerical else 1

    def _regularised(self, confusion: Array) -> Array:
        """Return the gains for decay="auto"."""
        raise NotImplementedError

    def report(self) -> dict[str, Any]:
        return {"duals": self.duals.mean(0).tolist()} | super().report()
