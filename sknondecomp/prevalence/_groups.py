"""Prevalences of natural samples, in which the classes may change too."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import stdtrit

from sknondecomp._utils.validation import check_number
from sknondecomp.prevalence._adjuster import Adjuster, estimate_with_error, fit_adjuster
from sknondecomp.prevalence._mixtures import mixture_weights

ESTIMATES = "adjusted", "mean_probability", "training_share"
MIN_GROUPS, MIN_ROWS = 8, 10
SAMPLE_ROWS = 25  # The prevalence of a smaller group is mostly noise.
MAX_GROUPS, FOLDS = 500, 5
N_FITTED = 3  # Two weights and the calibration's intercept are fitted to the held-out samples.
DOUBT = 3.0  # The adjusted estimate prevails only if it differs by so many of its squared errors.
# This fraction of an estimate's distance from the training prevalence counts as a further error.
REACH = 0.5


def usable_groups(groups: np.ndarray) -> np.ndarray:
    """Return the codes of the groups that are large enough, or refuse."""
    usable = np.flatnonzero((sizes := np.bincount(groups)) >= MIN_ROWS)
    if len(usable) < MIN_GROUPS:
        raise ValueError(
            f'adjust="groups" needs {MIN_GROUPS} held-out groups of at least {MIN_ROWS} rows '
            f"each; {len(usable)} of the {np.count_nonzero(sizes)} are that large. Pass groups "
            'that name natural samples, such as weeks or regions, or use adjust="auto".'
        )
    return usable


def are_samples(groups: np.ndarray, y: np.ndarray, weight: np.ndarray) -> bool:
    """Tell whether groups are like the samples that people quantify, and not like customers.

    Enough of them are large and hold most rows, and the class mostly varies within them.
    """
    groups, y = groups[weight > 0], y[weight > 0]
    is_large = (sizes := np.bincount(groups)) >= SAMPLE_ROWS
    is_mixed = np.bincount(np.unique(groups * (y.max() + 1) + y) // (y.max() + 1)) > 1
    return is_large.sum() >= MIN_GROUPS and sizes[is_large & is_mixed].sum() >= len(y) / 2


@dataclass(frozen=True)
class Views:
    """Three estimates of some samples' prevalences, and what is known of their noise."""

    estimates: np.ndarray  # The shape is (samples, 3, classes).
    # The adjusted estimate has this variance if only the prevalences have changed.
    variance: np.ndarray
    size: np.ndarray  # The shape is (samples, 1).

    @classmethod
    def of(cls, pairs: list[tuple[Adjuster, np.ndarray]], prior: np.ndarray) -> Self:
        """Describe samples of probabilities, each with the adjuster to use."""
        adjusted, errors = zip(*(estimate_with_error(*pair) for pair in pairs), strict=True)
        means = [proba.reshape(-1, len(prior)).mean(0) for _, proba in pairs]
        estimates = np.stack(np.broadcast_arrays(np.array(adjusted), np.array(means), prior), 1)
        return cls(estimates, np.square(errors), np.array([[len(proba)] for _, proba in pairs]))


