"""Choosing and judging a decision on held-out rows that have subgroups."""

from typing import Any

import numpy as np
from scipy.stats import rankdata

from sknondecomp._data import OutOfFoldScores
from sknondecomp._decision.config import RuleConfig
from sknondecomp._utils.frames import take_rows
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ReliabilityWarning
from sknondecomp.measures._subgroups import MIN_ROWS, RATES
from sknondecomp.metrics._subgroups import rates_table
from sknondecomp.tables._columns import MIN_ROWS_TO_STORE_TEXT
from sknondecomp.thresholds._search import confusion_curve

MAX_THRESHOLDS, MAX_PAIRS = 500, 10**7  # The second bounds the memory with many subgroups.
REPORT_CONFIDENCE = 0.95
CLEAR_GAIN = 0.03  # A model must beat guessing by this fraction of guessing's value.
# A bound that is tighter than the rows can show gets a warning from this gap on.
TOLERATED = 0.025


def sizes_of(held_out: OutOfFoldScores) -> np.ndarray:
    """Return the number of independent rows of each class in each subgroup."""
    assert held_out.subgroups is not None
    y, scores = held_out.y, held_out.scores
    # The threshold is not yet known, and rows agree at least as much in their ranks.
    ranks = rankdata(scores[np.arange(len(y)), np.minimum(y, scores.shape[1] - 1)])
    return held_out.subgroups.sizes(
        y, held_out.weight, len(held_out.totals()), held_out.groups, ranks
    )


def best_within_bounds(
    config: RuleConfig, held_out: OutOfFoldScores, scores: np.ndarray
) -> tuple[float, float]:
    """Return the best threshold on `scores` among those that meet the bounds, and its value."""
    assert config.goal is not None
    assert held_out.subgroups is not None
    y, weight, (codes, names) = held_out.y, held_out.weight, held_out.subgroups
    thresholds, curve = confusion_curve(y, scores, weight)
    # Evenly spaced in both classes' rates, so that a rare class loses no resolution.
    progress = (curve[..., 0] / curve.sum(-1)).mean(1)
    marks = np.linspace(0, 1, max(min(MAX_THRESHOLDS, MAX_PAIRS // len(names) ** 2), 2))
    thresholds = thresholds[np.unique(np.searchsorted(progress[:-1], marks))]
    parts = (codes == code for code in range(len(names)))
    curves = [confusion_curve(y[s], scores[s], weight[s], thresholds)[1] for s in parts]
    values = config.goal.value(config.objective(), np.stack(curves, 1), sizes_of(held_out))
    best = np.flatnonzero(values == values.max())
    return float(thresholds[best[len(best) // 2]]), float(values.max())


def value_of_decisions(
    config: RuleConfig, held_out: OutOfFoldScores, predicted: np.ndarray
) -> float:
    """Return the goal's value, which is very low where a bound is missed."""
    assert config.goal is not None
    confusion = _confusion(held_out, predicted)
    return float(config.goal.value(config.objective(), confusion, sizes_of(held_out)))


def quality(config: RuleConfig, held_out: OutOfFoldScores) -> float:
    """Rate raw logits by what the rule will make of them."""
    if held_out.scores.shape[1] == 1:
        return best_within_bounds(config, held_out, held_out.scores[:, 0])[1]
    return value_of_decisions(config, held_out, held_out.scores.argmax(1))


def report(config: RuleConfig, held_out: OutOfFoldScores, predicted: np.ndarray) -> dict[str, Any]:
    """Return `subgroup_rates_`, without any subgroup whose rates would be one row's label."""
    assert held_out.subgroups is not None
    decided = held_out.y, predicted, held_out.weight, config.target.ordered
    table = rates_table(held_out.subgroups, *decided, REPORT_CONFIDENCE, held_out.groups)
    kept = np.flatnonzero(table["n_rows"] >= MIN_ROWS_TO_STORE_TEXT)
    return {name: take_rows(column, kept) for name, column in table.items()}


def review(config: RuleConfig, held_out: OutOfFoldScores, predicted: np.ndarray) -> bool:
    """Warn of what the held-out rows cannot support; tell whether the bounds can be met."""
    assert config.goal is not None
    assert held_out.subgroups is not None
    confusion, sizes = _confusion(held_out, predicted), sizes_of(held_out)
    names, advice = held_out.subgroups.names, "Merge small subgroups, or add rows of them."
    if held_out.groups is not None and np.bincount(held_out.groups).max() > 1:
        advice += " Rows of one group count as one, as far as they agree."
    small = [name for name, each in zip(names, sizes, strict=True) if each.min() < MIN_ROWS]
    if config.goal.for_worst and small:
        warn(
            f"The subgroups {small[:10]} have too few rows to estimate their recalls: fewer than "
            f"{MIN_ROWS} in some class. Training ignores those recalls. {advice}",
            ReliabilityWarning,
        )
    for bound, gap in config.goal.resolutions(confusion, sizes).items():
        if gap > max(bound.bound, TOLERATED):
            name = names[np.argmin(sizes @ RATES[bound.rate])]
            warn(
                f"The subgroup {name!r} has too few rows to tell whether {bound} is met. Its gap "
                f"to the other subgroups is only held to {min(gap, 1):.2f}. {advice}",
                ReliabilityWarning,
            )
    if not config.goal.constraints:
        return True
    guesses = confusion.sum(-1, keepdims=True) * np.linspace([0, 1], [1, 0], 21)[:, None, None]
    by_chance = config.goal.value(config.objective(), guesses, sizes).max()
    if value_of_decisions(config, held_out, predicted) <= by_chance + CLEAR_GAIN * abs(by_chance):
        warn(
            f"The bounds {[*config.goal.constraints]} cannot be met on held-out rows by a model "
            "that does better than guessing. Relax them, or add features.",
            ReliabilityWarning,
        )
        return False
    return True


def _confusion(held_out: OutOfFoldScores, predicted: np.ndarray) -> np.ndarray:
    assert held_out.subgroups is not None
    n_classes = len(held_out.totals())
    return held_out.subgroups.confusion(held_out.y, predicted, held_out.weight, n_classes)
