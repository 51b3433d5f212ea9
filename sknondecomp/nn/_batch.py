"""Logits, labels and weights of any shape that torch's losses take, in one layout.

On the CPU a batch is held in NumPy arrays, whose small operations are several times as fast.
"""

from functools import cached_property

import torch
from torch import Tensor

from sknondecomp.measures._base import Array, namespace


def view(tensor: Tensor) -> Array:
    """Return a NumPy view of a tensor on the CPU, and any other tensor as it is."""
    return tensor.numpy() if tensor.is_cpu else tensor


def like(values: Array, array: Array) -> Array:
    """Copy values into the type, the precision and the device of an array."""
    return namespace(array).asarray(values, dtype=array.dtype, device=array.device, copy=True)


def log_softmax(logits: Array) -> Array:
    """Normalise along the axis of classes, which is the last but one."""
    xp = namespace(logits)
    logits = logits - xp.amax(logits, -2, keepdims=True)
    # The bound lets a class that is masked by -inf add 0, and not NaN.
    return (logits - xp.log(xp.exp(logits).sum(-2, keepdims=True))).clip(min=-1e30)


class Batch:
    """`logits` and `truth` have the shape (members, labels, classes, rows).

    Each pixel or token is a row. Where a row has one class, the axis of labels has the length 1.
    `truth` holds each row's weight, in its true class or spread over the classes, and `size` counts
    the elements that are not ignored.
    """

    def __init__(
        self,
        logits: Tensor,
        y: Tensor,
        weight: Tensor | None,
        *,
        n_members: int,
        n_classes: int,
        n_labels: int | None,
        ignore_index: int,
    ) -> None:
        self.has_classes = _has_class_axis(logits, y, n_classes, n_labels)
        if len(logits) % n_members:
            raise ValueError(f"{len(logits)} rows cannot be shared among {n_members} members.")
        self.shape, self.n_members = logits.shape, n_members
        self.width = logits.shape[1] if self.has_classes else n_labels or 1
        is_spread = self.has_classes and y.shape == logits.shape
        dtype = torch.float64 if logits.dtype == torch.float64 else torch.float32

        def read(values: Tensor, width: int) -> Array:
            return self._by_member(view(values.detach().to(dtype)), width)

        width = 1 if self.has_classes and not is_spread else self.width
        labels, mass = read(y, width), None
        if weight is not None:
            elements = (len(y), *y.shape[2:]) if is_spread else y.shape
            mass = read(_per_element(weight, elements), 1 if is_spread else width)
        xp, self.size = namespace(labels), y.numel() // (width if is_spread else 1)
        self.is_ignored = _ignored(labels, ignore_index, 1 if is_spread else n_classes - 1)
        if self.is_ignored is not None:
            self.is_ignored = self.is_ignored[:, :1] if is_spread else self.is_ignored
            labels, is_kept = xp.where(self.is_ignored, 0, labels), like(~self.is_ignored, labels)
            mass = is_kept if mass is None else xp.where(self.is_ignored, 0, mass)
            self.size = is_kept.sum().clip(min=1)
        truth = labels[:, None] if is_spread else _spread(labels[:, :, None], n_classes)
        self.truth = truth if mass is None else truth * mass[:, :, None]
        self.logits = self.laid_out(view(logits.detach().to(dtype)))

    def laid_out(self, logits: Array) -> Array:
        """Give logits the layout of a batch. One logit becomes two opposite halves."""
        logits, xp = self._by_member(logits, self.width), namespace(logits)
        if self.is_ignored is not None:
            logits = xp.where(xp.asarray(self.is_ignored), 0, logits)
        if self.has_classes:
            return logits[:, None]
        return logits[:, :, None] * like([[-0.5], [0.5]], logits)

    def as_given(self, gradient: Array) -> Array:
        """Turn a gradient in the laid-out logits into one in the given logits."""
        gradient = gradient[:, 0] if self.has_classes else gradient[:, :, 1]
        blocks = gradient.reshape(self.n_members, self.width, self.shape[0] // self.n_members, -1)
        return blocks.swapaxes(1, 2).reshape(self.shape)

    @cached_property
    def log_proba(self) -> Array:
        """The logarithms of the classes' probabilities, with NaN where a logit has overflowed."""
        return log_softmax(self.logits)

    @cached_property
    def proba(self) -> Array:
        """The classes' probabilities."""
        return namespace(self.logits).exp(self.log_proba)

    def decisions(self) -> Array:
        """Return 1 for each row's predicted class and 0 for the others; NaN after an overflow."""
        logits, n_classes = self.logits, self.logits.shape[2]
        best = logits[:, :, 1:] > logits[:, :, :1] if n_classes == 2 else logits.argmax(2)[:, None]
        return _spread(like(best, logits), n_classes) + 0 * self.log_proba

    def _by_member(self, values: Array, width: int) -> Array:
        """Turn (samples, width, ...) into (members, width, rows)."""
        blocks = values.reshape(self.n_members, len(values) // self.n_members, width, -1)
        # Flattening puts the rows side by side in memory, which speeds up all that follows.
        return blocks.swapaxes(1, 2).ravel().reshape(self.n_members, width, -1)


def _has_class_axis(logits: Tensor, y: Tensor, n_classes: int, n_labels: int | None) -> bool:
    """Tell whether classes compete along the second axis, and refuse shapes that do not match."""
    own, labels = _squeezed(logits.shape), _squeezed(y.shape)
    width = (*logits.shape, 1, 1)[1]
    if not (own and labels and logits.numel()):
        fix = "Both need an axis of at least one sample"
    elif n_labels is not None:
        if own == labels and width == n_labels:
            return False
        fix = f"Both must have the shape (samples, n_labels={n_labels}, ...)"
    elif own == labels and n_classes == 2:
        # As in CrossEntropyLoss, two columns that sum to 1 are the classes' probabilities.
        may_be_spread = width == 2 and y.shape == logits.shape
        return may_be_spread and bool(((y.sum(1) - 1).abs() < 0.01).all())
    elif own != labels and labels != _squeezed(logits.shape[:1] + logits.shape[2:]):
        fix = (
            "y must have the shape of the logits, or that shape without the second axis, which "
            "holds the classes. If they are on the last axis, pass logits.movedim(-1, 1)"
        )
    elif width != n_classes:
        fix = f"That is {width} logits per row for {n_classes} classes. Set n_classes"
    else:
        return True
    raise ValueError(f"The logits have the shape {(*logits.shape,)}, and y {(*y.shape,)}. {fix}.")


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Drop a second axis of length 1, which holds one logit or one label."""
    return (shape[0], *shape[2:]) if shape[1:2] == (1,) else tuple(shape)


def _per_element(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Spread values for each sample, or any that broadcast, over the elements of y."""
    given = tuple(values.shape)
    if _squeezed(given) == _squeezed(shape):
        return values
    if given == shape[:1]:
        values = values.reshape(-1, *[1] * (len(shape) - 1))
    pairs = zip(values.shape, shape, strict=False)
    if values.ndim != len(shape) or any(own not in (1, wanted) for own, wanted in pairs):
        raise ValueError(
            f"sample_weight has the shape {given}. It must be ({shape[0]},), for each sample, or "
            f"have as many axes as {tuple(shape)} and broadcast to that, for each element."
        )
    return values.expand(shape)


def _ignored(y: Array, ignore_index: int, largest: int) -> Array | None:
    """Flag the ignored elements, unless there is known to be none, and check the others."""
    if isinstance(y, Tensor):  # A check would wait for the device.
        return y == ignore_index
    low, high, is_ignored = y.min(), y.max(), None
    if low <= ignore_index <= high:
        y = y[~(is_ignored := y == ignore_index)]
        low, high = y.min(initial=0), y.max(initial=0)
    if not 0 <= low <= high <= largest:
        raise ValueError(
            f"y must hold classes from 0 to {largest}, or ignore_index={ignore_index}; got values "
            f"from {low:g} to {high:g}. Encode the labels, scale a mask to 0 and 1, or set "
            "n_classes."
        )
    if largest > 1 and (y.round() != y).any():
        raise ValueError(
            "With more than two classes, soft labels need the shape of the logits, with a "
            "probability for each class."
        )
    return is_ignored


def _spread(y: Array, n_classes: int) -> Array:
    """Fill the axis of classes, whose length is 1, from class numbers or from soft labels."""
    xp = namespace(y)
    if n_classes == 2:
        return xp.concatenate([1 - y, y], -2)
    return like(y == xp.arange(n_classes, device=y.device)[:, None], y)
