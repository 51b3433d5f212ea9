"""Prevalences from a model's probabilities and a few labels that were drawn at random.

In a new sample, the model's log-odds of a class are off by an unknown offset, and may be too steep.
The estimate without labels gives the prior, and the labels give the likelihood. Labelled rows count
as they are, and the rest by their corrected probabilities. Each class is taken against the rest.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, log_expit, logit, ndtr, softmax, stdtr
from scipy.stats import ks_2samp

OFFSETS = np.linspace(-20, 20, 501)
# With a slope of 0 the model knows nothing, and the labels alone decide.
SLOPES, SLOPE_CHANCES = np.array([1, 0.5, 0.2, 0]), np.array([0.6, 0.2, 0.1, 0.1])
MAX_LOGIT, LOGIT_STEP = 10, 0.25  # Rows are counted in bins, so that their number costs nothing.
# The prior is Student's t, with a part that is flat, so that labels soon overrule a wrong one.
FREEDOM, FLAT, MIN_SCALE = 3, 0.05, 0.005
# A rare class's prevalence can drift by a factor, unseen. So the intervals' prior is on the
# log-odds, with this scale or, for a common class, with at least this one in prevalence.
WARY_LOG_ODDS, WARY_SCALE = 2.0, 0.1
N_TRIALS = 40  # An interval's mean width comes from so many simulated draws of labels.


@dataclass(frozen=True)
class Posterior:
    """A class's number of rows, as a mixture of normal distributions."""

    weights: np.ndarray
    means: np.ndarray
    errors: np.ndarray
    low: int  # The class has at least its labelled rows.
    high: int  # It has at most those and all the unlabelled ones.

    def quantile(self, level: float) -> float:
        """Return a quantile, which is not rounded."""

        def excess(count: float) -> float:
            return self.weights @ ndtr((count - self.means) / self.errors) - level

        if excess(self.low) >= 0 or excess(self.high) <= 0:
            return self.low if excess(self.low) >= 0 else self.high
        return brentq(excess, self.low, self.high, xtol=1e-3)

    def interval(self, confidence: float) -> np.ndarray:
        """Return the central interval, which is widened to the nearest whole rows."""
        ends = np.array([self.quantile((1 + side * confidence) / 2) for side in (-1, 1)])
        return np.array([min(ends[0], round(ends[0])), max(ends[1], round(ends[1]))])


