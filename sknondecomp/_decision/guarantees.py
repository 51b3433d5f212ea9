"""Rows that are kept from everything else, so that they can certify a threshold."""

from dataclasses import replace

import numpy as np

from sknondecomp._data import FitData, OutOfFoldScores
from sknondecomp._decision.base import Rule
from sknondecomp._decision.classes import ThresholdRule
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ReliabilityWarning
from sknondecomp.measures import Measure
from sknondecomp.measures._operating_points import OperatingPoint
from sknondecomp.thresholds._guarantees import Rows, guaranteed

FRACTION_OF_X, FRACTION_OF_VALIDATION = 0.25, 0.5


def is_guarantee(measure: Measure) -> bool:
    """Tell whether a measure asks for a confidence."""
    return isinstance(measure, OperatingPoint) and measure.confidence is not None


def set_aside(data: FitData) -> tuple[FitData, FitData]:
    """Return the data to fit, and the rows that it must not see."""
    whole = data.validation or data
    share = FRACTION_OF_VALIDATION if data.validation else FRACTION_OF_X
    groups = whole.group_codes()
    # Whatever `cv` is, the draw is random: the last rows of a sorted file are like no others.
    n_groups = groups.max() + 1
    ranks = np.random.default_rng([data.seed, 1]).permutation(n_groups)
    is_kept = ranks[groups] < share * n_groups
    if len(np.unique(whole.y[~is_kept & (whole.weight > 0)])) < 2:
        raise ValueError("Too few rows to set some aside for a guarantee. Drop confidence=.")
    rest = whole.subset(np.flatnonzero(~is_kept))
    reserve = whole.split_by(False).subset(np.flatnonzero(is_kept))
    return replace(data, validation=rest) if data.validation else rest, reserve


def certify_threshold(rule: Rule, reserve: OutOfFoldScores) -> ThresholdRule:
    """Return the rule with a threshold that these rows guarantee, and warn if there is none."""
    point = rule.config.objective()
    assert isinstance(rule, ThresholdRule)
    assert isinstance(point, OperatingPoint)
    assert reserve.groups is not None
    proba, units = rule.calibration(reserve.scores)[:, 1], reserve.class_units()
    rows = Rows(reserve.y, proba, reserve.weight / units[reserve.y], reserve.groups)
    threshold, shortfall = guaranteed(point, rows, units)
    if shortfall is not None:
        remedy = "More rows would not help, as the model does not seem to reach the bound"
        if np.isfinite(shortfall):
            factor = max(shortfall, 1.2)
            needed = float(f"{factor * len(reserve.y):.2g}")
            remedy = f"It would take about {needed:,.0f} such rows, or {factor:.1f} times the data"
        warn(
            f"No threshold is guaranteed to meet {point} by the {len(reserve.y):,} rows that "
            f"were set aside, so {'no' if threshold else 'every'} row is flagged. {remedy}. You "
            "can also relax the bound, or lower the confidence.",
            ReliabilityWarning,
        )
    kept = rule.reserve if reserve is rule.reserve else reserve.blurred(cautiously=True)
    return replace(rule, threshold=threshold, reserve=kept).with_adjuster()
