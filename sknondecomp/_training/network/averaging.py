"""A running average of the weights, and the choice of its best epoch."""

import copy
from typing import Any

import numpy as np
from torch import Tensor

from sknondecomp.nn._ensemble import Ensemble

# The average covers only the latest steps, so that it does not lag.
AVERAGED_FRACTION, MAX_AVERAGED_STEPS = 1 / 8, 200
PARAMETERS_PER_STEP = 500_000  # Larger modules are averaged less often, as that costs time.


class WeightAverage:
    """Keeps `module` at a running average of the weights of `trained`."""

    def __init__(self, module: Ensemble, trained: Ensemble) -> None:
        self.module, self.trained, self.epochs_without_gain = module, trained, 0
        pairs = zip(module.state_dict().values(), trained.state_dict().values(), strict=True)
        self._pairs = [pair for pair in pairs if isinstance(pair[0], Tensor)]
        self._every = max(2, sum(p.numel() for p in module.parameters()) // PARAMETERS_PER_STEP)
        self.quality = self._best_quality = -np.inf
        self._best: tuple[Any, np.ndarray] | None = None

    def update(self, step: int, *, is_last: bool = False) -> None:
        """Take in the newest weights every few steps, and any left at the end of an epoch."""
        if (step % self._every == 0) == is_last:
            return
        per_step = max(1 / AVERAGED_FRACTION / step, 1 / MAX_AVERAGED_STEPS)
        fraction = min(1.0, (step % self._every or self._every) * per_step)
        for mean, new in self._pairs:
            mean.lerp_(new, fraction) if mean.is_floating_point() else mean.copy_(new)

    def swap(self) -> None:
        """Exchange the weights of the two modules."""
        for mean, new in self._pairs:
            kept = mean.clone()
            mean.copy_(new)
            new.copy_(kept)

    def judge(self, quality: float, logits: np.ndarray) -> None:
        """Remember the average, with its held-out logits, if this is its best epoch so far."""
        self.quality = quality
        self.epochs_without_gain = (
            0 if quality > self._best_quality else self.epochs_without_gain + 1
        )
        if quality >= self._best_quality:
            self._best_quality = quality
            self._best = (copy.deepcopy(self.module.state_dict()), logits)

    def restore_best(self) -> np.ndarray | None:
        """Go back to the best epoch, if any was judged, and return its held-out logits."""
        if self._best is None:
            return None
        self.module.load_state_dict(self._best[0])
        return self._best[1]

    def result(self) -> Ensemble:
        """Return the average, with the parameters frozen that callbacks have frozen."""
        for kept, new in zip(self.module.parameters(), self.trained.parameters(), strict=True):
            kept.requires_grad_(new.requires_grad)
        return self.module
