"""Held-out scores, and a summary of them that takes constant memory."""

import numpy as np

# Logits (rows, columns), class codes and weights; a plain tuple, so that it can be stored.
HeldOut = tuple[np.ndarray, np.ndarray, np.ndarray]

ROWS_KEPT = 4000  # for each class


def thin(
    key: np.ndarray, weight: np.ndarray, size: int, offset: float = 0.5
) -> tuple[np.ndarray, np.ndarray]:
    """Return positions and weights of at most `size` rows, evenly spaced along `key`."""
    if len(key) <= size:
        return np.arange(len(key)), weight
    order = np.argsort(key)
    running = weight[order].cumsum()
    step = running[-1] / size
    kept = order[np.searchsorted(running[:-1], (np.arange(size) + offset) * step)]
    return kept, np.full(size, step)


def summarise(held_out: HeldOut) -> HeldOut:
    """Thin each class, keeping its total weight and its distribution of scores."""
    logits, y, weight = held_out
    size = max(2 * ROWS_KEPT // max(logits.shape[1], 2), 200)
    # A fixed offset would lose, every time, an update lighter than half a step.
    offset = np.random.default_rng(np.abs(logits[-1]).view(np.uint8)).random()
    positions, weights = [], []
    for k in np.unique(y):
        rows = np.flatnonzero((y == k) & (weight > 0))
        key = logits[rows, min(k, logits.shape[1] - 1)]
        kept, kept_weight = thin(key, weight[rows], size, offset)
        positions.append(rows[kept])
        weights.append(kept_weight)
    rows = np.concatenate(positions)
    return logits[rows], y[rows], np.concatenate(weights)


def extend(old: HeldOut | None, new: HeldOut, half_life: float | None) -> HeldOut:
    """Add rows to a summary; weights halve with every `half_life` rows that follow."""
    logits, y, weight = new
    fading = 1.0 if half_life is None else 0.5 ** (1 / half_life)
    weight = weight * fading ** np.arange(len(y))[::-1]
    if old is not None:
        logits, y = np.concatenate([old[0], logits]), np.r_[old[1], y]
        weight = np.r_[old[2] * fading ** len(weight), weight]
    return summarise((logits, y, weight))
