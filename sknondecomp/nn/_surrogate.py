"""The loss of a batch, with a gradient in closed form: autograd would cost a small net a fifth."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from sknondecomp.measures._base import Array, namespace
from sknondecomp.nn._batch import Batch, log_softmax


class Surrogate(NamedTuple):
    """The sum of -targets x log_softmax(logits + shifts) + slopes x softmax(logits).

    Each field broadcasts to the batch's logits, or is None where the loss has no such term.
    """

    targets: Array | None = None
    slopes: Array | None = None
    shifts: Array | None = None

    def value_and_gradient(self, logs: Array, proba: Array) -> tuple[Array, Array]:
        """Evaluate at the logarithms of the unshifted probabilities, and at those."""
        value = gradient = 0
        if self.targets is not None:
            shifted = proba
            if self.shifts is not None:
                shifted = namespace(logs).exp(logs := log_softmax(logs + self.shifts))
            value = -(self.targets * logs).sum()
            gradient = shifted * self.targets.sum(-2, keepdims=True) - self.targets
        if self.slopes is not None:
            # Equal slopes must give exactly no gradient, since Adam would magnify any rounding.
            slopes = self.slopes - (first := self.slopes[..., :1, :])
            expected = (slopes * proba).sum(-2, keepdims=True)
            value += (expected + first).sum()
            gradient = gradient + proba * (slopes - expected)
        return value, gradient


class SurrogateLoss(torch.autograd.Function):
    """Joins a surrogate, divided by a size, to the graph of the logits."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, batch: Batch, surrogate: Surrogate, size: Any) -> Tensor:
        value, gradient = surrogate.value_and_gradient(batch.log_proba, batch.proba)
        ctx.parts = batch, surrogate, size, torch.as_tensor(batch.as_given(gradient / size))
        ctx.save_for_backward(logits)
        return torch.as_tensor(value / size, device=logits.device)

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor, None, None, None]:
        batch, surrogate, size, gradient = ctx.parts
        if torch.is_grad_enabled():  # A second derivative needs the gradient's own graph.
            logs = log_softmax(batch.laid_out(ctx.saved_tensors[0].to(gradient.dtype)))
            parts = (each if each is None else torch.as_tensor(each) for each in surrogate)
            gradient = batch.as_given(Surrogate(*parts).value_and_gradient(logs, logs.exp())[1])
            gradient = gradient / torch.as_tensor(size)
        return outer[0] * gradient, None, None, None