@dataclass(frozen=True)
class Candidates:
    """The corrections that one class's probabilities may need, with their prior chances."""

    bins: np.ndarray  # This is the bin of each row.
    logits: np.ndarray  # The shape is (candidates, bins).
    prior: np.ndarray  # This prior gives the estimate.
    # This prior gives the interval, which must hold even where the model is wrong.
    wary_prior: np.ndarray
    widths: np.ndarray  # Each candidate stands for a range of prevalences of this width.

    @classmethod
    def of(cls, proba: np.ndarray, centre: float, scale: float) -> Self:
        """Take each row's probability, and the estimate without labels with its standard error."""
        steps = np.rint(logit(proba).clip(-MAX_LOGIT, MAX_LOGIT) / LOGIT_STEP)
        values, bins, sizes = np.unique(steps, return_inverse=True, return_counts=True)
        logits = SLOPES[:, None, None] * values * LOGIT_STEP + OFFSETS[:, None]
        implied = expit(logits) @ sizes / len(proba)
        edges = np.pad((implied[:, 1:] + implied[:, :-1]) / 2, [(0, 0), (1, 1)])
        edges[:, -1] = 1
        widths, scale = np.diff(edges), max(scale, MIN_SCALE)
        inner = np.clip(centre, min(scale, 0.5), max(1 - scale, 0.5))
        spread = min(WARY_LOG_ODDS, max(scale, WARY_SCALE) / (inner * (1 - inner)))

        def chances(deviations: np.ndarray) -> np.ndarray:
            parts = np.diff(stdtr(FREEDOM, deviations)).clip(0)  # None lies beyond 0 and 1.
            return ((1 - FLAT) * parts / parts[0].sum() + FLAT * widths) * SLOPE_CHANCES[:, None]

        prior = chances((edges - centre) / scale)
        wary = chances((logit(edges.clip(0, 1)) - logit(inner)) / spread)
        kept = prior > 1e-9
        return cls(bins, logits[kept], prior[kept], wary[kept] / wary[kept].sum(), widths[kept])

    def posterior(self, prior: np.ndarray, rows: np.ndarray, is_of_class: np.ndarray) -> Posterior:
        """Take in the labels of the rows at these positions."""
        sizes = np.bincount(self.bins)
        seen, hits = (np.bincount(self.bins[rows], w, len(sizes)) for w in (None, is_of_class))
        logits, rest = self.logits[:, seen > 0], sizes - seen
        likelihood = log_expit(logits) @ seen[seen > 0] - logits @ (seen - hits)[seen > 0]
        weights = softmax(np.log(prior) + likelihood)
        kept = weights > 1e-6 * weights.max()
        proba, known = expit(self.logits[kept]), int(hits.sum())
        variance = proba * (1 - proba) @ rest + (self.widths[kept] * rest.sum()) ** 2 / 12
        means, errors = known + proba @ rest, np.sqrt(variance + 1e-9)
        return Posterior(weights[kept], means, errors, known, known + rest.sum())

    def mean_width(self, n_labels: int, confidence: float) -> float:
        """Simulate the width of the interval, as a prevalence, after so many labels."""
        rng, widths = np.random.default_rng(0), []
        for truth in rng.choice(len(self.prior), N_TRIALS, p=self.prior / self.prior.sum()):
            rows = rng.choice(len(self.bins), n_labels, replace=False)
            labels = rng.random(n_labels) < expit(self.logits[truth, self.bins[rows]])
            widths.append(
                np.ptp(self.posterior(self.wary_prior, rows, labels).interval(confidence))
            )
        return float(np.mean(widths)) / len(self.bins)


def with_labels(
    classes: list[Candidates], codes: np.ndarray, confidence: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the prevalences and their intervals; an unlabelled row has the code -1."""
    rows = np.flatnonzero(codes >= 0)
    posteriors = [
        each.posterior(each.prior, rows, codes[rows] == k) for k, each in enumerate(classes)
    ]
    wary = [
        each.posterior(each.wary_prior, rows, codes[rows] == k) for k, each in enumerate(classes)
    ]
    known = np.array([each.low for each in posteriors])
    rest = np.array([each.quantile(0.5) for each in posteriors]) - known + 1e-9
    counts = known + rest / rest.sum() * (len(codes) - len(rows))
    low, high = np.array([each.interval(confidence) for each in wary]).T
    bounds = np.c_[np.minimum(low, counts), np.maximum(high, counts)]
    return counts / len(codes), bounds / len(codes)


def p_value_of_draw(proba: np.ndarray, is_labelled: np.ndarray) -> float:
    """Test whether the labelled rows' probabilities are those of a random draw."""
    if min(is_labelled.sum(), (~is_labelled).sum()) < 3:
        return 1.0
    columns = proba.T[-1:] if proba.shape[1] == 2 else proba.T
    tests = (ks_2samp(each[is_labelled], each[~is_labelled], method="asymp") for each in columns)
    return len(columns) * min(test.pvalue for test in tests)


def fewest_labels(classes: list[Candidates], width: float, confidence: float) -> int:
    """Return how many labels bring every class's mean width down to `width`."""
    needed = 0
    for each in classes[-1:] if len(classes) == 2 else classes:
        low, high = needed, len(each.bins)
        while low < high:
            middle = low if low == needed else (low + high) // 2
            is_enough = each.mean_width(middle, confidence) <= width
            low, high = (low, middle) if is_enough else (middle + 1, high)
        needed = low
    return needed
