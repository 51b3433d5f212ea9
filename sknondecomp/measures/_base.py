"""The interface of a measure, and measures made from a user's function."""

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from sknondecomp._storage import stored_as

# A NumPy array or a torch tensor. Measures use only what the two have in common, so
# that a criterion can refresh its costs on a GPU without waiting for the host.
Array = Any

TINY = 1e-12

public = stored_as("sknondecomp.measures")


def namespace(array: Array) -> Any:
    """Return `numpy` or `torch`, whichever made the array."""
    return np if isinstance(array, np.ndarray | np.generic) else sys.modules["torch"]


def identity(confusion: Array) -> Array:
    """Return the identity matrix that goes with a confusion matrix."""
    return namespace(confusion).eye(
        confusion.shape[-1], dtype=confusion.dtype, device=confusion.device
    )


def divide(numerator: Array, denominator: Array) -> Array:
    """Divide, giving the numerator (a zero, for shares) where the denominator is 0."""
    return numerator / (denominator + (denominator == 0))


def recalls(confusion: Array) -> Array:
    """Return each class's recall; 0 for a class without rows."""
    return divide(confusion.diagonal(0, -2, -1), confusion.sum(-1))


def class_mean_weights(confusion: Array) -> Array:
    """Return the weights of a plain mean over the classes that have rows."""
    present = namespace(confusion).sign(confusion.sum(-1))
    return divide(present, present.sum(-1)[..., None])


def through_recalls(confusion: Array, slopes: Array) -> Array:
    """Turn a gradient in the recalls into one in the confusion matrix."""
    return identity(confusion) * divide(slopes, confusion.sum(-1))[..., None]


@public
class Measure(ABC):
    """A function of the confusion matrix; greater is better.

    Rows are true classes and columns predicted ones, with the positive class last
    when there are two. Leading axes hold a stack of matrices. Subclassing is not supported
    outside this package: for a measure of your own, write a function (see `CustomMeasure`).

    Attributes
    ----------
    name : str
        What the measure is called in messages and plots.
    family : str
        "linear", "pseudo-linear", "concave", "nested concave", "differentiable", "custom" or
        "score only". It decides which estimator trains for the measure.
    """

    family: ClassVar[str] = "score only"
    _binary_only: ClassVar[bool] = False

    @property
    @abstractmethod
    def name(self) -> str:
        """What the measure is called in messages and plots."""

    def value(self, confusion: Array, sample_size: float | None = None) -> Array:
        """Evaluate the measure.

        Parameters
        ----------
        confusion : array-like of shape (..., n_classes, n_classes)
            Counts or fractions of the sample.
        sample_size : float, default=None
            The number n of rows. Measures that hold a KL divergence smooth prevalences
            with 1/(2n); None turns that off.

        Returns
        -------
        float or ndarray of shape (...)
        """
        return self._value(self._shares(confusion), _smoothing(sample_size))

    def gradient(self, confusion: Array, sample_size: float | None = None) -> Array:
        """Return the gain of predicting each class (column) for each true one (row).

        A classifier cannot change the sum of a row of the confusion matrix, so only the differences
        within a row matter.

        Parameters
        ----------
        confusion : array-like of shape (..., n_classes, n_classes)
            Counts or fractions of the sample.
        sample_size : float, default=None
            As in `value`.

        Returns
        -------
        ndarray of shape (..., n_classes, n_classes)
            The (super)gradient with respect to the fractions.
        """
        return self._gradient(self._shares(confusion), _smoothing(sample_size))

    @abstractmethod
    def _value(self, confusion: Array, eps: float) -> Array: ...

    def _gradient(self, confusion: Array, eps: float) -> Array:
        raise ValueError(
            f"{self.name} has no gradient to train on. Use it in a scorer or in PluginFClassifier."
        )

    def _for_classes(self, classes: np.ndarray) -> "Measure":
        """Return the measure for a matrix whose rows have these labels."""
        self._check_size(len(classes))
        return self

    def _with_order(self, order: Sequence[Any] | None) -> "Measure":
        """Return the measure for classes that the user has put into an order, if any."""
        return self

    @property
    def _weighs_mistakes(self) -> bool:
        """Whether it may matter which wrong class a row is given, beyond that class's own rates."""
        return self.family in ("linear", "custom")

    def _check_size(self, n_classes: int) -> None:
        if self._binary_only and n_classes != 2:
            raise ValueError(
                f"Only binary classification is supported. The measure {self.name} is "
                f"defined for two classes, and there are {n_classes}."
            )

    def _is_symmetric(self) -> bool:
        """Tell whether it makes no difference which of two classes is positive."""
        probe = np.array([[0.53, 0.07], [0.11, 0.29]])
        return bool(np.isclose(self.value(probe), self.value(probe[::-1, ::-1])))

    def _shares(self, confusion: Array) -> Array:
        if not hasattr(confusion, "requires_grad"):
            confusion = np.asarray(confusion, dtype=np.float64)
        if confusion.ndim < 2 or confusion.shape[-1] != confusion.shape[-2]:
            raise ValueError(f"A confusion matrix must be square; got shape {confusion.shape}.")
        self._check_size(confusion.shape[-1])
        return divide(confusion, confusion.sum((-2, -1))[..., None, None])


