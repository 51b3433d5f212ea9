"""Turning a classifier's probabilities on a sample into prevalences."""

from typing import Any, Self

import numpy as np
from scipy.special import ndtri, softmax
from sklearn.exceptions import NotFittedError

from sknondecomp._data.out_of_fold import ROWS_KEPT, rounding_step, thin
from sknondecomp._storage import VersionedState, stored_as
from sknondecomp._utils.validation import check_number, check_option, check_weights
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ReliabilityWarning
from sknondecomp.prevalence import _mixtures as mixtures
from sknondecomp.prevalence._goodness_of_fit import mixture_p_value

METHODS = ("auto", "cc", "pcc", "acc", "pacc", "emq", "hdy", "kdey")
UNADJUSTED = ("cc", "pcc")

COARSEST_LOG_ODDS_STEP = 1 / 64
RARE = 0.03  # A class is rare if it has under this fraction of the held-out rows.
# A score is common if it has this multiple of the copies that nearly all rows stay within.
COMMON = 2
# An adjuster is weak if it has this standard error on a sample of this size.
WEAK_ERROR, WEAK_ROWS = 0.15, 1000


def _thin(proba: np.ndarray, weight: np.ndarray, k: int) -> mixtures.ClassRows:
    """Represent class k by its rows or, if they are many, by evenly spaced ones."""
    if not len(proba):  # The model is assumed to be right on a class that was never held out.
        return np.eye(proba.shape[1])[[k]], np.ones(1)
    kept, weight = thin(proba[:, k], weight / weight.sum(), ROWS_KEPT)
    return proba[kept], weight


def _blurred(proba: np.ndarray) -> np.ndarray:
    """Round the log-odds, so that nobody can score a row and look its class up among them."""
    logs = np.log(np.maximum(proba, 1e-300))
    logs -= logs.max(1, keepdims=True)
    step = min(rounding_step(logs), COARSEST_LOG_ODDS_STEP)
    return softmax(np.rint(logs / step) * step, 1) * (proba > 0)


def _mean(rows: np.ndarray) -> np.ndarray:
    return np.ones(len(rows)) @ rows / len(rows)  # This is far faster than mean(0) on few columns.


def _keys(proba: np.ndarray) -> np.ndarray:
    """Return a number that is equal for copies of a row."""
    logs = np.log(proba.reshape(len(proba), -1) + 1e-300)
    return (logs * np.arange(1, logs.shape[1] + 1)).sum(1).round(9)


