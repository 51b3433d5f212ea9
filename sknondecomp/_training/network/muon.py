"""The built-in network's optimizer."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring singular values near 1 with three Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = torch.hardshrink(x, 1e-8)  # Idle units' momentum would give slow subnormal products.
    for _ in range(3):
        gram = torch.bmm(x, x.mT)
        x = torch.baddbmm(x, gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class TabularOptimizer(torch.optim.AdamW):
    """Fused AdamW, except in groups that name another "rule".

    "muon" (Jordan et al. 2024) orthogonalises the momentum of each member's hidden
    matrices, and needs far fewer steps than Adam; torch's own takes no stack of
    matrices. "rows" is Adagrad on the rows of a table that have a sparse gradient.
    """

    def __init__(self, groups: list[dict[str, Any]], lr: float, **options: Any) -> None:
        options = {"betas": (0.9, 0.99), "fused": not options.get("foreach"), **options}
        super().__init__(groups, lr=lr, **options)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Evaluate the closure and update every parameter."""
        loss = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                for weight in group["params"] if "rule" in group else ():
                    if weight.grad is not None:
                        rule = self._muon if group["rule"] == "muon" else self._rows
                        rule(weight, weight.grad, group)
                        weight.grad = None  # AdamW passes over a weight with no gradient.
        super().step()
        return loss

    def _state_of(self, weight: Tensor, shape: tuple[int, ...]) -> Tensor:
        state = self.state[weight]
        if not state:  # AdamW expects a step count when it loads a state.
            state.update(step=weight.new_zeros(()), running=weight.new_zeros(shape))
        return state["running"]

    def _muon(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        momentum = self._state_of(weight, weight.shape).lerp_(gradient, 0.1)
        steps, pace, trust = 1, 1.0, 0.9
        if group.get("in_pairs"):  # One longer step for two batches saves 14% of a fit.
            if (earlier := self.state[weight].pop("waiting", None)) is None:
                self.state[weight]["waiting"] = gradient
                return
            gradient, steps, pace, trust = gradient.lerp(earlier, 0.5), 2, 1.6, 0.85
        direction = orthogonalise(gradient.lerp(momentum, trust))
        weight.mul_(1 - steps * group["lr"] * group["weight_decay"])
        weight.sub_(direction, alpha=pace * group["lr"] * 0.2 * max(weight.shape[1:]) ** 0.5)

    def _rows(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        rows, values = gradient._indices()[0], gradient._values()  # The network reads a row once.
        squares = self._state_of(weight, weight.shape[:1])
        squares.index_add_(0, rows, values.norm(dim=1).square() / values.shape[1])
        # The shared term keeps a column that occurs once from taking a full step.
        typical = squares[rows].mean() + 1e-20
        values *= -5 * group["lr"] * (squares[rows, None] + 0.1 * typical).rsqrt()
        weight.index_add_(0, rows, values)
