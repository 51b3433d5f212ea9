"""Ratios of linear functions of the confusion matrix, which DAME trains for."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sknondecomp._utils.validation import check_number, check_option, find_label
from sknondecomp.measures._base import (
    Array,
    Measure,
    divide,
    identity,
    namespace,
    public,
    recalls,
    through_recalls,
)

AVERAGES = "auto", "macro", "micro", "weighted"


class Ratio(Measure):
    """A ratio, or a mean of one ratio per class, each with its own level."""

    family = "pseudo-linear"

    @abstractmethod
    def _denominator(self, confusion: Array) -> Array:
        """Return the factor that turns the gradient into DAME's costs a - v b."""


class Overlap(Ratio):
    """A ratio a TP / (b true + c predicted + d TP), averaged over classes."""

    average: str
    background: Any

    @abstractmethod
    def _coefficients(self) -> tuple[float, float, float, float]: ...

    def _counted(self, confusion: Array) -> Array:
        """Flag the classes that enter the measure."""
        eye = identity(confusion)
        if self.background is not None:
            return 1 - eye[find_label(np.arange(len(eye)), self.background, "background")]
        return eye[1] if len(eye) == 2 and self.average == "auto" else eye.sum(0)

    def _for_classes(self, classes: np.ndarray) -> Measure:
        if self.background is None:
            return self
        position = find_label(classes, self.background, "background")
        if len(classes) == 2 and position == 1:
            raise ValueError(
                f"background={self.background!r} is also the positive class. Set "
                "pos_label to the other class."
            )
        return replace(self, background=position)  # type: ignore[type-var]

    def _is_symmetric(self) -> bool:
        return self.average != "auto" and self.background is None

    def _pooled(self) -> bool:
        return self.average == "micro"

    def _terms(self, confusion: Array) -> tuple[Array, Array, Array]:
        """Return each class's ratio, its denominator and its weight in the mean."""
        a, b, c, d = self._coefficients()
        counted = self._counted(confusion)
        hits = confusion.diagonal(0, -2, -1) * counted
        size = (b * confusion.sum(-1) + c * confusion.sum(-2) + d * hits) * counted
        if self._pooled():
            size = size.sum(-1)[..., None] * counted
            hits = hits.sum(-1)[..., None] * counted
        is_weighted = self.average == "weighted"
        seen = confusion.sum(-1) * counted if is_weighted else namespace(confusion).sign(size)
        return divide(a * hits, size), size, divide(seen, seen.sum(-1)[..., None])

    def _value(self, confusion: Array, eps: float) -> Array:
        ratio, _, weight = self._terms(confusion)
        return (ratio * weight).sum(-1)

    def _gradient(self, confusion: Array, eps: float) -> Array:
        a, _, c, d = self._coefficients()
        ratio, size, weight = self._terms(confusion)
        scale = divide(namespace(size).sign(size) if self._pooled() else weight, size)
        ratio, scale = ratio[..., None, :], scale[..., None, :]
        return (identity(confusion) * (a - d * ratio) - c * ratio) * scale

    def _denominator(self, confusion: Array) -> Array:
        _, size, weight = self._terms(confusion)
        return (size * weight).sum(-1)


@public
@dataclass(frozen=True)
class FBeta(Overlap):
    """F-beta: (1 + beta^2) TP / ((1 + beta^2) TP + beta^2 FN + FP).

    Named "f1" or "dice", "f2", "f0.5", "f1_macro", "f1_micro" and "f1_weighted".

    Parameters
    ----------
    beta : float, default=1.0
        The weight of recall relative to precision.
    average : {"auto", "macro", "micro", "weighted"}, default="auto"
        "macro" is the mean of each class's or label's F, "weighted" weights that mean by the true
        rows, and "micro" is the F of the pooled counts. "auto" is the positive class's F for a
        binary target, and otherwise "macro". A class that occurs in neither the true nor the
        predicted labels is left out.
    background : label, default=None
        A class to leave out of the average, such as "other". If no class is left out, the micro-F
        of a multiclass target equals the accuracy.

    Examples
    --------
    >>> float(FBeta().value([[3, 1], [1, 3]]))
    0.75
    """

    beta: float = 1.0
    average: str = "auto"
    background: Any = None

    def __post_init__(self) -> None:
        check_number("beta", self.beta, 0, strict=True)
        check_option("average", self.average, AVERAGES)

    @property
    def name(self) -> str:
        """Such as "f1" or "micro_f2"."""
        return f"{self.average}_f{self.beta:g}".removeprefix("auto_")

    def _coefficients(self) -> tuple[float, float, float, float]:
        return 1 + self.beta**2, self.beta**2, 1, 0


