"""Measures of quantification, which DENIM trains for."""

from abc import abstractmethod
from dataclasses import dataclass

from sknondecomp._utils.validation import check_number
from sknondecomp.measures._base import (
    TINY,
    Array,
    Measure,
    class_mean_weights,
    namespace,
    public,
    recalls,
    through_recalls,
)


def negative_kld(confusion: Array, eps: float) -> tuple[Array, Array]:
    """Return minus KL(true prevalences, predicted prevalences) and its slope in the latter."""
    true, predicted = confusion.sum(-1) + eps, confusion.sum(-2) + eps
    ratio, total = true / predicted, 1 + confusion.shape[-1] * eps
    return -(true * namespace(ratio).log(ratio)).sum(-1) / total, ratio / total


def squared_score(confusion: Array, eps: float) -> tuple[Array, Array]:
    """Return NSS and its slope in the predicted prevalences."""
    true = confusion.sum(-1)
    error = confusion.sum(-2) - true
    # The squared error is greatest when every row is given the rarest class.
    worst = (true**2).sum(-1) + 1 - 2 * namespace(true).amin(true, -1)
    return 1 - (error**2).sum(-1) / worst, -2 * error / worst[..., None]


class Nested(Measure):
    """An outer function of two inner ones: balanced accuracy and a fit of prevalences."""

    family = "nested concave"
    _fit_of_shares = staticmethod(negative_kld)

    def _inner(self, confusion: Array, eps: float) -> tuple[Array, Array]:
        """Return the inner values (..., 2) and their gradients (..., 2, K, K)."""
        xp = namespace(confusion)
        weight = class_mean_weights(confusion)
        accuracy = (weight * recalls(confusion)).sum(-1)
        fit, slope = self._fit_of_shares(confusion, eps)
        gradients = [
            through_recalls(confusion, weight),
            xp.broadcast_to(slope[..., None, :], confusion.shape),
        ]
        return xp.stack([accuracy, fit], -1), xp.stack(gradients, -3)

    @abstractmethod
    def _outer(self, accuracy: Array, fit: Array) -> tuple[Array, Array, Array]:
        """Return the outer value and its slope in each argument."""

    def _chain(self, inner: Array, inner_gradients: Array) -> Array:
        """Combine the inner gradients with the outer slopes at `inner`."""
        _, *slopes = self._outer(inner[..., 0, None, None], inner[..., 1, None, None])
        return sum(s * inner_gradients[..., i, :, :] for i, s in enumerate(slopes))

    def _value(self, confusion: Array, eps: float) -> Array:
        inner, _ = self._inner(confusion, eps)
        return self._outer(inner[..., 0], inner[..., 1])[0][()]

    def _gradient(self, confusion: Array, eps: float) -> Array:
        return self._chain(*self._inner(confusion, eps))


@public
@dataclass(frozen=True)
class NegativeKLD(Nested):
    """Minus the KL divergence, "kld": -sum of true log(true / predicted) prevalences."""

    name = "kld"

    def _outer(self, accuracy: Array, fit: Array) -> tuple[Array, Array, Array]:
        return fit, 0, 1


@public
@dataclass(frozen=True)
class BAKLD(Nested):
    """BAKLD, "bakld": C balanced accuracy - (1 - C) KLD.

    Parameters
    ----------
    C : float, default=0.5
        The weight of balanced accuracy, from 0 to 1.
    """

    C: float = 0.5
    name = "bakld"

    def __post_init__(self) -> None:
        check_number("C", self.C, 0, 1)

    def _outer(self, accuracy: Array, fit: Array) -> tuple[Array, Array, Array]:
        return self.C * accuracy + (1 - self.C) * fit, self.C, 1 - self.C


@public
@dataclass(frozen=True)
class NSS(Nested):
    """Normalised squared score, "nss": 1 - ((q - p) / max(p, 1 - p))^2.

    p is the true and q the predicted positive prevalence. With more classes, the squared
    error of the prevalences is divided by the greatest that is possible.
    """

    name = "nss"
    _fit_of_shares = staticmethod(squared_score)

    def _outer(self, accuracy: Array, fit: Array) -> tuple[Array, Array, Array]:
        return fit, 0, 1


@public
@dataclass(frozen=True)
class QMeasure(Nested):
    """Q-measure, "q_measure": (1 + beta^2) BA NSS / (beta^2 BA + NSS).

    BA is balanced accuracy. This measure is unrelated to Q-mean.

    Parameters
    ----------
    beta : float, default=1.0
        The weight of NSS relative to balanced accuracy.
    """

    beta: float = 1.0
    name = "q_measure"
    _fit_of_shares = staticmethod(squared_score)

    def __post_init__(self) -> None:
        check_number("beta", self.beta, 0, strict=True)

    def _outer(self, accuracy: Array, fit: Array) -> tuple[Array, Array, Array]:
        accuracy, fit = accuracy.clip(TINY, 1), fit.clip(TINY, 1)
        square = self.beta**2
        total = square * accuracy + fit
        return (
            (1 + square) * accuracy * fit / total,
            (1 + square) * (fit / total) ** 2,
            (1 + square) * square * (accuracy / total) ** 2,
        )


@public
@dataclass(frozen=True)
class NegativeCQB(Measure):
    """Minus CQB, "cqb": -|FP^2 - FN^2|, in fractions. It can be scored, but not trained for."""

    name = "cqb"
    _binary_only = True

    def _value(self, confusion: Array, eps: float) -> Array:
        return -abs(confusion[..., 0, 1] ** 2 - confusion[..., 1, 0] ** 2)
