"""Pictures of prevalences."""

import datetime
from collections.abc import Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted

from sknondecomp._data.labels import check_labels, is_missing, ordered
from sknondecomp._utils.wrappers import unwrap
from sknondecomp.metrics._classification import check_known
from sknondecomp.metrics._quantification import true_and_estimated_shares
from sknondecomp.plotting._base import LEGEND_CLASSES, Display
from sknondecomp.prevalence import artificial_prevalence_samples
from sknondecomp.prevalence._quantify import samples_of, scored_rows


class PrevalenceDisplay(Display):
    """Estimated against true prevalences; a perfect quantifier lies on the diagonal.

    Parameters
    ----------
    true, estimated : ndarray of shape (n_samples, n_shown)
        The prevalences of each sample.
    classes : sequence
        The class of each column.
    """

    def __init__(self, *, true: np.ndarray, estimated: np.ndarray, classes: Sequence[Any]) -> None:
        self.true, self.estimated, self.classes = true, estimated, classes

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        sample_size: int = 500,
        n_samples: int = 105,
        random_state: Any = 0,
        name: str | None = None,
        ax: Any = None,
    ) -> Self:
        """Draw the estimates for samples of the artificial-prevalence protocol.

        For a binary target, only the positive class is shown.

        Parameters
        ----------
        estimator : fitted estimator, Pipeline or search
            A quantifier, or a classifier whose predictions are counted.
        X, y : array-like
            Rows that it did not train on, and their labels.
        sample_size, n_samples, random_state
            As in `sknondecomp.prevalence.artificial_prevalence_samples`.
        name : str, default=None
            Names this model in the legend, so that several can share the axes.
        ax : matplotlib Axes, default=None
            Where to draw.

        Returns
        -------
        PrevalenceDisplay
        """
        check_is_fitted(estimator)
        y, classes = check_labels(y), np.asarray(estimator.classes_)
        check_consistent_length(X, y)
        samples = artificial_prevalence_samples(
            y, sample_size=sample_size, n_samples=n_samples, random_state=random_state
        )
        true, estimated = true_and_estimated_shares(estimator, X, y, samples)
        names = classes[shown := _shown(estimator)].tolist()
        return cls(true=true[:, shown], estimated=estimated[:, shown], classes=names).plot(
            ax, name=name
        )

    def _draw(self, ax: Any) -> None:
        ax.axline((0, 0), (1, 1), color="0.6", linewidth=1, zorder=0)
        for name, true, estimated in zip(self.classes, self.true.T, self.estimated.T, strict=True):
            label = f"class {name}, error {np.abs(estimated - true).mean():.3f}"
            ax.scatter(true, estimated, s=12, alpha=0.6, label=self._named(label))
        ax.set(xlabel="true prevalence", ylabel="estimated prevalence", aspect="equal")
        if len(self.classes) <= LEGEND_CLASSES:
            ax.legend(loc="upper left")


class GroupSharesDisplay(Display):
    """Estimated prevalences of each group or period, with their intervals.

    Parameters
    ----------
    groups : sequence
        The groups. Numbers and dates are joined by a line.
    shares : ndarray of shape (n_groups, n_shown)
        The estimates.
    bounds : ndarray of shape (n_groups, n_shown, 2)
        Their intervals.
    classes : sequence
        The class of each column.
    true : ndarray of shape (n_groups, n_shown), default=None
        The true prevalences, if they are known.
    """

    def __init__(
        self,
        *,
        groups: Sequence[Any],
        shares: np.ndarray,
        bounds: np.ndarray,
        classes: Sequence[Any],
        true: np.ndarray | None = None,
    ) -> None:
        self.groups, self.shares, self.bounds = groups, shares, bounds
        self.classes, self.true = classes, true

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        groups: Any,
        confidence: float = 0.9,
        name: str | None = None,
        ax: Any = None,
    ) -> Self:
        """Draw each group's prevalences. For a binary target, only the positive class is shown.

        Parameters
        ----------
        estimator : fitted estimator, Pipeline or search
            A quantifier.
        X : array-like, frame or sparse matrix
            The rows of all groups.
        y : array-like of shape (n_samples,), default=None
            The labels, which mark the true prevalences in the plot. If some are None or NaN, the
            labelled rows must be a random sample, and they improve the estimates as in `quantify`.
        groups : array-like of shape (n_samples,)
            A period, region or topic for each row.
        confidence : float, default=0.9
            The confidence level of each interval.
        name : str, default=None
            Names this model in the legend, so that several can share the axes.
        ax : matplotlib Axes, default=None
            Where to draw.

        Returns
        -------
        GroupSharesDisplay
        """
        check_is_fitted(estimator)
        is_partial = y is not None and (
            is_missing(np.asarray(y, dtype=object)).any() or np.ma.is_masked(y)
        )
        samples = samples_of(estimator, X, groups)
        scored = scored_rows(estimator, X, y if is_partial else None)
        keys = sorted(samples) if _is_scale(samples) else [*samples]
        classes, shown = np.asarray(estimator.classes_), _shown(estimator)
        bounds = np.array([scored.interval(samples[key], confidence)[shown] for key in keys])
        shares = np.array([scored.prevalences(samples[key])[shown] for key in keys])
        scored.review([*samples.values()])
        true = None
        if y is not None and not is_partial:
            check_consistent_length(X, y := check_labels(y))
            check_known(y, classes)
            true = np.array([(y[samples[key], None] == classes[shown]).mean(0) for key in keys])
        names = classes[shown].tolist()
        return cls(groups=keys, shares=shares, bounds=bounds, classes=names, true=true).plot(
            ax, name=name
        )

    def _draw(self, ax: Any) -> None:
        is_scale = _is_scale(self.groups)
        x = np.array(self.groups) if is_scale else np.arange(len(self.groups))
        for k, name in enumerate(self.classes):
            (line,) = ax.plot(
                x, self.shares[:, k], ".-" if is_scale else "o", label=self._named(f"class {name}")
            )
            band = ax.fill_between if is_scale else ax.vlines
            band(x, *self.bounds[:, k].T, color=line.get_color(), alpha=0.25 if is_scale else 1)
            if self.true is not None:
                ax.plot(
                    x, self.true[:, k], "x", color=line.get_color(), label="its true prevalence"
                )
        if not is_scale:
            ax.set_xticks(x, map(str, self.groups), rotation=45, ha="right")
        ax.set(ylabel="estimated prevalence")
        if len(self.classes) <= LEGEND_CLASSES:
            ax.legend()


def _is_scale(groups: Any) -> bool:
    return all(isinstance(group, Real | datetime.date | np.datetime64) for group in groups)


def _shown(estimator: Any) -> np.ndarray:
    """Return the positions of all classes, or of the positive one of two."""
    classes = np.asarray(estimator.classes_)
    if len(classes) > 2:
        return np.arange(len(classes))
    positive = ordered(classes, getattr(unwrap(estimator)[0], "pos_label_", None))[1]
    return np.flatnonzero(classes == positive)
