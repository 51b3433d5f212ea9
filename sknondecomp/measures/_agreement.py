"""Accuracy, and the measures of agreement beyond chance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sknondecomp._utils.validation import check_option
from sknondecomp.measures._base import TINY, Array, Measure, divide, identity, namespace, public
from sknondecomp.measures._pseudo_linear import Ratio


@public
@dataclass(frozen=True)
class Accuracy(Measure):
    """The fraction of the rows that are classified right, "accuracy"."""

    name = "accuracy"
    family = "linear"
    _weighs_mistakes = False

    def _value(self, confusion: Array, eps: float) -> Array:
        return confusion.diagonal(0, -2, -1).sum(-1)

    def _gradient(self, confusion: Array, eps: float) -> Array:
        return identity(confusion) + 0 * confusion


@public
@dataclass(frozen=True)
class MatthewsCorrelation(Measure):
    """Matthews' correlation of the true and the predicted classes, "matthews_corrcoef".

    It is 0 where either side has only one class.
    """

    name = "matthews_corrcoef"
    family = "differentiable"

    def _value(self, confusion: Array, eps: float) -> Array:
        true, predicted = confusion.sum(-1), confusion.sum(-2)
        variances = _variance(true) * _variance(predicted)
        covariance = confusion.diagonal(0, -2, -1).sum(-1) - (true * predicted).sum(-1)
        return divide(covariance, variances**0.5) * (variances > 0)

    def _gradient(self, confusion: Array, eps: float) -> Array:
        true, predicted = confusion.sum(-1, keepdims=True).mT, confusion.sum(-2, keepdims=True)
        of_true, of_predicted = (_variance(each)[..., None] + TINY for each in (true, predicted))
        of_covariance = (identity(confusion) - true) / (of_true * of_predicted) ** 0.5
        value = namespace(confusion).asarray(self._value(confusion, eps))[..., None, None]
        return of_covariance + value * predicted / of_predicted


def _variance(shares: Array) -> Array:
    """Return 1 - the sum of squares, in a form that is exactly 0 for a single class."""
    return (shares * (shares.sum(-1, keepdims=True) - shares)).sum(-1)


@public
@dataclass(frozen=True)
class CohenKappa(Ratio):
    """Cohen's kappa: 1 - the disagreement, divided by that of independent guesses.

    Named "cohen_kappa", "linear_kappa" and "quadratic_kappa". For fixed true prevalences, it is a
    ratio of linear functions, so DAME trains for it.

    Parameters
    ----------
    weights : {None, "linear", "quadratic"}, default=None
        With None, all mistakes count alike. Otherwise a mistake counts as the distance between the
        ranks of its two classes, or as its square.
    order : sequence of labels, default=None
        The classes, the lowest first. The default is the order of an ordered Categorical, or that
        of numbers.

    Examples
    --------
    >>> float(CohenKappa().value([[4, 1], [1, 4]]).round(2))
    0.6
    """

    weights: str | None = None
    order: Sequence[Any] | None = None

    def __post_init__(self) -> None:
        check_option("weights", self.weights, (None, "linear", "quadratic"))
        if self.order is not None:
            object.__setattr__(self, "order", tuple(np.asarray(self.order, object).tolist()))

    @property
    def name(self) -> str:
        """Such as "cohen_kappa" or "quadratic_kappa"."""
        return f"{self.weights or 'cohen'}_kappa"

    @property
    def _weighs_mistakes(self) -> bool:
        return self.weights is not None

    def _with_order(self, order: Sequence[Any] | None) -> Measure:
        return replace(self, order=order) if self.order is None else self

    def _for_classes(self, classes: np.ndarray) -> Measure:
        labels = classes.tolist()
        if self.weights is None or len(labels) <= 2:
            return replace(self, order=None)
        if self.order is None and any(isinstance(label, str) for label in labels):
            raise ValueError(
                f"{self.name} needs the order of the classes {labels[:10]}, which the alphabet "
                "does not give. Pass numbers, or pandas.Categorical(y, levels, ordered=True)."
            )
        order = sorted(labels) if self.order is None else self.order
        if absent := [label for label in labels if label not in order]:
            raise ValueError(f"The order {[*order][:10]} lacks the classes {absent[:5]}. Add them.")
        # A level that has no rows still lies between its neighbours.
        return replace(self, order=[labels.index(k) if k in labels else None for k in order])

    def _distances(self, confusion: Array) -> Array:
        if self.weights is None:
            return 1 - identity(confusion)
        codes = range(confusion.shape[-1])
        if self.order is not None and not {*codes} <= {*self.order}:
            raise ValueError("Here the classes are numbers from 0, so order must list those.")
        ranks = np.array([*(codes if self.order is None else map(self.order.index, codes))])
        distances = np.abs(ranks[:, None] - ranks) ** (1 if self.weights == "linear" else 2)
        xp = namespace(confusion)
        return xp.asarray(distances, dtype=confusion.dtype, device=confusion.device)

    def _denominator(self, confusion: Array) -> Array:
        return ((confusion.sum(-1) @ self._distances(confusion)) * confusion.sum(-2)).sum(-1)

    def _value(self, confusion: Array, eps: float) -> Array:
        by_chance = self._denominator(confusion)
        return divide(by_chance - (confusion * self._distances(confusion)).sum((-2, -1)), by_chance)

    def _gradient(self, confusion: Array, eps: float) -> Array:
        distances, xp = self._distances(confusion), namespace(confusion)
        left = 1 - xp.asarray(self._value(confusion, eps))[..., None, None]
        gains = left * (confusion.sum(-1) @ distances)[..., None, :] - distances
        return divide(gains, xp.asarray(self._denominator(confusion))[..., None, None])