@dataclass(frozen=True, eq=False)
class GroupAdjuster:
    """Mixes three estimates as far as each was right on held-out samples."""

    base: Adjuster
    prior: np.ndarray
    weights: np.ndarray  # These weight the ESTIMATES.
    excess: np.ndarray  # Changes within the classes add this to the adjusted estimate's variance.
    spread: np.ndarray  # The mixed estimate has this variance beyond the noise of a sample's size.
    freedom: int

    method: ClassVar = "groups"

    @classmethod
    def fit(cls, proba: np.ndarray, y: np.ndarray, weight: np.ndarray, groups: np.ndarray) -> Self:
        """Learn from scores of whole samples that the model had not seen."""
        usable, classes = usable_groups(groups), np.eye(proba.shape[1])
        usable = usable[:: 1 + len(usable) // MAX_GROUPS]
        fold = np.full(groups.max() + 1, -1)
        fold[usable] = np.arange(len(usable)) * FOLDS // len(usable)
        # The adjuster must not have seen a sample that it is judged on.
        others = (fold[groups] != k for k in range(FOLDS))
        adjusters = [fit_adjuster("auto", proba[rows], y[rows], weight[rows]) for rows in others]
        samples = [_evened(np.flatnonzero(groups == g), weight) for g in usable]
        prior = weight @ classes[y] / weight.sum()
        pairs = zip(fold[usable], samples, strict=True)
        views = Views.of([(adjusters[k], proba[rows]) for k, rows in pairs], prior)
        true = np.array([classes[y[rows]].mean(0) for rows in samples])

        excess = _unexplained((views.estimates[:, 0] - true) ** 2, views.variance)
        scale = np.sqrt(views.variance + excess + 1e-12).mean(1)[:, None, None]
        weights = mixture_weights(
            (views.estimates / scale).mT.reshape(-1, 3), (true / scale[:, 0]).ravel()
        )
        base, freedom = fit_adjuster("auto", proba, y, weight), len(usable) - N_FITTED
        mix = cls(base, prior, weights, excess, np.zeros(len(prior)), freedom)
        prevalences, noise = mix._mixed(views)
        # What was fitted makes these errors smaller, and those of a new sample larger.
        squares = (prevalences - true) ** 2 * (len(usable) + N_FITTED) / freedom
        return replace(mix, spread=_unexplained(squares, noise))

    @property
    def trust(self) -> dict[str, float]:
        """The weight of each estimate, by name."""
        return dict(zip(ESTIMATES, self.weights.tolist(), strict=True))

    def estimate(self, proba: np.ndarray) -> np.ndarray:
        """Return a sample's prevalences."""
        return self._mixed(Views.of([(self.base, proba)], self.prior))[0][0]

    def interval(self, proba: np.ndarray, confidence: float) -> np.ndarray:
        """Bound a sample's prevalences by the errors on the held-out samples."""
        check_number("confidence", confidence, 0, 1, strict=True)
        (prevalences,), (noise,) = self._mixed(Views.of([(self.base, proba)], self.prior))
        # No held-out sample speaks for a prevalence far from theirs.
        error = np.sqrt(self.spread + noise + (REACH * (prevalences - self.prior)) ** 2)
        margin = stdtrit(self.freedom, (1 + confidence) / 2) * error
        return np.stack([prevalences - margin, prevalences + margin], axis=1).clip(0, 1)

    def _mixed(self, views: Views) -> tuple[np.ndarray, np.ndarray]:
        """Return the samples' prevalences, and the variance that their size gives them."""
        mixed, adjusted = self.weights @ views.estimates, views.estimates[:, 0]
        # Samples that were all alike favour the training prevalence, yet a real shift must be
        # followed: one is real if the adjusted estimate is further off than it has been wrong.
        gap = ((adjusted - mixed) ** 2).sum(1, keepdims=True) + 1e-12
        pull = (1 - DOUBT * (views.variance + self.excess).sum(1, keepdims=True) / gap).clip(0)
        share = pull + (1 - pull) * self.weights[0]
        noise = share**2 * views.variance + (1 - share) ** 2 * mixed * (1 - mixed) / views.size
        return mixed + pull * (adjusted - mixed), noise


def _evened(rows: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Draw a weighted sample's rows evenly, as new samples have no weights."""
    running = weight[rows].cumsum()
    return rows[np.searchsorted(running, (np.arange(len(rows)) + 0.5) * running[-1] / len(rows))]


def _unexplained(squares: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return each class's variance beyond the known one; precise samples count for more."""
    extra = np.zeros(squares.shape[1])
    for _ in range(20):
        extra = np.average(squares - known, 0, 1 / (known + extra + 1e-9) ** 2).clip(0)
    return extra
