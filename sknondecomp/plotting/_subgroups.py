"""A picture of each subgroup's rates."""

from typing import Any, Self

import numpy as np

from sknondecomp._utils.wrappers import fitted_positive
from sknondecomp.metrics import subgroup_rates
from sknondecomp.plotting._base import Display


class SubgroupRatesDisplay(Display):
    """Each subgroup's rates, with their intervals.

    Parameters
    ----------
    rates : dict
        What `sknondecomp.metrics.subgroup_rates` returns, or an estimator's `subgroup_rates_`.
    """

    def __init__(self, *, rates: dict[str, Any]) -> None:
        self.rates = rates

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        sensitive_features: Any,
        sample_weight: Any = None,
        confidence: float = 0.95,
        name: str | None = None,
        ax: Any = None,
    ) -> Self:
        """Draw the rates of a classifier's predictions.

        Parameters
        ----------
        estimator : fitted classifier, Pipeline or search
            Any classifier.
        X : array-like, frame or sparse matrix
            Rows that it did not train on.
        y : array-like of shape (n_samples,)
            Their labels.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            Their subgroups.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.
        confidence : float, default=0.95
            The confidence level of each interval.
        name : str, default=None
            Names this model in the legend, so that several can share the axes.
        ax : matplotlib Axes, default=None
            Where to draw.

        Returns
        -------
        SubgroupRatesDisplay
        """
        rates = subgroup_rates(
            y,
            estimator.predict(X),
            sensitive_features=sensitive_features,
            sample_weight=sample_weight,
            pos_label=fitted_positive(estimator),
            confidence=confidence,
        )
        return cls(rates=rates).plot(ax, name=name)

    def _draw(self, ax: Any) -> None:
        names = [name for name in self.rates if f"{name}_low" in self.rates]
        subgroups = self.rates["subgroup"]
        for i, subgroup in enumerate(subgroups):
            rate, low, high = (
                np.array([self.rates[name + end][i] for name in names])
                for end in ("", "_low", "_high")
            )
            places = np.arange(len(names)) + 0.6 * ((i + 0.5) / len(subgroups) - 0.5)
            (points,) = ax.plot(rate, places, "o", label=self._named(str(subgroup)))
            ax.hlines(places, low, high, color=points.get_color())
        ax.set_yticks(range(len(names)), names)
        ax.set(xlabel="rate", ylim=(len(names) - 0.5, -0.5))
        ax.legend(title="subgroup")