def _smoothing(sample_size: float | None) -> float:
    return TINY if sample_size is None else 1 / (2 * sample_size)


@public
@dataclass(frozen=True)
class CustomMeasure(Measure):
    """A measure given by a plain function, with a numerical gradient.

    Estimators and scorers wrap a function in this class themselves.

    Parameters
    ----------
    function : callable
        Takes one NumPy confusion matrix, as fractions of the sample, and returns a
        number; greater is better. Where it gives NaN or divides by zero, the
        measure counts as minus infinity and the gradient as 0.

    Examples
    --------
    >>> accuracy = CustomMeasure(lambda confusion: confusion.trace())
    >>> float(accuracy.value([[5, 1], [1, 1]]))
    0.75
    """

    function: Callable[[np.ndarray], float]
    family = "custom"

    def __post_init__(self) -> None:
        try:
            inspect.signature(self.function).bind("confusion")
        except TypeError:
            raise ValueError(
                f"The measure {self.name} must take one argument, the confusion matrix. For a "
                'score function or a scorer, pass the measure\'s name, such as "f1".'
            ) from None
        except ValueError:  # A built-in function may have no signature.
            pass

    @property
    def name(self) -> str:
        """The function's name."""
        return getattr(self.function, "__name__", "custom")

    def _value(self, confusion: Array, eps: float) -> Array:
        matrices = np.array(confusion).reshape(-1, *confusion.shape[-2:])
        with np.errstate(all="ignore"):
            values = np.array([self._call(matrix) for matrix in matrices])
        values[np.isnan(values)] = -np.inf
        return values.reshape(confusion.shape[:-2])[()]

    def _call(self, matrix: np.ndarray) -> float:
        try:
            result = self.function(matrix)
        except ZeroDivisionError:
            return np.nan
        if np.ndim(result) != 0 or result is None:
            raise ValueError(f"The measure {self.name} must return one number; got {result!r}.")
        return float(result)

    def _gradient(self, confusion: Array, eps: float) -> Array:
        # Each row moves a little of its mass to one column at a time. That keeps
        # the function on valid matrices, and finds every difference within a row.
        step, n_classes = 1e-6, confusion.shape[-1]
        gradient = np.empty_like(confusion)
        here = self._value(confusion, eps)
        for row in range(n_classes):
            mass = confusion[..., row, :].sum(-1)[..., None]
            moved = np.repeat(confusion[..., None, :, :], n_classes, axis=-3)
            moved[..., row, :] *= 1 - step
            moved[..., row, :] += step * mass[..., None] * np.eye(n_classes)
            with np.errstate(all="ignore"):
                change = self._value(moved, eps) - here[..., None]
                gradient[..., row, :] = change / (step * mass)
        return np.nan_to_num(gradient, posinf=0, neginf=0)

    def _for_classes(self, classes: np.ndarray) -> Measure:
        n_classes = len(classes)
        if not np.isfinite(self.value(np.eye(n_classes) + 1 / n_classes)):
            raise ValueError(
                f"The measure {self.name} must return a finite number for a "
                f"{n_classes} x {n_classes} confusion matrix with no empty cell."
            )
        return self
