"""Training that held-out rows show to have failed, or to have ended too soon."""

import numpy as np
from scipy.stats import rankdata

from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ReliabilityWarning

LAST_EPOCHS = 3
# Training is still improving if its last epochs gained this fraction of a constant guess's loss.
# The smaller fraction applies if the learning rate is under half of the automatic one.
CLEAR_GAIN, CLEAR_GAIN_AT_LOW_RATE = 0.05, 0.02
SOLVED = 0.35  # Below this, the loss goes on falling with little effect on the decisions.


def warn_if_improving(losses: list[float], guess: float, lr: float, usual_lr: float) -> None:
    """Warn if the held-out loss still fell in each of the last epochs, and clearly in all."""
    last, is_low = np.array(losses[-LAST_EPOCHS - 1 :]), lr < usual_lr / 2
    if len(losses) <= LAST_EPOCHS + 1 or (np.diff(last) >= 0).any() or last[-1] < SOLVED * guess:
        return
    if last[0] - last[-1] > guess * (CLEAR_GAIN_AT_LOW_RATE if is_low else CLEAR_GAIN):
        advice = (
            f'lr from {lr:g}; "auto" would be {usual_lr:.2g}' if is_low else "pretrain_epochs or lr"
        )
        warn(
            f"Training ended while it was still improving: the held-out log loss fell from "
            f"{last[0]:.3g} to {last[-1]:.3g} in the last {LAST_EPOCHS} epochs. Raise {advice}.",
            ReliabilityWarning,
        )


def warn_of_cap(n_steps: int) -> None:
    """Warn that automatic training has reached its limit while the held-out rows still gained."""
    warn(
        f"Training ended while it was still improving, at the automatic limit of {n_steps:,} "
        "steps. Raise lr, or set pretrain_epochs to a larger number of passes over the rows.",
        ReliabilityWarning,
    )


def warn_if_chance(logits: np.ndarray, truth: np.ndarray) -> None:
    """Warn if columns of scores rank their columns of flags no better than chance would."""
    pairs = (positives := truth.sum(0)) * (len(truth) - positives)
    ranks = (rankdata(logits, axis=0) * truth).sum(0) - positives * (positives + 1) / 2
    auc = ranks.sum() / max(pairs.sum(), 1)
    noise = np.sqrt((len(truth) + 1) / 12 / max(pairs.sum(), 1))
    if noise < 0.1 and auc < min(0.5 + 2.5 * noise, 0.6):
        warn(
            f"Training ended no better than chance: the ROC AUC on held-out rows is {auc:.2f}. If "
            "the features do carry signal, lower lr (a pretrained model needs 1e-4 or less), scale "
            "them, or train for longer.",
            ReliabilityWarning,
        )
