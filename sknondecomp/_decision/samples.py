"""Rows that a quantifier has scored once, of which any can make a sample."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from sknondecomp._checks.profile import ClassProfile
from sknondecomp._data.labels import partial_codes
from sknondecomp._decision.classes import ClassRule
from sknondecomp._decision.shift import checker
from sknondecomp._utils.validation import check_number
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ReliabilityWarning, ShiftWarning
from sknondecomp.prevalence._adjuster import UNADJUSTED, Adjuster, p_value_of_fit
from sknondecomp.prevalence._changed import with_changed_classes
from sknondecomp.prevalence._goodness_of_fit import SIGNIFICANCE
from sknondecomp.prevalence._labelled import Candidates, fewest_labels, p_value_of_draw, with_labels
from sknondecomp.prevalence._quantify import Rows

CHANCE = 1e-4  # Labels that were drawn at random raise a false alarm with this probability.
PRIOR_LEVEL = 0.8  # The prior's scale comes from the interval without labels, at this level.


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """Estimates come in the order of the sorted classes."""

    rule: ClassRule
    logits: np.ndarray  # The shape is (rows, members, outputs).
    codes: np.ndarray  # A row with no label has the code -1.
    profile: ClassProfile | None
    components: Any  # These are the rows' principal components, if the model has a class profile.
    is_stream: bool  # A stream's held-out scores are older models', so no sample would match them.

    @classmethod
    def of(
        cls,
        rule: ClassRule,
        logits: np.ndarray,
        X: Any,
        y: Any,
        profile: ClassProfile | None,
        is_stream: bool,
    ) -> "ScoredRows":
        """Read any labels, and the features if the adjustment allows for changed classes."""
        codes = partial_codes(y, len(logits), rule.config.target.ordered)
        profile = profile if getattr(rule.adjuster, "method", None) == "auto" else None
        components = profile and profile.components(X)
        return cls(
            rule, logits, codes, None if components is None else profile, components, is_stream
        )

    def prevalences(self, rows: Rows) -> np.ndarray:
        """Estimate a sample's prevalences."""
        return self.rule.config.target.public(self._estimate(rows, None)[0])

    def interval(self, rows: Rows, confidence: float) -> np.ndarray:
        """Bound a sample's prevalences."""
        check_number("confidence", confidence, 0, 1, strict=True)
        return self.rule.config.target.public(self._estimate(rows, confidence)[1].T).T

    def labels_needed(self, rows: Rows, width: float, confidence: float) -> int:
        """Return how many labels a sample needs for intervals of this width."""
        if np.ptp(self.interval(rows, confidence), axis=1).max() <= width:
            return 0
        return max(fewest_labels(self._candidates(rows), width, confidence), 1)

    def review(self, samples: list[Rows]) -> None:
        """Warn if what an estimate assumes fails in any sample."""
        self._review_labels([rows for rows in samples if self.codes[rows].max() >= 0])
        self._review_mixture([rows for rows in samples if self.codes[rows].max() < 0])

    def _review_labels(self, samples: list[Rows]) -> None:
        for rows in samples:
            proba = self.rule.calibration(self.logits[rows].mean(1))
            if p_value_of_draw(proba, self.codes[rows] >= 0) < CHANCE / len(samples):
                return warn(
                    "The labelled rows score unlike the other rows of their sample, so they were "
                    "not drawn at random, and the estimate may be far off. Label a random draw of "
                    "the rows, and leave out labels that came from alerts or complaints.",
                    ReliabilityWarning,
                )

    def _review_mixture(self, samples: list[Rows]) -> None:
        rule = self.rule
        assumes_nothing = rule.adjuster is None or rule.adjuster.method in (*UNADJUSTED, "groups")
        if assumes_nothing or self.is_stream or not (rule.is_judged and samples):
            return
        adjusters = [checker(rule, held_out) for held_out in rule.honest_views()]
        proba = rule.calibration(self.logits)
        p_values = np.max(
            [[p_value_of_fit(a, proba[rows]) for rows in samples] for a in adjusters], 0
        )
        if p_values.min() < SIGNIFICANCE / len(samples):
            some = f"{np.sum(p_values < SIGNIFICANCE)} of the {len(samples)} groups"
            warn(
                f"The scores of {some if len(samples) > 1 else 'this sample'} are not a mixture of "
                "the classes' held-out scores. The classes themselves have changed, so the "
                "estimate may be far off. Label a few random rows and pass them as y, or fit with "
                "groups that name natural samples, such as weeks or regions.",
                ShiftWarning,
            )

    @cached_property
    def _outputs(self) -> np.ndarray:
        assert self.rule.adjuster is not None
        method = self.rule.adjuster.method
        # The held-out scores were single members', so adjustments take those, not the mean.
        return self.rule.counted(
            self.logits.mean(1) if method in UNADJUSTED else self.logits, method
        )

    def _estimate(self, rows: Rows, confidence: float | None) -> tuple[np.ndarray, Any]:
        """Return the prevalences and, if a confidence is given, their intervals."""
        if self.codes[rows].max() < 0:
            return self._without_labels(rows, confidence)
        return with_labels(self._candidates(rows), self.codes[rows], confidence or 0.5)

    def _without_labels(self, rows: Rows, confidence: float | None) -> tuple[np.ndarray, Any]:
        adjuster, outputs = self.rule.adjuster, self._outputs[rows]
        assert adjuster is not None
        estimate = adjuster.estimate(outputs)
        if self.profile and (
            dispersion := self.profile.dispersion(self.components[rows], estimate)
        ):
            assert isinstance(adjuster, Adjuster)
            return with_changed_classes(adjuster, outputs, dispersion, confidence or 0.5)
        return estimate, confidence and adjuster.interval(outputs, confidence)

    def _candidates(self, rows: Rows) -> list[Candidates]:
        centres, bounds = self._without_labels(rows, PRIOR_LEVEL)
        scales = np.abs(bounds - centres[:, None]).max(1) / ndtri((1 + PRIOR_LEVEL) / 2)
        proba = self.rule.calibration(self.logits[rows].mean(1))
        return [*map(Candidates.of, proba.T, centres, scales)]
