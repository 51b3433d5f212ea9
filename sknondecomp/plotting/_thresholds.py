"""Pictures of what each threshold scores."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sknondecomp._data import OutOfFoldScores
from sknondecomp._decision.forecast import drawn, next_period, statistic, summarised
from sknondecomp._utils.validation import check_number, find_label
from sknondecomp._utils.wrappers import unwrap
from sknondecomp.measures import get_measure
from sknondecomp.measures._names import MeasureLike
from sknondecomp.metrics._classification import classes_in_order
from sknondecomp.plotting._base import Display
from sknondecomp.thresholds._input import check_binary
from sknondecomp.thresholds._search import confusion_curve

_DRAWS = 2000


class ThresholdDisplay(Display):
    """A measure against the threshold on the positive class's probability.

    Parameters
    ----------
    thresholds, values : ndarray of shape (n_thresholds,)
        The curve.
    chosen : tuple of (float, float)
        The model's own threshold, and the measure there.
    measure_name : str
        The label of the y axis.
    """

    def __init__(
        self,
        *,
        thresholds: np.ndarray,
        values: np.ndarray,
        chosen: tuple[float, float],
        measure_name: str,
    ) -> None:
        self.thresholds, self.values = thresholds, values
        self.chosen, self.measure_name = chosen, measure_name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        measure: MeasureLike | None = None,
        pos_label: Any = None,
        sample_weight: Any = None,
        name: str | None = None,
        ax: Any = None,
    ) -> Self:
        """Draw the curve on some rows, with the model's threshold marked.

        Parameters
        ----------
        estimator : fitted classifier, Pipeline or search
            A binary classifier with `predict_proba`. If it has no tuned threshold, 0.5 is marked.
        X, y : array-like
            Rows that it did not train on, and their labels.
        measure : str, Measure or callable, default=None
            By default the model's own, or else "f1".
        pos_label : label, default=None
            By default the model's `pos_label_`, else 1 for {0, 1}, {-1, 1} or booleans.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.
        name : str, default=None
            Names this model in the legend, so that several can share the axes.
        ax : matplotlib Axes, default=None
            Where to draw.

        Returns
        -------
        ThresholdDisplay
        """
        check_is_fitted(estimator)
        model, classes = unwrap(estimator)[0], estimator.classes_
        threshold = getattr(model, "threshold_", getattr(model, "best_threshold_", 0.5))
        if len(classes) != 2 or np.ndim(threshold):
            raise ValueError("ThresholdDisplay needs a model of two classes, with one threshold.")
        found = get_measure(getattr(model, "measure", "f1") if measure is None else measure)
        own = getattr(model, "pos_label_", None)
        classes = classes_in_order(classes, own if pos_label is None else pos_label, found)
        if own is not None and classes[1] != own:
            threshold = 1 - threshold
        proba = estimator.predict_proba(X)[:, find_label(estimator.classes_, classes[1])]
        data = check_binary(y, proba, sample_weight, classes[1])
        cuts = np.union1d(np.linspace(0, 1, 501), np.quantile(proba, np.linspace(0, 1, 501)))
        cuts = np.union1d(cuts, threshold)
        values = found._for_classes(classes).value(confusion_curve(*data, cuts)[1], len(proba))
        chosen = float(threshold), float(values[np.searchsorted(cuts, threshold)])
        return cls(thresholds=cuts, values=values, chosen=chosen, measure_name=found.name).plot(
            ax, name=name
        )

    def _draw(self, ax: Any) -> None:
        (line,) = ax.plot(self.thresholds, self.values)
        label = self._named("threshold {:.3g}: {:.3f}".format(*self.chosen))
        ax.plot(*self.chosen, "o", color=line.get_color(), markeredgecolor="black", label=label)
        ax.set(xlabel="threshold on the positive class's probability", ylabel=self.measure_name)
        ax.legend()


class TradeOffDisplay(Display):
    """Several measures against the threshold, with intervals, on a model's own held-out rows.

    Parameters
    ----------
    thresholds : ndarray of shape (n_thresholds,)
        Thresholds on the positive class's probability.
    curves : dict of str to ndarray of shape (3, n_thresholds)
        Each measure's value, and the low and high ends of its interval.
    chosen : float
        The model's own threshold.
    """

    def __init__(
        self, *, thresholds: np.ndarray, curves: dict[str, np.ndarray], chosen: float
    ) -> None:
        self.thresholds, self.curves, self.chosen = thresholds, curves, chosen

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        measures: Sequence[MeasureLike] = ("precision", "recall", "flagged_share"),
        confidence: float = 0.9,
        name: str | None = None,
        ax: Any = None,
    ) -> Self:
        """Draw the curves, with the model's threshold marked.

        Parameters
        ----------
        estimator : fitted estimator, Pipeline or search
            A model of two classes that has `expected_score`.
        measures : sequence, default=("precision", "recall", "flagged_share")
            The measures to draw, in any form that `expected_score` accepts.
        confidence : float, default=0.9
            The confidence level of the interval at each single threshold.
        name : str, default=None
            Names this model in the legend, so that several can share the axes.
        ax : matplotlib Axes, default=None
            Where to draw.

        Returns
        -------
        TradeOffDisplay
        """
        check_is_fitted(estimator)
        check_number("confidence", confidence, 0, 1, strict=True)
        model = unwrap(estimator)[0]
        if not hasattr(model, "expected_score") or np.ndim(getattr(model, "threshold_", [])):
            raise ValueError(
                "TradeOffDisplay needs one of this library's tuned classifiers, of two classes. "
                "For another model, use ThresholdDisplay on labelled rows."
            )
        rule = model.__sknondecomp_fitted__().rule
        held_out = rule.honest_scores()
        proba = rule.calibration(held_out.scores)[:, 1]
        cuts = np.r_[
            np.linspace(0, 1, 101) * proba.max(), np.quantile(proba, np.linspace(0, 1, 101))
        ]
        cuts = np.union1d(cuts, rule.threshold)

        def curve(scores: OutOfFoldScores) -> np.ndarray:
            return confusion_curve(
                scores.y, rule.calibration(scores.scores)[:, 1], scores.weight, cuts
            )[1]

        if rule.later:
            draws = np.stack([*map(curve, rule.later.whole_periods)])
            within = None if rule.later.are_backtests else curve(held_out)
        else:  # The same random numbers at each threshold keep the bands smooth.
            draws = np.stack(
                [drawn(c, held_out, np.random.default_rng(0), _DRAWS) for c in curve(held_out)], 1
            )
        curves = {}
        for measure in [measures] if isinstance(measures, str) else measures:
            value = statistic(rule.config, measure, held_out.sizes().sum())
            key = measure if isinstance(measure, str) else get_measure(measure).name
            curves[key] = (
                next_period(value, draws, within, confidence)
                if rule.later
                else summarised(value(draws), confidence)
            )
        return cls(thresholds=cuts, curves=curves, chosen=rule.threshold).plot(ax, name=name)

    def _draw(self, ax: Any) -> None:
        for name, (values, low, high) in self.curves.items():
            there = np.interp(self.chosen, self.thresholds, values)
            (line,) = ax.plot(
                self.thresholds, values, label=self._named(f"{name.replace('_', ' ')}: {there:.2f}")
            )
            ax.fill_between(self.thresholds, low, high, color=line.get_color(), alpha=0.2, lw=0)
            ax.plot(self.chosen, there, "o", color=line.get_color(), markeredgecolor="black")
        ax.axvline(
            self.chosen,
            color="0.5",
            lw=1,
            ls=":",
            label=self._named(f"threshold {self.chosen:.3g}"),
        )
        ax.set(xlabel="threshold on the positive class's probability", ylabel="on held-out rows")
        ax.legend()
