"""How the targets change along a date. Nothing here depends on the order of the rows."""

from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import median_filter
from scipy.optimize import isotonic_regression
from scipy.special import chdtrc

from sknondecomp._data.folds import period_codes
from sknondecomp.tables._cross_fit import CrossFitTargets

# Rates are compared between so many periods, and between up to ten times as many short ones.
PERIODS, RARE_ROWS_IN_SHORT_PERIOD = 20, 4
SIGNIFICANCE = 1e-4
# A change is rough if a fall and a rise leave so much of the variance between periods.
ROUGH_BETWEEN_PERIODS = 0.25
# It is also rough if a running median, over this fraction of the periods, leaves so much of the
# variance between rows. That finds short rushes beside a large one, and spares bands of age.
MEDIAN_WIDTH, ROUGH_BETWEEN_ROWS = 1 / 8, 0.005
LOOK_AHEAD = 5  # Persistence is the slope of so many periods' mean on the one before them.
# A slope below the first of these is taken for noise, and one above the second for a trend.
SLOPES = 0.25, 0.5


class Trend(NamedTuple):
    """Whether the targets' rates move, and how."""

    moves: bool = False
    # This is above 0 if single periods have rates of their own, as in a rush.
    roughness: float = 0.0
    # This says how far the effect at an end carries on beyond it, from 0 to 1.
    persistence: float = 0.0

    @classmethod
    def along(cls, times: np.ndarray, cross_fit: CrossFitTargets) -> Self:
        """Compare the rates of the ten most variable targets between periods."""
        rows = cross_fit.rows[np.isfinite(times[cross_fit.rows])]
        if cross_fit.groups is not None and len(rows):
            names = np.asarray(cross_fit.groups)[rows].astype(str)
            groups = np.unique(names, return_inverse=True)[1]
            if groups.max() > 10 * PERIODS:  # A person's visits repeat one date of birth.
                rows = rows[np.unique([groups, times[rows]], return_index=True, axis=1)[1]]
        targets = cross_fit.targets[rows][:, cross_fit.targets.var(0).argsort()[::-1][:10]]
        moving, slopes = [], []
        for target in (each for each in targets.T if len(each) and np.ptp(each)):
            target = (target - target.min()) / np.ptp(target)
            n_rare = min(np.sum(target > target.mean()), np.sum(target < target.mean()))
            n_short = int(np.clip(n_rare // RARE_ROWS_IN_SHORT_PERIOD, PERIODS, 10 * PERIODS))
            for n_periods in {PERIODS, n_short}:
                periods = period_codes(times[rows], n_periods)
                sizes, sums = np.bincount(periods), np.bincount(periods, target)
                squares = sizes @ (sums / sizes - target.mean()) ** 2 / target.var()
                if not chdtrc(len(sizes) - 1, squares) < SIGNIFICANCE:
                    continue
                # On this scale, the noise of a rate is the same however low the rate is.
                effects = np.arcsin(np.sqrt((sums + 3 / 8) / (sizes + 3 / 4)))
                effects -= np.average(effects, weights=sizes)
                precisions = sizes * 4 * target.mean() * (1 - target.mean()) / target.var()
                moving.append((effects * np.sign(0.5 - target.mean() or 1), precisions))
                if n_periods == PERIODS:
                    even = effects.repeat(np.rint(sizes * PERIODS / len(rows)).astype(int))
                    # A lull at the end persists within itself, but a trend does so both ways.
                    slopes.append(min(_slope(even[::-1]), _slope(even)))
        persistence = float(np.interp(np.mean(slopes or 0), SLOPES, [0, 1]))
        signs = (1, -1) if persistence else (1,)  # One peak that does not persist is a rush.
        roughness = (min(_roughness(sign * e, p) for sign in signs) for e, p in moving)
        return cls(bool(moving), max(roughness, default=0.0), persistence)


def _roughness(effects: np.ndarray, precisions: np.ndarray) -> float:
    """Return the chi-squared that a smooth curve leaves, if that is much and no chance."""

    def left_by(turn: int) -> float:
        parts = [
            (part, up)
            for part, up in ((np.s_[:turn], False), (np.s_[turn:], True))
            if len(effects[part])
        ]
        fits = [
            isotonic_regression(effects[s], weights=precisions[s], increasing=up).x
            for s, up in parts
        ]
        return float(precisions @ (effects - np.concatenate(fits)) ** 2)

    freedom = len(effects) - 1
    medians = median_filter(effects, int(MEDIAN_WIDTH * len(effects)) | 1, mode="nearest")
    lefts = (
        min(map(left_by, np.linspace(0, len(effects), 11).astype(int))),
        float(precisions @ (effects - medians) ** 2),
    )
    limits = (
        ROUGH_BETWEEN_PERIODS * (precisions @ effects**2 - freedom),
        ROUGH_BETWEEN_ROWS * precisions.sum() / 4,
    )
    for left, limit in zip(lefts, limits, strict=True):
        if left - freedom > limit and chdtrc(freedom, left) < 10 * SIGNIFICANCE:
            return left - freedom
    return 0.0


def _slope(effects: np.ndarray) -> float:
    ahead = [effects[k + 1 : k + 1 + LOOK_AHEAD].mean() for k in range(len(effects) - 1)]
    return float(effects[:-1] @ ahead / max(effects[:-1] @ effects[:-1], 1e-12))