@stored_as("sknondecomp.prevalence")
class Adjuster(VersionedState):
    """Corrects a classifier's output for a shift in prevalences, on arrays.

    All adjustments assume that each class's rows look as they did in training.

    Parameters
    ----------
    method : {"auto", "cc", "pcc", "acc", "pacc", "emq", "hdy", "kdey"}, default="auto"
        "cc" counts the most probable class and "pcc" averages probabilities; neither
        adjusts. "acc" and "pacc" correct those by the held-out rates. "emq" (Saerens
        et al. 2002) needs calibrated probabilities. "hdy" (two classes) and "kdey"
        match the scores' distribution. "auto" is "pacc" on probabilities that are
        reweighted to the estimated prevalences.

    Notes
    -----
    The adjusted estimate of `"auto"` starts from `"pacc"`. It then reweights the probabilities to
    the estimated prevalences and applies `"pacc"` again, for a few rounds, which lowers the
    variance. If a class has under 3% of the rows, `"hdy"` and `"kdey"` first reweight the
    probabilities to equal prevalences.

    Examples
    --------
    >>> held_out = [[0.9, 0.1], [0.7, 0.3], [0.3, 0.7], [0.1, 0.9]] * 10
    >>> adjuster = Adjuster("pacc").fit(held_out, [0, 0, 1, 1] * 10)
    >>> adjuster.estimate([[0.35, 0.65]]).round(2)
    array([0.25, 0.75])
    """

    def __init__(self, method: str = "auto") -> None:
        check_option("method", method, METHODS)
        self.method = method

    def fit(self, proba: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn how each class is scored.

        Parameters
        ----------
        proba : array-like of shape (n_samples, n_classes)
            Probabilities of rows that the model did not train on.
        y : array-like of int, of shape (n_samples,)
            The column of each row's true class.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.

        Returns
        -------
        self
        """
        proba, y = self._check(proba)[:, 0], np.asarray(y)
        n_classes = proba.shape[1]
        if y.shape != proba.shape[:1] or not np.isin(y, range(n_classes)).all():
            raise ValueError(
                f"For each of the {len(proba)} rows, y must give the column of proba that holds "
                f"its true class, from 0 to {n_classes - 1}."
            )
        if self.method == "hdy" and n_classes > 2:
            raise ValueError('"hdy" is defined for two classes. Use "kdey" or "auto".')
        self._learn(proba, y.astype(int), check_weights(sample_weight, len(y)))
        warn_if_weak(self)
        return self

    def _learn(self, proba: np.ndarray, y: np.ndarray, weight: np.ndarray) -> None:
        n_classes = proba.shape[1]
        totals = np.bincount(y, weight, n_classes)
        self._prior = np.maximum(totals / totals.sum(), 1e-12)
        self._unseen = np.flatnonzero(totals == 0)
        # Histograms and kernels cannot tell apart probabilities that all lie near 0.
        is_rare = self.method in ("hdy", "kdey") and totals[totals > 0].min() < RARE * totals.sum()
        self._evening = np.where(totals > 0, 1 / self._prior, 1) if is_rare else None
        proba = self._prepared(proba)
        squares = np.bincount(y, weight**2, n_classes)
        self._sizes = np.maximum(totals**2 / np.maximum(squares, 1e-300), 1)
        members = [(y == k) & (weight > 0) for k in range(n_classes)]
        self._rows = [_thin(proba[m], weight[m], k) for k, m in enumerate(members)]
        self._distinct_share = len(np.unique(_keys(proba))) / len(proba)
        self._tables: Any = None
        if self.method in ("acc", "pacc"):
            self._tables = self._class_means(self._prior)
        elif self.method == "hdy":
            bins = mixtures.histogram_sizes(self._sizes.min())
            self._tables = [mixtures.histograms(rows, bins) for rows in self._rows]
        elif self.method == "kdey" and n_classes == 2:
            self._tables = [mixtures.tabulate_density(rows) for rows in self._rows]
        self._rows = [(_blurred(proba), weight) for proba, weight in self._rows]

    def estimate(self, proba: Any) -> np.ndarray:
        """Estimate a sample's prevalences.

        Parameters
        ----------
        proba : array-like of shape (n_samples, n_classes)
            The sample's probabilities. If each held-out row in `fit` was scored by one member of an
            ensemble, pass all members' probabilities here, in the shape (n_samples, n_members,
            n_classes), and not their mean.

        Returns
        -------
        ndarray of shape (n_classes,)
        """
        proba = self._check_sample(proba)
        pooled = proba.reshape(-1, proba.shape[-1])
        if self.method in UNADJUSTED:
            return _mean(self._features(pooled, self._prior))
        if self.method in ("acc", "pacc"):
            mean = _mean(self._features(pooled, self._prior))
            return mixtures.match_means(self._tables, mean)
        if self.method == "emq":
            return mixtures.most_likely_prevalences(pooled / self._prior)
        if self.method == "hdy":
            return mixtures.match_histograms(self._tables, pooled)
        if self.method == "kdey":
            return mixtures.most_likely_prevalences(self._densities(pooled))
        return self._match_reweighted_means(pooled)

    def interval(self, proba: Any, confidence: float = 0.95) -> np.ndarray:
        """Bound a sample's prevalences.

        The interval accounts for the sampling noise in both the sample's scores and the held-out
        error rates, by the delta method. It always contains `estimate(proba)`.

        Parameters
        ----------
        proba : array-like
            As in `estimate`.
        confidence : float, default=0.95
            The confidence level of each class's interval.

        Returns
        -------
        ndarray of shape (n_classes, 2)
        """
        check_number("confidence", confidence, 0, 1, strict=True)
        estimate, proba = self.estimate(proba), self._check_sample(proba)
        mean = _mean(self._features(proba.reshape(-1, len(estimate)), estimate))
        centre = mixtures.match_means(self._class_means(estimate), mean)
        error = self._standard_error(estimate, centre, 1 / self._independent_rows(proba, estimate))
        margin = ndtri((1 + confidence) / 2) * error
        low, high = (np.minimum(centre - margin, estimate), np.maximum(centre + margin, estimate))
        return np.stack([low, high], axis=1).clip(0, 1)

    def _prepared(self, proba: np.ndarray) -> np.ndarray:
        """Even out a rare class's probabilities, and only count a class that was not held out."""
        if not len(self._unseen) and self._evening is None:
            return proba
        is_unseen = np.isin(np.arange(proba.shape[-1]), self._unseen)
        winners = np.eye(len(is_unseen), dtype=bool)[proba.argmax(-1)] & is_unseen
        proba = np.where(winners.any(-1, keepdims=True), winners, proba * ~is_unseen)
        proba = proba if self._evening is None else proba * self._evening
        return proba / proba.sum(-1, keepdims=True)

    def _features(self, proba: np.ndarray, prevalences: np.ndarray) -> np.ndarray:
        """Return what is averaged over a sample that is thought to have these prevalences."""
        if self.method in ("cc", "acc"):
            return np.eye(len(prevalences))[proba.argmax(1)]
        # The posterior at the sample's own prevalences gives the least variance.
        return proba if self.method in ("pcc", "pacc") else self._posterior(proba, prevalences)

    def _posterior(self, proba: np.ndarray, prevalences: np.ndarray) -> np.ndarray:
        # A part of the uniform keeps a class that seems absent from dropping out for good.
        ratio = (0.9 * prevalences + 0.1 / len(prevalences)) / self._prior
        return proba * ratio / (proba @ ratio)[:, None]

    def _class_means(self, prevalences: np.ndarray) -> np.ndarray:
        return np.array([w @ self._features(proba, prevalences) for proba, w in self._rows])

    def _match_reweighted_means(self, proba: np.ndarray) -> np.ndarray:
        prevalences = np.full(proba.shape[1], 1 / proba.shape[1])
        for _ in range(3):
            mean = _mean(self._features(proba, prevalences))
            prevalences = mixtures.match_means(self._class_means(prevalences), mean)
        return prevalences

    def _densities(self, proba: np.ndarray) -> np.ndarray:
        if self._tables is None:
            return np.stack([mixtures.density(rows, proba) for rows in self._rows], 1)
        cells = np.rint(proba[:, 1] * (len(mixtures.DENSITY_GRID) - 1)).astype(int)
        return np.stack([table[cells] for table in self._tables], axis=1)

    def _independent_rows(self, proba: np.ndarray, prevalences: np.ndarray) -> np.ndarray:
        """Count a sample's rows, less copies (retweets, resampling): they share their errors.

        The count is one for each class, since a rare class may have been copied far more.
        """
        if self._distinct_share < 0.5:  # This model's scores repeat anyway.
            return np.full(len(prevalences), len(proba))
        _, owner, copies = np.unique(_keys(proba), return_inverse=True, return_counts=True)
        posterior = self._posterior(proba.mean(1), prevalences) + 1e-12
        # One row that is very common is so by nature, and not by resampling.
        copies = np.minimum(copies, COMMON * np.quantile(copies, 0.95))[owner]
        return len(proba) / np.maximum(
            self._distinct_share * copies @ posterior / posterior.sum(0), 1
        )

    def _standard_error(
        self, reference: np.ndarray, prevalences: np.ndarray, sample_noise: np.ndarray
    ) -> np.ndarray:
        """Return each prevalence's standard error; `sample_noise` is 1 / sample size, by class."""
        means = self._class_means(reference)
        if np.linalg.cond(means) > 1e9:
            return np.ones(len(prevalences))
        to_prevalences = np.linalg.inv(means)
        variance = np.zeros(len(prevalences))
        for k, (proba, weight) in enumerate(self._rows):
            deviation = (self._features(proba, reference) - means[k]) @ to_prevalences
            # A few flawless rows do not prove a class flawless: add half a mistake.
            spread = weight @ deviation**2 + 0.5 / (self._sizes[k] + 1) / (len(prevalences) - 1)
            variance += spread * (
                prevalences[k] * sample_noise[k] + prevalences[k] ** 2 / self._sizes[k]
            )
        return np.sqrt(variance)

    @staticmethod
    def _check(proba: Any) -> np.ndarray:
        proba = np.asarray(proba, dtype=np.float64)
        if proba.size == 0:
            raise ValueError("The sample is empty; prevalences need at least one row.")
        if proba.ndim not in (2, 3) or not (
            proba.min() >= 0 and np.abs(proba @ np.ones(proba.shape[-1]) - 1).max() < 1e-3
        ):
            raise ValueError(
                "proba must hold probabilities, a column per class, with rows that sum to 1."
            )
        return proba.reshape(len(proba), -1, proba.shape[-1])

    def _check_sample(self, proba: Any) -> np.ndarray:
        if not hasattr(self, "_rows"):
            raise NotFittedError("Fit this Adjuster on held-out probabilities first.")
        proba = self._check(proba)
        if proba.shape[-1] != len(self._rows):
            raise ValueError(f"proba has {proba.shape[-1]} columns; {len(self._rows)} were fitted.")
        return self._prepared(proba)


