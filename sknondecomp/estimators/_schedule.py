"""What "auto" means: sizes, epochs, batches and rates that follow the data."""

from typing import Any

import numpy as np

from sknondecomp.nn._batches import Data
from sknondecomp.nn._net import Schedule, balancing_chance

AUTO_EPOCHS = 10
FEW_PARAMETERS = 2000  # a linear model or a head: cheap steps, and a high rate is safe


def auto_folds(n_outputs: int, built_in: bool) -> int:
    """Return the number of members."""
    return 8 if built_in and n_outputs == 1 else 5


def auto_layers(n_outputs: int, n_members: int) -> tuple[int, ...]:
    """Return the hidden layers: wider for more classes, or where members are few."""
    if n_outputs > 30:
        return (256,)
    return (128, 64) if n_outputs > 1 or n_members < 3 else (48, 32)


def _auto_lr(n_parameters: int, own_optimizer: bool) -> float:
    return 0.03 if own_optimizer else float(np.clip(0.3 / n_parameters**0.5, 0.002, 0.05))


def _effective_rows(data: Data) -> float:
    """Count a member's training rows, with common classes thinned as in sampling."""
    chance = balancing_chance(data.y, data.weight)
    least = 0.4 if data.y.max() > 1 else 0.0  # a tiny class must not starve the others
    return float(np.mean([max(chance[rows].sum(), least * len(rows)) for rows in data.train]))


def _schedule(given: Any, epochs: Any, auto: Schedule) -> Schedule:
    """Put the parameters that the user set in place of the automatic ones."""
    if given.batch_size != "auto":
        auto.batch_size = int(given.batch_size)
    if given.lr != "auto":
        auto.lr, auto.last_lr = float(given.lr), None
    if epochs != "auto":
        auto.epochs, auto.steps, auto.patience = int(epochs), None, None
    return auto


def from_scratch(
    given: Any, epochs: Any, data: Data, n_parameters: int, own_optimizer: bool
) -> Schedule:
    """Plan the stage that a network starts with."""
    rows, many_classes = _effective_rows(data), data.y.max() > 1
    growth = max(len(data) / 20_000, 1) ** 0.5
    if many_classes:
        largest_batch, passes, most_steps = np.clip(rows / 24, 96, 256), 64, 1600
    else:
        largest_batch, passes, most_steps = (96, 54, 1200) if own_optimizer else (128, 36, 1600)
    batch_size = int(np.clip(rows // 4, 8, largest_batch) * min(growth, 8))
    if len(data.train) < 3:
        batch_size *= 2
    if given.batch_size != "auto":
        batch_size = given.batch_size
    least_steps = passes * (3 if rows < 100 else 7)
    steps = np.clip(passes * rows / batch_size, least_steps, most_steps * growth)
    lr = _auto_lr(n_parameters, own_optimizer)
    # The smallest of many classes are learnt last, after epochs with no visible gain.
    patience = None if many_classes else 3
    auto = Schedule(AUTO_EPOCHS, int(steps / AUTO_EPOCHS), batch_size, lr, 0.3, patience)
    return _schedule(given, epochs, auto)


def fine_tuning(given: Any, data: Data, n_parameters: int, own_optimizer: bool) -> Schedule:
    """Plan the measure stage of a pre-trained network; `n_parameters` are trained."""
    batch_size = int(np.clip(_effective_rows(data), 16, 512))
    if given.module is not None and n_parameters <= FEW_PARAMETERS:
        auto = Schedule(20, 30, batch_size, 0.1, last_lr=0.1)
    else:
        lr = _auto_lr(n_parameters, own_optimizer) / 5
        auto = Schedule(2, 15, min(batch_size, 128), lr, last_lr=0.1)
    return _schedule(given, given.max_epochs, auto)


def streaming(given: Any, n_parameters: int, own_optimizer: bool, steps_done: int) -> Schedule:
    """Plan one pass over a chunk, at a rate that falls slowly and never to zero."""
    slowing = max((1 + steps_done / 500) ** -0.5, 0.2)
    lr = _auto_lr(n_parameters, own_optimizer) * slowing / 2
    return _schedule(given, 1, Schedule(1, None, 128, lr, last_lr=None))


def in_whole_batches(given: Any, data: Data, schedule: Schedule) -> Schedule:
    """Adapt a plan to a loss that reads the measure off each batch, as STRUCT-ANN's does."""
    n_rows, counts = len(data), np.bincount(data.y)
    if given.batch_size == "auto":  # enough for about 50 rows of the rarer class
        schedule.batch_size = int(min(np.clip(50 * counts.sum() / counts.min(), 256, 6000), n_rows))
    if schedule.steps is not None:
        steps = min(schedule.epochs * schedule.steps, 300)
        schedule.epochs, schedule.steps = (-(-steps * schedule.batch_size // n_rows), None)
    return schedule
