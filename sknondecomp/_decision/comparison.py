"""Whether one model is worse than another on the same held-out rows, by more than their noise."""

from dataclasses import replace

import numpy as np

from sknondecomp._data import OutOfFoldScores
from sknondecomp._decision.base import Rule

JACKKNIFE_BLOCKS = 10
STANDARD_ERRORS = 2

Judged = tuple[Rule, OutOfFoldScores]


def is_clearly_worse(new: Judged, old: Judged) -> bool:
    """Compare the measure of two rules, each on its own scores of the same rows."""

    def loss(kept: np.ndarray | float) -> float:
        before, after = (
            rule.value(replace(scores, weight=scores.weight * kept)) for rule, scores in (old, new)
        )
        return before - after

    if (whole := loss(1.0)) <= 0:
        return False
    assert old[1].groups is not None
    block = old[1].groups % JACKKNIFE_BLOCKS  # Rows of one group are not independent.
    error = np.sqrt(
        (JACKKNIFE_BLOCKS - 1) * np.var([loss(block != k) for k in range(JACKKNIFE_BLOCKS)])
    )
    return not whole <= STANDARD_ERRORS * error
