"""Following prevalences that have moved, with no labels."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sknondecomp._checks.profile import ClassProfile
from sknondecomp._data import OutOfFoldScores
from sknondecomp._decision.classes import ClassRule, ThresholdRule, is_spent
from sknondecomp._predictors import Predictor
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ShiftWarning
from sknondecomp.measures import RecallAtBudget
from sknondecomp.prevalence._adjuster import (
    Adjuster,
    estimate_with_error,
    fit_adjuster,
    p_value_of_fit,
)
from sknondecomp.prevalence._goodness_of_fit import SIGNIFICANCE
from sknondecomp.prevalence._mixtures import mixture_weights
from sknondecomp.thresholds._search import between

# A shift of this many squared standard errors is ignored, and larger ones shrunk by it.
DOUBT = 2.5
# No shift is followed once the features lie this far from any mixture of the classes.
MAX_DISPERSION = 2.0


class Sample(NamedTuple):
    """An unlabelled sample, and how far it differs from labelled rows in its prevalences alone."""

    logits: np.ndarray  # The shape is (rows, members, outputs).
    held_out: OutOfFoldScores  # The sample is most like these labelled rows.
    prevalences: np.ndarray  # These hold if the sample is a mixture of those rows' classes.
    error: np.ndarray
    p_value: float  # This tests the sample's scores against that mixture.
    dispersion: float  # This says how far the sample's features lie from that mixture.

    @classmethod
    def of(
        cls, rule: ClassRule, model: Predictor, profile: ClassProfile | None, X: object
    ) -> "Sample":
        """Score the rows, and compare them with those that the rule knows."""
        logits, found = model.member_logits(X), []
        proba = rule.calibration(logits)
        for held_out in rule.honest_views():
            adjuster = checker(rule, held_out)
            estimate = estimate_with_error(adjuster, proba)
            found.append(cls(logits, held_out, *estimate, p_value_of_fit(adjuster, proba), 0.0))
        best = max(found, key=lambda each: each.p_value)
        if profile is None or (components := profile.components(X)) is None:
            return best
        return best._replace(dispersion=profile.dispersion(components, best.prevalences))

    @property
    def trust(self) -> float:
        """How far to believe, from 0 to 1, that only the prevalences have changed."""
        return 0.0 if self.p_value < SIGNIFICANCE else max(1 - self.dispersion / MAX_DISPERSION, 0)

    def review(self, consequence: str) -> None:
        """Warn if even the scores show that the classes have changed."""
        if self.p_value < SIGNIFICANCE:
            warn(
                "The scores of X are not a mixture of the classes' held-out scores, so more than "
                f"the prevalence has changed, and {consequence}. Label some rows for "
                "update_threshold(X, y), or refit.",
                ShiftWarning,
            )


def _past_error(rule: ClassRule, held_out: OutOfFoldScores) -> np.ndarray:
    """Return how far off the prevalences of known periods would have been, as such mixtures."""
    assert rule.later is not None

    def mean_proba(scores: OutOfFoldScores, weight: np.ndarray) -> np.ndarray:
        return weight @ rule.calibration(scores.scores) / max(weight.sum(), 1e-300)

    codes = range(len(held_out.totals()))
    parts = np.stack([mean_proba(held_out, held_out.weight * (held_out.y == k)) for k in codes], 1)
    errors = [
        mixture_weights(parts, mean_proba(period, period.weight)) - period.prevalences()
        for period in rule.later.whole_periods
    ]
    return np.sqrt(np.mean(np.square(errors), 0))


def checker(rule: ClassRule, held_out: OutOfFoldScores) -> Adjuster:
    """Return the default adjuster of some held-out scores, whatever the rule is tuned for."""
    held_out = held_out.of_members()
    scored = rule.calibration(held_out.scores), held_out.y, held_out.weight
    return fit_adjuster("auto", *scored, sizes=held_out.sizes())


def followed(rule: ClassRule, sample: Sample) -> ClassRule:
    """Retune for a sample's prevalences, starting from the labelled rows alone."""
    rule = _towards(rule, sample)
    if not isinstance(budget := rule.config.objective(), RecallAtBudget):
        sample.review("the threshold is not moved")
        return rule
    # The sample itself says which threshold spends the budget, whatever has changed.
    assert isinstance(rule, ThresholdRule)
    proba = rule.calibration(sample.logits.mean(1))[:, 1]
    ranked = np.r_[1 + 1e-9, np.sort(proba)[::-1], -1]
    first_left = ranked[1 + int(budget.share * len(proba) + 1e-9)]
    threshold = max(float(between(first_left, ranked[ranked > first_left].min())), 0.0)
    is_spent(budget, float(np.mean(proba >= threshold)), proba)
    return replace(rule, threshold=threshold).with_adjuster()


def _towards(rule: ClassRule, sample: Sample) -> ClassRule:
    prior, n_rows = sample.held_out.prevalences(), len(sample.logits)
    estimate, error = sample.prevalences, sample.error
    # Rows like the held-out ones of a fit with dates lie within the training dates.
    is_later = rule.later and (rule.later.are_backtests or sample.held_out is not rule.held_out)
    doubt = np.maximum(error, _past_error(rule, sample.held_out)) if is_later else error
    # A sample's own prevalences also stray from those of the rows that it was drawn from.
    squares = (estimate - prior) ** 2 / (doubt**2 + prior * (1 - prior) / n_rows + 1e-12)
    trust = sample.trust * max(1 - DOUBT / max(squares.mean(), 1e-12), 0)
    # No sample proves a class absent.
    prevalences = np.maximum(prior + trust * (estimate - prior), np.minimum(error / 2, prior))
    return rule.tuned_for(prevalences / prevalences.sum() if trust else None)
