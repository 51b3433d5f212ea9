"""The learning rate over a stage, and the stage's end."""

from dataclasses import dataclass

import numpy as np

from sknondecomp._predictors.plan import StagePlan

WARM_UP = 0.1  # A stage of a fixed length spends this fraction of its steps on warming up.
# A held rate warms up for one epoch, and decays for this fraction of the epochs before.
DECAY = 0.25
# An epoch gains if it lowers the held-out loss by this fraction of a constant guess's loss, or
# improves the ranking by this much.
MIN_LOSS_GAIN, MIN_QUALITY_GAIN = 0.005, 0.005
PATIENCE_GROWTH = 0.3  # The patience is at least this fraction of the epochs up to the last gain.
# The patience is so many times as long, until the quality is this far above a constant's.
SLOW_START, STARTED = 3, 0.2


@dataclass
class Schedule:
    """Warms up, and then decays towards an end that is known from the start."""

    plan: StagePlan

    def factor(self, epochs_done: float) -> float:
        """Return the fraction of the peak rate."""
        assert self.plan.final_lr_factor is not None
        progress, fall = epochs_done / self.plan.epochs, 1 - self.plan.final_lr_factor
        return min(progress / WARM_UP, 1 - fall * (progress - WARM_UP) / (1 - WARM_UP))

    def ends(self, loss: float, quality: float, epochs_without_gain: int) -> bool:
        """Take in an epoch's held-out figures, and tell whether the stage is over."""
        return bool(self.plan.patience and epochs_without_gain >= self.plan.patience)


@dataclass
class HeldSchedule(Schedule):
    """Holds the peak rate for as long as the held-out rows gain, and only then decays."""

    guessed_loss: float  # This is the loss of a constant prediction.
    guessed_quality: float
    epoch: int = 0
    best_quality: float = -np.inf
    best_loss: float = np.inf
    last_gain: int = 0
    decay: tuple[int, int] | None = None  # The decay starts and ends after these epochs.
    was_capped: bool = False

    def factor(self, epochs_done: float) -> float:
        if self.decay is None:
            return min(epochs_done, 1)
        return float(np.interp(epochs_done, self.decay, [1, self.plan.final_lr_factor or 0]))

    def ends(self, loss: float, quality: float, epochs_without_gain: int) -> bool:
        self.epoch = epoch = self.epoch + 1
        if loss < self.best_loss - MIN_LOSS_GAIN * self.guessed_loss:
            self.best_loss, self.last_gain = loss, epoch
        if quality > self.best_quality + MIN_QUALITY_GAIN:
            self.best_quality, self.last_gain = quality, epoch
        if self.decay is None:
            has_started = self.best_quality > self.guessed_quality + STARTED
            patience = (self.plan.patience or 0) * (1 if has_started else SLOW_START)
            has_stalled = epoch - self.last_gain >= max(patience, PATIENCE_GROWTH * self.last_gain)
            end = min(epoch + int(np.ceil(DECAY * epoch)), self.plan.epochs)
            if has_stalled or end == self.plan.epochs:
                self.decay = epoch, end
                self.was_capped = epoch - self.last_gain < (self.plan.patience or 0)
        return self.decay is not None and epoch >= self.decay[1]