@public
@dataclass(frozen=True)
class Jaccard(Overlap):
    """The Jaccard index, "jaccard" or "iou": TP / (TP + FP + FN).

    Parameters
    ----------
    average : {"auto", "macro", "micro", "weighted"}, default="auto"
        As in `FBeta`.
    background : label, default=None
        A class to leave out of the average.
    """

    average: str = "auto"
    background: Any = None

    def __post_init__(self) -> None:
        check_option("average", self.average, AVERAGES)

    @property
    def name(self) -> str:
        """Such as "jaccard" or "macro_jaccard"."""
        return f"{self.average}_jaccard".removeprefix("auto_")

    def _coefficients(self) -> tuple[float, float, float, float]:
        return 1, 1, 1, -1


@public
@dataclass(frozen=True)
class GowerLegendre(Ratio):
    """Gower-Legendre, "gower_legendre": right / (right + sigma wrong).

    Parameters
    ----------
    sigma : float, default=0.5
        The weight of errors; 1 gives the accuracy.
    """

    sigma: float = 0.5
    name = "gower_legendre"

    def __post_init__(self) -> None:
        check_number("sigma", self.sigma, 0, strict=True)

    def _denominator(self, confusion: Array) -> Array:
        return self.sigma + (1 - self.sigma) * confusion.diagonal(0, -2, -1).sum(-1)

    def _value(self, confusion: Array, eps: float) -> Array:
        return confusion.diagonal(0, -2, -1).sum(-1) / self._denominator(confusion)

    def _gradient(self, confusion: Array, eps: float) -> Array:
        slope = self.sigma / self._denominator(confusion) ** 2
        return identity(confusion) * slope[..., None, None]


@public
@dataclass(frozen=True)
class PseudoLinear(Ratio):
    """(a0 + a1 TPR + a2 TNR) / (b0 + b1 TPR + b2 TNR), for two classes.

    Parameters
    ----------
    a, b : sequence of 3 floats
        The coefficients. The denominator must not be negative for any rates.

    Examples
    --------
    >>> balanced_accuracy = PseudoLinear(a=(0, 0.5, 0.5), b=(1, 0, 0))
    >>> float(balanced_accuracy.value([[3, 1], [1, 1]]))
    0.625
    """

    a: Sequence[float]
    b: Sequence[float]
    name = "pseudo_linear"
    _binary_only = True

    def __post_init__(self) -> None:
        for name in "ab":
            given = getattr(self, name)
            if np.shape(given) != (3,) or not np.isfinite(given).all():
                raise ValueError(f"{name} must be 3 finite numbers; got {given!r}.")
            object.__setattr__(self, name, tuple(map(float, given)))
        lowest = self.b[0] + min(self.b[1], 0) + min(self.b[2], 0)
        if lowest < -1e-12 or not any(self.b):
            raise ValueError(
                f"b={self.b} makes the denominator negative or always zero. It must be "
                "positive for rates between 0 and 1."
            )

    @staticmethod
    def _linear(coefficients: Sequence[float], confusion: Array) -> Array:
        rates = recalls(confusion)
        constant, per_tpr, per_tnr = coefficients
        return constant + per_tpr * rates[..., 1] + per_tnr * rates[..., 0]

    def _denominator(self, confusion: Array) -> Array:
        return self._linear(self.b, confusion)

    def _value(self, confusion: Array, eps: float) -> Array:
        return divide(self._linear(self.a, confusion), self._denominator(confusion))

    def _gradient(self, confusion: Array, eps: float) -> Array:
        level = self._value(confusion, eps)
        costs = [self.a[i] - level * self.b[i] for i in (2, 1)]
        slopes = divide(
            namespace(confusion).stack(costs, -1), self._denominator(confusion)[..., None]
        )
        return through_recalls(confusion, slopes)