def fit_adjuster(
    method: str,
    proba: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    sizes: np.ndarray | None = None,
) -> Adjuster:
    """Fit an adjuster on valid arrays, with no warning; `sizes` counts each class's real rows."""
    adjuster = Adjuster(method)
    adjuster._learn(proba, y, weight)
    adjuster._sizes = adjuster._sizes if sizes is None else sizes
    return adjuster


def estimate_with_error(adjuster: Adjuster, proba: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a sample's prevalences, and their standard errors."""
    prevalences, proba = adjuster.estimate(proba), adjuster._check_sample(proba)
    error = adjuster._standard_error(
        prevalences, prevalences, 1 / adjuster._independent_rows(proba, prevalences)
    )
    return prevalences, error.clip(max=1)


def p_value_of_fit(adjuster: Adjuster, proba: np.ndarray) -> float:
    """Return the p-value of a sample's scores, if only the prevalences have changed."""
    prevalences, proba = adjuster.estimate(proba), adjuster._check_sample(proba)
    sizes = adjuster._independent_rows(proba, prevalences)
    pooled = proba.reshape(-1, len(prevalences))
    return mixture_p_value(adjuster._rows, adjuster._sizes, prevalences, pooled, sizes)


def warn_if_weak(adjuster: Adjuster) -> None:
    """Warn if the classes score too much alike for an adjustment."""
    if len(adjuster._unseen):
        warn(
            "A class has no held-out rows, so its prevalence is only counted from the predictions. "
            "Add rows of it, or merge it with another class.",
            ReliabilityWarning,
        )
    even = np.full(len(adjuster._prior), 1 / len(adjuster._prior))
    error = adjuster._standard_error(even, even, np.full(len(even), 1 / WEAK_ROWS)).max()
    if error > WEAK_ERROR and adjuster.method not in UNADJUSTED:
        warn(
            "The classifier is too weak on held-out rows for an adjustment to mean "
            f"much: a prevalence estimated from {WEAK_ROWS:,} rows would be off by about "
            f"{min(error, 1):.2f}. Add features or labelled rows, or use adjust=None.",
            ReliabilityWarning,
        )
